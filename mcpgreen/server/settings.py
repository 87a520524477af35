"""A server's limits and timers, which docs/settings.md describes, and the syntax of a rate."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Any

from mcpgreen.protocol.messages import severity
from mcpgreen.protocol.revisions import ALL_VERSIONS, Versions

_PERIOD_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}
_AT_LEAST_ONE = (
    "max_frame_bytes",
    "page_size",
    "max_concurrency",
    "max_threads",
    "max_db_connections",
    "task_ttl",
    "max_tasks",
)
STORE_VARIABLE = "MCPGREEN_STORE"
# The characters that RFC 6749 allows in a scope. All are safe in a header.
SCOPE = re.compile(r"[!#-\[\]-~]+")


@lru_cache(256)
def parse_rate(limit: str) -> tuple[int, int]:
    """Return the calls and the seconds of a limit, or raise ValueError."""
    found = re.fullmatch("([1-9][0-9]{0,8})/(second|minute|hour|day)", str(limit))
    if found is None:
        raise ValueError(
            f'rate_limit is like "10/minute", for a second, minute, hour or day; got {limit!r}.'
        )
    return int(found[1]), _PERIOD_SECONDS[found[2]]


def _setting(default: Any, help: str) -> Any:
    """Declare a field, with the help of its flag."""
    return field(default=default, metadata={"help": help})


@dataclass(frozen=True)
class Settings:
    """Each field is also a flag of `mcpgreen-serve`. Times are seconds, and 0 turns a timer off."""

    protocol_versions: tuple[str, ...] = _setting(ALL_VERSIONS, "revisions to speak")
    max_frame_bytes: int = _setting(1_048_576, "longest frame or HTTP body accepted")
    handshake_timeout: float = _setting(60.0, "wait for notifications/initialized")
    ping_interval: float = _setting(10.0, "time between pings to a stdio client")
    ping_misses: int = _setting(3, "unanswered pings before giving up")
    max_concurrency: int = _setting(10_000, "calls that run at once")
    max_queue: int = _setting(10_000, "calls that wait for a place")
    max_threads: int = _setting(32, "native threads for calls that are not in greenlets")
    max_parked: int = _setting(1_000, "stateless calls that wait for an answer")
    drain_timeout: float = _setting(30.0, "time for running calls to finish at shutdown")
    page_size: int = _setting(50, "entries in one page of a list")
    log_level: str = _setting("info", "a session's log level until its client sets one")
    progress_interval: float = _setting(0.1, "least time between progress notifications")
    completion_rate: float = _setting(10.0, "completion requests a second, for each client")
    elicitation_timeout: float = _setting(600.0, "wait for the answer to a question")
    cache_ttl: float = _setting(0.0, "how long a stateless client may cache a list")
    cache_scope: str = _setting("private", "who may share that cache: private or public")
    debug: bool = _setting(False, "print full tracebacks on stderr")
    mount_timeout: float = _setting(5.0, "how long a list waits for a mounted server")
    max_result_bytes: int = _setting(0, "cut a tool's result to this size; 0 is no limit")
    max_processes: int = _setting(0, "worker processes; 0 is one for each core, and at least 4")
    process_start_timeout: float = _setting(120.0, "wait for a worker process to load a tool")
    max_db_connections: int = _setting(20, "connections to each database server, in Django")
    search_above: int = _setting(0, "list search tools in place of more than this; 0 is never")
    task_wait: float = _setting(25.0, "wait for a task's result, for a client that has no tasks")
    task_ttl: float = _setting(3600.0, "how long a task is kept after it ends")
    max_tasks: int = _setting(10_000, "tasks that run at once in one process")
    job_silence: float = _setting(86_400.0, "wait for any news of a Celery job, before giving up")
    rate_limit: str = _setting("", "calls, reads and prompts for each caller, such as 100/minute")
    write_scope: str = _setting("write", "the scope with which a token that has scopes may write")
    turn_timeout: float = _setting(30.0, "wait of a call of exposed code for the one before it")
    # Left out of the repr, since the URL may hold a password.
    store: str = field(
        default_factory=lambda: os.environ.get(STORE_VARIABLE) or "memory",
        repr=False,
        metadata={"help": f"memory, or a redis:// URL that processes share (${STORE_VARIABLE})"},
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "protocol_versions", Versions(self.protocol_versions).all)
        severity(self.log_level)
        if self.rate_limit:
            parse_rate(self.rate_limit)
        if not (isinstance(self.write_scope, str) and SCOPE.fullmatch(self.write_scope)):
            raise ValueError(f"write_scope is one scope, such as write; got {self.write_scope!r}.")
        if self.cache_scope not in ("private", "public"):
            raise ValueError(f'cache_scope is "private" or "public"; got {self.cache_scope!r}.')
        if self.store != "memory" and not str(self.store).startswith(("redis://", "rediss://")):
            raise ValueError(f'store, or ${STORE_VARIABLE}, is "memory" or a redis:// URL.')
        for setting in fields(self):
            value = getattr(self, setting.name)
            least = 1 if setting.name in _AT_LEAST_ONE else 0
            is_in_range = type(value) in (int, float) and least <= value < float("inf")
            # Annotations are not evaluated in this module, so each type is a string.
            if setting.type == "int" and not (is_in_range and type(value) is int):
                raise ValueError(
                    f"{setting.name} must be a whole number, {least} or more; got {value!r}."
                )
            if setting.type == "float" and not is_in_range:
                raise ValueError(
                    f"{setting.name} must be a number, {least} or more; got {value!r}."
                )
