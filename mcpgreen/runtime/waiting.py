"""The one way to wait, for greenlets and threads alike.

gevent's events serve one thread, and a native lock would stop every greenlet on the thread that
waits for it. So each waiter leaves a function that wakes it, and then sleeps in the way that suits
its thread: by switching to the hub if the thread has one, and otherwise on a lock of its own.
The waiter leaves that function before it looks at the flag, so no wake-up can be missed.

`Outcome` is an Event with a result, and `Mutex` is a lock whose waiters sleep on an Event.
`poll` is for what nobody can set an Event for.

`set` and `wake` take no lock and never wait: any thread, hub or signal handler may do them.
Anything but a hub may wait.
"""

from __future__ import annotations

import contextlib
from time import monotonic
from typing import Any, Callable, Generic, TypeVar

from gevent.hub import Waiter

from mcpgreen.runtime import fork, native
from mcpgreen.runtime.internals import existing_hub
from mcpgreen.runtime.reactor import Reactor

T = TypeVar("T")

FOREVER = float("inf")
_MAX_WAIT_SECONDS = 3600.0
# A signal that lands just before the main thread blocks does not wake it.
_MAX_MAIN_THREAD_WAIT_SECONDS = 0.25
_FIRST_PAUSE_SECONDS = 0.0004
_MAX_PAUSE_SECONDS = 0.02


def _pop_and_call_all(actions: list[Callable[[], object]]) -> None:
    """Call and remove each of `actions`. Another thread may be emptying the same list."""
    while actions:
        try:
            action = actions.pop()
        except IndexError:
            return
        action()


class Event:
    """A flag that any thread or greenlet can set, and any can wait for."""

    __slots__ = ("_callbacks", "_wakers", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._wakers: list[Callable[[], object]] = []
        self._callbacks: list[Callable[[], object]] = []

    def set(self) -> None:
        """Set the flag and wake the waiters."""
        self.is_set = True
        _pop_and_call_all(self._callbacks)
        _pop_and_call_all(self._wakers)

    def when_set(self, action: Callable[[], object]) -> None:
        """Call `action`, which must not wait, once, when the flag is or becomes set."""
        self._callbacks.append(action)
        if self.is_set:
            _pop_and_call_all(self._callbacks)

    def clear(self) -> None:
        """Clear the flag."""
        self.is_set = False

    def wake(self) -> None:
        """End every `wait_once` without setting the flag."""
        _pop_and_call_all(self._wakers)

    def wait(self, timeout: float = FOREVER) -> bool:
        """Wait for the flag, and return whether it was set in time."""
        deadline = monotonic() + timeout
        while not self.is_set and timeout > 0:
            self.wait_once(timeout)
            timeout = deadline - monotonic()
        return self.is_set

    def wait_once(self, timeout: float, unless: Callable[[], object] | None = None) -> None:
        """Wait until `set` or `wake` is called, for at most `timeout`. It may return sooner.

        If `unless()` is true, do not wait. It is called once no later `wake` can be missed.
        """
        timeout = min(max(timeout, 0), _MAX_WAIT_SECONDS)
        hub = existing_hub()
        wake: Callable[[], object]
        if hub is None:
            wakeup = native.acquired_lock()
            wake = wakeup.release
        else:
            waiter = Waiter(hub)
            reactor = Reactor.of(hub)

            def wake() -> None:
                reactor.call_soon(waiter.switch, None)

        self._wakers.append(wake)
        try:
            if self.is_set or (unless is not None and unless()):
                return
            if hub is None:
                if timeout > _MAX_MAIN_THREAD_WAIT_SECONDS and native.is_main_thread():
                    timeout = _MAX_MAIN_THREAD_WAIT_SECONDS
                wakeup.acquire(True, timeout)
                return
            with hub.loop.timer(timeout) as timer:
                timer.start(waiter.switch, None, update=True)
                waiter.get()
        finally:
            if self._wakers:
                with contextlib.suppress(ValueError):
                    self._wakers.remove(wake)


def poll(attempt: Callable[[], T], timeout: float | None = None) -> T:
    """Repeat `attempt` until its result is true or time is up, and return the last result."""
    deadline = monotonic() + (FOREVER if timeout is None else timeout)
    pause = _FIRST_PAUSE_SECONDS
    while True:
        result = attempt()
        if result or monotonic() >= deadline:
            return result
        Event().wait(min(pause, deadline - monotonic()))
        pause = min(2 * pause, _MAX_PAUSE_SECONDS)


class Outcome(Generic[T]):
    """A future: the value or the error of work that may not have finished."""

    def __init__(self) -> None:
        self.ready = Event()
        self.value: Any = None
        self.error: BaseException | None = None

    def settle(self, value: T | None, error: BaseException | None = None) -> None:
        """Record the value or the error, and wake the waiters."""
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
    """A lock whose holder may wait, since others wait for it as they would for an Event.

    With `unlocks_in_child`, a forked child finds it unlocked, whoever held it in the parent.
    """

    def __init__(self, unlocks_in_child: bool = False) -> None:
        self.after_fork()
        if unlocks_in_child:
            fork.release_in_child(self)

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
