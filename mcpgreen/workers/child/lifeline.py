"""Ends a worker, and whatever it started, when its server dies.

The tool may be spinning in C code at the time, so no Python of the worker's can be involved.
"""

from __future__ import annotations

import fcntl
import os
import select
import signal


def end_with_server(fd: int) -> None:
    """Have this process group killed when the other end of the pipe `fd` closes."""
    if not hasattr(fcntl, "F_SETSIG"):
        leave_to_a_shell(fd)
        return
    fcntl.fcntl(fd, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(fd, fcntl.F_SETFL, fcntl.fcntl(fd, fcntl.F_GETFL) | os.O_ASYNC)
    already_closed = select.poll()
    already_closed.register(fd, select.POLLIN)
    if already_closed.poll(0):
        os._exit(1)


def leave_to_a_shell(fd: int) -> None:
    """Do the same where the kernel cannot, as on macOS. The shell is no child of this process."""
    import subprocess

    script = "exec 3<&0; { read line <&3; kill -s KILL 0; } &"
    subprocess.run(["/bin/sh", "-c", script], stdin=fd, check=True)
