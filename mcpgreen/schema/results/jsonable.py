"""Turns Python values into JSON data: dicts, lists, strings, numbers, booleans and None.

`to_jsonable` walks a value. For each object that JSON does not have, it applies the server's
encoder or else `simplify`, and goes on with what that gives. An unknown type is an error, and is
never sent by its attributes, since one of those may be a secret.
"""

from __future__ import annotations

import datetime
import enum
import itertools
import math
import numbers
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from operator import attrgetter
from typing import Any, Callable, TypeVar

import orjson

from mcpgreen.protocol.codec import DeepArray, decode
from mcpgreen.protocol.content import to_base64
from mcpgreen.protocol.record import Record
from mcpgreen.schema.encoders import (
    DUPLICATE_KEYS,
    Encoder,
    Unencodable as Unencodable,
    current_encoders,
    encoder_for,
)
from mcpgreen.schema.models import is_database_model
from mcpgreen.schema.results.pydantic_classes import has_own_dump
from mcpgreen.schema.results.pydantic_dumps import dump_models

# Takes one step from a value towards JSON data.
Simplifier = Callable[[Any], Any]
Items = TypeVar("Items", bound=Sequence[Any])

MAX_DEPTH = 200
MAX_ITEMS = 1_000_000
# From this length, a list is worth converting by columns.
LONG_LIST = 12
# And a dict with this many keys is likely to be a table of like values, and no row.
LONG_DICT = 100
# Past this many types, the cache of their simplifiers starts afresh.
_MAX_CACHED_TYPES = 2048
_simplifiers: dict[type, Simplifier] = {}
JSON_SCALARS = frozenset({str, int, bool, type(None)})
# These go out as their `str`. They are looked for only if the program has imported them.
_EXACT_AS_TEXT = {
    "decimal": ("Decimal",),
    "uuid": ("UUID",),
    "zoneinfo": ("ZoneInfo",),
    "fractions": ("Fraction",),
    "ipaddress": ("IPv4Address", "IPv6Address", "IPv4Network", "IPv6Network"),
    "collections": ("UserString",),
    "pydantic.networks": ("AnyUrl",),
}


def to_jsonable(value: Any, depth: int = 0) -> Any:
    """Return `value` as dicts, lists, strings, numbers, booleans and None, or raise Unencodable.

    `depth` counts the containers that are around it.
    """
    kind = type(value)
    if kind in JSON_SCALARS:
        return value
    if kind is float:
        return value if math.isfinite(value) else None
    if depth > MAX_DEPTH:
        raise too_deep(kind)
    depth += 1
    if kind is dict:
        if len(value) >= LONG_DICT:
            named = with_text_keys(value)
            return dict(zip(named, to_jsonable(list(named.values()), depth - 1)))
        # The checks of types are made here to save a call for each key and each item.
        members = {
            (key if type(key) is str else key_text(key)): (
                item if type(item) in JSON_SCALARS else to_jsonable(item, depth)
            )
            for key, item in value.items()
        }
        if len(members) < len(value):
            raise Unencodable(DUPLICATE_KEYS)
        return members
    if kind is list or kind is tuple:
        if len(value) >= LONG_LIST and depth < MAX_DEPTH // 2:
            from mcpgreen.schema.results.columns import jsonable_items

            return jsonable_items(with_models_dumped(value), depth)
        return [item if type(item) in JSON_SCALARS else to_jsonable(item, depth) for item in value]
    simpler = apply_encoders(value) if current_encoders.get() else value
    return to_jsonable(simplify(value) if simpler is value else simpler, depth)


def too_deep(kind: type) -> Unencodable:
    """Return the error for a value that lies below MAX_DEPTH containers."""
    return Unencodable(f"A {kind.__name__} contains itself, or nests past {MAX_DEPTH} levels.")


def with_models_dumped(items: Items) -> Items | list[Any]:
    """Return the dumps of a list of Pydantic objects, made together. Any other list stays."""
    # The first item rules out most lists.
    if items and is_dumped(type(items[0])) and all(map(is_dumped, set(map(type, items)))):
        return dump_models(items, to_jsonable, items_of)
    return items


def is_dumped(kind: type) -> bool:
    """Whether values of this type go out as Pydantic dumps them."""
    return has_own_dump(kind) and not (
        is_database_model(kind) or encoder_for(kind, current_encoders.get())
    )


def apply_encoders(value: Any) -> Any:
    """Apply the current encoders to `value`. Returns `value` itself if none is for its type."""
    used: list[Encoder] = []
    while (encoder := encoder_for(type(value), current_encoders.get())) is not None:
        if encoder in used:
            # It gave its own type back, as one that rounds a Decimal does.
            return simplify(value)
        used.append(encoder)
        value = encoder(value)
    return value


