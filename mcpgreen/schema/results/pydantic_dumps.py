"""Dumps a Pydantic object, and finds what its dump would hide.

Pydantic turns a database model into a dict like any other, and lets one key overwrite another. So
the dump is walked beside the objects that it came from. Each database model, and each value that
has an encoder, is put back in it, for `to_plain` to refuse or encode.
"""

from __future__ import annotations

import copy
import sys
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any, Callable

from mcpgreen.schema.encoders import Encoders, current_encoders, encoder_for
from mcpgreen.schema.hints import read_signature
from mcpgreen.schema.models import has_database_models, is_database_model, is_pydantic
from mcpgreen.schema.results.pydantic_classes import (
    has_serializer,
    names_by_key,
    open_fields,
    serializer_result,
)
from mcpgreen.schema.results.refusals import Unencodable, same_keys

_SCALARS = frozenset({str, int, float, bool, type(None)})


def dump_pydantic(
    model: Any, convert: Callable[[Any], Any], read: Callable[[Any], list[Any]]
) -> Any:
    """Dump as Pydantic does, but leave what has an encoder, or is a database model, as it was.

    `convert` makes plain data of what Pydantic does not know, and `read` exhausts an iterator.
    """
    kind, encoders = model.__class__, current_encoders.get()
    if not hasattr(kind, "model_dump"):
        return _restore_parts(model, model.dict(by_alias=True), encoders)
    needs_walk = any(encoders) or has_database_models()
    if open_fields(kind):
        survey = _Survey(read)
        try:
            model = survey.with_iterators_read(model)
        except RecursionError:
            raise Unencodable(f"A {kind.__name__} contains itself, or nests too deeply.") from None
        needs_walk = needs_walk or survey.may_lose_keys
    options = {"fallback": convert} if encoders and _takes_fallback(kind.model_dump) else {}
    dumped = model.model_dump(mode="json", by_alias=True, **options)
    return _restore_parts(model, dumped, encoders) if needs_walk else dumped


@lru_cache(64)
def _takes_fallback(model_dump: Any) -> bool:
    return "fallback" in read_signature(model_dump).parameters


class _ReadIterator(Iterator[Any]):
    """An iterator whose items can still be seen after a dump has spent it."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items
        self._rest = iter(items)

    def __next__(self) -> Any:
        return next(self._rest)


class _Survey:
    """Looks through an object before its dump. Afterwards, it knows whether keys may be lost."""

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
            return kind(changed.get(*each) for each in enumerate(value)) if changed else value
        if is_pydantic(kind) or hasattr(kind, "__dataclass_fields__"):
            return value if is_database_model(kind) else self._record(value, kind)
        if issubclass(kind, Iterator):
            return _ReadIterator([self.with_iterators_read(item) for item in self._read(value)])
        return value

    def _record(self, record: Any, kind: Any) -> Any:
        fields = {}
        for name, is_stored in open_fields(kind).items():
            if is_stored:
                fields[name] = getattr(record, name, None)
            else:
                self.may_lose_keys = True
        if not names_by_key(kind).keys().isdisjoint(fields.get("__pydantic_extra__") or ()):
            raise same_keys()
        changed = self._changes(fields)
        if changed and getattr(kind, "__pydantic_root_model__", False):
            # Copying it would copy its iterator.
            return kind.model_construct(changed["root"])
        if changed:
            record = copy.copy(record)
            for name, item in changed.items():
                # It may be frozen, or validate what is assigned.
                object.__setattr__(record, name, item)
        return record

    def _changes(self, parts: dict[Any, Any]) -> dict[Any, Any]:
        changed = {}
        for key, part in parts.items():
            if type(part) not in _SCALARS:
                replacement = self.with_iterators_read(part)
                if replacement is not part:
                    changed[key] = replacement
        return changed


def _restore(original: Any, dumped: Any, encoders: Encoders) -> Any:
    """Return `dumped`, with each database model and each value that has an encoder put back."""
    if encoders and encoder_for(type(original), encoders):
        return original
    if _is_whole_model(original, dumped):
        return original
    return _restore_parts(original, dumped, encoders)


def _restore_parts(original: Any, dumped: Any, encoders: Encoders) -> Any:
    """Apply `_restore` to each part of `dumped`. What Pydantic left out stays out."""
    if type(dumped) not in (dict, list):
        return dumped
    kind: Any = original.__class__
    if has_serializer(kind, None):
        dumped = _restore(serializer_result(original, None, dumped), dumped, ())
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


def _restore_field(record: Any, name: str, dumped: Any, encoders: Encoders) -> Any:
    if not has_serializer(record.__class__, name):
        return _restore(getattr(record, name, None), dumped, encoders)
    # No encoder may override a serializer.
    if _holds_an_object(dumped):
        dumped = _restore(serializer_result(record, name, dumped), dumped, ())
    return _restore(getattr(record, name, None), dumped, ())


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
    by_text = sys.modules["pydantic_core"].to_jsonable_python(
        {key: at for at, key in enumerate(original)}, serialize_unknown=True
    )
    if len(by_text) < len(original):
        raise same_keys()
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
