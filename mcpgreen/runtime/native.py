"""The operating system's own threads, locks and waits, whether or not gevent has patched.

Patching replaces these with versions that switch greenlets, which cannot guard or wake another
thread. The originals block the whole thread, and with it every greenlet there. So a lock from
`allocate_lock` is held for a few statements only, and never across a wait.

A signal handler can still find its own thread holding one. `holds_a_lock` lets it know that it
must not wait for anything that may need that lock.

Any thread may call anything here, but a hub's thread must not sleep.
"""

from __future__ import annotations

import _thread
import atexit
import os
import posix
import threading
import weakref
from time import monotonic
from typing import Any, Callable

from gevent import monkey

from mcpgreen.runtime import fork
from mcpgreen.runtime.internals import MAIN_THREAD_IDENT, is_held_here

# A lock that one thread may release for another, or that may be held across a wait.
plain_lock: Callable[[], _thread.LockType] = monkey.get_original("_thread", "allocate_lock")
get_ident: Callable[[], int] = monkey.get_original("_thread", "get_ident")
sleep: Callable[[float], None] = monkey.get_original("time", "sleep")
_start_new_thread = monkey.get_original("_thread", "start_new_thread")
_RLock = monkey.get_original("_thread", "RLock")
_select = monkey.get_original("select", "select")

# gevent patches `os`, and leaves the module beneath it alone.
close = posix.close
read = posix.read
write = posix.write
waitpid = posix.waitpid

_POLLIN, _POLLOUT = 1, 4
_SELECT_LIMIT = 1024
_LONGEST_WAIT_SECONDS = 1.0
# Not a WeakSet, which cannot be copied safely while another thread adds to it.
_locks: set[weakref.ref[_thread.RLock]] = set()
# A token for each thread that has been started, and has not yet begun to run.
_starting: set[object] = set()
fork.run_in_child(_starting.clear)


def allocate_lock() -> _thread.RLock:
    """Make a lock for a few statements, none of which may wait."""
    lock: _thread.RLock = _RLock()
    _locks.add(weakref.ref(lock, _locks.discard))
    return lock


def holds_a_lock() -> bool:
    """Whether this thread holds a lock from `allocate_lock`, as under a signal handler it may."""
    return any(is_held_here(lock) for ref in _locks.copy() if (lock := ref()) is not None)


def new_alarm() -> _thread.LockType:
    """Make a lock that is already taken: one thread sleeps in `acquire`, and another releases."""
    alarm = plain_lock()
    alarm.acquire()
    return alarm


def start_thread(run: Callable[[], Any], name: str) -> None:
    """Start a daemon thread that is a real one."""
    if not monkey.is_module_patched("threading"):
        threading.Thread(target=run, name=name, daemon=True).start()
        return
    token = object()

    def begin() -> None:
        _starting.discard(token)
        run()

    _starting.add(token)
    try:
        _start_new_thread(begin, ())
    except RuntimeError:
        _starting.discard(token)
        raise


@atexit.register
def _wait_for_starting_threads() -> None:
    """Let each new thread begin. One that begins during the exit can crash an older Python.

    `Thread.start` waits for the same thing, but that would hold up a hub while the GIL is busy.
    """
    delay_exit_while(lambda: bool(_starting))


def delay_exit_while(is_busy: Callable[[], bool]) -> None:
    """Block this thread, in an exit function, for up to a second while `is_busy()`."""
    deadline = monotonic() + _LONGEST_WAIT_SECONDS
    while is_busy() and monotonic() < deadline:
        sleep(0.001)


def is_main_thread() -> bool:
    """Whether signal handlers run on this thread."""
    # Patching spoils the first answer, and importing gevent on another thread spoils the second.
    return get_ident() in (threading.main_thread().ident, MAIN_THREAD_IDENT)


def point_at_null(fd: int) -> None:
    """Let go of what `fd` refers to, but keep its number from being reused."""
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, fd, inheritable=False)
    close(null)


def readable(fd: int, timeout: float | None = 0) -> bool:
    """Block this thread for up to `timeout` until a read of `fd` would not."""
    return _ready(fd, _POLLIN, timeout)


def writable(fd: int, timeout: float | None = 0) -> bool:
    """Block this thread for up to `timeout` until a small write to `fd` would not."""
    return _ready(fd, _POLLOUT, timeout)


def _ready(fd: int, event: int, timeout: float | None) -> bool:
    # select() cannot take a high descriptor, and the poll() of macOS cannot take a terminal.
    if fd < _SELECT_LIMIT:
        return any(_select([fd] * (event == _POLLIN), [fd] * (event == _POLLOUT), [], timeout))
    poll = monkey.get_original("select", "poll")()
    poll.register(fd, event)
    return bool(poll.poll(None if timeout is None else timeout * 1000))
