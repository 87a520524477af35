"""Starts a child in a process group of its own, and ends that whole group."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import warnings
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any, Callable

import gevent

from mcpgreen.rpc.pipes import private_copy
from mcpgreen.runtime import children, native
from mcpgreen.runtime.internals import popen_class

_SAFE_VARIABLES = {"HOME", "LANG", "LANGUAGE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ"}
_SAFE_VARIABLES |= {"USER", "SSL_CERT_DIR", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"}
# From Python 3.12, forking in a threaded process warns. This fork goes straight on to exec.
_FORK_WARNING = ("ignore", re.compile(".*multi-threaded"), DeprecationWarning, None, 0)
_GROUP_POLL_SECONDS = 0.02
_REAP_SECONDS = 5
_Popen = popen_class()


def child_environment(extra: Mapping[str, str], inherit: bool) -> dict[str, str]:
    """Return a small safe environment, or with `inherit` all of ours, plus `extra`."""
    ours = {
        name: value
        for name, value in os.environ.items()
        if inherit or name in _SAFE_VARIABLES or name.startswith("LC_")
    }
    return {**ours, **extra}


class ProcessGroup:
    """A child and whatever it starts. Use it in a hub's greenlet. `options` are Popen's."""

    def __init__(self, argv: Sequence[str], **options: Any) -> None:
        filters: Any = warnings.filters
        filters.insert(0, _FORK_WARNING)
        try:
            self._popen = _Popen(argv, start_new_session=True, **options)
        finally:
            with contextlib.suppress(ValueError):
                filters.remove(_FORK_WARNING)
        self.pid: int = self._popen.pid
        children.groups.add(self.pid)

    @property
    def exit_code(self) -> int | None:
        """The exit code, negative for a signal; None while it runs, or if another reaped it."""
        return None if self._popen.status_lost else self._popen.returncode

    def on_exit(self, callback: Callable[[], None]) -> None:
        """Have the hub call `callback` when the child has exited."""
        self._popen.exited.rawlink(lambda _: callback())

    def wait(self, timeout: float) -> bool:
        """Wait for the child itself to exit, and return whether it has."""
        self._popen.exited.wait(timeout)
        return self._popen.returncode is not None

    def end(self, grace: float) -> str | None:
        """Wait `grace`, send the group SIGTERM, wait again, and send it SIGKILL.

        Returns the name of the signal that the child itself needed, if any.
        """
        try:
            return self._escalate(grace)
        finally:
            children.groups.discard(self.pid)

    def kill(self) -> None:
        """Send the group SIGKILL, from any thread, unless it has been ended."""
        if self.pid in children.groups:
            self._signal_group(signal.SIGKILL)

    def forget(self) -> None:
        """Once the child has exited, kill what is left of its group."""
        self.kill()
        children.groups.discard(self.pid)

    def _escalate(self, grace: float) -> str | None:
        needed = None if self.wait(grace) else "SIGTERM"
        if not self._signal_group(signal.SIGTERM):
            self.wait(_REAP_SECONDS)
            return None
        deadline = monotonic() + grace
        while monotonic() < deadline:
            gevent.sleep(_GROUP_POLL_SECONDS)
            if not self._signal_group(0):
                break
        else:
            needed = needed if self.wait(0) else "SIGKILL"
            self._signal_group(signal.SIGKILL)
        self.wait(_REAP_SECONDS)
        return needed

    def _signal_group(self, number: int) -> bool:
        try:
            os.killpg(self.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True


class Process(ProcessGroup):
    """A child on three pipes, whose near ends the caller owns."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], cwd: str | None) -> None:
        (their_in, self.stdin), (self.stdout, their_out), (self.stderr, their_err) = open_pipes(3)
        try:
            super().__init__(
                argv, stdin=their_in, stdout=their_out, stderr=their_err, env=env, cwd=cwd
            )
        except BaseException:
            close_all([self.stdin, self.stdout, self.stderr])
            raise
        finally:
            close_all([their_in, their_out, their_err])


def open_pipes(count: int) -> list[tuple[int, int]]:
    """Make pipes, each as its reading end and its writing end."""
    ends: list[int] = []
    try:
        for _ in range(count):
            ends += os.pipe()
        # In a daemon whose standard descriptors are closed, a pipe would take their numbers.
        for index, fd in enumerate(ends):
            if fd <= 2:
                ends[index] = private_copy(fd)
                native.close(fd)
    except OSError:
        close_all(ends)
        raise
    return list(zip(ends[::2], ends[1::2]))


def close_all(fds: list[int]) -> None:
    """Close each descriptor."""
    for fd in fds:
        native.close(fd)
