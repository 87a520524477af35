"""A hub that any thread can hand work to, and the choice of which hub to use.

Pipes must be read and timers must fire while the program does other things, so we need a hub that
keeps running. The main thread of a patched program has one, and we use it. Everywhere else we use
one private hub, on a daemon thread that starts at first need.

gevent's objects may be touched only on their hub's thread. A `Reactor` is the way in from other
threads: they put an action in its inbox, and wake the hub. What runs on the hub must not wait.
Code that waits on an Event goes to `spawn`, and code that may block in any way goes to `offload`.

Make a Reactor on its hub's thread. After that, any thread may call any method, or cancel a Timer.
"""

from __future__ import annotations

import atexit
import sys
from _thread import LockType
from collections import deque
from typing import Any, Callable

import gevent
from gevent import monkey
from greenlet import getcurrent, greenlet

from mcpgreen.runtime import fork, native
from mcpgreen.runtime.childprocesses import PidWatcher
from mcpgreen.runtime.internals import MAIN_THREAD_IDENT, existing_hub, install_hub
from mcpgreen.runtime.threadpool import ThreadPool

_MAX_HELPER_THREADS = 1024
# How long the exit waits for the private hub to leave its loop, and how long that then stays out.
_EXIT_PAUSE_SECONDS = 0.2


class Timer:
    """A call that is due later. Any thread may cancel it."""

    def __init__(self, reactor: Reactor, delay: float, action: Callable[[], object]) -> None:
        self._reactor = reactor
        self._action: Callable[[], object] | None = action
        self._watcher: Any = None
        reactor.on_thread(self._start, delay)

    def cancel(self) -> None:
        """Stop the call from happening, if it has not."""
        if self._action is not None:
            self._action = None
            self._reactor.on_thread(self._stop)

    def _start(self, delay: float) -> None:
        if self._action is not None:
            self._watcher = self._reactor.loop.timer(max(delay, 0), ref=False)
            self._watcher.start(self._fire, update=True)

    def _stop(self) -> None:
        if self._watcher is not None:
            self._watcher.close()
            self._watcher = None

    def _fire(self) -> None:
        action, self._action = self._action, None
        self._stop()
        if action is not None and self._reactor.generation == fork.generation:
            action()


class Reactor:
    """A thread-safe handle on one hub. Nothing here keeps a program's own hub from exiting."""

    def __init__(self, hub: Any) -> None:
        self.hub = hub
        self.loop = hub.loop
        self.generation = fork.generation
        self._thread_ident = native.get_ident()
        # Whether the user's blocking code can run on this thread, in greenlets.
        self.is_cooperative = _is_patched_main_thread()
        self._helper_threads = ThreadPool(_MAX_HELPER_THREADS, "mcpgreen-helper")
        self._inbox: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._inbox_watcher = self.loop.async_(ref=False)
        self._inbox_watcher.start(self._run_inbox)

    @classmethod
    def of(cls, hub: Any) -> Reactor:
        """Return the reactor of `hub`, which must be this thread's. It is made at first use."""
        reactor: Reactor | None = getattr(hub, "mcpgreen_reactor", None)
        if reactor is None or reactor.generation != fork.generation:
            reactor = hub.mcpgreen_reactor = cls(hub)
        return reactor

    @property
    def is_on_hub_thread(self) -> bool:
        """Whether the caller is on the hub's thread."""
        return native.get_ident() == self._thread_ident

    def call_soon(self, action: Callable[..., object], *args: Any) -> None:
        """Run `action` on the hub. Takes no lock, so a finalizer may call it."""
        if native.get_ident() == self._thread_ident:
            self.loop.run_callback(action, *args)
        else:
            self._inbox.append((action, args))
            self._inbox_watcher.send()

    def on_thread(self, action: Callable[..., object], *args: Any) -> None:
        """Run `action` now if this is the hub's thread, and otherwise soon."""
        if native.get_ident() == self._thread_ident:
            action(*args)
        else:
            self.call_soon(action, *args)

    def call_later(self, delay: float, action: Callable[[], object]) -> Timer:
        """Run `action` on the hub after `delay` seconds."""
        return Timer(self, delay, action)

    def spawn(self, job: Callable[[], object]) -> None:
        """Run `job` in a new greenlet on this hub: at once, if the hub itself is calling."""
        if getcurrent() is self.hub:
            greenlet(job).switch()
        else:
            self.call_soon(self.spawn, job)

    def offload(self, job: Callable[[], object]) -> None:
        """Run `job`, which may block: in a greenlet if `is_cooperative`, or else on a thread."""
        if self.is_cooperative:
            self.call_soon(self.spawn, job)
        else:
            self._helper_threads.submit(job, if_no_thread=self.spawn)

    def _run_inbox(self) -> None:
        if self.generation != fork.generation:
            self._inbox_watcher.close()
            return
        for _ in range(len(self._inbox)):
            action, args = self._inbox.popleft()
            try:
                action(*args)
            except BaseException:
                self.hub.handle_error(action, *sys.exc_info())


