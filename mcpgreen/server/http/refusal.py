"""An HTTP request that is turned away."""

from __future__ import annotations

from mcpgreen.errors import INVALID_REQUEST, RpcError
from mcpgreen.rpc.caller import Caller


class Refusal(RpcError):
    """Sent as a JSON-RPC error, under an HTTP status."""

    # Who sent the request, if that was found first.
    caller: Caller | None = None

    def __init__(
        self,
        status: int,
        message: str,
        headers: dict[str, str] | None = None,
        code: int = INVALID_REQUEST,
    ) -> None:
        super().__init__(code, message)
        self.status = status
        self.headers = headers or {}
