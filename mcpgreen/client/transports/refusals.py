"""Reads an HTTP response that is no success: its message, and whether the session is gone."""

from __future__ import annotations

import re
from typing import Callable, NamedTuple

from mcpgreen.errors import UNSUPPORTED_VERSION, RpcError
from mcpgreen.protocol.codec import decode
from mcpgreen.protocol.lines import OVERSIZE
from mcpgreen.protocol.messages import META_VERSION, RequestId, error_from_wire, value_at
from mcpgreen.protocol.revisions import Revision
from mcpgreen.rpc.endpoint import as_our_id

# The specification has 404 for a forgotten session. Servers also use these statuses, which count
# only with the wording of a known SDK. An application's own "Checkout session expired" must not
# match, because that call has run and must not be sent again.
_SDK_STATUSES = (400, 401, 403, 422)
_SDK_WORDING = re.compile(
    r"""(^|[:."]\ ?)(
        (no\ valid|invalid|unknown|missing)(\ or\ \w+)?\ (mcp\ )?session
      | (mcp\ )?session(\ id)?(\ is|\ has\ been)?
            \ (not\ found|required|expired|terminated|user\ mismatch)
      | could\ not\ find\ session
      | server\ not\ initiali[sz]ed
      | unsupported\ (mcp-)?protocol.version
    ) | mcp-session-id""",
    re.IGNORECASE | re.VERBOSE,
)


class ErrorResponse(NamedTuple):
    """An HTTP response with a status of 300 or more."""

    status: int
    # The JSON-RPC error in its body, if there is one.
    error: RpcError | None
    # That error's message, or else the body as text. It is empty for a page of HTML.
    text: str
    # The id of ours that the error names, or 0.
    request_id: int

    @classmethod
    def parse(cls, status: int, body: bytes, redact: Callable[[str], str]) -> ErrorResponse:
        """Read a body of JSON-RPC or plain text. `redact` removes secrets from what it says."""
        try:
            message = decode(body, lenient=True)
            error = error_from_wire(message["error"])
        except (ValueError, TypeError, KeyError):
            is_text = body is not OVERSIZE and not body.lstrip().startswith(b"<")
            text = redact(body.decode("utf-8", "replace")) if is_text else ""
            return cls(status, None, " ".join(text.split()), 0)
        error = RpcError(error.code, redact(error.message), error.data)
        return cls(status, error, error.message, as_our_id(message.get("id")))

    def rejects_session(
        self, request_id: RequestId | None, revision: Revision, has_session: bool
    ) -> bool:
        """Whether this shows that the session or the revision is gone, and that nothing was run."""
        if self.status == 400 and self.error and self.error.code == UNSUPPORTED_VERSION:
            supported = value_at(self.error.data, ("supported",))
            if type(supported) is list and revision.version not in supported:
                return True
        is_not_found = has_session and self.status in (404, 410)
        has_sdk_wording = _SDK_WORDING.search(self.text) is not None
        if self.request_id != request_id:
            has_sdk_status = self.status in _SDK_STATUSES and (has_session or self.status == 400)
            return is_not_found or (has_sdk_status and has_sdk_wording)
        # An error under the request's own id may come from its handler, so more proof is needed.
        has_become_stateless = self.status == 400 and META_VERSION in self.text
        return (is_not_found and has_sdk_wording) or (
            has_become_stateless and not revision.stateless
        )
