"""Gives up on a client that never finishes the handshake, or stops answering pings."""

from __future__ import annotations

from typing import Callable

from mcpgreen.errors import ConnectionFailed
from mcpgreen.protocol import lifecycle
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import request_frame
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.reactor import Timer
from mcpgreen.server.core.service import Service
from mcpgreen.server.core.session import Session

# Late answers to this many pings are still recognised.
_PINGS_REMEMBERED = 16


class WatchedSession(Session):
    """A session that pings its client, and calls `give_up(reason)` if the client is gone."""

    def __init__(self, service: Service, outlet: Route, give_up: Callable[[str], None]) -> None:
        super().__init__(service, outlet)
        self._outlet = outlet
        self._give_up = give_up
        # The pings that have been sent since the client last sent anything.
        self._misses = 0
        self._pings: list[int] = []
        self._ping_timer: Timer | None = None
        self._handshake_timer: Timer | None = None

    def receive(self, frame: bytes, route: Route) -> None:
        self._misses = 0
        Session.receive(self, frame, route)

    def enter(self, state: str) -> None:
        super().enter(state)
        self._set_timers()

    def settle(self, value: Json | None, error: BaseException | None = None) -> None:
        """Take the answer to a ping. That it arrived is all that matters."""

    def end_input(self) -> None:
        """Note that nothing more will arrive: timers stop, and open questions are withdrawn."""
        self.can_hear = False
        self._set_timers()
        self.fail_all(ConnectionFailed("The client has closed its end."))

    def _set_timers(self) -> None:
        settings = self.service.settings
        call_later = self.service.reactor.call_later
        for timer in filter(None, (self._ping_timer, self._handshake_timer)):
            timer.cancel()
        if not self.can_hear or self.state == lifecycle.IDLE:
            return
        if self.state == lifecycle.HANDSHAKE and settings.handshake_timeout:
            reason = (
                "The client did not send notifications/initialized within "
                f"{settings.handshake_timeout:g} s. --handshake-timeout 0 waits for ever."
            )
            self._handshake_timer = call_later(
                settings.handshake_timeout, lambda: self._give_up(reason)
            )
        if settings.ping_interval:
            self._ping_timer = call_later(settings.ping_interval, self._ping)

    def _ping(self) -> None:
        settings = self.service.settings
        if self.service.scheduler.running:
            # A client that is waiting for a call may not be reading.
            self._misses = 0
        elif 0 < settings.ping_misses <= self._misses:
            self._give_up(
                f"The client did not answer {settings.ping_misses} pings. "
                "If it is only slow or does not answer pings, use --ping-interval 0."
            )
            return
        else:
            self._misses += 1
        self._pings.append(self.expect(self))
        if len(self._pings) > _PINGS_REMEMBERED:
            self.forget(self._pings.pop(0))
        self._outlet.send(request_frame(self._pings[-1], "ping", None))
        self._ping_timer = self.service.reactor.call_later(settings.ping_interval, self._ping)
