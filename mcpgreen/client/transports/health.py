"""The health of a client's session, and the back-off between attempts to restore it.

All that changes a session's health is in this file. The transport and the session report events,
`TRANSITIONS` gives the new state, and `Connector.connected` acts on that at the next use:

    State       What it means                                    The next use
    HEALTHY     Nothing is known to be wrong.                    uses it
    SUSPECT     A failure may or may not have ended it.          checks it, and replaces it if bad
    OUTDATED    It works, but the client wants another.          replaces it
    EXPIRED     The same, and it may have stopped working.       replaces it
    FORGOTTEN   The server has said that it does not know it.    replaces it
    LOST        It has ended: the server died, or we closed it.  reconnects, after a back-off
    REPLACED    It has ended, while due to be replaced.          the same

A pipe either works or is lost. HTTP has no one connection to lose, and so needs the other states.
Only SUSPECT leads back to HEALTHY.

A client that only listens has no next use. So entering one of `NEEDS_RECOVERY` calls `on_trouble`,
which has such a client do the same in the background.
"""

from __future__ import annotations

import enum
from typing import Callable, NamedTuple

from mcpgreen.errors import MCPError, copy_of
from mcpgreen.runtime import native
from mcpgreen.runtime.waiting import Event


class Health(enum.Enum):
    """A session's state. The module's docstring describes each."""

    HEALTHY = enum.auto()
    SUSPECT = enum.auto()
    OUTDATED = enum.auto()
    EXPIRED = enum.auto()
    FORGOTTEN = enum.auto()
    LOST = enum.auto()
    REPLACED = enum.auto()


class HealthEvent(enum.Enum):
    """Something that bears on a session's health."""

    FAILED = "a request failed in a way that may mean that the session is gone"
    CONFIRMED = "a request worked, and none has failed since it was sent"
    SUPERSEDED = "the client's capabilities have changed, or it has another session"
    TOKEN_CHANGED = "a stateless session's requests now carry another token"
    REJECTED = "the server said that it does not know the session or its revision"
    ENDED = "the connection was lost or closed"


# An event that a state does not list leaves that state as it is.
TRANSITIONS: dict[Health, dict[HealthEvent, Health]] = {
    Health.HEALTHY: {
        HealthEvent.FAILED: Health.SUSPECT,
        HealthEvent.SUPERSEDED: Health.OUTDATED,
        HealthEvent.TOKEN_CHANGED: Health.EXPIRED,
        HealthEvent.REJECTED: Health.FORGOTTEN,
        HealthEvent.ENDED: Health.LOST,
    },
    Health.SUSPECT: {
        HealthEvent.CONFIRMED: Health.HEALTHY,
        HealthEvent.SUPERSEDED: Health.OUTDATED,
        HealthEvent.TOKEN_CHANGED: Health.EXPIRED,
        HealthEvent.REJECTED: Health.FORGOTTEN,
        HealthEvent.ENDED: Health.LOST,
    },
    Health.OUTDATED: {
        HealthEvent.FAILED: Health.EXPIRED,
        HealthEvent.TOKEN_CHANGED: Health.EXPIRED,
        HealthEvent.REJECTED: Health.FORGOTTEN,
        HealthEvent.ENDED: Health.REPLACED,
    },
    Health.EXPIRED: {
        HealthEvent.REJECTED: Health.FORGOTTEN,
        HealthEvent.ENDED: Health.REPLACED,
    },
    Health.FORGOTTEN: {HealthEvent.ENDED: Health.REPLACED},
    Health.LOST: {},
    Health.REPLACED: {},
}
NEEDS_RECOVERY = (Health.SUSPECT, Health.EXPIRED, Health.FORGOTTEN)


class SessionHealth:
    """The state machine of one session. Any thread may use it, and nothing here waits."""

    def __init__(self) -> None:
        self.state = Health.HEALTHY
        # The number of FAILED events so far: see `confirm`.
        self.failures = 0
        # Why the server cannot be used, if a failure showed that and nothing has worked since.
        self.error: MCPError | None = None
        # Why the session ended, once it has.
        self.end_reason: MCPError | None = None
        self.on_trouble: Callable[[], object] = lambda: None
        # Each of these is set on REJECTED and on ENDED, after which no answer can reach the server.
        self.loss_events: set[Event] = set()
        self._lock = native.allocate_lock()

    @property
    def is_usable(self) -> bool:
        """Whether the session may be used again, at once or after a check."""
        return self.state in (Health.HEALTHY, Health.SUSPECT)

    def report(self, event: HealthEvent, error: MCPError | None = None) -> None:
        """Apply an event. ENDED needs `error`; FAILED has one if the server is out of service."""
        with self._lock:
            if self.end_reason is not None:
                return
            if event is HealthEvent.FAILED:
                self.failures += 1
            elif event is HealthEvent.CONFIRMED:
                self.error = None
            if error is not None:
                # A copy, since the traceback of a raised error would keep the Client alive.
                self.error = copy_of(error)
            if event is HealthEvent.ENDED:
                self.end_reason = self.error
            before = self.state
            after = self.state = TRANSITIONS[before].get(event, before)
        if event in (HealthEvent.REJECTED, HealthEvent.ENDED):
            for loss_event in list(self.loss_events):
                loss_event.set()
        if after is not before and after in NEEDS_RECOVERY:
            self.on_trouble()

    def confirm(self, failures_before: int) -> None:
        """Report that a request worked. `failures_before` is what `failures` was when it was sent.

        A success proves nothing about a failure that came after its request.
        """
        with self._lock:
            if self.state is not Health.HEALTHY and self.failures == failures_before:
                self.report(HealthEvent.CONFIRMED)


class Backoff(NamedTuple):
    """The pauses between attempts at something: `first` seconds, doubling up to `longest`."""

    first: float
    longest: float

    def delay(self, retries: int) -> float:
        """Return the pause before the next attempt, after `retries` earlier pauses."""
        return min(self.first * 2.0 ** min(retries, 32), self.longest)
