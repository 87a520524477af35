"""A worker process: it does its server's commands one at a time, on its main thread.

It starts no thread and installs no signal handler, so a tool finds the process as a script would.
"""

from __future__ import annotations

import contextlib
import os
import sys

from mcpgreen.workers.child.lifeline import end_with_server


def main() -> None:
    """Serve until the server closes the pipe of commands."""
    commands, messages, cancellations, lifeline, pipes = map(int, sys.argv[1:6])
    for fd in (commands, messages, cancellations, lifeline, pipes):
        os.set_inheritable(fd, False)
    end_with_server(lifeline)
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    # These take long enough to import that the server could die meanwhile.
    from mcpgreen.workers.child.channel import Channel
    from mcpgreen.workers.child.commands import Commands

    Commands(Channel(commands, messages, cancellations, pipes)).serve()
