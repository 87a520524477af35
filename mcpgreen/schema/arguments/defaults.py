"""Defaults: which a schema may show, and those that describe a value, as `Field(ge=1)` does."""

from __future__ import annotations

import copy
import dataclasses
import re
from types import SimpleNamespace
from typing import Any, Callable, NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.field import Field, is_field_info

NO_DEFAULT: Any = object()
_FIELD_NAMES = [field.name for field in dataclasses.fields(Field)]
# The libraries' own ways to say that there is no default, by the name of the type.
_UNSET = ("ellipsis", "UndefinedType", "_MISSING_TYPE", "_Nothing", "NoDefaultType", "sentinel")
# A default often comes from the environment, and the schema is shown to every client.
_SECRET_NAME = re.compile("pass|pwd|secret|token|key|credential|auth|pin\\b", re.IGNORECASE)
_PLAIN_WORDS = re.compile(r"[\w ,.%*+-]{0,16}")


class Described(NamedTuple):
    """What a marker says: the extras for an `Annotated`, and the default or its factory.

    The factory is given the other arguments.
    """

    extras: list[Any]
    default: Any = NO_DEFAULT
    factory: Callable[[Json], Any] | None = None

    def maker(self) -> Callable[[Json], Any] | None:
        """Return a function that makes a new copy of the default, or None if there is none."""
        if self.factory is not None or self.default is NO_DEFAULT:
            return self.factory
        if isinstance(self.default, (list, dict, set)):
            return lambda others: copy.deepcopy(self.default)
        return lambda others: self.default


class AttrsChecks(NamedTuple):
    """The converter and the validator of an `attrs.field(...)` that is in no attrs class."""

    converter: Any
    validator: Any

    def apply(self, value: Any) -> Any:
        """Return the converted value, or raise what the validator raises."""
        if self.converter is not None:
            value = self.converter(value)
        if self.validator is not None:
            self.validator(None, SimpleNamespace(name="value"), value)
        return value


def described_by(marker: Any) -> Described | None:
    """Read a marker. Returns None for an ordinary value."""
    package, name = type(marker).__module__.partition(".")[0], type(marker).__name__
    if isinstance(marker, Field) or package == "annotated_types":
        return Described([marker])
    if is_field_info(marker):
        if getattr(marker, "default_factory_takes_validated_data", False):
            return Described([marker], factory=marker.default_factory)
        return _described([marker], marker.default, marker.default_factory)
    if isinstance(marker, dataclasses.Field):
        return _described([_field_from(marker.metadata)], marker.default, marker.default_factory)
    if (package, name) == ("attr", "_CountingAttr"):
        return _from_attrs(marker)
    if (package, name) == ("msgspec", "Field"):
        return _described([], marker.default, marker.default_factory)
    if (package, name) == ("msgspec", "Meta"):
        return Described([marker])
    if package == "typer" and name in ("OptionInfo", "ArgumentInfo"):
        bounds = Field(marker.help, ge=marker.min, le=marker.max)
        return _described([bounds], marker.default, getattr(marker, "default_factory", None))
    if package == "pydantic" and dataclasses.is_dataclass(marker) and _is_constraint(marker):
        return Described([marker])
    return None


def is_harmless(name: str, default: Any) -> bool:
    """Whether a schema may show this default, which is plain data."""
    if isinstance(default, list):
        return all(is_harmless(name, part) for part in default)
    if isinstance(default, bool):
        return True
    is_short = isinstance(default, (int, float)) or (
        type(default) is str and _PLAIN_WORDS.fullmatch(default)
    )
    return bool(is_short) and not _SECRET_NAME.search(name)


def is_dependency(marker: Any) -> bool:
    """Whether this is FastAPI's `Depends(...)`, which only FastAPI can fill in."""
    return any(
        (base.__module__, base.__name__) == ("fastapi.params", "Depends")
        for base in type(marker).__mro__
    )


def _field_from(metadata: Any) -> Field:
    """Return the bounds in a dataclass field's metadata, where Pydantic too looks for them."""
    return Field(**{name: metadata[name] for name in _FIELD_NAMES if name in metadata})


def _is_constraint(marker: Any) -> bool:
    name = type(marker).__name__
    return name.endswith("Validator") or name in ("StringConstraints", "Strict")


def _described(extras: list[Any], default: Any, factory: Any) -> Described:
    if callable(factory):
        return Described(extras, factory=lambda others: factory())
    return Described(extras, NO_DEFAULT if type(default).__name__.endswith(_UNSET) else default)


def _from_attrs(marker: Any) -> Described:
    # attrs has no public way to read a field before it is in a class, so it is put in one.
    import attr

    (field,) = attr.fields(attr.make_class("Holder", {"value": marker}))
    extras = [AttrsChecks(field.converter, field.validator)]
    if not isinstance(field.default, attr.Factory):  # type: ignore[arg-type]
        return _described(extras, field.default, None)
    factory = field.default.factory
    if field.default.takes_self:
        return Described(extras, factory=lambda others: factory(SimpleNamespace(**others)))
    return _described(extras, NO_DEFAULT, factory)
