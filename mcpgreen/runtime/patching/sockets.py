"""Lets any thread wait for a socket or for asyncio's selector.

gevent's socket and selector wait through the hub of the thread that made them, which fails from any
other. But a module's `requests.Session` hands its sockets to whichever call comes next, and an
asyncio loop may be made on one thread and run on another. So such a thread waits for the descriptor
in its own way, and leaves that hub alone.

Call `patch` on the main thread. Anything but a hub may call `wait_until_ready`.
"""

from __future__ import annotations

import selectors
import socket
from types import SimpleNamespace
from typing import Any

import gevent.socket
from gevent import monkey

from mcpgreen.runtime import internals, native
from mcpgreen.runtime.libraries import after_import


def patch() -> None:
    """Patch every socket, old or new, and asyncio as soon as it has been imported."""
    internals.share_sockets(_wait_for_socket)
    after_import("asyncio.selector_events", _patch_selector)


def wait_until_ready(fd: int, *, reading: bool, timeout: float | None = None) -> bool:
    """Wait until `fd` can be read, or written if not `reading`. Returns False after `timeout`.

    The main thread waits through its hub, and any other blocks.
    """
    if not native.is_main_thread():
        return native.readable(fd, timeout) if reading else native.writable(fd, timeout)
    wait = gevent.socket.wait_read if reading else gevent.socket.wait_write
    try:
        wait(fd, timeout)
    except socket.timeout:
        return False
    return True


def _wait_for_socket(sock: Any, reading: bool, timeout_error: BaseException | None) -> None:
    if not wait_until_ready(sock.fileno(), reading=reading, timeout=sock.gettimeout()):
        raise timeout_error or socket.timeout("timed out")


def _patch_selector(selector_events: Any) -> None:
    """Give asyncio's loops the system's own selector, and wait for it as for any descriptor."""
    base = monkey.get_original("selectors", "DefaultSelector")
    if not hasattr(base, "fileno"):
        return

    class Selector(base):  # type: ignore[misc, valid-type]
        def select(self, timeout: float | None = None) -> Any:
            # Also with no time to wait, so that a busy loop lets other greenlets run.
            seconds = None if timeout is None else max(timeout, 0)
            wait_until_ready(self.fileno(), reading=True, timeout=seconds)
            return super().select(0)

    selector_events.selectors = SimpleNamespace(**{**vars(selectors), "DefaultSelector": Selector})
