"""Starts a child in a process group of its own, and ends that whole group.

A stdio server, a worker and a config file's helper command are all started this way, so that
whatever they start in turn ends with them.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Callable

from mcpgreen.rpc.pipes import private_copy
from mcpgreen.runtime import childprocesses, native
from mcpgreen.runtime.internals import popen_class
from mcpgreen.runtime.waiting import poll

_SAFE_VARIABLES = {
    "HOME",
    "LANG",
    "LANGUAGE",
    "LOGNAME",
    "NODE_EXTRA_CA_CERTS",
    "PATH",
    "SHELL",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TERM",
    "TMPDIR",
    "TZ",
    "USER",
}
# From Python 3.12, forking in a threaded process warns. This fork goes straight on to exec.
_FORK_WARNING = ("ignore", re.compile(".*multi-threaded"), DeprecationWarning, None, 0)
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


def _check_can_be_passed(argv: Sequence[str], env: Mapping[str, str], cwd: str | None) -> None:
    """Raise ValueError for text that a child cannot be given. It never quotes a value."""
    for index, argument in enumerate(argv):
        _check_text(f"argument {index}" if index else "the command", argument)
    _check_text("the working directory", cwd or "")
    for name, value in env.items():
        if "=" in name:
            raise ValueError("the name of a variable has an '=' in it")
        _check_text("the name of a variable", name)
        _check_text(f"the variable {name}", value)


def _check_text(what: str, text: str) -> None:
    try:
        encoded = os.fsencode(text)
    except UnicodeEncodeError:
        encoding = sys.getfilesystemencoding()
        advice = "" if encoding == "utf-8" else ". Use a UTF-8 locale, or set PYTHONUTF8=1"
        raise ValueError(
            f"{what} has a character that this locale's encoding, {encoding}, lacks{advice}"
        ) from None
    if b"\0" in encoded:
        raise ValueError(f"{what} has a NUL in it")


class ProcessGroup:
    """A child and whatever it starts. Use it in a hub's greenlet. `options` are Popen's.

    Raises OSError, or ValueError for an argument or a variable that no child can be given.
    """

    def __init__(self, argv: Sequence[str], **options: Any) -> None:
        _check_can_be_passed(argv, options.get("env") or {}, options.get("cwd"))
        # Not `catch_warnings`, which would undo what other threads change meanwhile.
        filters: Any = warnings.filters
        filters.insert(0, _FORK_WARNING)
        try:
            self._popen = _Popen(argv, start_new_session=True, **options)
        finally:
            with contextlib.suppress(ValueError):
                filters.remove(_FORK_WARNING)
        self.pid: int = self._popen.pid
        childprocesses.live_groups.add(self.pid)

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
            needed = None if self.wait(grace) else "SIGTERM"
            if not self._signal_group(signal.SIGTERM):
                needed = None
            elif not poll(lambda: not self._signal_group(0), grace):
                if not self.wait(0):
                    needed = "SIGKILL"
                self._signal_group(signal.SIGKILL)
            self.wait(_REAP_SECONDS)
            return needed
        finally:
            childprocesses.live_groups.discard(self.pid)

    def kill(self) -> None:
        """Send the group SIGKILL, from any thread, unless it has been ended."""
        if self.pid in childprocesses.live_groups:
            self._signal_group(signal.SIGKILL)

    def kill_remaining(self) -> None:
        """Once the child has exited, kill what is left of its group."""
        self.kill()
        childprocesses.live_groups.discard(self.pid)

    def _signal_group(self, number: int) -> bool:
        """Send the group a signal. Returns False if no process of ours is left in it."""
        try:
            os.killpg(self.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True


class Process(ProcessGroup):
    """A child on three pipes. The caller must close our ends: `stdin`, `stdout` and `stderr`."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], cwd: str | None) -> None:
        (child_in, self.stdin), (self.stdout, child_out), (self.stderr, child_err) = open_pipes(3)
        try:
            super().__init__(
                argv, stdin=child_in, stdout=child_out, stderr=child_err, env=env, cwd=cwd
            )
        except BaseException:
            close_all([self.stdin, self.stdout, self.stderr])
            raise
        finally:
            close_all([child_in, child_out, child_err])


def open_pipes(count: int) -> list[tuple[int, int]]:
    """Make pipes, each as its reading end and its writing end. On OSError, none is left open."""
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
