"""Reads the defaults of parameters and fields.

A default may be a field specifier, such as `Field(ge=1)` or `dataclasses.field(default=5)`, which
describes the value and must never be passed as one. Each library's is recognised by name, so that
none is imported. An ordinary default is shown in a schema only if it cannot be a secret.
"""

from __future__ import annotations

import copy
import dataclasses
import re
from typing import Any, Callable, NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.field import Field, is_field_info
from mcpgreen.schema.secret_names import is_secret_name, words_of
from mcpgreen.schema.validation.validator import subschemas

# Given the other arguments, returns a new copy of a default.
MakeDefault = Callable[[Json], Any]

NO_DEFAULT: Any = object()
# The libraries' own ways to say that there is no default, by the end of the type's name.
_UNSET = ("ellipsis", "UndefinedType", "_MISSING_TYPE", "_Nothing", "NoDefaultType", "sentinel")
# A default often comes from the environment, and the schema is shown to every client. So a name
# that has any of these, even inside a word, is taken for a secret's, unless it is known not to be.
_SIGN_OF_A_SECRET = re.compile(r"pass|pwd|secret|token|key|credential|auth|pin\b")
_HARMLESS_WORDS = re.compile(
    r"\b(author(s|ed|ity|ities|ship)?|passengers?|passages?|pass(es|ed|ing|ive)|bypass|compass"
    r"|keywords?|keyboards?|hotkeys?|monkeys?|turkey|tokeni[sz]\w+|secretary|spin"
    r"|(max|min|num|n|total)( \w+)* (tokens|keys)"
    r"|(sort|sorting|order|ordering|group|primary|foreign|partition|lookup|cache|join) keys?"
    r"|(keys?|tokens?|auth|password) (size|count|length|limit|budget|type|field|column|method|mode)"
    r")\b"
)
_SHORT_WORDS = re.compile(r"[\w ,.%*+-]{0,16}")


class FieldSpecifier(NamedTuple):
    """What a field specifier says. `make_default` is None if it gives no default."""

    # What it adds to the annotation, as if in `Annotated`.
    metadata: list[Any]
    default: Any = NO_DEFAULT
    make_default: MakeDefault | None = None


class AttrsChecks(NamedTuple):
    """The converter and the validator of an `attrs.field(...)` that is in no attrs class."""

    converter: Any
    validator: Any


def read_specifier(value: Any) -> FieldSpecifier | None:
    """Read any library's field specifier or constraint. Returns None for an ordinary value."""
    package = type(value).__module__.partition(".")[0]
    name = type(value).__name__
    if isinstance(value, Field) or _is_constraint(value, package, name):
        return FieldSpecifier([value])
    if is_field_info(value):
        if getattr(value, "default_factory_takes_validated_data", False):
            return FieldSpecifier([value], make_default=value.default_factory)
        return _specifier([value], value.default, value.default_factory)
    if isinstance(value, dataclasses.Field):
        # Pydantic too looks for bounds in a dataclass field's metadata.
        bounds = {k: v for k, v in value.metadata.items() if k in Field.__dataclass_fields__}
        return _specifier([Field(**bounds)], value.default, value.default_factory)
    if (package, name) == ("attr", "_CountingAttr"):
        return _from_attrs(value)
    if (package, name) == ("msgspec", "Field"):
        return _specifier([], value.default, value.default_factory)
    if package == "typer" and name in ("OptionInfo", "ArgumentInfo"):
        field = Field(value.help, ge=value.min, le=value.max)
        return _specifier([field], value.default, getattr(value, "default_factory", None))
    return None


def is_safe_to_show(name: str, default: Any) -> bool:
    """Whether a schema may show the default of the field `name`. The default is JSON data."""
    if isinstance(default, list):
        return all(is_safe_to_show(name, item) for item in default)
    if isinstance(default, bool):
        return True
    is_short_text = type(default) is str and _SHORT_WORDS.fullmatch(default) is not None
    return (is_short_text or isinstance(default, (int, float))) and not _may_be_a_secret(name)


def _may_be_a_secret(name: str) -> bool:
    other_words = _HARMLESS_WORDS.sub("", " ".join(words_of(name)))
    return bool(_SIGN_OF_A_SECRET.search(other_words)) or is_secret_name(name)


def holds_secret(schema: Json) -> bool:
    """Whether a type is or contains a secret, such as `SecretStr`, so no default may be shown."""
    return any(part.get("writeOnly") for part in subschemas(schema))


def is_fastapi_dependency(value: Any) -> bool:
    """Whether `value` is FastAPI's `Depends(...)`, which only FastAPI can fill in."""
    return any(
        (base.__module__, base.__name__) == ("fastapi.params", "Depends")
        for base in type(value).__mro__
    )


def _is_constraint(value: Any, package: str, name: str) -> bool:
    """Whether `value`, of the class `name` in `package`, is meant for `Annotated`."""
    if package == "pydantic" and dataclasses.is_dataclass(value):
        return name.endswith("Validator") or name in ("StringConstraints", "Strict")
    return package == "annotated_types" or (package, name) == ("msgspec", "Meta")


def _specifier(metadata: list[Any], default: Any, factory: Any) -> FieldSpecifier:
    if callable(factory):
        return FieldSpecifier(metadata, make_default=lambda others: factory())
    if type(default).__name__.endswith(_UNSET):
        return FieldSpecifier(metadata)
    if isinstance(default, (list, dict, set)):
        return FieldSpecifier(metadata, default, lambda others: copy.deepcopy(default))
    return FieldSpecifier(metadata, default, lambda others: default)


def _from_attrs(specifier: Any) -> FieldSpecifier:
    import attr

    # attrs has no public way to read a field before it is in a class, so it is put in one.
    (field,) = attr.fields(attr.make_class("Holder", {"value": specifier}))
    metadata = [AttrsChecks(field.converter, field.validator)]
    if isinstance(field.default, attr.Factory):  # type: ignore[arg-type]
        return _specifier(metadata, NO_DEFAULT, field.default.factory)
    return _specifier(metadata, field.default, None)
