"""Closes idle connections when `--http` is short of room, so that they keep out no new client.

Each takes a descriptor, of which a process often has only 1,024, and its tools need some too.
Use it on the hub's thread.
"""

from __future__ import annotations

import contextlib
import resource
import socket
from collections.abc import Sized
from itertools import islice
from time import monotonic
from typing import Any

import gevent

# Time for a new connection's request to arrive.
_GRACE_SECONDS = 1.0
_CHECK_SECONDS = 0.25


class IdleConnections:
    """Those of `connections` that wait for a request's head. `most` may be open in all."""

    def __init__(self, connections: Sized, most: int) -> None:
        self._connections = connections
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if descriptors != resource.RLIM_INFINITY:
            most = min(most, descriptors)
        self._comfortable = most * 3 // 4
        # By socket, since when it has waited. The earliest is first.
        self.since: dict[Any, float] = {}
        self._is_making_room = False

    def make_room_if_short(self) -> None:
        """Begin to close those that have waited longest, if too many connections are open."""
        if len(self._connections) > self._comfortable and not self._is_making_room:
            self._is_making_room = True
            gevent.spawn(self._make_room)

    def _make_room(self) -> None:
        while (excess := len(self._connections) - self._comfortable) > 0:
            for connected, since in list(islice(self.since.items(), excess)):
                if monotonic() - since > _GRACE_SECONDS:
                    del self.since[connected]
                    with contextlib.suppress(OSError):
                        connected.shutdown(socket.SHUT_RDWR)
            gevent.sleep(_CHECK_SECONDS)
        self._is_making_room = False
