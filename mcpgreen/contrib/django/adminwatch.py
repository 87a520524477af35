"""Notes which hidden values the site's code reads while it works out a column or a record's name.

A column may show a part of a secret, or encode it, so its text alone cannot be judged. The code
is given the true values, since it may save the record or cache it.
"""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Callable, Optional

from django.db import connections

_READS: ContextVar[Optional[Reads]] = ContextVar("mcpgreen_admin_reads", default=None)  # noqa: UP045


class Reads:
    """What some code has read."""

    def __init__(self) -> None:
        # Each is a record, one of its watched fields, and the value.
        self.values: list[tuple[Any, Any, Any]] = []
        # For each query, the words of what it selects.
        self.selections: list[set[str]] = []


@contextlib.contextmanager
def noting_reads() -> Iterator[Reads]:
    """Note what the block reads, but for what an inner block notes."""
    reads = Reads()

    def note_query(execute: Callable[..., Any], sql: str, *details: Any) -> Any:
        if _READS.get() is reads:
            selected = str(sql).lower().rpartition(" from ")[0]
            reads.selections.append(set(re.findall(r"\w+", selected)))
        return execute(sql, *details)

    with contextlib.ExitStack() as stack:
        for connection in connections.all():
            stack.enter_context(connection.execute_wrapper(note_query))
        stack.callback(_READS.reset, _READS.set(reads))
        yield reads


def watch(model: Any, field: Any) -> None:
    """Have `noting_reads` see each read of a model's field. Its behaviour does not change."""
    descriptor = inspect.getattr_static(model, field.attname, None)
    if hasattr(descriptor, "__get__") and not isinstance(descriptor, _WatchedAttribute):
        setattr(model, field.attname, _WatchedAttribute(field, descriptor))


class _WatchedAttribute:
    """Stands in for a field's descriptor, which Python would not call for a loaded value."""

    def __init__(self, field: Any, descriptor: Any) -> None:
        self._field = field
        self._descriptor = descriptor
        self._has_setter = hasattr(descriptor, "__set__")

    def __get__(self, record: Any, owner: Any = None) -> Any:
        if record is None:
            return self._descriptor.__get__(None, owner)
        if self._has_setter or self._field.attname not in vars(record):
            value = self._descriptor.__get__(record, owner)
        else:
            value = vars(record)[self._field.attname]
        reads = _READS.get()
        # A record that is still being loaded may read all its fields, to track their changes.
        if reads is not None and not record._state.adding:  # noqa: SLF001
            reads.values.append((record, self._field, value))
        return value

    def __set__(self, record: Any, value: Any) -> None:
        if self._has_setter:
            self._descriptor.__set__(record, value)
        else:
            vars(record)[self._field.attname] = value

    def __delete__(self, record: Any) -> None:
        if hasattr(self._descriptor, "__delete__"):
            self._descriptor.__delete__(record)
        elif self._field.attname in vars(record):
            del vars(record)[self._field.attname]
        else:
            raise AttributeError(self._field.attname)
