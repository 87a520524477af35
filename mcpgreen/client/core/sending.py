"""`SendRecord`: how a request was sent, for code that runs around it, as a span does.

A request's session and id are chosen inside the extensions, and may change while it is under way.
"""

from __future__ import annotations

from typing import Callable

from mcpgreen.client.core.calls import ClientCall
from mcpgreen.client.core.requests import ClientRequest
from mcpgreen.client.core.session import ClientSession, on_send
from mcpgreen.client.transports.connection import Connection
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import META_VERSION, object_at
from mcpgreen.protocol.revisions import REVISIONS
from mcpgreen.rpc.extension import ExtensionRequest
from mcpgreen.runtime.scope import setting


class SendRecord:
    """Describes a client's request. Of a call that was sent more than once, that is the last."""

    def __init__(self, request: ExtensionRequest) -> None:
        self._request = request
        self._connector = request.client.connector if request.client else None
        self._first_session = self._connector.session if self._connector else None
        self._sent: ClientRequest | None = None
        self._result: Json = {}

    def observe(self, proceed: Callable[[], Json]) -> Json:
        """Call an extension's `proceed`, and take note of what it sends."""
        with setting(on_send, self._note):
            self._result = proceed()
        return self._result

    @property
    def request_id(self) -> int | None:
        """The request's id, or None if it was never sent."""
        return None if self._sent is None else self._sent.id

    @property
    def connection(self) -> Connection | None:
        """The connection that the request went by, or would have."""
        return None if self._session is None else self._session.connection

    @property
    def protocol_version(self) -> str | None:
        """The revision in use or, for an opening request that failed, the one that it offered."""
        params = self._request.params
        if self._request.method == "initialize":
            version = self._result.get("protocolVersion", params.get("protocolVersion"))
        elif self._session is not None and self._session.is_negotiated:
            version = self._session.revision.version
        else:
            version = object_at(params, "_meta").get(META_VERSION)
        return version if type(version) is str and version in REVISIONS else None

    @property
    def _session(self) -> ClientSession | None:
        return self._sent.session if isinstance(self._sent, ClientCall) else self._first_session

    def _note(self, session: ClientSession, sent: ClientRequest) -> None:
        # A reconnection, or an in-process server's tool, may send others along the way.
        is_our_client = self._connector is None or session.options is self._connector.options
        if is_our_client and sent.method == self._request.method:
            self._first_session, self._sent = session, sent
