"""Dumps a Pydantic object, and finds what its dump would hide.

Pydantic turns a database model into a dict like any other, and lets one key overwrite another. So
the dump is walked beside the objects that it came from. Each database model, and each value that
has an encoder, is put back in it, for `to_jsonable` to refuse or encode.
"""

from __future__ import annotations

import contextlib
import copy
import datetime
import enum
import sys
import typing
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from types import SimpleNamespace
from typing import Any, Callable

from mcpgreen.schema.encoders import (
    DUPLICATE_KEYS,
    Encoders,
    Unencodable,
    current_encoders,
    encoder_for,
)
from mcpgreen.schema.hints import read_signature
from mcpgreen.schema.models import (
    has_database_models,
    is_database_model,
    is_pydantic,
    is_pydantic_1,
    pydantic_fields,
)

_SCALARS = frozenset({str, int, float, bool, type(None)})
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


def dump_pydantic(
    model: Any, convert: Callable[[Any], Any], read: Callable[[Any], list[Any]]
) -> Any:
    """Dump as Pydantic does, but leave what has an encoder, or is a database model, as it was.

    `convert` makes plain data of what Pydantic does not know, and `read` exhausts an iterator.
    """
    kind = model.__class__
    encoders = current_encoders.get()
    needs_walk = any(encoders) or has_database_models()
    if _fields_to_inspect(kind):
        reader = _IteratorReader(read)
        try:
            model = reader.with_iterators_read(model)
        except RecursionError:
            raise Unencodable(f"A {kind.__name__} contains itself, or nests too deeply.") from None
        needs_walk = needs_walk or reader.may_lose_keys
    options = {"fallback": convert} if encoders and _takes_fallback(kind.model_dump) else {}
    dumped = model.model_dump(mode="json", by_alias=True, **options)
    return _restore_parts(model, dumped, encoders) if needs_walk else dumped


@lru_cache(64)
def _takes_fallback(model_dump: Any) -> bool:
    """Whether `model_dump` has the argument, as it has from Pydantic 2.11."""
    return "fallback" in read_signature(model_dump).parameters


class _ReadIterator(Iterator[Any]):
    """An iterator whose items can still be seen after a dump has spent it."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items
        self._rest = iter(items)

    def __next__(self) -> Any:
        return next(self._rest)


class _IteratorReader:
    """Reads an object's iterators before its dump, and notes whether the dump may lose keys."""

    def __init__(self, read: Callable[[Any], list[Any]]) -> None:
        self._read = read
        self.may_lose_keys = False

    def with_iterators_read(self, value: Any) -> Any:
        """Return `value` or, if it holds iterators, a copy that has a `_ReadIterator` for each."""
        kind = value.__class__
        if kind in _SCALARS:
            return value
        if isinstance(value, dict):
            if not {str}.issuperset(map(type, value)):
                self.may_lose_keys = True
            changed = self._changes(value)
            return {**value, **changed} if changed else value
        if kind in (list, tuple, deque):
            changed = self._changes(dict(enumerate(value)))
            return kind(changed.get(n, item) for n, item in enumerate(value)) if changed else value
        if is_pydantic(kind) or hasattr(kind, "__dataclass_fields__"):
            # A Pydantic 1 model is refused, unless an encoder will convert it.
            is_encoded = encoder_for(kind, current_encoders.get()) and is_pydantic_1(kind)
            return (
                value
                if is_encoded or is_database_model(kind)
                else self._with_fields_read(value, kind)
            )
        if issubclass(kind, Iterator):
            return _ReadIterator([self.with_iterators_read(item) for item in self._read(value)])
        return value

    def _with_fields_read(self, instance: Any, kind: Any) -> Any:
        fields = {}
        for name, is_stored in _fields_to_inspect(kind).items():
            if is_stored:
                fields[name] = getattr(instance, name, None)
            else:
                self.may_lose_keys = True
        if not _names_by_key(kind).keys().isdisjoint(fields.get("__pydantic_extra__") or ()):
            raise Unencodable(DUPLICATE_KEYS)
        changed = self._changes(fields)
        if changed and getattr(kind, "__pydantic_root_model__", False):
            # Copying it would copy its iterator.
            return kind.model_construct(changed["root"])
        if changed:
            instance = copy.copy(instance)
            for name, item in changed.items():
                # It may be frozen, or validate what is assigned.
                object.__setattr__(instance, name, item)
        return instance

    def _changes(self, parts: dict[Any, Any]) -> dict[Any, Any]:
        """Return a replacement for each of `parts` that holds an iterator."""
        changed = {}
        for key, part in parts.items():
            if type(part) not in _SCALARS:
                replacement = self.with_iterators_read(part)
                if replacement is not part:
                    changed[key] = replacement
        return changed


