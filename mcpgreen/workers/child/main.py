"""The entry point of a worker process, which first sees to it that it will end with its server.

A worker starts no thread and installs no signal handler, so a tool finds the process as a script
would.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import signal
import sys


def main() -> None:
    """Serve until the server closes the pipe of commands."""
    commands, messages, cancellations, lifeline, socket = map(int, sys.argv[1:6])
    for fd in (commands, messages, cancellations, lifeline, socket):
        os.set_inheritable(fd, False)
    # A tool may be spinning in C code when the server dies, so no Python here can be involved.
    if hasattr(fcntl, "F_SETSIG"):
        _have_kernel_kill_group(lifeline)
    else:
        have_shell_kill_group(lifeline)
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    # These take long enough to import that the server could die meanwhile.
    from mcpgreen.workers.child.channel import Channel
    from mcpgreen.workers.child.loop import CommandLoop

    CommandLoop(Channel(commands, messages, cancellations, socket)).serve()


def _have_kernel_kill_group(lifeline: int) -> None:
    """Have Linux kill this process group when the other end of a pipe closes."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)
    already_closed = select.poll()
    already_closed.register(lifeline, select.POLLIN)
    if already_closed.poll(0):
        os._exit(1)


def have_shell_kill_group(lifeline: int) -> None:
    """Do the same where the kernel cannot, as on macOS. The shell is no child of this process."""
    import subprocess

    script = "exec 3<&0; { read line <&3; kill -s KILL 0; } &"
    subprocess.run(["/bin/sh", "-c", script], stdin=lifeline, check=True)
