"""Notes which hidden values the site's code reads while it works out a column or a record's name.

A column may show a part of a secret, or encode it, so its text alone cannot be judged. The code
is given the true values, since it may save the record or cache it.
"""

from __future__ import annotations

import contextlib
import inspect
import re
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Callable

from django.db import connections

if TYPE_CHECKING:
    from typing_extensions import Self

_current: ContextVar[ReadLog | None] = ContextVar("mcpgreen_admin_reads", default=None)


class ReadLog:
    """What some code has read. As a context manager, it logs the fields that the block reads.

    What an inner block logs is not in it.
    """

    def __init__(self) -> None:
        # A record, one of its tracked fields, and the value.
        self.fields: list[tuple[Any, Any, Any]] = []

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _current.reset(self._token)


class QueryLog(ReadLog):
    """A ReadLog that has the block's queries too.

    The outermost one wraps the connections, so many cost far less inside one more.
    """

    def __init__(self) -> None:
        self.fields = []
        # For each SQL query, the words before its last FROM. They include its tables and columns.
        self.queries: list[set[str]] = []
        self._wrappers: contextlib.ExitStack | None = None

    def __enter__(self) -> Self:
        if type(_current.get()) is not QueryLog:
            with contextlib.ExitStack() as stack:
                for connection in connections.all():
                    stack.enter_context(connection.execute_wrapper(_log_query))
                self._wrappers = stack.pop_all()
        self._token = _current.set(self)
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _current.reset(self._token)
        if self._wrappers is not None:
            self._wrappers.close()


def _log_query(execute: Callable[..., Any], sql: str, *args: Any) -> Any:
    log = _current.get()
    if isinstance(log, QueryLog):
        selected = str(sql).lower().rpartition(" from ")[0]
        log.queries.append(set(re.findall(r"\w+", selected)))
    return execute(sql, *args)


def track_field(model: Any, field: Any) -> None:
    """Have a `ReadLog` see each read of a model's field. Its behaviour does not change."""
    descriptor = inspect.getattr_static(model, field.attname, None)
    if hasattr(descriptor, "__get__") and not isinstance(descriptor, _TrackedAttribute):
        setattr(model, field.attname, _TrackedAttribute(field, descriptor))


class _TrackedAttribute:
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
        log = _current.get()
        # A record that is still being loaded may read all its fields, to track their changes.
        if log is not None and not record._state.adding:  # noqa: SLF001
            log.fields.append((record, self._field, value))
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
