"""The Store in Redis, which also carries messages between processes. See docs/redis-format.md."""

from __future__ import annotations

import contextlib
import math
import os
import re
import threading
from collections.abc import Iterator, Sequence
from time import monotonic
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from mcpgreen.errors import ConfigError
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.runtime import fork, libraries
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.patching.threads import make_locks_thread_safe
from mcpgreen.server.cluster.redis_version import require_redis_version
from mcpgreen.server.store import Change, ExpiringValue, Store, StoreUnavailable

VERSION = 1
MAX_CONNECTIONS = 32
_CONNECT_SECONDS, _ANSWER_SECONDS = 1.0, 2.0
# How long to wait for one of the connections to be free.
_QUEUE_SECONDS = 30.0
# After a failure, how long everything fails without trying.
_FAIL_FAST_SECONDS = 1.0
_MAX_CONFLICTS = 100
# Redis drops a subscriber that falls some megabytes behind, so a longer message is stored under a
# key, as a *parcel*, and only that key is sent.
_LONGEST_MESSAGE = 64 << 10
_PARCEL_SECONDS = 60


class RedisStore(Store):
    """Every key and channel starts with a prefix, which holds the server's `name`.

    Making one connects to nothing, and raises ConfigError if the URL is malformed.
    """

    is_shared = True

    def __init__(self, url: str, name: str) -> None:
        self._redis = redis = libraries.require("redis", "A redis:// store", "redis")
        self.url, self.name = url, name
        try:
            parts = urlsplit(url)
            # redis-py would read a mistake as localhost, or as database 0.
            if not (parts.hostname and re.fullmatch("/?[0-9]*", parts.path)) or parts.fragment:
                raise ValueError
            options = dict(parse_qsl(parts.query))
            self._prefix = options.pop("prefix", f"mcpgreen:{quote(name, safe='')}:")
            self._server_url = f"{url.partition('?')[0]}?{urlencode(options)}"
            pool = redis.ConnectionPool.from_url(
                self._server_url,
                socket_connect_timeout=_CONNECT_SECONDS,
                socket_timeout=_ANSWER_SECONDS,
            )
            # It connects later, and refuses an option that it does not know now.
            pool.connection_class(**pool.connection_kwargs)
        except (TypeError, ValueError, redis.RedisError):
            # The cause may quote the password.
            raise ConfigError("The store's URL is malformed, or has an unknown option.") from None
        self._client = redis.Redis(connection_pool=pool)
        self._address = f"{parts.hostname}:{parts.port or 6379}"
        # Channels belong to no database, so those of two deployments would otherwise meet.
        self._channels = f"{self._prefix}{pool.connection_kwargs.get('db', 0)}:"
        self._fail_fast_until = 0.0
        self._password = pool.connection_kwargs.get("password")
        make_locks_thread_safe()
        self.after_fork()
        fork.release_in_child(self)

    def after_fork(self) -> None:
        """Free the slots that the parent's threads held. The pool sees to its sockets."""
        self._slots = threading.Semaphore(MAX_CONNECTIONS)

    def require_version(self) -> None:
        """Raise ConfigError if the server is too old. One that is down is not refused."""
        require_redis_version(self._server_url)

    def fail_fast_for(self, seconds: float) -> None:
        """Fail at once for so long, as someone has seen that Redis is down. 0 ends that."""
        self._fail_fast_until = monotonic() + seconds

    def close(self) -> None:
        """Close the connections. A later use opens another."""
        self._client.connection_pool.disconnect(inuse_connections=False)

    def get(self, key: str) -> Json | None:
        with self._connection_slot():
            return _decode_value(self._client.get(self._prefix + key))

    def put(self, key: str, item: ExpiringValue) -> None:
        with self._connection_slot():
            self._client.set(self._prefix + key, _encode_value(item.value), px=_milliseconds(item))

    def update(self, key: str, change: Change) -> Json | None:
        key = self._prefix + key
        with self._connection_slot(), self._client.pipeline() as transaction:
            for _ in range(_MAX_CONFLICTS):
                with contextlib.suppress(self._redis.WatchError):
                    transaction.watch(key)
                    value = _decode_value(transaction.get(key))
                    item = change(value)
                    if item is None:
                        return value
                    transaction.multi()
                    transaction.set(key, _encode_value(item.value), px=_milliseconds(item))
                    transaction.execute()
                    return item.value
        raise StoreUnavailable("is too busy")

    def count(self, key: str, seconds: float) -> tuple[int, float]:
        key = self._prefix + key
        with self._connection_slot(), self._client.pipeline() as transaction:
            transaction.set(key, 0, px=round(seconds * 1000), nx=True).incr(key).pttl(key)
            _, count, left = transaction.execute()
        return count, left / 1000

    def publish(self, messages: Sequence[tuple[str, Json]]) -> list[int]:
        """Send each message on its channel, in order. Returns how many heard each."""
        with self._connection_slot(), self._client.pipeline(transaction=False) as batch:
            positions = []
            for channel, message in messages:
                data = _encode_value(message)
                if len(data) > _LONGEST_MESSAGE:
                    parcel = f"parcel:{os.urandom(16).hex()}"
                    batch.set(self._prefix + parcel, data, ex=_PARCEL_SECONDS)
                    data = _encode_value({"parcel": parcel})
                positions.append(len(batch))
                batch.publish(self._channels + channel, data)
            replies = batch.execute()
        return [replies[position] for position in positions]

    def subscribe(self, channels: Sequence[str], seconds: float) -> Iterator[Json | None]:
        """Yield each message, and None at the start and after each `seconds`.

        It ends only by raising StoreUnavailable.
        """
        with self._connection_slot(), self._client.pubsub() as subscriber:
            subscriber.subscribe(*(self._channels + each for each in channels))
            heard_at = monotonic()
            # No tick comes until Redis has confirmed, so nothing sent after the first is missed.
            tick_at = math.inf
            while monotonic() < heard_at + seconds + _ANSWER_SECONDS:
                received = subscriber.get_message(timeout=min(max(tick_at - monotonic(), 0), 1))
                if received is not None:
                    heard_at = monotonic()
                    if received["type"] == "subscribe" and received["data"] == len(channels):
                        tick_at = 0
                    elif received["type"] == "message":
                        yield from self._unpack(received["data"])
                if monotonic() >= tick_at:
                    yield None
                    # Its answer shows that the connection is not dead.
                    subscriber.ping()
                    tick_at = monotonic() + seconds
            raise self._redis.TimeoutError("The subscription has gone silent.")

    def _unpack(self, data: bytes) -> Iterator[Json]:
        """Yield the message that was published, or its parcel, unless that cannot be read."""
        with contextlib.suppress(StoreUnavailable):
            message = _decode_value(data)
            if message and "parcel" in message:
                message = _decode_value(self._client.get(self._prefix + str(message["parcel"])))
            if message:
                yield message

    @contextlib.contextmanager
    def _connection_slot(self) -> Iterator[None]:
        """Wait for a connection to be free, and turn what goes wrong into StoreUnavailable."""
        slots = self._slots
        if not slots.acquire(timeout=_QUEUE_SECONDS):
            raise StoreUnavailable("is too busy")
        try:
            if monotonic() < self._fail_fast_until:
                raise StoreUnavailable
            yield
        except (self._redis.RedisError, OSError) as error:
            # Redis quotes the arguments of a command that it does not know, cut short if long.
            detail = f"{type(error).__name__}: {error}".partition(", with args")[0]
            if self._password:
                detail = detail.replace(self._password, "...")
            report_once(f"Redis at {self._address} cannot be used. {detail:.200}")
            if isinstance(error, self._redis.ResponseError):
                raise StoreUnavailable("has refused a command") from None
            self._fail_fast_until = max(self._fail_fast_until, monotonic() + _FAIL_FAST_SECONDS)
            raise StoreUnavailable from None
        finally:
            slots.release()


def _milliseconds(item: ExpiringValue) -> int:
    return max(round(item.seconds * 1000), 1)


def _encode_value(value: Json) -> bytes:
    return encode({**value, "v": VERSION})


def _decode_value(data: bytes | None) -> Json | None:
    """Return a stored value less its version. Raises StoreUnavailable if it is not ours."""
    if data is None:
        return None
    try:
        value = decode(data)
    except ValueError:
        value = None
    if type(value) is not dict or value.pop("v", None) != VERSION:
        report_once("Redis holds a value under our prefix that is damaged, or of a later release.")
        raise StoreUnavailable("holds something that this release cannot read")
    return value
