"""Refuses a Redis server that is too old, as the process starts."""

from __future__ import annotations

from functools import lru_cache

from mcpgreen.errors import ConfigError
from mcpgreen.runtime.versions import REDIS_SERVER, is_older

_ANSWER_SECONDS = 0.5


def require_redis_version(url: str) -> None:
    """Raise ConfigError if the server at a URL of redis-py's says that it is too old."""
    found = _ask_version(url)
    if is_older(found, REDIS_SERVER):
        raise ConfigError(f"mcpgreen needs Redis {REDIS_SERVER} or later, and this is {found}.")


@lru_cache(maxsize=64)
def _ask_version(url: str) -> str:
    """Return "" if the server does not say: it may be down, and some managed ones refuse INFO.

    Valkey and the other servers of this protocol name the Redis that they can stand in for.
    """
    import redis

    # Protocol 3 opens with a HELLO, which an old server would refuse.
    client = redis.Redis.from_url(
        url, protocol=2, socket_connect_timeout=_ANSWER_SECONDS, socket_timeout=_ANSWER_SECONDS
    )
    try:
        with client:
            return str(client.info("server").get("redis_version", ""))
    except (redis.RedisError, OSError):
        return ""