def is_collection(value: Any) -> bool:
    """Whether `value` yields items: a set, a generator, a cursor, a QuerySet and the like."""
    if isinstance(value, (str, bytes, bytearray, memoryview, Mapping)) or _is_row(value):
        return False
    # A proxy's own type has the methods of an iterator, whatever it stands for.
    kind = value.__class__
    if issubclass(kind, (Sequence, Set, Iterator, ValuesView)):
        return not is_database_model(kind)
    if is_loaded_type(value, "django.db.backends.utils", "CursorWrapper"):
        return True
    # Any other iterable might be a model that yields all its attributes.
    return hasattr(kind, "__iter__") and any(
        hasattr(kind, name) for name in ("fetchall", "values_list", "yield_per")
    )


def items_of(collection: Iterable[Any]) -> list[Any]:
    """Return a collection's items, a set's sorted if they can be. Past MAX_ITEMS, it raises."""
    items = list(itertools.islice(collection, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise Unencodable(f"A {type(collection).__name__} gave more than {MAX_ITEMS:,} items.")
    if items:
        check_columns(collection, items[0])
    return _sorted_if_possible(items) if isinstance(collection, Set) else items


def _from_set(members: Any) -> list[Any]:
    return items_of(members) if len(members) > MAX_ITEMS else _sorted_if_possible(members)


def _sorted_if_possible(items: Iterable[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return list(items)


def check_columns(collection: Any, row: Any) -> None:
    """Raise Unencodable if a cursor makes dicts, in which a column hid another of its name."""
    if isinstance(row, Mapping) and hasattr(collection, "fetchall"):
        names = [column[0] for column in getattr(collection, "description", None) or ()]
        if len(row) == len(set(names)) < len(names):
            raise Unencodable("Two columns of a cursor have the same name. Rename one with AS.")


class FieldReader:
    """Simplifies an instance of a dataclass or an attrs class to the dict of its public fields."""

    def __init__(self, kind: type) -> None:
        self.names = [field.name for field in public_fields(kind)]

    def __call__(self, value: Any) -> dict[str, Any]:
        return {name: getattr(value, name) for name in self.names}


def simplifier_for(value: Any) -> Simplifier | None:
    """Return the function that simplifies any value of this type without side effects, if any."""
    kind = type(value)
    simplifier = _simplifiers.get(kind)
    # A proxy stands for many types, so nothing is cached for it.
    if simplifier is None and value.__class__ is kind:
        simplifier = _find_simplifier(value)
        if simplifier is not None:
            if len(_simplifiers) >= _MAX_CACHED_TYPES:
                _simplifiers.clear()
            _simplifiers[kind] = simplifier
    # SQLAlchemy can map a class at any time.
    return (
        None
        if type(simplifier) is FieldReader and hasattr(kind, "_sa_class_manager")
        else simplifier
    )


def _iso_duration(span: datetime.timedelta) -> str:
    sign = "-" if span.days < 0 else ""
    span = abs(span)
    seconds = f"{span.seconds}.{span.microseconds:06}".rstrip("0").rstrip(".")
    return f"{sign}P{span.days}DT{seconds}S"


# The first that `isinstance` matches applies.
_SCALAR_SIMPLIFIERS: dict[type | tuple[type, ...], Simplifier] = {
    # Not `str(text)`, which a subclass may override.
    str: lambda text: "".join([text[:1], text[1:]]),
    # Only pandas' NaT is unequal to itself.
    (datetime.date, datetime.time): lambda moment: moment.isoformat() if moment == moment else None,
    datetime.timedelta: _iso_duration,
    (bytes, bytearray, memoryview): lambda data: to_base64(bytes(data)),
    os.PathLike: os.fsdecode,
    orjson.Fragment: lambda fragment: decode(orjson.dumps(fragment)),
    Record: attrgetter("raw"),
}


def _find_simplifier(value: Any) -> Simplifier | None:
    kind = type(value)
    if isinstance(value, enum.Enum):
        return attrgetter("value")
    if kind is set or kind is frozenset:
        return _from_set
    if is_database_model(value.__class__) or has_own_dump(value.__class__):
        return None
    for classes, simplifier in _SCALAR_SIMPLIFIERS.items():
        if isinstance(value, classes):
            return simplifier
    if any(is_loaded_type(value, module, *names) for module, names in _EXACT_AS_TEXT.items()):
        return str
    if kind is type(getattr(sys.modules.get("pandas"), "NA", None)):
        return lambda _: None
    if isinstance(value, numbers.Real) and not is_loaded_type(value, "numpy", "timedelta64"):
        return int if isinstance(value, numbers.Integral) else float
    if _is_row(value):
        return _from_row
    if isinstance(value, Mapping):
        return _from_multidict if hasattr(kind, "lists") else _from_mapping
    has_fields = hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__attrs_attrs__")
    return FieldReader(kind) if has_fields else None


def simplify(value: Any, read: Callable[[Any], Any] = items_of) -> Any:
    """Take one step towards JSON data, or raise Unencodable. A collection is given to `read`."""
    # A proxy, such as Flask's `current_user`, gives the class of what it stands for.
    kind = value.__class__
    if has_own_dump(kind) and not is_database_model(kind):
        return dump_models([value], to_jsonable, items_of)[0]
    if kind is DeepArray:
        raise Unencodable("An array that was received is nested too deeply to send again.")
    simplifier = simplifier_for(value) if type(value) is kind else _find_simplifier(value)
    if simplifier is not None:
        return simplifier(value)
    if is_database_model(kind):
        advice = "It is a database model: select the columns that you mean to share."
        if is_loaded_type(value, "django.db.models", "Model"):
            advice = "Use .values() to choose the fields that you mean to share."
        raise _unknown_type(kind, advice)
    if is_loaded_type(value, "django.utils.functional", "Promise"):
        return str(value)
    if is_loaded_type(value, "numpy", "ndarray", "generic"):
        from mcpgreen.schema.results.dataframes import from_numpy

        return from_numpy(value)
    if is_collection(value):
        return read(value)
    if "pandas" in sys.modules:
        from mcpgreen.schema.results.dataframes import from_pandas

        simpler = from_pandas(value)
        if simpler is not NotImplemented:
            return simpler
    advice = "Return a dict of the fields that you mean to share, or add a server.encoder for it."
    raise _unknown_type(kind, advice)


def _unknown_type(kind: type, advice: str) -> Unencodable:
    return Unencodable(f"Cannot encode an object of type {kind.__qualname__} as JSON. {advice}")


def _from_mapping(value: Any) -> Any:
    pairs = list(value.items())
    members = dict(pairs)
    if len(members) < len(pairs):
        raise Unencodable(DUPLICATE_KEYS)
    return members


def _from_multidict(value: Any) -> Any:
    return {key: items[0] if len(items) == 1 else items for key, items in value.lists()}


def public_fields(kind: Any) -> list[Any]:
    """Return the fields of a dataclass or attrs class, less the private and excluded ones."""
    if hasattr(kind, "__attrs_attrs__"):
        fields = kind.__attrs_attrs__
    else:
        fields = sys.modules["dataclasses"].fields(kind)
    excluded = [n for n, f in getattr(kind, "__pydantic_fields__", {}).items() if f.exclude]
    return [f for f in fields if not f.name.startswith("_") and f.name not in excluded]


def _is_row(value: Any) -> bool:
    """Whether this is a sequence with named columns: a named tuple or a driver's row."""
    return isinstance(value, Sequence) and (hasattr(value, "_fields") or hasattr(value, "keys"))


def _from_row(row: Any) -> Any:
    names = list(row._fields if hasattr(row, "_fields") else row.keys())
    if len(names) != len(row):
        # SQLAlchemy lists no name for a column such as `func.count()`, so the others would shift.
        return list(row) if hasattr(row, "_fields") else {name: row[name] for name in names}
    if len(set(names)) < len(names):
        names = distinct_names(names)
    return dict(zip(names, row))


def distinct_names(labels: Iterable[Any]) -> list[str]:
    """Number repeated names as `read_csv` does, so that no column hides another."""
    texts = [label if type(label) is str else key_text(label) for label in labels]
    taken = set(texts)
    counts: dict[str, int] = {}
    names = []
    for text in texts:
        name = text
        if text in counts:
            while name in taken:
                counts[text] += 1
                name = f"{text}.{counts[text]}"
            taken.add(name)
        counts.setdefault(text, 0)
        names.append(name)
    return names


def is_loaded_type(value: Any, module_name: str, *class_names: str) -> bool:
    """Whether `value` is of one of a module's classes. The module is never imported for this."""
    module = sys.modules.get(module_name)
    return module is not None and isinstance(
        value, tuple(getattr(module, name, ()) for name in class_names)
    )


def with_text_keys(mapping: dict[Any, Any]) -> dict[str, Any]:
    """Return a dict with each key as the string that JSON needs, and its values as they are."""
    members = {key if type(key) is str else key_text(key): item for key, item in mapping.items()}
    if len(members) < len(mapping):
        raise Unencodable(DUPLICATE_KEYS)
    return members


def key_text(key: Any) -> str:
    """Return a dict's key as the string that JSON needs."""
    if type(key) is int:
        return str(key)
    # A key has to become a scalar, so it is allowed only a few steps.
    plain = key if type(key) in (tuple, frozenset) else to_jsonable(key, MAX_DEPTH - 4)
    if isinstance(plain, (list, dict, tuple, frozenset)):
        raise Unencodable(f"Cannot use an object of type {type(key).__qualname__} as a JSON key.")
    if plain is None or isinstance(plain, bool):
        return {None: "null", True: "true", False: "false"}[plain]
    return str(plain)
