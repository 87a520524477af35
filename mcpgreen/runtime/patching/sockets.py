"""Lets a patched socket be used by a thread other than the one that made it.

gevent's socket waits through the hub of the thread that made it, which fails from any other. A
module's `requests.Session` or connection pool hands its sockets to whichever call comes next. So
any other thread waits for the descriptor in its own way, and leaves that hub alone.

The mended methods may be called from any thread.
"""

from __future__ import annotations

import socket
from typing import Any

from mcpgreen.runtime import internals
from mcpgreen.runtime.patching.waits import wait_until_ready


def patch() -> None:
    """Have every patched socket, old or new, serve any thread."""
    internals.share_sockets(_wait_on_another_thread)


def _wait_on_another_thread(sock: Any, event: int, timeout_error: BaseException | None) -> None:
    if not wait_until_ready(sock.fileno(), event, sock.gettimeout()):
        raise timeout_error or socket.timeout("timed out")
