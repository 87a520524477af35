"""What a Pydantic model's or a dataclass's definition tells of its dump."""

from __future__ import annotations

import contextlib
import copy
import datetime
import enum
import typing
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from mcpgreen.schema.hints import read_signature
from mcpgreen.schema.models import is_pydantic, pydantic_fields
from mcpgreen.schema.results.refusals import Unencodable

_SCALAR_TYPES = (str, int, float, bytes, type(None), datetime.date, datetime.time, enum.Enum)
_SCALAR_NAMES = ("Decimal", "UUID", "timedelta", "Literal")
_CONTAINER_NAMES = ("list", "tuple", "set", "frozenset", "Union", "UnionType")
# What a serializer may ask about the dump that it is part of.
_DUMP_INFO = {
    **dict.fromkeys(["include", "exclude", "context"]),
    **dict.fromkeys(["exclude_unset", "exclude_defaults", "exclude_none", "round_trip"], False),
    "mode": "json",
    "mode_is_json": lambda: True,
    "by_alias": True,
}


@lru_cache(2048)
def names_by_key(kind: Any) -> dict[str, str]:
    """Return the name of the field behind each key of a dump."""
    if is_pydantic(kind):
        keys = {name: key for name, (key, _) in pydantic_fields(kind).items()}
    else:
        fields = getattr(kind, "__pydantic_fields__", {})
        decorators = getattr(kind, "__pydantic_decorators__", None)
        keys = {
            name: getattr(fields.get(name), "serialization_alias", None) or name
            for name in getattr(kind, "__dataclass_fields__", ())
        }
        for name, computed in getattr(decorators, "computed_fields", {}).items():
            keys[name] = computed.info.alias or name
    names = {key: name for name, key in keys.items()}
    if len(names) < len(keys):
        raise Unencodable(f"Two fields of {kind.__qualname__} have the same alias.")
    return names


@lru_cache(2048)
def open_fields(kind: Any) -> dict[str, bool]:
    """Name the fields whose type allows an iterator, or keys that are the same in JSON.

    Each maps to whether its dump is of a stored value, and not of what a function returns.
    """
    return _open_fields(kind, set())


def _open_fields(kind: Any, seen: set[type]) -> dict[str, bool]:
    seen.add(kind)
    hints = {n: hint for n, (_, hint) in pydantic_fields(kind).items()} if is_pydantic(kind) else {}
    computed = getattr(getattr(kind, "__pydantic_decorators__", None), "computed_fields", ())
    found = {}
    for name in names_by_key(kind).values():
        if has_serializer(kind, name):
            found[name] = False
        elif not _is_closed(hints.get(name, Any), seen):
            found[name] = name not in computed
    if getattr(kind, "model_config", {}).get("extra") == "allow":
        found["__pydantic_extra__"] = True
    return found


def _is_closed(hint: Any, seen: set[type]) -> bool:
    origin, args = typing.get_origin(hint) or hint, typing.get_args(hint)
    name = getattr(origin, "__name__", None) or getattr(origin, "_name", None)
    if hint is ... or name in _SCALAR_NAMES:
        return True
    if origin is dict:
        return bool(args) and args[0] in (str, int) and _is_closed(args[1], seen)
    if name in _CONTAINER_NAMES:
        return bool(args) and all(_is_closed(arg, seen) for arg in args)
    if not isinstance(origin, type):
        return False
    if is_pydantic(origin):
        return origin in seen or not _open_fields(origin, seen)
    return issubclass(origin, _SCALAR_TYPES)


@lru_cache(4096)
def has_serializer(kind: Any, name: str | None) -> bool:
    """Whether a serializer of the class's own writes a field or, given None, the whole object."""
    if not hasattr(kind, "__pydantic_decorators__"):
        return False
    if _serializer(kind, None) or _serializer(kind, name):
        return True
    field = _field(kind, name)
    # As text, since one may stand at any depth, as in `list[Annotated[Card, ...]]`.
    return field is not None and "Serializer(" in repr(field.annotation)


def serializer_result(record: Any, name: str | None, dumped: Any) -> Any:
    """Run the serializer of a field, or of the whole object, again to see what it returns.

    Pydantic keeps only the dump of that. Returns None if it cannot be run outside a dump.
    """
    serializer = _serializer(record.__class__, name)
    if serializer is None:
        return None
    function, is_wrap = serializer
    if isinstance(function, str):
        function = getattr(record, function)
    arguments = [] if name is None else [getattr(record, name, None)]
    if is_wrap:
        arguments.append(lambda *_: copy.deepcopy(dumped))
    with contextlib.suppress(Exception):
        parameters = read_signature(function).parameters.values()
        if sum(each.default is each.empty for each in parameters) > len(arguments):
            arguments.append(SimpleNamespace(**_DUMP_INFO, field_name=name))
        return function(*arguments)
    return None


@lru_cache(4096)
def _serializer(kind: Any, name: str | None) -> tuple[Any, bool] | None:
    """Return a serializer, or its name if it is a method, and whether it wraps Pydantic's own."""
    decorators = getattr(kind, "__pydantic_decorators__", None)
    if decorators is None:
        return None
    methods = list(decorators.model_serializers.values())
    if name is not None:
        every = decorators.field_serializers.values()
        methods = [each for each in every if name in each.info.fields or "*" in each.info.fields]
    if methods:
        return methods[-1].cls_var_name, methods[-1].info.mode == "wrap"
    for marker in reversed(getattr(_field(kind, name), "metadata", ())):
        if type(marker).__name__ in ("PlainSerializer", "WrapSerializer"):
            return marker.func, type(marker).__name__ == "WrapSerializer"
    return None


def _field(kind: Any, name: str | None) -> Any:
    return getattr(kind, "model_fields", getattr(kind, "__pydantic_fields__", {})).get(name)
