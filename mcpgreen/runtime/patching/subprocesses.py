"""Gives a patched process the standard library's `subprocess` back, made to yield as it waits.

gevent's version learns of exits through SIGCHLD, which only the main thread hears and which reaps
every child of the process, and it ties each pipe to one hub. The standard one has neither fault,
and blocks in only two places: in `os.waitpid`, and on its pipes. Here both first wait until they
would not block, so that other greenlets run meanwhile. No other child is reaped.

Call `patch` on the main thread. What it installs may be called from any thread.
"""

from __future__ import annotations

import contextlib
import io
import os
import select
import signal
import subprocess
import weakref
from typing import Any

import gevent.os
from gevent import monkey

from mcpgreen.runtime import internals, native
from mcpgreen.runtime.childprocesses import PidWatcher
from mcpgreen.runtime.patching.sockets import wait_until_ready
from mcpgreen.runtime.scope import current_scope
from mcpgreen.runtime.waiting import Mutex, poll

_forking = Mutex()


def patch() -> None:
    """Take SIGCHLD away from gevent, and put the standard functions back."""
    if not monkey.is_module_patched("os"):
        return
    internals.watch_each_child(PidWatcher)
    handler = signal.getsignal(signal.SIGCHLD)
    signal.signal, signal.getsignal = monkey.get_original("signal", ["signal", "getsignal"])
    for name in ("posix_spawn", "posix_spawnp"):
        if hasattr(os, name):
            setattr(os, name, monkey.get_original("os", name))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL if handler is None else handler)
    os.fork, os.forkpty = _fork, gevent.os.forkpty_gevent
    os.waitpid = _waitpid
    os.close = internals.prompt_close(native.close)
    internals.unpatch(subprocess)
    subprocess.Popen = Popen  # type: ignore[misc]


def _fork() -> int:
    # gevent's hooks keep one fork's state, and some hooks take a lock that we have not patched.
    with _forking:
        return gevent.os.fork_gevent()  # type: ignore[no-any-return]


def _waitpid(pid: int, options: int, /) -> tuple[int, int]:
    """Do `os.waitpid`, and on the main thread let other greenlets run meanwhile."""
    reaped = internals.already_reaped(pid)
    if reaped is not None:
        return reaped
    if options & os.WNOHANG or not native.is_main_thread():
        return native.waitpid(pid, options)
    if not options:
        # A pidfd tells of the exit at once. Where there is none, the polling below does.
        with contextlib.suppress(AttributeError, OSError), open(os.pidfd_open(pid), "rb", 0) as end:
            wait_until_ready(end.fileno(), reading=True)

    def reap() -> tuple[int, int] | None:
        ended = native.waitpid(pid, options | os.WNOHANG)
        return ended if ended[0] else None

    # With no timeout, `poll` never gives None.
    return poll(reap)  # type: ignore[return-value]


class _Pipe(io.FileIO):
    """Our end of a pipe. It stays in blocking mode, since it may be given to another child."""

    # These go through `readinto`, as FileIO's own do not.
    read, readall = io.RawIOBase.read, io.RawIOBase.readall  # type: ignore[assignment]

    def readinto(self, buffer: Any) -> int | None:
        self._wait(reading=True)
        return super().readinto(buffer)

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        if not os.get_blocking(self.fileno()):
            return super().write(view)
        done = 0
        while done < len(view):
            self._wait(reading=False)
            # This much is sure to fit in a pipe that has any room.
            done += super().write(view[done : done + select.PIPE_BUF])
        return done

    def _wait(self, reading: bool) -> None:
        fd = self.fileno()
        is_ready = native.readable if reading else native.writable
        while os.get_blocking(fd) and not is_ready(fd):
            wait_until_ready(fd, reading=reading)


class Popen(monkey.get_original("subprocess", "Popen")):  # type: ignore[misc]
    """`subprocess.Popen`, whose pipes let other greenlets run."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        for name in ("stdin", "stdout", "stderr"):
            if getattr(self, name) is not None:
                setattr(self, name, _yielding(getattr(self, name)))
        call = current_scope.get()
        # A thread cannot be interrupted, so shutdown has to kill its children itself.
        if call is not None and not native.is_main_thread():
            vars(call).setdefault("children", weakref.WeakSet()).add(self)


def _yielding(stream: Any) -> Any:
    """Make the same stack of text and buffer again, on a `_Pipe`. The old one is used up."""
    if isinstance(stream, io.TextIOWrapper):
        names = ("encoding", "errors", "line_buffering", "write_through")
        options = {name: getattr(stream, name) for name in names}
        return io.TextIOWrapper(_yielding(stream.detach()), **options)
    if isinstance(stream, (io.BufferedReader, io.BufferedWriter)):
        return type(stream)(_yielding(stream.detach()))
    with stream:
        return _Pipe(os.dup(stream.fileno()), stream.mode)
