"""A session's cache of lists and resources. The server's notifications drop entries from it."""

from __future__ import annotations

from time import monotonic
from typing import Any

from mcpgreen.protocol.codec import Json
from mcpgreen.runtime import native
from mcpgreen.runtime.table import BoundedTable

_MAX_ENTRIES = 256
_MAX_BYTES = 32 << 20


class Cache:
    """Values by kind and key, each with a time at which it goes stale. Safe from any thread.

    It belongs to one session, and so to one principal, whatever a result's `cacheScope`. A kind is
    a list's capability, or "contents" for resources.
    """

    def __init__(self) -> None:
        # Rises with each change, so that an answer already on its way is not kept.
        self.epoch = 0
        self._lock = native.allocate_lock()
        self._entries: BoundedTable[tuple[str, str], tuple[float, object]] = BoundedTable(
            _MAX_ENTRIES, _MAX_BYTES
        )

    def get(self, kind: str, key: str) -> object:
        """Return a fresh entry, or None."""
        expires_at, value = self._entries.get((kind, key)) or (0, None)
        return value if monotonic() < expires_at else None

    def put(
        self, kind: str, key: str, value: object, until: float, epoch: int, size: int = 0
    ) -> None:
        """Keep `value` until a `monotonic` time, unless an entry was dropped since `epoch`."""
        with self._lock:
            if epoch == self.epoch and monotonic() < until:
                self._entries.put((kind, key), (until, value), size)
            else:
                self._entries.pop((kind, key))

    def drop(self, kind: str | None = None, key: str | None = None) -> None:
        """Forget one entry, one kind, or everything."""
        with self._lock:
            self.epoch += 1
            for name, _ in self._entries.items():
                if kind in (None, name[0]) and key in (None, name[1]):
                    self._entries.pop(name)


def fresh_until(result: Json) -> float:
    """Return the `monotonic` time at which a stateless result goes stale, or 0 if it has."""
    ttl: Any = result.get("ttlMs")
    if type(ttl) in (int, float) and ttl > 0:
        return monotonic() + float(min(ttl, 1e12)) / 1000
    return 0
