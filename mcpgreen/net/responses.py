"""Reads a response body within a limit, and says why a request failed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from mcpgreen.protocol.lines import OVERSIZE

_TLS_ADVICE = {
    "CERTIFICATE_VERIFY_FAILED": "To trust its certificate, pass that or its issuer's as ca_file.",
    "CERTIFICATE_REQUIRED": "It wants a client certificate: pass cert_file.",
    "HANDSHAKE_FAILURE": "If it wants a client certificate, pass cert_file.",
    "in violation of protocol": "If it wants a client certificate, pass cert_file.",
}


def read_up_to(chunks: Iterable[bytes], limit: int) -> bytes:
    """Join the pieces of a body. Returns OVERSIZE past the limit."""
    parts, size = [], 0
    for data in chunks:
        size += len(data)
        if size > limit:
            return OVERSIZE
        parts.append(data)
    return b"".join(parts)


def cause_of(error: BaseException) -> str:
    """Say what went wrong, without the layers that urllib3 puts around it."""
    inner: Any = next((a for a in error.args if isinstance(a, BaseException)), error.__cause__)
    text = str(error) or type(error).__name__
    if isinstance(inner, Exception) and not (isinstance(error, OSError) and error.errno):
        prefix = "the proxy failed: " if type(error).__name__ == "ProxyError" else ""
        return prefix + cause_of(inner)
    advice = next((advice for words, advice in _TLS_ADVICE.items() if words in text), None)
    return f"{text}. {advice}" if advice else text
