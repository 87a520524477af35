"""Reads an HTTP refusal, or an error from below HTTP, for what a person needs to know of it."""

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
_OTHER_STATUSES = (400, 401, 403, 422)
_WORDS_OF_AN_SDK = re.compile(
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


class Refusal(NamedTuple):
    """A response that is not a success: its JSON-RPC error, its words, and the id that it names."""

    status: int
    error: RpcError | None
    words: str
    request_id: int

    @classmethod
    def read(cls, status: int, body: bytes, redact: Callable[[str], str]) -> Refusal:
        """Read a body of JSON-RPC or plain text. A page of HTML gives no words."""
        try:
            message = decode(body, True)
            read = error_from_wire(message["error"])
        except (ValueError, TypeError, KeyError):
            is_text = body is not OVERSIZE and not body.lstrip().startswith(b"<")
            text = redact(body.decode("utf-8", "replace")) if is_text else ""
            return cls(status, None, " ".join(text.split()), 0)
        error = RpcError(read.code, redact(read.message), read.data)
        return cls(status, error, error.message, as_our_id(message.get("id")))

    def ends_session(self, request: RequestId | None, revision: Revision, has_id: bool) -> bool:
        """Whether it shows that the session or the revision is gone, and that nothing was run."""
        if self.status == 400 and self.error and self.error.code == UNSUPPORTED_VERSION:
            supported = value_at(self.error.data, ("supported",))
            if type(supported) is list and revision.version not in supported:
                return True
        is_not_found = has_id and self.status in (404, 410)
        is_said = _WORDS_OF_AN_SDK.search(self.words) is not None
        if self.request_id != request:
            may_be_said = self.status in _OTHER_STATUSES and (has_id or self.status == 400)
            return is_not_found or (may_be_said and is_said)
        # An error under the request's own id may come from its handler, so more proof is needed.
        has_become_stateless = self.status == 400 and META_VERSION in self.words
        return (is_not_found and is_said) or (has_become_stateless and not revision.stateless)
