"""Remembers which items of an array the fast check has doubted, while one value is checked.

Coercing the value, checking it again and explaining its errors then look at those items alone.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, Callable, TypeVar

T = TypeVar("T")
# By the ids of an array and of its items' schema: the suspects, and those two, to keep their ids.
_Notes = dict[tuple[int, int], tuple[list[Any], list[Any], Any]]

_notes: ContextVar[_Notes | None] = ContextVar("mcpgreen.suspects", default=None)


def with_notes(check: Callable[[Any], T], value: Any) -> T:
    """Return `check(value)`, which must change no array, and keep the notes until it returns."""
    token = _notes.set({})
    try:
        return check(value)
    finally:
        _notes.reset(token)


def note(array: list[Any], schema: Any, suspects: list[Any]) -> None:
    """Note that every item of `array` fits `schema`, except perhaps the suspects."""
    notes = _notes.get()
    if notes is not None:
        notes[id(array), id(schema)] = (suspects, array, schema)


def among(array: list[Any], schema: Any) -> list[Any]:
    """Return the items that may not fit `schema`: `array` itself, if nothing is known of it."""
    notes = _notes.get()
    found = notes.get((id(array), id(schema))) if notes else None
    return array if found is None else found[0]
