"""The Store seam, and the store that needs no set-up."""

from __future__ import annotations

from time import monotonic
from typing import Callable, NamedTuple

from mcpgreen.errors import BUSY, RpcError
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.runtime import native
from mcpgreen.runtime.table import BoundedTable

# The address of every node, the sender included.
EVERYONE = "all"
_MAX_BYTES = 256 << 20


class StoreUnavailable(RpcError):
    """The store cannot be used now. The message is fit for a client."""

    def __init__(self, reason: str = "cannot be reached") -> None:
        super().__init__(BUSY, f"The server's store {reason}. Try again later.")
        self.args = (reason,)


class ExpiringValue(NamedTuple):
    """A value, and how long to keep it."""

    value: Json
    seconds: float
    # Whether a store that is full must forget something else first.
    is_in_use: bool = False


Change = Callable[["Json | None"], "ExpiringValue | None"]


class Store:
    """JSON objects by key, each with an expiry. Any thread may call any method.

    Only if it `is_shared` do its methods wait, or raise StoreUnavailable.
    """

    is_shared = False

    def get(self, key: str) -> Json | None:
        """Return the value under `key`, or None."""
        raise NotImplementedError

    def put(self, key: str, kept: ExpiringValue) -> None:
        """Keep a value, in place of any other."""
        raise NotImplementedError

    def update(self, key: str, change: Change) -> Json | None:
        """Keep what `change(value)` gives, unless that is None, with no other write between.

        Returns the value that is then kept. `change` may be called again, and must not wait.
        """
        raise NotImplementedError

    def count(self, key: str, seconds: float) -> tuple[int, float]:
        """Add one to a count that lasts `seconds` from its first. Returns it, and its time left."""
        raise NotImplementedError


class MemoryStore(Store):
    """Forgets its oldest values when it holds `limit` of them, or 256 MiB."""

    def __init__(self, limit: int) -> None:
        self._lock = native.allocate_lock()
        self._in_use: dict[str, bytes] = {}
        self._others: BoundedTable[str, tuple[bytes, float]] = BoundedTable(limit, _MAX_BYTES)

    def get(self, key: str) -> Json | None:
        with self._lock:
            if (data := self._in_use.get(key)) is None:
                data, expires_at = self._others.get(key) or (None, 0)
                if expires_at <= monotonic():
                    self._others.pop(key)
                    return None
        return decode(data)  # type: ignore[arg-type, no-any-return]

    def put(self, key: str, kept: ExpiringValue) -> None:
        # A copy, since the encoder's own buffer takes 4 KiB however little is in it.
        data = bytes(memoryview(encode(kept.value)))
        with self._lock:
            if kept.is_in_use:
                self._in_use[key] = data
                self._others.pop(key)
            else:
                self._others.put(key, (data, monotonic() + kept.seconds), len(data))
                self._in_use.pop(key, None)

    def update(self, key: str, change: Change) -> Json | None:
        with self._lock:
            if (kept := change(value := self.get(key))) is None:
                return value
            self.put(key, kept)
        return kept.value

    def count(self, key: str, seconds: float) -> tuple[int, float]:
        with self._lock:
            now = monotonic()
            count = self.get(key) or {"count": 0, "until": now + seconds}
            count["count"] += 1
            self.put(key, ExpiringValue(count, left := count["until"] - now))
        return count["count"], left


class ClusterNode:
    """This process's place among those that share a store, as features need it.

    A root service has one as its state if its store is shared. `cluster/node.py` has the real one.
    """

    store: Store
    # The id that other processes reach this one by.
    node: str
    # By the kind of message. They run on the node's own thread, and must not wait.
    handlers: dict[str, Callable[[Json], object]]
    # Called when the store is back or emptied, since messages and values may have been lost.
    on_reconnect: list[Callable[[], object]]

    @property
    def is_connected(self) -> bool:
        """Whether this node hears the others."""
        raise NotImplementedError

    def send(self, to: str, kind: str, **fields: object) -> bool:
        """Send a message to a node or to EVERYONE, and return whether any heard it."""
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
