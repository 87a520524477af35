"""Dumps Pydantic objects, and finds what their dumps would hide.

Pydantic turns a database model into a dict like any other, and lets one key overwrite another. So
the dump is walked beside the objects that it came from. Each database model, and each value that
has an encoder, is put back in it, for `to_jsonable` to refuse or encode. That is slow, and is left
out where `pydantic_scan.py` shows that it would find nothing.
"""

from __future__ import annotations

import contextlib
import copy
import sys
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import groupby, islice
from operator import methodcaller
from types import MethodType, SimpleNamespace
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
)
from mcpgreen.schema.results.pydantic_classes import (
    dumped_fields,
    has_serializer,
    names_by_key,
    private_fields,
    serializer_of,
)
from mcpgreen.schema.results.pydantic_scan import Scan
from mcpgreen.schema.validation.simple_rules import SCALARS

# What a serializer may ask about the dump that it is part of.
_DUMP_INFO = {
    **dict.fromkeys(["include", "exclude", "context"]),
    **dict.fromkeys(["exclude_unset", "exclude_defaults", "exclude_none", "round_trip"], False),
    "mode": "json",
    "mode_is_json": lambda: True,
    "by_alias": True,
}


def dump_models(
    models: Sequence[Any], convert: Callable[[Any], Any], read: Callable[[Any], list[Any]]
) -> list[Any]:
    """Dump as Pydantic does, but leave what has an encoder, or is a database model, as it was.

    `convert` makes plain data of what Pydantic does not know, and `read` exhausts an iterator.
    """
    encoders = current_encoders.get()
    scan = Scan(models, encoders)
    if scan.may_have_iterators:
        try:
            models = list(map(_IteratorReader(read).with_iterators_read, models))
        except RecursionError:
            raise Unencodable("A Pydantic object contains itself, or nests too deeply.") from None
    dumps: list[Any] = []
    for _, group in groupby(models, type):
        alike = list(group)
        dumps += map(_dump_function(alike[0], convert if encoders else None), alike)
    if not scan.needs_walk(dumps):
        return dumps
    return [_restore_parts(model, dumped, encoders) for model, dumped in zip(models, dumps)]


def _dump_function(model: Any, fallback: Callable[[Any], Any] | None) -> Callable[[Any], Any]:
    """Return what calls `model_dump` on objects of the type of `model`."""
    kind = model.__class__
    options: dict[str, Any] = {"mode": "json", "by_alias": True}
    if fallback is not None and _takes_fallback(getattr(kind, "model_dump", None)):
        options["fallback"] = fallback
    if not is_pydantic(kind):
        return partial(_dataclass_serializer(kind), exclude=private_fields(kind) or None, **options)
    defined_in = getattr(kind.model_dump, "__globals__", {}).get("__name__")
    if type(model) is kind and defined_in == "pydantic.main":
        # Pydantic's own method only passes its arguments on, which is a third of a row's time.
        return partial(kind.__pydantic_serializer__.to_python, **options)
    return methodcaller("model_dump", **options)


@lru_cache(64)
def _takes_fallback(model_dump: Any) -> bool:
    """Whether `model_dump` has the argument, as it has from Pydantic 2.11."""
    model_dump = model_dump or sys.modules["pydantic"].BaseModel.model_dump
    return "fallback" in read_signature(model_dump).parameters


@lru_cache(256)
def _dataclass_serializer(kind: type) -> Any:
    return sys.modules["pydantic"].TypeAdapter(kind).serializer.to_python


class _ReadIterator(Iterator[Any]):
    """An iterator whose items can still be seen after a dump has spent it."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items
        self._rest = iter(items)

    def __next__(self) -> Any:
        return next(self._rest)


class _IteratorReader:
    """Reads an object's iterators before its dump."""

    def __init__(self, read: Callable[[Any], list[Any]]) -> None:
        self._read = read
        # The objects that are being read. A field that is not dumped may lead back to one.
        self._open_ids: set[int] = set()

    def with_iterators_read(self, value: Any) -> Any:
        """Return `value` or, if it holds iterators, a copy that has a `_ReadIterator` for each."""
        kind = value.__class__
        if kind in SCALARS:
            return value
        if isinstance(value, dict):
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
                if is_encoded or is_database_model(kind) or id(value) in self._open_ids
                else self._with_fields_read(value, kind)
            )
        if issubclass(kind, Iterator):
            return _ReadIterator([self.with_iterators_read(item) for item in self._read(value)])
        return value

    def _with_fields_read(self, instance: Any, kind: Any) -> Any:
        names = [*dumped_fields(kind).stored, "__pydantic_extra__"]
        fields = {name: getattr(instance, name, None) for name in names}
        self._open_ids.add(id(instance))
        changed = self._changes(fields)
        self._open_ids.remove(id(instance))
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
            if type(part) not in SCALARS:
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
    if has_serializer(kind, None):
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
        dumped = _restore_members(extras, dumped, () if has_serializer(kind, None) else encoders)
    restored = dict(dumped)
    for key, name in names_by_key(kind).items():
        # Reading a computed field runs it again, so none is read without need.
        if key in dumped and (any(encoders) or type(dumped[key]) in (dict, list)):
            restored[key] = _restore_field(original, name, dumped[key], encoders)
    return restored


def _restore_field(instance: Any, name: str, dumped: Any, encoders: Encoders) -> Any:
    if not has_serializer(instance.__class__, name):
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
        loaded = {key for key, name in names_by_key(base).items() if name in vars(original)}
        if loaded and loaded <= dumped.keys():
            return True
    return False


def _serializer_result(instance: Any, name: str | None, dumped: Any) -> Any:
    """Run the serializer of a field, or of the whole object, again to see what it returns.

    Pydantic keeps only the dump of that. Returns None if it cannot be run outside a dump.
    """
    serializer = serializer_of(instance.__class__, name)
    if serializer is None:
        return None
    function, is_wrap = serializer
    if isinstance(function, str):
        function = getattr(instance, function)
    arguments = [] if name is None else [getattr(instance, name, None)]
    if is_wrap:
        arguments.append(lambda *_: copy.deepcopy(dumped))
    with contextlib.suppress(Exception):
        if _required_arguments(function) > len(arguments):
            arguments.append(SimpleNamespace(**_DUMP_INFO, field_name=name))
        return function(*arguments)
    return None


def _required_arguments(function: Any) -> int:
    if isinstance(function, MethodType):
        return _required_parameters(function.__func__) - 1
    return _required_parameters(function)


@lru_cache(2048)
def _required_parameters(function: Any) -> int:
    return sum(each.default is each.empty for each in read_signature(function).parameters.values())
