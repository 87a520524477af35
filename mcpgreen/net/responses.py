"""Reads a response body within a limit, and says why a request failed."""

from __future__ import annotations

import io
from collections.abc import Iterable

from mcpgreen.protocol.lines import OVERSIZE as OVERSIZE

_TLS_ADVICE = {
    "CERTIFICATE_VERIFY_FAILED": "To trust its certificate, pass that or its issuer's as ca_file.",
    "CERTIFICATE_REQUIRED": "It wants a client certificate: pass cert_file.",
    "HANDSHAKE_FAILURE": "If it wants a client certificate, pass cert_file.",
    "in violation of protocol": "If it wants a client certificate, pass cert_file.",
}


def read_up_to(chunks: Iterable[bytes], limit: int) -> bytes:
    """Join the chunks of a body. Returns OVERSIZE as soon as they pass `limit` bytes."""
    body = io.BytesIO()
    # The chunks are counted too, since an application could give empty ones for ever.
    for count, chunk in enumerate(chunks):
        if body.tell() + len(chunk) > limit or count > limit:
            return OVERSIZE
        body.write(chunk)
    return body.getvalue()


def root_cause(error: BaseException) -> BaseException:
    """Return the exception inside the layers that urllib3 puts around it."""
    if isinstance(error, OSError) and error.errno:
        return error
    for inner in (*error.args, error.__cause__):
        if isinstance(inner, Exception):
            return root_cause(inner)
    return error


def cause_of(error: BaseException) -> str:
    """Say why a client's request failed, and which of its TLS options might help."""
    cause = root_cause(error)
    text = str(cause) or type(cause).__name__
    if type(error).__name__ == "ProxyError":
        text = f"the proxy failed: {text}"
    for words, advice in _TLS_ADVICE.items():
        if words in text:
            return f"{text}. {advice}"
    return text
