"""Signed, expiring tokens: session ids and `requestState`. They are readable, not secret.

A token opens only with the `binding` that it was made with: its purpose and its owner.
"""

from __future__ import annotations

import base64
import hmac
import time
from typing import Any

from mcpgreen.protocol.codec import decode, encode


class Expired(ValueError):
    """A token was ours, and its time is up."""


def seal(secret: bytes, payload: Any, binding: bytes, lifetime: float) -> str:
    """Make a token that holds `payload` for `lifetime` seconds. A lifetime of 0 has no end."""
    body = _base64(encode([time.time() + lifetime if lifetime else None, payload]))
    return f"{body}.{_signature(secret, body, binding)}"


def unseal(secret: bytes, token: str, binding: bytes) -> Any:
    """Return a token's payload, or raise ValueError: Expired, if only its time is up."""
    body, _, signature = token.rpartition(".")
    if not (token.isascii() and hmac.compare_digest(signature, _signature(secret, body, binding))):
        raise ValueError("the signature is wrong")
    expires_at, payload = decode(base64.urlsafe_b64decode(body + "=="))
    if expires_at is not None and time.time() > expires_at:
        raise Expired
    return payload


def _signature(secret: bytes, body: str, binding: bytes) -> str:
    return _base64(hmac.digest(secret, b"%b.%b" % (body.encode(), binding), "sha256"))


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