class _PrivateHub:
    """The hub on a daemon thread that serves every caller whose own hub may not keep running."""

    def __init__(self) -> None:
        self._reactor: Reactor | None = None
        self._lock = native.allocate_lock()
        self._failure: Exception | None = None
        self._inherited_reactors: list[Reactor | None] = []
        fork.release_in_child(self)

    def reactor(self) -> Reactor:
        """Return the hub's reactor, starting its thread if need be. Raises RuntimeError."""
        with self._lock:
            if self._reactor is None:
                ready = native.acquired_lock()
                native.start_thread(lambda: self._run(ready), "mcpgreen-hub")
                ready.acquire()
            if self._reactor is None:
                raise RuntimeError(f"mcpgreen could not start its event loop: {self._failure}")
            return self._reactor

    def pause_for_exit(self) -> None:
        """Have the hub's thread sleep outside its event loop while the interpreter begins to end.

        The loop allocates memory through Python, which crashes once the interpreter is gone. From a
        sleep, the thread just ends. A later exit function that needs the hub only waits a little.
        """
        reactor = self._reactor
        if reactor is None or reactor.is_on_hub_thread:
            return
        has_left = native.acquired_lock()

        def pause() -> None:
            has_left.release()
            native.sleep(_EXIT_PAUSE_SECONDS)

        reactor.call_soon(pause)
        has_left.acquire(timeout=_EXIT_PAUSE_SECONDS)

    def after_fork(self) -> None:
        # Kept, not freed: the parent's thread may have been half way through changing its loop.
        self._inherited_reactors.append(self._reactor)
        self._reactor = None
        self._lock = native.allocate_lock()

    def _run(self, ready: LockType) -> None:
        try:
            hub = install_hub(PidWatcher)
            keeps_loop_running = hub.loop.async_()
            keeps_loop_running.start(lambda: None)
            self._reactor = Reactor.of(hub)
        except Exception as error:
            self._failure = error
            return
        finally:
            ready.release()
        hub.switch()


_private_hub = _PrivateHub()
atexit.register(_private_hub.pause_for_exit)


def leave_inherited_hub() -> None:
    """In a forked child, start a hub with none of the parent's greenlets waiting in it."""
    inherited = existing_hub()
    if inherited is not None and getcurrent().parent is not None:
        # Freeing the old one would unwind its greenlets, and run their clean-up here too.
        install_hub(PidWatcher).inherited = inherited


def choose_reactor() -> Reactor:
    """Return a patched program's own hub on its main thread, and otherwise the private one."""
    if _is_patched_main_thread():
        return Reactor.of(gevent.get_hub())
    return _private_hub.reactor()


def _is_patched_main_thread() -> bool:
    return bool(
        monkey.is_module_patched("socket")
        and monkey.is_module_patched("subprocess")
        and native.get_ident() == MAIN_THREAD_IDENT
    )
