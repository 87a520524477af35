"""The wire format. No I/O and no gevent."""
