"""Keeps what one caller's calls leave on a worker's thread from the next caller's."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from mcpgreen.runtime import threadlocals

_MAX_DEPTH = 5


class ThreadState:
    """Puts the thread-locals back as importing the program left them, when the caller changes."""

    def __init__(self) -> None:
        threadlocals.track_new_locals()
        self._caller_key: str | None = None
        # By the id of a thread-local, what the program's imports and lifespans put in it.
        self._at_start: dict[int, dict[str, Any]] = {}
        # Those thread-locals, so that their ids are not used again.
        self._kept_alive: dict[int, Any] = {}

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Keep for every caller what this block puts in thread-locals."""
        before = {key: dict(values) for key, values in _local_values().items()}
        try:
            yield
        finally:
            for key, values in _local_values().items():
                earlier = before.get(key, {})
                for name, value in values.items():
                    is_new = name not in earlier or earlier[name] is not value
                    if is_new and not _is_a_scoped_session(name, value):
                        self._kept_alive[key] = threadlocals.local_with_id(key)
                        self._at_start.setdefault(key, {})[name] = _copy(value)

    def change_to(self, caller_key: str) -> None:
        """Prepare for a call of the caller who has this key."""
        if self._caller_key not in (None, caller_key):
            _close_django_connections()
            for key, values in _local_values().items():
                values.clear()
                if key in self._at_start:
                    values.update(_copy(self._at_start[key]))
                else:
                    threadlocals.initialise_again(key)
        self._caller_key = caller_key


def _local_values() -> dict[int, dict[str, Any]]:
    """Return this thread's attributes of each thread-local, by the id of that."""
    return {**threadlocals.greenlet_values(), **threadlocals.native_values()}


def _is_a_scoped_session(name: str, value: Any) -> bool:
    """SQLAlchemy makes another when it is missing, so no caller need get the last one's."""
    session = getattr(sys.modules.get("sqlalchemy.orm"), "Session", ())
    return name == "value" and issubclass(type(value), session)


def _copy(value: Any, depth: int = _MAX_DEPTH) -> Any:
    """Copy the plain containers in a value, which a call may fill. All else is shared."""
    if depth and type(value) is dict:
        return {key: _copy(each, depth - 1) for key, each in value.items()}
    if depth and type(value) is list:
        return [_copy(each, depth - 1) for each in value]
    return set(value) if type(value) is set else value


def _close_django_connections() -> None:
    """End what was set in SQL, even where the program has not called `install`."""
    if "django.db" in sys.modules and sys.modules["django.conf"].settings.configured:
        sys.modules["django.db"].connections.close_all()
