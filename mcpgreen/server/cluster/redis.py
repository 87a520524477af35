"""The Store in Redis, which also carries messages between processes. See docs/redis-format.md."""

from __future__ import annotations

import contextlib
import math
import os
import re
import threading
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from mcpgreen.errors import ConfigError
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.runtime import fork, libraries
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.patching.threads import make_locks_thread_safe
from mcpgreen.server.cluster.redis_version import require_redis_version
from mcpgreen.server.cluster.refusals import NotThePrimary, describe, refusal_for
from mcpgreen.server.store import Change, ExpiringValue, Store, StoreUnavailable, WriteRefused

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
            self._client = self._new_client()
            pool = self._client.connection_pool
            # It connects later, and refuses an option that it does not know now.
            pool.connection_class(**pool.connection_kwargs)
        except (TypeError, ValueError, redis.RedisError):
            # The cause may quote the password.
            raise ConfigError("The store's URL is malformed, or has an unknown option.") from None
        self._address = f"{parts.hostname}:{parts.port or 6379}"
        # Channels belong to no database, so those of two deployments would otherwise meet.
        self._channels = f"{self._prefix}{pool.connection_kwargs.get('db', 0)}:"
        self.fail_fast_for(0)
        self._password = pool.connection_kwargs.get("password")
        make_locks_thread_safe()
        self.after_fork()
        fork.release_in_child(self)

    def _new_client(self) -> Any:
        pool = self._redis.ConnectionPool.from_url(
            self._server_url,
            socket_connect_timeout=_CONNECT_SECONDS,
            socket_timeout=_ANSWER_SECONDS,
        )
        return self._redis.Redis(connection_pool=pool)

    def after_fork(self) -> None:
        """Free the slots that the parent's threads held. The pool sees to its sockets."""
        self._slots = threading.Semaphore(MAX_CONNECTIONS)

    def require_version(self) -> None:
        """Raise ConfigError if the server is too old. One that is down is not refused."""
        require_redis_version(self._server_url)

    def fail_fast_for(self, seconds: float, cause: BaseException | None = None) -> None:
        """Fail at once for so long, as someone has seen that Redis is down. 0 ends that.

        If what they saw is a StoreUnavailable, clients are given its reason.
        """
        self._fail_fast_reason = cause.args if isinstance(cause, StoreUnavailable) else ()
        self._fail_fast_until = monotonic() + seconds

    def reconnect(self) -> None:
        """Use new connections from now on, since the name may lead to another server."""
        # A new pool, or the connections that are in use would come back to this one.
        old, self._client = self._client, self._new_client()
        old.connection_pool.disconnect(inuse_connections=False)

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

    def extend(self, key: str, seconds: float) -> None:
        """Keep a key for so long from now. A Redis that is full allows this."""
        with self._connection_slot():
            self._client.pexpire(self._prefix + key, round(seconds * 1000))

    def count(self, key: str, seconds: float) -> tuple[int, float]:
        key = self._prefix + key
        with self._connection_slot(), self._client.pipeline() as transaction:
            transaction.set(key, 0, px=round(seconds * 1000), nx=True).incr(key).pttl(key)
            _, count, left = transaction.execute()
        return count, left / 1000

    def publish(self, messages: Sequence[tuple[str, Json]]) -> list[int]:
        """Send each message on its channel, in order. Returns how many heard each.

        It raises WriteRefused, having sent none, if a long one cannot be stored.
        """
        with self._connection_slot(), self._client.pipeline(transaction=False) as batch:
            for channel, message in messages:
                batch.publish(self._channels + channel, self._pack(message))
            return list(batch.execute())

    def subscribe(self, channels: Sequence[str], seconds: float) -> Iterator[Json | None]:
        """Yield each message, and None at the start and after each `seconds`.

        At each None, publish something on a channel, to show that the connection is not dead.
        It ends only by raising StoreUnavailable.
        """
        with self._connection_slot(), self._client.pubsub() as subscriber:
            subscriber.subscribe(*(self._channels + each for each in channels))
            silent_at = monotonic() + seconds + _ANSWER_SECONDS
            # No tick comes until Redis has confirmed, so nothing sent after the first is missed.
            tick_at = math.inf
            while True:
                received = subscriber.get_message(timeout=min(max(tick_at - monotonic(), 0), 1))
                if received is not None:
                    silent_at = monotonic() + seconds + _ANSWER_SECONDS
                    if received["type"] == "subscribe" and received["data"] == len(channels):
                        tick_at = 0
                    elif received["type"] == "message":
                        yield from self._unpack(received["data"])
                elif monotonic() >= silent_at:
                    raise self._redis.TimeoutError("The subscription has gone silent.")
                if monotonic() >= tick_at:
                    yield None
                    tick_at = monotonic() + seconds

    def _pack(self, message: Json) -> bytes:
        """Return what to publish for a message. A long one is stored as a parcel."""
        data = _encode_value(message)
        if len(data) <= _LONGEST_MESSAGE:
            return data
        parcel = f"parcel:{os.urandom(16).hex()}"
        self._client.set(self._prefix + parcel, data, ex=_PARCEL_SECONDS)
        return _encode_value({"parcel": parcel})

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
                raise StoreUnavailable(*self._fail_fast_reason)
            yield
        except (self._redis.RedisError, OSError) as error:
            raise self._failure(error) from None
        finally:
            slots.release()

    def _failure(self, error: Exception) -> StoreUnavailable:
        """Report an error of redis-py's, act on it, and return what to raise in its place."""
        detail = describe(error)
        is_answer = isinstance(error, self._redis.ResponseError)
        failure = refusal_for(detail) if is_answer else StoreUnavailable()
        if self._password:
            detail = detail.replace(self._password, "...")
        state = "takes no writes" if isinstance(failure, WriteRefused) else "cannot be used"
        report_once(f"Redis at {self._address} {state}. {detail:.200}")
        if isinstance(failure, NotThePrimary):
            self.reconnect()
        elif not is_answer and self._fail_fast_until < monotonic() + _FAIL_FAST_SECONDS:
            self.fail_fast_for(_FAIL_FAST_SECONDS)
        return failure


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
