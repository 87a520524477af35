"""Looks through Pydantic objects for anything that their dumps could hide.

It goes by the values that are there, since a model need not hold what its annotations say. Objects
of one type are looked at together, a field at a time, so that the loops run in C.
"""

from __future__ import annotations

import enum
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, repeat
from operator import attrgetter
from types import FunctionType
from typing import Any

from mcpgreen.protocol.codec import encode
from mcpgreen.schema.encoders import DUPLICATE_KEYS, Encoders, Unencodable, encoder_for
from mcpgreen.schema.models import is_database_model, is_pydantic, is_pydantic_1
from mcpgreen.schema.results.pydantic_classes import dumped_fields, has_serializer, names_by_key
from mcpgreen.schema.validation.simple_rules import SCALARS

_CONTAINERS = (list, tuple, set, frozenset, deque)
# No two keys of one of these types are the same in JSON.
_DISTINCT_KEYS: tuple[set[type], ...] = (set(), {str}, {int})
# Objects may form a circle. Noting each doubles the time, so that starts only in a long scan.
_WORK_BEFORE_NOTING = 500_000
_WORK_PER_STEP = 5000


class Scan:
    """What some Pydantic objects hold. Raises Unencodable for a class that cannot be dumped."""

    def __init__(self, models: Sequence[Any], encoders: Encoders) -> None:
        self.may_have_iterators = False
        self._encoders = encoders if any(encoders) else ()
        self._is_suspect = False
        # The keys of the dump whose values a serializer or a computed field makes.
        self._made_by_functions: set[str] = set()
        self._work = 0
        self._first_ids: set[int] = set()
        self._seen_ids: set[int] = set()
        self._pending: dict[type, list[Any]] = {}
        self._add(models)
        while self._pending:
            kind = next(iter(self._pending))
            self._look_at(kind, self._pending.pop(kind))

    def needs_walk(self, dumps: list[Any]) -> bool:
        """Whether their dumps may have a database model, a lost key, or a value to encode."""
        if self._is_suspect or not self._made_by_functions:
            return self._is_suspect
        try:
            text = encode(dumps)
        except TypeError:
            return True
        # What a function returned cannot be seen, but a scalar hides nothing.
        keys = map(encode, self._made_by_functions)
        return any(key + b":{" in text or key + b":[" in text for key in keys)

    def _add(self, values: Sequence[Any]) -> None:
        """Queue those of `values` that have parts."""
        kinds = set(map(type, values))
        for kind in kinds - SCALARS:
            is_mapped = is_database_model(kind)
            if is_mapped or (self._encoders and encoder_for(kind, self._encoders)):
                self._is_suspect = True
            # Reading a database model's fields could run queries.
            if _has_parts(kind) and not is_mapped:
                alike = values if len(kinds) == 1 else [v for v in values if type(v) is kind]
                self._pending.setdefault(kind, []).extend(alike)

    def _unseen(self, values: list[Any]) -> list[Any]:
        """Return each of `values` once, unless it has been returned before."""
        unseen = {id(value): value for value in values if id(value) not in self._seen_ids}
        self._seen_ids.update(unseen)
        return list(unseen.values())

    def _look_at(self, kind: Any, values: list[Any]) -> None:
        is_container = kind in _CONTAINERS or issubclass(kind, (tuple, dict))
        self._work += _WORK_PER_STEP + (sum(map(len, values)) if is_container else len(values))
        # Most circles soon bring the same object to the front again.
        if id(values[0]) in self._first_ids:
            self._work += _WORK_BEFORE_NOTING
        self._first_ids.add(id(values[0]))
        if self._work > _WORK_BEFORE_NOTING:
            values = self._unseen(values)
        if issubclass(kind, dict):
            self._look_at_dicts(values)
        elif is_container:
            self._add(list(chain.from_iterable(values)))
        elif is_pydantic(kind) or hasattr(kind, "__dataclass_fields__"):
            self._look_at_fields(kind, values)
        else:
            # An iterator, a proxy or a collection of the program's own, which only the walk opens.
            self._is_suspect = True
            self.may_have_iterators |= issubclass(kind, Iterator) or _is_proxy(kind)

    def _look_at_dicts(self, dicts: list[Any]) -> None:
        if set(map(type, chain.from_iterable(dicts))) not in _DISTINCT_KEYS and any(
            set(map(type, each)) not in _DISTINCT_KEYS for each in dicts
        ):
            self._is_suspect = True
        self._add(list(chain.from_iterable(map(dict.values, dicts))))

    def _look_at_fields(self, kind: Any, instances: list[Any]) -> None:
        if self._encoders and encoder_for(kind, self._encoders) and is_pydantic_1(kind):
            return
        fields = dumped_fields(kind)
        if fields.serialized or fields.computed or has_serializer(kind, None):
            self._made_by_functions.update(fields.serialized, fields.computed)
            writes_it_all = has_serializer(kind, None) or getattr(
                kind, "__pydantic_root_model__", False
            )
            if writes_it_all or (fields.computed and self._encoders):
                self._is_suspect = True
        if not is_pydantic(kind):
            for name in fields.stored:
                self._add(list(map(getattr, instances, repeat(name), repeat(None))))
            return
        # Not by attribute, for which a deprecated field would warn.
        members: list[Any] = list(map(attrgetter("__dict__"), instances))
        if len(members) == 1:
            self._add(list(map(members[0].get, fields.stored)))
        else:
            for name in fields.stored:
                self._add(list(map(dict.get, members, repeat(name))))
        extras = list(filter(None, map(attrgetter("__pydantic_extra__"), instances)))
        if extras:
            if not names_by_key(kind).keys().isdisjoint(chain.from_iterable(extras)):
                raise Unencodable(DUPLICATE_KEYS)
            self._add(extras)


@lru_cache(2048)
def _has_parts(kind: type) -> bool:
    """Whether a value of this type may be dumped from the other objects that it holds."""
    if issubclass(kind, (str, bytes, bytearray, enum.Enum)):
        return False
    return _is_proxy(kind) or issubclass(kind, Iterable) or hasattr(kind, "__dataclass_fields__")


def _is_proxy(kind: type) -> bool:
    """Whether an instance may give another class for its `__class__`."""
    return any(
        "__class__" in vars(base) or isinstance(vars(base).get("__getattribute__"), FunctionType)
        for base in kind.__mro__[:-1]
    )
