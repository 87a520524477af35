"""The one way to wait, for greenlets and threads alike.

gevent's events serve one thread, and a native lock would stop every greenlet on the thread that
waits for it. So each waiter leaves a function that wakes it, and then sleeps in the way that suits
its thread: by switching to the hub if the thread has one, and otherwise on a lock of its own.
The waiter leaves that function before it looks at the flag, so no wake-up can be missed.

`Outcome` is an Event with a result, and `Mutex` is a lock whose waiters sleep on an Event.

Setting and nudging take no lock and never wait: any thread, hub or signal handler may do them.
Anything but a hub may wait.
"""

from __future__ import annotations

import contextlib
from time import monotonic
from typing import Any, Callable, Generic, TypeVar

from gevent.hub import Waiter

from mcpgreen.runtime import native
from mcpgreen.runtime.internals import existing_hub
from mcpgreen.runtime.reactor import Reactor

T = TypeVar("T")

FOREVER = float("inf")
_LONGEST_NAP = 3600.0
# A signal that lands just before the main thread blocks does not wake it.
_LONGEST_MAIN_THREAD_NAP = 0.25


def _call_each(actions: list[Callable[[], Any]]) -> None:
    """Empty the list, which another thread may be emptying too."""
    while actions:
        try:
            action = actions.pop()
        except IndexError:
            return
        action()


class Event:
    """A flag that any thread or greenlet can set, and any can wait for."""

    __slots__ = ("_actions", "_wakers", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._wakers: list[Callable[[], Any]] = []
        self._actions: list[Callable[[], Any]] = []

    def set(self) -> None:
        """Raise the flag and wake the waiters."""
        self.is_set = True
        if self._actions:
            _call_each(self._actions)
        _call_each(self._wakers)

    def when_set(self, action: Callable[[], Any]) -> None:
        """Call `action`, which must not wait, once, when the flag is or becomes raised."""
        self._actions.append(action)
        if self.is_set:
            _call_each(self._actions)

    def clear(self) -> None:
        """Lower the flag."""
        self.is_set = False

    def wake(self) -> None:
        """End every `wait_once` without raising the flag."""
        _call_each(self._wakers)

    def wait(self, timeout: float = FOREVER) -> bool:
        """Wait for the flag, and return whether it rose in time."""
        deadline = monotonic() + timeout
        while not self.is_set and timeout > 0:
            self.wait_once(timeout)
            timeout = deadline - monotonic()
        return self.is_set

    def wait_once(self, timeout: float, unless: Callable[[], Any] | None = None) -> None:
        """Wait until set or nudged, or a while. `unless` is asked when no nudge can be missed."""
        timeout = min(max(timeout, 0), _LONGEST_NAP)
        hub = existing_hub()
        wake: Callable[[], Any]
        if hub is None:
            alarm = native.new_alarm()
            wake = alarm.release
        else:
            waiter, reactor = Waiter(hub), Reactor.of(hub)

            def wake() -> None:
                reactor.call_soon(waiter.switch, None)

        self._wakers.append(wake)
        try:
            if self.is_set or (unless is not None and unless()):
                return
            if hub is None:
                if timeout > _LONGEST_MAIN_THREAD_NAP and native.is_main_thread():
                    timeout = _LONGEST_MAIN_THREAD_NAP
                alarm.acquire(True, timeout)
                return
            with hub.loop.timer(timeout) as timer:
                timer.start(waiter.switch, None, update=True)
                waiter.get()
        finally:
            if self._wakers:
                with contextlib.suppress(ValueError):
                    self._wakers.remove(wake)


class Outcome(Generic[T]):
    """A value or an error that is not there yet."""

    def __init__(self) -> None:
        self.ready = Event()
        self.value: Any = None
        self.error: BaseException | None = None

    def settle(self, value: T | None, error: BaseException | None = None) -> None:
        """Record how it came out, and wake the waiters."""
        self.value, self.error = value, error
        self.ready.set()

    def capture(self, job: Callable[[], T]) -> None:
        """Run `job` and settle with what it returns or raises."""
        try:
            self.settle(job())
        except BaseException as error:
            self.settle(None, error)

    def get(self) -> T:
        """Wait, then return the value or raise the error."""
        self.ready.wait()
        if self.error is not None:
            raise self.error
        return self.value  # type: ignore[no-any-return]


class Mutex:
    """A lock whose holder may wait, since others wait for it as they would for an Event."""

    def __init__(self) -> None:
        self.after_fork()

    def after_fork(self) -> None:
        """Start again unlocked: the holder, if there was one, is in the parent."""
        self._held = native.plain_lock()
        self._released = Event()

    def __enter__(self) -> None:
        while not self._held.acquire(blocking=False):
            self._released.wait_once(1, lambda: not self._held.locked())

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(RuntimeError):
            self._held.release()
        self._released.wake()
