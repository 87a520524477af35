"""Child processes: watching one for its exit, and killing those that are left when we must exit.

gevent's own loop watches children through SIGCHLD. That works on the main thread only, and there
it reaps the program's other children too, whose exit codes then read as 0. `PidWatcher` watches one
pid alone, so that `gevent.subprocess` is safe in any program.
"""

from __future__ import annotations

import contextlib
import os
import signal
from typing import Any, Callable

from mcpgreen.runtime import fork, native

_POLL_SECONDS = 0.05

# The process groups that we have started and not yet ended. Any thread or signal handler may add or
# remove one, or call `kill_live_groups`.
live_groups: set[int] = set()
fork.run_in_child(live_groups.clear)


def kill_live_groups() -> None:
    """Kill each of `live_groups`, for an exit that cannot wait for them."""
    for group in live_groups.copy():
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)


class PidWatcher:
    """Watches one child: through a pidfd where Linux has one, and otherwise by polling.

    It has the interface of gevent's child watcher. Only gevent calls it, on the hub's thread.
    """

    def __init__(self, loop: Any, pid: int) -> None:
        self.pid = self.rpid = pid
        self.rstatus = 0
        # Whether other code reaped the child, so that `rstatus` means nothing.
        self.status_lost = False
        self._pidfd: int | None = None
        try:
            self._pidfd = os.pidfd_open(pid)
            self._watcher = loop.io(self._pidfd, 1)
        except (AttributeError, OSError):
            self._watcher = loop.timer(_POLL_SECONDS, _POLL_SECONDS)

    def start(self, callback: Callable[..., None], *args: Any) -> None:
        self._watcher.start(self._reap, callback, args)

    def stop(self) -> None:
        self._watcher.stop()

    def close(self) -> None:
        self._watcher.close()
        if self._pidfd is not None:
            native.close(self._pidfd)
            self._pidfd = None

    def _reap(self, callback: Callable[..., None], args: tuple[Any, ...]) -> None:
        try:
            reaped_pid, self.rstatus = native.waitpid(self.pid, os.WNOHANG)
        except ChildProcessError:
            # The program reaps every child itself, and got there first.
            self.status_lost = True
        if self.status_lost or reaped_pid:
            callback(*args)
