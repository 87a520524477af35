"""Serves one client on stdin and stdout, and stays responsive while a call hogs the hub."""

from __future__ import annotations

from time import monotonic
from typing import Any

from mcpgreen.protocol.codec import decode
from mcpgreen.rpc.caller import Caller
from mcpgreen.rpc.pipes import FrameWriter, private_copy
from mcpgreen.runtime import started
from mcpgreen.runtime.diagnostics import report, report_once
from mcpgreen.runtime.gil import SwitchInterval
from mcpgreen.runtime.reactor import choose_reactor
from mcpgreen.runtime.stall import TICK, StallWatch
from mcpgreen.runtime.waiting import FOREVER, Event, Outcome
from mcpgreen.server.core.registry import Registry
from mcpgreen.server.core.service import Service
from mcpgreen.server.core.shutdown import UNWIND_SECONDS, calls_of, drain
from mcpgreen.server.stdio.liveness import WatchedSession
from mcpgreen.server.stdio.streams import FrameReader, PrivateStdio
from mcpgreen.server.watchdog import Watchdog, blocker_of_the_hub

_LONG_STALL_SECONDS = 1.0


def serve_stdio(
    registry: Registry,
    stdio: PrivateStdio,
    owns_process: bool = False,
    caller: Caller | None = None,
) -> None:
    """Serve until input ends, the client is gone, or a signal says to stop."""
    _StdioServer(Service(registry, choose_reactor()), stdio, owns_process, caller).serve()


class _StdioServer:
    def __init__(
        self, service: Service, stdio: PrivateStdio, owns_process: bool, caller: Caller | None
    ) -> None:
        self._caller = caller
        self._service = service
        self._stdio = stdio
        self._stopping = Event()
        self._watchdog = Watchdog(service, self._stop_now, self._flush, owns_process)
        self._watch = StallWatch(service.reactor, self._is_busy, self._relieve)
        self._suspect, self._suspected_at = "", 0.0
        service.scheduler.watch = self._watch

    def serve(self) -> None:
        service = self._service
        with self._watchdog as watchdog:
            service.start()
            watchdog.is_serving = True
            interval = SwitchInterval()
            service.scheduler.pool.on_load = interval.note_busy_threads
            try:
                self._on_hub(self._open)
                self._stopping.wait()
                self._session.end_input()
                drain(service, lambda: watchdog.deadline, waits_for_threads=True)
                self._watch.stop()
                self._finish_writing()
                self._on_hub(self._close)
            finally:
                self._watch.stop()
                interval.stop()
                service.stop()

    def _on_hub(self, action: Any) -> None:
        done: Outcome[None] = Outcome()
        self._service.reactor.call_soon(done.capture, action)
        done.get()

    def _open(self) -> None:
        reactor, limit = self._service.reactor, self._service.settings.max_frame_bytes
        self._writer = FrameWriter(reactor, private_copy(self._stdio.output), self._stop_now)
        self._writer.caller = self._caller
        self._session = WatchedSession(self._service, self._writer, self._give_up)
        self._reader = FrameReader(
            reactor,
            private_copy(self._stdio.input),
            limit,
            self._writer,
            self._session.receive,
            self._on_end_of_input,
        )

    def _close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _finish_writing(self) -> None:
        writer, at_least = self._writer, monotonic() + UNWIND_SECONDS
        writer.flush()
        while not writer.is_empty and monotonic() < max(self._watchdog.deadline, at_least):
            writer.emptied.wait_once(0.1, lambda: writer.is_empty)

    def _flush(self) -> None:
        self._writer.flush()

    def _start_draining(self) -> None:
        self._watchdog.stop_within(self._service.settings.drain_timeout or FOREVER)

    def _on_end_of_input(self) -> None:
        self._start_draining()
        self._stopping.set()

    def _stop_now(self) -> None:
        self._watchdog.stop_within(0)
        self._stopping.set()

    def _give_up(self, reason: str) -> None:
        report(f"Stopping. {reason}")
        self._stop_now()

    # The rest runs on the stall watch's thread.

    def _is_busy(self) -> bool:
        return bool(self._service.scheduler.running or started.unfinished(daemons_too=True))

    def _relieve(self, stalled_for: float) -> None:
        self._writer.flush()
        self._reader.read_ahead(self._cannot_wait, TICK)
        self._writer.flush()
        for call in calls_of(self._service):
            call.time_out_if_due()
        if self._reader.ended:
            self._start_draining()
        if stalled_for >= _LONG_STALL_SECONDS / 4:
            self._name_the_blocker(stalled_for)

    def _name_the_blocker(self, stalled_for: float) -> None:
        # As a stall ends, others run before the hub answers, so one look could blame any of them.
        (name, _), now = blocker_of_the_hub(), monotonic()
        if name != self._suspect or self._suspected_at < now - stalled_for:
            self._suspect, self._suspected_at = name, now
        if (
            stalled_for >= _LONG_STALL_SECONDS
            and now - self._suspected_at >= _LONG_STALL_SECONDS / 2
        ):
            report_once(
                f"{name} has run for {_LONG_STALL_SECONDS:g} s without yielding, and other "
                "calls are waiting for it. Give it thread=True or process=True."
            )

    def _cannot_wait(self, line: bytes) -> bool:
        if not any(word in line for word in (b"ping", b"discover", b"cancelled")):
            return False
        try:
            message = decode(line)
            if message["method"] == "notifications/cancelled":
                # A request that is itself still waiting for the hub never starts.
                request_id = message["params"]["requestId"]
                return self._session.is_in_flight(request_id) or self._reader.withdraw(
                    lambda waiting: _is_request(waiting, request_id)
                )
            return message["method"] in ("ping", "server/discover")
        except (ValueError, TypeError, KeyError):
            return False


def _is_request(line: bytes, request_id: Any) -> bool:
    try:
        message = decode(line)
        is_same = message["id"] == request_id and type(message["id"]) is type(request_id)
        return is_same and message["method"] != "initialize"
    except (ValueError, TypeError, KeyError):
        return False
