"""The operating system's own threads, locks and waits, whether or not gevent has patched.

Patching replaces these with versions that switch greenlets, which cannot guard or wake another
thread. The originals block the whole thread, and with it every greenlet there. So a lock from
`allocate_lock` is held for a few statements only, and never across a wait.

A signal handler can still find its own thread holding one. `holds_a_lock` lets it know that it
must not wait for anything that may need that lock.

Python may crash if it exits while a thread is starting, or is destroying its hub. So the exit waits
up to a second for such threads, and a thread that ends later does not destroy its hub.

Any thread may call anything here, but a hub's thread must not sleep.
"""

from __future__ import annotations

import _socket
import _thread
import atexit
import contextlib
import os
import posix
import threading
import weakref
from collections.abc import Iterator
from time import monotonic
from typing import Callable

from gevent import monkey

from mcpgreen.runtime import fork
from mcpgreen.runtime.internals import (
    MAIN_THREAD_IDENT,
    existing_hub,
    is_held_by_this_thread,
    listed_threads,
)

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
_SELECT_FD_LIMIT = 1024
_EXIT_DELAY_SECONDS = 1.0
# Not a WeakSet, which cannot be copied safely while another thread adds to it.
_locks: set[weakref.ref[_thread.RLock]] = set()
# A token for each thread that has been started, and has not yet begun to run.
_starting: set[object] = set()
# By native ident: the Thread after which the hub will be destroyed, or None once that has begun.
_ending: dict[int, threading.Thread | None] = {}
_is_exiting = False
fork.run_in_child(_starting.clear)
fork.run_in_child(_ending.clear)


def allocate_lock() -> _thread.RLock:
    """Make a lock for a few statements, none of which may wait."""
    lock: _thread.RLock = _RLock()
    _locks.add(weakref.ref(lock, _locks.discard))
    return lock


def holds_a_lock() -> bool:
    """Whether this thread holds a lock from `allocate_lock`, as under a signal handler it may."""
    locks = (reference() for reference in _locks.copy())
    return any(lock is not None and is_held_by_this_thread(lock) for lock in locks)


def acquired_lock() -> _thread.LockType:
    """Make a lock that is already taken: one thread sleeps in `acquire`, and another releases."""
    lock = plain_lock()
    lock.acquire()
    return lock


def start_thread(run: Callable[[], object], name: str) -> None:
    """Start a native daemon thread. Raises RuntimeError if no thread can be started."""
    if not monkey.is_module_patched("threading"):
        threading.Thread(target=run, name=name, daemon=True).start()
        return
    # `Thread.start` waits for the thread to begin, but that would hold up a hub while the GIL is
    # busy. Only the exit has to wait for it.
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


def expect_hub_to_end(thread: threading.Thread) -> None:
    """Note that this native thread will call `destroy_hub` as soon as `thread` has ended."""
    _ending[get_ident()] = thread


def destroy_hub() -> None:
    """Destroy the hub of this thread, which is ending and is not the main one.

    Patched code makes a hub in any thread that it waits on, and a hub holds descriptors.
    """
    _ending[get_ident()] = None
    try:
        hub = existing_hub()
        if hub is not None and not _is_exiting:
            hub.destroy(destroy_loop=True)
    finally:
        _ending.pop(get_ident(), None)


@atexit.register
def _wait_for_starting_and_ending_threads() -> None:
    global _is_exiting
    _is_exiting = True
    deadline = monotonic() + _EXIT_DELAY_SECONDS
    while (_starting or _is_any_thread_ending()) and monotonic() < deadline:
        sleep(0.001)


def _is_any_thread_ending() -> bool:
    running = set(map(id, listed_threads()))
    return any(id(thread) not in running for thread in _ending.copy().values())


def is_main_thread() -> bool:
    """Whether signal handlers run on this thread."""
    # Patching spoils the first answer, and importing gevent on another thread spoils the second.
    return get_ident() in (threading.main_thread().ident, MAIN_THREAD_IDENT)


def point_at_null(fd: int) -> None:
    """Point `fd` at /dev/null, which closes its file but keeps its number from being reused."""
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, fd, inheritable=False)
    close(null)


@contextlib.contextmanager
def borrowed_socket(fd: int) -> Iterator[_socket.socket]:
    """Give a plain socket on someone else's descriptor, which stays open and in its mode."""
    was_blocking = os.get_blocking(fd)
    # Where there is SOCK_NONBLOCK, it keeps a default timeout from changing the mode at all.
    kind = _socket.SOCK_STREAM | getattr(_socket, "SOCK_NONBLOCK", 0)
    view = _socket.socket(type=kind, fileno=fd)
    try:
        yield view
    finally:
        view.detach()
        if was_blocking and not os.get_blocking(fd):
            os.set_blocking(fd, True)


def readable(fd: int, timeout: float | None = 0) -> bool:
    """Block this thread for up to `timeout` until a read of `fd` would not."""
    return _is_ready(fd, _POLLIN, timeout)


def writable(fd: int, timeout: float | None = 0) -> bool:
    """Block this thread for up to `timeout` until a small write to `fd` would not."""
    return _is_ready(fd, _POLLOUT, timeout)


def _is_ready(fd: int, event: int, timeout: float | None) -> bool:
    # select() cannot take a high descriptor, and the poll() of macOS cannot take a terminal.
    if fd < _SELECT_FD_LIMIT:
        readers, writers = ([fd], []) if event == _POLLIN else ([], [fd])
        return any(_select(readers, writers, [], timeout))
    poll = monkey.get_original("select", "poll")()
    poll.register(fd, event)
    return bool(poll.poll(None if timeout is None else timeout * 1000))
