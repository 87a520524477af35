"""Where a server keeps tasks and counts, and what features see of the processes that share that.

`MemoryStore` is for one process. `cluster/` has the store in Redis, and the real `ClusterNode`.
"""

from __future__ import annotations

from time import monotonic
from typing import Callable, NamedTuple, Protocol, cast

from mcpgreen.errors import BUSY, RpcError
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.runtime import native
from mcpgreen.runtime.boundedtable import BoundedTable

# The address of every node, the sender included.
EVERYONE = "all"
_MAX_BYTES = 256 << 20


class StoreUnavailable(RpcError):
    """The store cannot be used now. The message is fit for a client."""

    def __init__(self, reason: str = "cannot be reached") -> None:
        super().__init__(BUSY, f"The server's store {reason}. Try again later.")
        self.args = (reason,)


class WriteRefused(StoreUnavailable):
    """The store takes no writes now, as when it is full. It can still be read."""


class ExpiringValue(NamedTuple):
    """A value, and how long to keep it."""

    value: Json
    seconds: float
    # Whether a store that is full must forget something else first.
    is_in_use: bool = False


# Takes the stored value, if any, and returns what to store, or None to leave it.
Change = Callable[["Json | None"], "ExpiringValue | None"]


class Store(Protocol):
    """JSON objects by key, each with an expiry. Any thread may call any method.

    Only if it `is_shared` do its methods wait, or raise StoreUnavailable.
    """

    is_shared: bool

    def get(self, key: str) -> Json | None:
        """Return the value under `key`, or None."""

    def put(self, key: str, item: ExpiringValue) -> None:
        """Store a value, in place of any other."""

    def update(self, key: str, change: Change) -> Json | None:
        """Store what `change(value)` gives, with no other write between.

        Returns the value that is then stored. `change` may be called again, and must not wait.
        """

    def count(self, key: str, seconds: float) -> tuple[int, float]:
        """Add one to a count that lasts `seconds` from its first. Returns it, and its time left."""


class MemoryStore(Store):
    """Of the values that are not in use, it forgets the oldest beyond `limit`, or 256 MiB."""

    is_shared = False

    def __init__(self, limit: int) -> None:
        self._lock = native.allocate_lock()
        self._in_use: dict[str, bytes] = {}
        # Each with the time at which it expires.
        self._others: BoundedTable[str, tuple[bytes, float]] = BoundedTable(limit, _MAX_BYTES)

    def get(self, key: str) -> Json | None:
        with self._lock:
            data = self._in_use.get(key)
            if data is None:
                data, expires_at = self._others.get(key) or (b"", 0)
                if expires_at <= monotonic():
                    self._others.pop(key)
                    return None
        return cast(Json, decode(data))

    def put(self, key: str, item: ExpiringValue) -> None:
        # A copy, since the encoder's own buffer takes 4 KiB however little is in it.
        data = bytes(memoryview(encode(item.value)))
        with self._lock:
            if item.is_in_use:
                self._in_use[key] = data
                self._others.pop(key)
            else:
                self._others.put(key, (data, monotonic() + item.seconds), len(data))
                self._in_use.pop(key, None)

    def update(self, key: str, change: Change) -> Json | None:
        with self._lock:
            value = self.get(key)
            item = change(value)
            if item is None:
                return value
            self.put(key, item)
        return item.value

    def count(self, key: str, seconds: float) -> tuple[int, float]:
        with self._lock:
            now = monotonic()
            count = self.get(key) or {"count": 0, "until": now + seconds}
            count["count"] += 1
            self.put(key, ExpiringValue(count, count["until"] - now))
        return count["count"], count["until"] - now


class ClusterNode:
    """This process's place among those that share a store, as features need it.

    A root service has one as its state if its store is shared.
    """

    store: Store
    # The id that other processes reach this one by.
    node: str
    # By the kind of message. They run on the node's own thread, and must not wait.
    handlers: dict[str, Callable[[Json], object]]
    # Called when the store is back or emptied, since messages and values may have been lost.
    on_reconnect: list[Callable[[], object]]

    def send(self, to: str, kind: str, **fields: object) -> bool:
        """Send a message to a node or to EVERYONE, and return whether any heard it."""
        raise NotImplementedError

    def post(
        self, to: str, kind: str, if_unheard: Callable[[], None] = lambda: None, **fields: object
    ) -> None:
        """Queue a message, to be sent in order. `if_unheard` is called if no node receives it."""
        raise NotImplementedError

    def is_recovering(self) -> bool:
        """Whether the store was lately away or emptied, so that what it lacks proves nothing."""
        raise NotImplementedError

    def is_silent(self, node: str) -> bool:
        """Whether a node has stopped saying that it is alive, while the store could hear it."""
        raise NotImplementedError

    def is_dead(self, node: str) -> bool:
        """Whether a node is silent, and its connection has closed. A frozen one's stays open."""
        return self.is_silent(node) and not self.send(node, "ping")
