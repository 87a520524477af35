"""What the type variables of a generic class or alias stand for, as in `Box[date]`."""

from __future__ import annotations

import typing
from typing import Any

from mcpgreen.schema.hints import Namespace, own_annotations

Bindings = dict[Any, Any]
# No annotation can name this key, so it can travel in a namespace.
_KEY = "<type variables>"


def bindings_of(generic: Any, args: typing.Sequence[Any]) -> Bindings:
    """Pair the type variables of a class or alias with its arguments."""
    given = [_substitute(arg, {}) for arg in args]
    return dict(zip(getattr(generic, "__parameters__", ()), given))


def bindings_for_field(kind: Any, bindings: Bindings, name: str) -> Bindings:
    """Return the bindings of the class that declares a field: `kind`, or one of its bases."""
    # A TypedDict holds a copy of each annotation of its bases.
    if name in own_annotations(kind) and not issubclass(kind, dict):
        return bindings
    for base in vars(kind).get("__orig_bases__", kind.__bases__):
        origin = typing.get_origin(base) or base
        if any(name in own_annotations(c) for c in getattr(origin, "__mro__", ())):
            args = [_substitute(arg, bindings) for arg in typing.get_args(base)]
            return bindings_for_field(origin, bindings_of(origin, args), name)
    return bindings


def with_bindings(namespace: Namespace, bindings: Bindings) -> Namespace:
    """Return a namespace in which `bound` will apply `bindings`."""
    return {**namespace, _KEY: bindings} if bindings or _KEY in namespace else namespace


def bound(hint: Any, namespace: Namespace) -> Any:
    """Return `hint` with what its type variables stand for in `namespace`."""
    return _substitute(hint, namespace[_KEY]) if _KEY in namespace else hint


def _substitute(hint: Any, bindings: Bindings) -> Any:
    if isinstance(hint, typing.TypeVar):
        return bindings.get(hint, Any)
    variables = getattr(hint, "__parameters__", ()) if typing.get_origin(hint) else ()
    if variables and all(isinstance(each, typing.TypeVar) for each in variables):
        return hint[tuple(bindings.get(each, Any) for each in variables)]
    return hint
