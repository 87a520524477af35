"""Serving one client on stdin and stdout.

`serve` runs the server, `streams` guards and reads the two descriptors, and `liveness` notices a
client that has gone without closing them.
"""
