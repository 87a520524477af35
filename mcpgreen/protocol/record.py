"""The base of every protocol type: typed attributes over the JSON object itself.

A `Record` holds only its JSON. Each `Member` of its class reads one key of that, and knows how to
check the key when the JSON comes from a peer.
"""

from __future__ import annotations

from typing import Any, ClassVar, Generic, TypeVar

from mcpgreen.errors import ProtocolError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import KIND_NAMES, as_object

T = TypeVar("T")
R = TypeVar("R", bound="Record")


class Member(Generic[T]):
    """An attribute that reads one key of a record's JSON.

    A key that is absent or null gives `default`. A mutable default is given as a function that
    makes it, so that no two records share one.
    """

    def __init__(self, key: str, kind: type, required: bool = False, default: Any = None) -> None:
        self.key = key
        self.kind = kind
        self.required = required
        self.default = default

    def __get__(self, record: Record | None, owner: type) -> T:
        if record is None:
            return self  # type: ignore[return-value]
        value = record.raw.get(self.key)
        if value is not None:
            return self.load(value)  # type: ignore[no-any-return]
        return self.default() if callable(self.default) else self.default  # type: ignore[no-any-return]

    def load(self, value: Any) -> Any:
        """Turn the JSON value into what the attribute gives."""
        return value

    def check(self, value: Any, where: str) -> None:
        """Raise ProtocolError, naming the field, if `value` has the wrong shape."""
        if isinstance(value, self.kind) or (value is None and not self.required):
            return
        # JSON does not tell 1 from 1.0.
        is_whole = type(value) is int or (type(value) is float and value.is_integer())
        if is_whole and self.kind in (int, float):
            return
        found = "is missing" if value is None else f"is {KIND_NAMES.get(type(value), 'odd')}"
        raise ProtocolError(f"{where}.{self.key} should be {KIND_NAMES[self.kind]}, but {found}.")


class Nested(Member[T]):
    """A required member that is itself a record."""

    def __init__(self, key: str, record: type[Record]) -> None:
        super().__init__(key, dict, required=True)
        self.record = record

    def load(self, value: Any) -> Any:
        return self.record.wrap(value)

    def check(self, value: Any, where: str) -> None:
        super().check(value, where)
        self.record.check(value, f"{where}.{self.key}")


class NestedList(Member[list[R]]):
    """A member that is a list of records. With `or_one`, a lone record counts as a list."""

    def __init__(
        self, key: str, record: type[R], required: bool = False, or_one: bool = False
    ) -> None:
        super().__init__(key, list, required, default=list)
        self.record = record
        self.or_one = or_one

    def load(self, value: Any) -> list[R]:
        items = [value] if type(value) is dict else value
        return [self.record.wrap(item) for item in items]

    def check(self, value: Any, where: str) -> None:
        if self.or_one and type(value) is dict:
            value = [value]
        if type(value) is not list:
            super().check(value, where)
        for index, item in enumerate(value or ()):
            self.record.check(item, f"{where}.{self.key}[{index}]")


class Record:
    """A protocol object. `raw` is its JSON, with any fields that this library does not know."""

    raw: Json
    meta: Member[Json | None] = Member("_meta", dict)
    members: ClassVar[tuple[Member[Any], ...]] = ()

    def __init_subclass__(cls) -> None:
        attributes = {name: v for base in reversed(cls.__mro__) for name, v in vars(base).items()}
        cls.members = tuple(v for v in attributes.values() if isinstance(v, Member))

    @classmethod
    def from_wire(cls: type[R], raw: Any, where: str = "result") -> R:
        """Check JSON from a peer and wrap it. Raises ProtocolError naming a bad field."""
        cls.check(raw, where)
        return cls.wrap(raw)

    @classmethod
    def wrap(cls: type[R], raw: Json) -> R:
        """Wrap JSON that is known to be valid, without checking it."""
        record = object.__new__(cls._class_for(raw))
        record.raw = raw
        return record

    @classmethod
    def check(cls, raw: Any, where: str) -> None:
        """Raise ProtocolError if `raw` is not of this type."""
        if type(raw) is not dict:
            raise ProtocolError(f"{where} should be an object.")
        for member in cls._class_for(raw).members:
            if member.required or member.key in raw:
                value = raw.get(member.key)
                if member.kind is dict and type(value) is list and as_object(value) is not None:
                    # An empty array that stands for an object reads as absent.
                    del raw[member.key]
                    value = None
                member.check(value, where)

    @classmethod
    def _class_for(cls: type[R], raw: Json) -> type[R]:
        """Choose the subclass that wraps `raw`."""
        return cls

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and type(other) is type(self) and other.raw == self.raw

    def __repr__(self) -> str:
        fields = ", ".join(f"{key}={value!r:.200}" for key, value in self.raw.items())
        return f"{type(self).__name__}({fields})"
