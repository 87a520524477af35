"""The memory that a server holds, with all the processes that it has started. Linux only."""

import contextlib
import os
import re
from pathlib import Path


def connect(client):
    """Start a client's server, and return the id of its process."""
    before = _children(os.getpid())
    client.connect()
    (pid,) = _children(os.getpid()) - before
    return pid


def megabytes(pid):
    """The proportional set size of a process and its descendants, so shared pages count once."""
    own = 0
    # A browser's helper may have ended since it was listed.
    with contextlib.suppress(OSError):
        found = re.search(r"^Pss:\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
        own = int(found[1]) * 1024 / 1e6 if found else 0
    return own + sum(map(megabytes, _children(pid)))


def _children(pid):
    found = set()
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"\nPPid:\t{pid}\n" in status.read_text():
                found.add(int(status.parent.name))
    return found
