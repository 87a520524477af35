"""Serves one client on stdin and stdout.

The hub reads and writes the frames. While a call holds the hub without yielding, a StallWatch's
thread does its urgent work: pings, cancellations and timeouts.
"""

from __future__ import annotations

from time import monotonic
from typing import Any, Callable

from mcpgreen.protocol.codec import decode
from mcpgreen.rpc.caller import Caller
from mcpgreen.rpc.pipes import FrameWriter, private_copy
from mcpgreen.runtime import callthreads
from mcpgreen.runtime.diagnostics import report, report_once
from mcpgreen.runtime.reactor import choose_reactor
from mcpgreen.runtime.stallwatch import TICK, StallWatch, SwitchInterval
from mcpgreen.runtime.waiting import Outcome
from mcpgreen.server.core.registry import Registry
from mcpgreen.server.core.service import Service
from mcpgreen.server.core.shutdown import UNWIND_SECONDS, calls_of, drain
from mcpgreen.server.stdio.liveness import WatchedSession
from mcpgreen.server.stdio.streams import FrameReader, PrivateStdio
from mcpgreen.server.watchdog import Watchdog, find_blocker

# A stall of this length is reported to the operator.
_LONG_STALL_SECONDS = 1.0


def serve_stdio(
    registry: Registry,
    stdio: PrivateStdio,
    owns_process: bool = False,
    caller: Caller | None = None,
) -> None:
    """Serve until input ends, the client is gone, or a signal says to stop.

    `owns_process` is as for `Watchdog`. `caller` is whom the operator has named, if anyone.
    """
    _StdioServer(Service(registry, choose_reactor()), owns_process).serve(stdio, caller)


class _StdioServer:
    """One run of a server on stdio."""

    def __init__(self, service: Service, owns_process: bool) -> None:
        self._service = service
        self._watchdog = Watchdog(
            service, flush=lambda: self._writer.flush(), owns_process=owns_process
        )
        self._stall_watch = StallWatch(service.reactor, self._is_busy, self._during_stall)
        service.scheduler.watch = self._stall_watch
        # What was last seen to hold the hub, and since when.
        self._blocker = ""
        self._blocker_since = 0.0

    def serve(self, stdio: PrivateStdio, caller: Caller | None) -> None:
        service = self._service
        with self._watchdog as watchdog:
            service.start()
            watchdog.is_serving = True
            interval = SwitchInterval()
            service.scheduler.pool.on_load = interval.note_busy_threads
            try:
                self._on_hub(lambda: self._open(stdio, caller))
                watchdog.stopping.wait()
                self._session.end_input()
                drain(service, lambda: watchdog.deadline, waits_for_threads=True)
                self._stall_watch.stop()
                self._finish_writing()
                self._on_hub(self._reader.close)
                self._on_hub(self._writer.close)
            finally:
                self._stall_watch.stop()
                interval.stop()
                service.stop()

    def _on_hub(self, action: Callable[[], None]) -> None:
        done: Outcome[None] = Outcome()
        self._service.reactor.call_soon(done.capture, action)
        done.get()

    def _open(self, stdio: PrivateStdio, caller: Caller | None) -> None:
        self._writer = FrameWriter(
            self._service.reactor,
            private_copy(stdio.output),
            on_broken=lambda: self._watchdog.stop_within(0),
        )
        self._writer.caller = caller
        self._session = WatchedSession(self._service, self._writer, self._give_up)
        self._reader = FrameReader(
            self._service.reactor,
            private_copy(stdio.input),
            self._service.settings.max_frame_bytes,
            self._writer,
            self._session.receive,
            on_end=lambda: self._watchdog.stop_within(self._watchdog.drain_timeout),
        )

    def _finish_writing(self) -> None:
        writer = self._writer
        at_least = monotonic() + UNWIND_SECONDS
        writer.flush()
        while not writer.is_empty and monotonic() < max(self._watchdog.deadline, at_least):
            writer.emptied.wait_once(0.1, lambda: writer.is_empty)

    def _give_up(self, reason: str) -> None:
        report(f"Stopping. {reason}")
        self._watchdog.stop_within(0)

    # The rest runs on the stall watch's thread.

    def _is_busy(self) -> bool:
        return bool(self._service.scheduler.running or callthreads.unfinished(daemons_too=True))

    def _during_stall(self, stalled_for: float) -> None:
        self._writer.flush()
        self._reader.read_ahead(self._is_urgent, TICK)
        self._writer.flush()
        for call in calls_of(self._service):
            call.time_out_if_due()
        if self._reader.ended:
            # The hub has yet to deliver what came before the end, and will then stop the server.
            self._watchdog.set_deadline(self._watchdog.drain_timeout)
        if stalled_for >= _LONG_STALL_SECONDS / 4:
            self._report_blocker(stalled_for)

    def _report_blocker(self, stalled_for: float) -> None:
        # As a stall ends, others run before the hub answers, so one look could name any of them.
        name = find_blocker().name
        now = monotonic()
        if name != self._blocker or self._blocker_since < now - stalled_for:
            self._blocker = name
            self._blocker_since = now
        seen_for = now - self._blocker_since
        if stalled_for >= _LONG_STALL_SECONDS and seen_for >= _LONG_STALL_SECONDS / 2:
            report_once(
                f"{name} has run for {_LONG_STALL_SECONDS:g} s without yielding, and other "
                "calls are waiting for it. Give it thread=True or process=True."
            )

    def _is_urgent(self, line: bytes) -> bool:
        """Whether a line cannot wait for the hub. A cancellation also withdraws its request."""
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
    """Whether a line is the request with that id, and may be cancelled."""
    try:
        message = decode(line)
        is_same = message["id"] == request_id and type(message["id"]) is type(request_id)
        return is_same and message["method"] != "initialize"
    except (ValueError, TypeError, KeyError):
        return False
