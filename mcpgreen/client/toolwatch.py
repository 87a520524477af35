"""Lists one server's tools for a ClientManager, so that a stuck server holds up no other."""

from __future__ import annotations

from functools import partial
from time import monotonic
from typing import Callable, TypeVar

from mcpgreen.client.client import Client
from mcpgreen.errors import CapabilityError, ConnectionFailed, MCPError, RequestTimeout, copy_of
from mcpgreen.protocol.listings import ToolInfo
from mcpgreen.runtime import fork
from mcpgreen.runtime.background import in_background
from mcpgreen.runtime.waiting import FOREVER, Mutex, Outcome

T = TypeVar("T")

# How long a server is waited for when its last list could stand in. One that takes this long to
# fail counts as stuck.
_PATIENCE_SECONDS = 5.0


class ToolWatch:
    """The tools of one Client, which are fetched in the background, one attempt at a time.

    A server's first list is waited for. Once it has been slow to fail, it is stuck: each request
    for its list still starts an attempt, but none is waited for until one has succeeded.
    """

    def __init__(self, client: Client) -> None:
        self.client = client
        self._mutex = Mutex(unlocks_in_child=True)
        self.after_fork()
        fork.release_in_child(self)

    def after_fork(self) -> None:
        """Forget the parent's attempt, which will never end here."""
        self._attempt: Outcome[list[ToolInfo]] | None = None
        self._deadline = 0.0
        # What the last attempt gave, if it succeeded.
        self._tools: list[ToolInfo] | None = None
        self._stuck_with: MCPError | None = None
        # The client's session when it became stuck, if it had one.
        self._stuck_session: object = None

    def watch(self, job: Callable[[Client], T]) -> T:
        """Run `job` with the client, and note by its end whether the server is stuck."""
        options = self.client.connector.options
        began = monotonic()
        try:
            result = job(self.client)
        except MCPError as error:
            patience = min(_PATIENCE_SECONDS, options.connect_timeout)
            was_slow = isinstance(error, RequestTimeout) or monotonic() - began >= patience
            self._stuck_with = error if was_slow else None
            self._stuck_session = self.client.connector.session
            self._tools = None
            raise
        self._stuck_with = None
        return result

    def start(self) -> Callable[[], list[ToolInfo]]:
        """Start an attempt unless one is under way. Returns the function that gives the tools.

        That waits for as long as is worth while, and raises MCPError if there are none to give.
        """
        with self._mutex:
            if self._attempt is None or self._attempt.ready.is_set:
                if self.client.connector.session not in (None, self._stuck_session):
                    # Something else has connected since.
                    self._stuck_with = None
                if self._stuck_with is not None:
                    self._deadline = 0
                elif self._tools is not None:
                    self._deadline = monotonic() + _PATIENCE_SECONDS
                else:
                    self._deadline = FOREVER
                job = partial(self._list, close_count=self.client.connector.close_count)
                self._attempt = in_background(partial(self.watch, job))
            attempt, deadline = self._attempt, self._deadline

        def tools() -> list[ToolInfo]:
            attempt.ready.wait(max(0, deadline - monotonic()))
            last_tools, error = self._tools, self._stuck_with
            if not attempt.ready.is_set and last_tools is not None:
                return last_tools
            if not attempt.ready.is_set and error is not None:
                raise copy_of(error)
            return attempt.get()

        return tools

    def _list(self, client: Client, close_count: int) -> list[ToolInfo]:
        if client.connector.close_count != close_count:
            # Nobody may be waiting for this attempt, which would start the server again.
            raise ConnectionFailed(f"The client of {client.name!r} was closed")
        # One broken server must not make every listing wait out its back-off.
        error = client.last_error
        if error is not None and client.retry_delay > 0 and self._stuck_with is None:
            raise copy_of(error)
        try:
            self._tools = client.tools()
        except CapabilityError:
            self._tools = []
        return self._tools
