"""The one way to remember a bounded number of things by key.

A table that a peer can add to must forget, or the peer could use up our memory. `BoundedTable`
forgets the entry that was put longest ago, so putting a key again keeps it fresh.

Any thread may call any method, and none waits.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import Callable, Generic, TypeVar

from mcpgreen.runtime import native

K = TypeVar("K")
V = TypeVar("V")


class BoundedTable(Generic[K, V]):
    """Holds at most `limit` entries, whose sizes add up to at most `max_size`.

    An entry for which `in_use(value)` is true is never forgotten to make room.
    """

    def __init__(
        self,
        limit: int,
        max_size: float = float("inf"),
        in_use: Callable[[V], bool] = lambda value: False,
    ) -> None:
        self._limit = limit
        self._max_size = max_size
        self._in_use = in_use
        self._lock = native.allocate_lock()
        # Each value with its size, oldest first.
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._size = 0

    def __contains__(self, key: K) -> bool:
        return key in self._entries

    def get(self, key: K) -> V | None:
        """Return the value under `key`, or None."""
        entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def items(self) -> list[tuple[K, V]]:
        """Return the keys and values, oldest first."""
        with self._lock:
            return [(key, value) for key, (value, _) in self._entries.items()]

    def put(self, key: K, value: V, size: int = 0) -> list[V]:
        """Store a value, and return the values dropped to make room. It may be among them."""
        dropped = []
        with self._lock:
            self._remove(key)
            self._entries[key] = (value, size)
            self._size += size
            while len(self._entries) > self._limit or self._size > self._max_size:
                unused = (k for k, (v, _) in self._entries.items() if not self._in_use(v))
                # If every entry is in use, the new one goes.
                oldest = next(unused, key)
                dropped.append(self._entries[oldest][0])
                self._remove(oldest)
        return dropped

    def update(self, entries: dict[K, V]) -> None:
        """Put each of several values, in order."""
        for key, value in entries.items():
            self.put(key, value)

    def pop(self, key: K) -> V | None:
        """Forget `key`, and return what it held, or None."""
        with self._lock:
            return self._remove(key)

    def _remove(self, key: K) -> V | None:
        value, size = self._entries.pop(key, (None, 0))
        self._size -= size
        return value