def _restore(original: Any, dumped: Any, encoders: Encoders) -> Any:
    """Return `dumped`, with each database model and each value that has an encoder put back."""
    if (encoders and encoder_for(type(original), encoders)) or _is_whole_model(original, dumped):
        return original
    return _restore_parts(original, dumped, encoders)


def _restore_parts(original: Any, dumped: Any, encoders: Encoders) -> Any:
    """Apply `_restore` to each part of `dumped`. What Pydantic left out stays out."""
    if type(dumped) not in (dict, list):
        return dumped
    kind: Any = original.__class__
    if _has_serializer(kind, None):
        dumped = _restore(_serializer_result(original, None, dumped), dumped, ())
    if getattr(kind, "__pydantic_root_model__", False):
        return _restore_field(original, "root", dumped, encoders)
    if type(dumped) is list:
        return _restore_items(original, dumped, encoders)
    if type(dumped) is not dict:
        return dumped
    if isinstance(original, Mapping):
        return _restore_members(original, dumped, encoders)
    extras = getattr(original, "__pydantic_extra__", None)
    if extras:
        dumped = _restore_members(extras, dumped, () if _has_serializer(kind, None) else encoders)
    restored = dict(dumped)
    for key, name in _names_by_key(kind).items():
        # Reading a computed field runs it again, so none is read without need.
        if key in dumped and (any(encoders) or type(dumped[key]) in (dict, list)):
            restored[key] = _restore_field(original, name, dumped[key], encoders)
    return restored


def _restore_field(instance: Any, name: str, dumped: Any, encoders: Encoders) -> Any:
    if not _has_serializer(instance.__class__, name):
        return _restore(getattr(instance, name, None), dumped, encoders)
    # No encoder may override a serializer.
    if _holds_an_object(dumped):
        dumped = _restore(_serializer_result(instance, name, dumped), dumped, ())
    return _restore(getattr(instance, name, None), dumped, ())


def _restore_items(original: Any, dumped: list[Any], encoders: Encoders) -> Any:
    if isinstance(original, _ReadIterator):
        original = original.items
    elif isinstance(original, Iterator):
        # A computed field makes its iterator anew, but any other has been spent.
        original = list(islice(original, len(dumped)))
        if len(original) < len(dumped) and has_database_models() and _holds_an_object(dumped):
            raise Unencodable(
                "An iterator in a Pydantic object cannot be checked for database models. "
                "Make it a list."
            )
    if not isinstance(original, Collection) or len(original) != len(dumped):
        return dumped
    return [_restore(*pair, encoders) for pair in zip(original, dumped)]


def _restore_members(original: Mapping[Any, Any], dumped: Any, encoders: Encoders) -> Any:
    if {str}.issuperset(map(type, original)):
        return {key: _restore(original.get(key), item, encoders) for key, item in dumped.items()}
    if len(original) == len(dumped):
        # Pydantic writes keys as text, so they are matched by place.
        return {
            _restore(own, key, encoders): _restore(original[own], dumped[key], encoders)
            for own, key in zip(original, dumped)
        }
    # Some were left out or overwritten, so Pydantic is asked for the text of each key.
    by_text = sys.modules["pydantic_core"].to_jsonable_python(
        {key: at for at, key in enumerate(original)}, serialize_unknown=True
    )
    if len(by_text) < len(original):
        raise Unencodable(DUPLICATE_KEYS)
    values = list(original.values())
    return {
        key: _restore(values[by_text[key]], item, encoders) if key in by_text else item
        for key, item in dumped.items()
    }


def _holds_an_object(dumped: Any) -> bool:
    return type(dumped) is dict or (type(dumped) is list and any(map(_holds_an_object, dumped)))


