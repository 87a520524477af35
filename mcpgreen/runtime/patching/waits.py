"""The two ways in which the mends wait: for a descriptor, and by polling.

Both let other greenlets run. Anything but a hub may use them.
"""

from __future__ import annotations

import socket
from time import monotonic
from typing import Callable, TypeVar

import gevent.socket

from mcpgreen.runtime import native
from mcpgreen.runtime.waiting import FOREVER, Event

T = TypeVar("T")

READ, WRITE = 1, 2
_FIRST_PAUSE_SECONDS = 0.0004
_LONGEST_PAUSE_SECONDS = 0.02


def wait_until_ready(fd: int, event: int, timeout: float | None = None) -> bool:
    """Wait to READ or WRITE: through the hub on the main thread, and otherwise by blocking."""
    if not native.is_main_thread():
        return (native.readable if event == READ else native.writable)(fd, timeout)
    try:
        (gevent.socket.wait_read if event == READ else gevent.socket.wait_write)(fd, timeout)
    except socket.timeout:
        return False
    return True


def poll(attempt: Callable[[], T], timeout: float | None = None) -> T:
    """Repeat `attempt` until its result is true or time is up, and return the last result."""
    deadline = monotonic() + (FOREVER if timeout is None else timeout)
    pause = _FIRST_PAUSE_SECONDS
    while not (result := attempt()) and (left := deadline - monotonic()) > 0:
        Event().wait(min(pause, left))
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
    return result
