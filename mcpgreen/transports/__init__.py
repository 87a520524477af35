"""Transports move frames and know no method."""