def _is_whole_model(original: Any, dumped: Any) -> bool:
    """Whether `dumped` has every field of a database model. A chosen subset may be sent."""
    if type(dumped) is not dict or not is_database_model(original.__class__):
        return False
    # A field that is annotated with a base class gets only that class's columns.
    for base in filter(is_database_model, original.__class__.__mro__):
        loaded = {key for key, name in _names_by_key(base).items() if name in vars(original)}
        if loaded and loaded <= dumped.keys():
            return True
    return False


# The rest reads what the class of a model or a dataclass tells of its dump.


@lru_cache(2048)
def _names_by_key(kind: Any) -> dict[str, str]:
    """Return the name of the field behind each key of a dump.

    Raises Unencodable if the class cannot be dumped safely.
    """
    if is_pydantic_1(kind):
        raise Unencodable(
            f"{kind.__qualname__} is a Pydantic 1 model. Use Pydantic 2, return its .dict(), or "
            "add a server.encoder for it."
        )
    if is_pydantic(kind):
        keys = {name: field.key for name, field in pydantic_fields(kind).items()}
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
def _fields_to_inspect(kind: Any) -> dict[str, bool]:
    """Name the fields whose type allows an iterator, or keys that are the same in JSON.

    Each maps to True if its dump is of a stored value, and to False if a function computes it.
    """
    return _find_fields_to_inspect(kind, set())


def _find_fields_to_inspect(kind: Any, seen: set[type]) -> dict[str, bool]:
    seen.add(kind)
    declared = pydantic_fields(kind) if is_pydantic(kind) else {}
    computed = getattr(getattr(kind, "__pydantic_decorators__", None), "computed_fields", ())
    found = {}
    for name in _names_by_key(kind).values():
        if _has_serializer(kind, name):
            found[name] = False
        elif name not in declared or not _needs_no_inspection(declared[name].annotation, seen):
            found[name] = name not in computed
    if getattr(kind, "model_config", {}).get("extra") == "allow":
        found["__pydantic_extra__"] = True
    return found


def _needs_no_inspection(hint: Any, seen: set[type]) -> bool:
    """Whether a type allows neither an iterator nor keys that are the same in JSON."""
    origin = typing.get_origin(hint) or hint
    args = typing.get_args(hint)
    name = getattr(origin, "__name__", None) or getattr(origin, "_name", None)
    if hint is ... or name in _SCALAR_NAMES:
        return True
    if origin is dict:
        return bool(args) and args[0] in (str, int) and _needs_no_inspection(args[1], seen)
    if name in _CONTAINER_NAMES:
        return bool(args) and all(_needs_no_inspection(arg, seen) for arg in args)
    if not isinstance(origin, type):
        return False
    if is_pydantic(origin) and not is_pydantic_1(origin):
        return origin in seen or not _find_fields_to_inspect(origin, seen)
    return issubclass(origin, _SCALAR_TYPES)


@lru_cache(4096)
def _has_serializer(kind: Any, name: str | None) -> bool:
    """Whether a serializer of the class's own writes a field or, given None, the whole object."""
    if not hasattr(kind, "__pydantic_decorators__"):
        return False
    if _serializer(kind, None) or _serializer(kind, name):
        return True
    field = _field(kind, name)
    # As text, since one may stand at any depth, as in `list[Annotated[Card, ...]]`.
    return field is not None and "Serializer(" in repr(field.annotation)


def _serializer_result(instance: Any, name: str | None, dumped: Any) -> Any:
    """Run the serializer of a field, or of the whole object, again to see what it returns.

    Pydantic keeps only the dump of that. Returns None if it cannot be run outside a dump.
    """
    serializer = _serializer(instance.__class__, name)
    if serializer is None:
        return None
    function, is_wrap = serializer
    if isinstance(function, str):
        function = getattr(instance, function)
    arguments = [] if name is None else [getattr(instance, name, None)]
    if is_wrap:
        arguments.append(lambda *_: copy.deepcopy(dumped))
    with contextlib.suppress(Exception):
        parameters = read_signature(function).parameters.values()
        if len([each for each in parameters if each.default is each.empty]) > len(arguments):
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
    for item in reversed(getattr(_field(kind, name), "metadata", ())):
        if type(item).__name__ in ("PlainSerializer", "WrapSerializer"):
            return item.func, type(item).__name__ == "WrapSerializer"
    return None


def _field(kind: Any, name: str | None) -> Any:
    return getattr(kind, "model_fields", getattr(kind, "__pydantic_fields__", {})).get(name)
