"""Makes the locks, events, queues and pipes of `multiprocessing` yield as they wait.

They are built on the system's semaphores and on plain reads, which gevent does not patch. A
greenlet that waited for one would stop the very greenlet that was to end the wait, and the server
would freeze. Importing `multiprocessing` is slow, so it is patched when the program imports it.

Call `patch` on the main thread. What it installs may be called from any thread.
"""

from __future__ import annotations

import contextlib
import os
import select
import sys
from typing import Any

from greenlet import getcurrent

from mcpgreen.runtime import fork, internals, native
from mcpgreen.runtime.libraries import after_import
from mcpgreen.runtime.patching.sockets import wait_until_ready
from mcpgreen.runtime.waiting import Mutex, poll


def patch() -> None:
    """Patch each of the modules now, or else as soon as it has been imported."""
    after_import("multiprocessing.synchronize", _patch_locks)
    after_import("multiprocessing.connection", _patch_connections)
    after_import("multiprocessing.forkserver", _patch_fork_server)
    # Another call's executor may hold its lock at the fork, and the child would never exit.
    fork.run_in_child(internals.forget_process_executors)


def _must_yield() -> bool:
    """Whether blocking here would stop the greenlets of other calls."""
    # A child, such as a pool's worker, serves no other calls, and polling would only slow it.
    is_child = sys.modules["multiprocessing"].parent_process() is not None
    return native.is_main_thread() and not is_child and getcurrent() is not internals.existing_hub()


def _acquire(semaphore: Any, block: bool = True, timeout: float | None = None) -> bool:
    if not (block and _must_yield()):
        return bool(semaphore.acquire(block, timeout))
    return poll(lambda: bool(semaphore.acquire(False)), timeout)


def _patch_locks(synchronize: Any) -> None:
    internals.replace_semaphore_acquire(synchronize.SemLock, _acquire)


def _read(fd: int, size: int) -> bytes:
    while _must_yield() and not native.readable(fd):
        wait_until_ready(fd, reading=True)
    return native.read(fd, size)


def _write(fd: int, data: bytes) -> int:
    if not _must_yield():
        return native.write(fd, data)
    while not native.writable(fd):
        wait_until_ready(fd, reading=False)
    # This much is sure to fit in a pipe that has any room.
    return native.write(fd, data[: select.PIPE_BUF])


def _patch_connections(connection: Any) -> None:
    original_init = connection.Connection.__init__

    def init(self: Any, *args: Any, **options: Any) -> None:
        original_init(self, *args, **options)
        # It may have been a patched socket, whose descriptor never blocks.
        with contextlib.suppress(OSError):
            os.set_blocking(self.fileno(), True)

    connection.Connection.__init__ = init
    internals.replace_connection_io(connection.Connection, _read, _write)


def _patch_fork_server(forkserver: Any) -> None:
    connect = forkserver.connect_to_new_process
    connecting = Mutex(unlocks_in_child=True)

    def connect_in_turn(fds: Any) -> Any:
        # The fork server takes one request at a time, and each caller blocks for its answer. So
        # none may queue behind a greenlet that has connected, and yielded before it has asked.
        with connecting:
            return connect(fds)

    forkserver.connect_to_new_process = connect_in_turn
