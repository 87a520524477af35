"""Walks the program's own modules and objects, running none of their code."""

from __future__ import annotations

import functools
import gc
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from mcpgreen.runtime.libraries import is_user_module

_MAX_OBJECTS = 10_000
# A longer container holds data, and no connection.
_MAX_ITEMS = 100
# The last two are a variable of a closure, and a function that caches its results.
_CONTAINERS = (dict, list, tuple, set, types.CellType, type(functools.cache(print)))


class Place(NamedTuple):
    """Where a value is: an attribute, or anywhere in a container."""

    owner: Any
    # None if `owner` is a container.
    attribute: str | None


def within_reach(roots: Iterable[Any]) -> Iterator[tuple[Place, Any]]:
    """Yield each value that `roots` lead to, with its place.

    A library is looked into only if one of its modules is among the roots.
    """
    queue = list(roots)
    seen = set(map(id, queue))
    packages = {each.__name__.partition(".")[0] for each in queue if type(each) is types.ModuleType}
    # A breadth-first search: the queue grows as it is read.
    for owner in queue:
        for name, value in _contents_of(owner):
            yield Place(owner, name), value
            if len(queue) < _MAX_OBJECTS:
                for further in _owners_in(value, packages):
                    if id(further) not in seen:
                        seen.add(id(further))
                        queue.append(further)


def _is_a_container(value: Any) -> bool:
    return issubclass(type(value), _CONTAINERS)


def _contents_of(owner: Any) -> list[tuple[str | None, Any]]:
    """Return each value in an object, with the name of its attribute, or None in a container."""
    if _is_a_container(owner):
        return [(None, value) for value in values_at(Place(owner, None))]
    return [each for each in list(vars(owner).items()) if not str(each[0]).startswith("__")]


def values_at(place: Place) -> list[Any]:
    """Return what is in a place now."""
    if place.attribute is not None:
        return [vars(place.owner).get(place.attribute)]
    # This runs none of the container's code, and sees into a function's cache.
    values = gc.get_referents(place.owner)
    return values if len(values) <= _MAX_ITEMS else []


def _owners_in(value: Any, packages: set[str]) -> list[Any]:
    """Return what to look into next, given the value of a global or of an attribute."""
    kind = type(value)
    if kind is types.SimpleNamespace or _is_a_container(value):
        return [value]
    if kind is types.ModuleType:
        module = value.__name__
        found = [value]
    elif kind is types.FunctionType:
        module = value.__module__
        found = [sys.modules.get(module), *(value.__closure__ or ())]
    else:
        cls = value if issubclass(kind, type) else kind
        module = cls.__module__
        found = [value, cls, sys.modules.get(module)]
    if not isinstance(module, str):
        return []
    if module.partition(".")[0] not in packages and not is_user_module(module):
        return []
    return [each for each in found if type(each).__dictoffset__ or _is_a_container(each)]
