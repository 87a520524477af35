"""Lets a blocked thread read its own answer, which spares it two thread switches a call."""

from __future__ import annotations

from typing import Any, Callable

from gevent import monkey

from mcpgreen.runtime import native
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.transports.pipes import READ_SIZE, PipeReader

try:
    _new_epoll = monkey.get_original("select", "epoll")
except AttributeError:
    _new_epoll = None
CAN_LEND = _new_epoll is not None

_READABLE = 1
# An answer that takes longer than this gains nothing worth having, and is left to the hub.
_LOAN_MILLISECONDS = 2


class LendableReader(PipeReader):
    """The hub watches the pipe through an epoll of its own, which any thread can switch off."""

    def __init__(self, reactor: Reactor, fd: int, on_data: Callable[[bytes], None]) -> None:
        self._gate = _new_epoll()
        self._gate.register(fd, _READABLE)
        self._poll = monkey.get_original("select", "poll")()
        self._poll.register(fd, _READABLE)
        self._lock = native.allocate_lock()
        self._unhandled: list[bytes] = []
        super().__init__(reactor, fd, on_data, watched=self._gate.fileno())

    def lend(self, send: Callable[[], Any], take: Callable[[bytes], bool]) -> None:
        """Call `send`, then offer one read to `take`. What it declines goes to the hub.

        If an interrupt lands inside `take`, the hub gets the same bytes again.
        """
        with self._lock:
            if self.closed or self._unhandled:
                send()
                return
            try:
                self._gate.modify(self._fd, 0)
                send()
                if self._poll.poll(_LOAN_MILLISECONDS):
                    # No bytecode runs between the read and its keeping, so Ctrl-C cannot lose it.
                    self._unhandled.extend(map(native.read, (self._fd,), (READ_SIZE,)))
                    if not self._unhandled[0] or take(self._unhandled[0]):
                        self._unhandled.clear()
                self._give_back()
            except BaseException:
                self._give_back()
                raise

    def close(self) -> None:
        if not self.closed:
            with self._lock:
                super().close()
                self._gate.close()

    def after_fork(self) -> None:
        super().after_fork()
        self._gate.close()

    def _give_back(self) -> None:
        self._gate.modify(self._fd, _READABLE)
        if self._unhandled:
            self._reactor.call_soon(self.drain)

    def _receive(self) -> bytes:
        with self._lock:
            if not self._unhandled:
                self._unhandled.append(super()._receive())
            return self._unhandled[0]

    def _read(self) -> bool:
        # What the hub is handling stays listed, so that no loan can overtake it.
        had_data = super()._read()
        if had_data:
            self._unhandled.clear()
        return had_data
