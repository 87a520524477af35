"""The flat forms that a server asks a user to fill in."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.arguments.records import Slot, slots_of
from mcpgreen.schema.arguments.shapes import Shaper
from mcpgreen.schema.hints import UnsupportedType
from mcpgreen.schema.results.plain import to_plain
from mcpgreen.schema.validation.formats import FORMATS
from mcpgreen.schema.validation.validator import (
    InvalidValue,
    Validator,
    check_patterns,
    path_text,
    subschemas,
)


class Form:
    """A form, from a dict of types, a dataclass or a JSON Schema.

    In a dict, a value is a type, `(type, default)`, or one field's JSON Schema.
    """

    def __init__(self, fields: Any) -> None:
        self._class = fields if isinstance(fields, type) else None
        self._build: Callable[[Any], Any] | None = None
        self._python_defaults: Json = {}
        if isinstance(fields, dict) and fields.get("type") == "object":
            schema = {"properties": {}, **to_plain(fields)}
        else:
            schema = self._derive(fields)
        schema["properties"] = {name: _flat(name, f) for name, f in schema["properties"].items()}
        schema.pop("additionalProperties", None)
        check_patterns(subschemas(schema), "The form")
        self.schema: Json = schema

    def read(self, content: Json) -> tuple[Json, Any]:
        """Return an answer's fields, and its dataclass if any. Raises ValueError if it is wrong."""
        try:
            return self._read(content)
        except RecursionError:
            raise ValueError("It is nested too deeply.") from None

    def _read(self, content: Json) -> tuple[Json, Any]:
        properties = self.schema["properties"]
        given = {k: v for k, v in content.items() if k in properties and v is not None}
        given = self._without_blanks(given)
        defaults = {name: f["default"] for name, f in properties.items() if "default" in f}
        values = coerce({**defaults, **given}, self.schema, self.schema)
        has_formats = any("format" in field for field in properties.values())
        validator = Validator(self.schema, has_formats)
        if problems := validator.problems(self._without_blanks(values), "field", False):
            raise ValueError(problems)
        try:
            values = self._build(values) if self._build else values
        except InvalidValue as error:
            raise ValueError(f"Invalid field '{path_text(error.path)}': {error}.") from None
        if self._class is None:
            return {**self._python_defaults, **values}, None
        try:
            filled = self._class(**values)
        except ValueError:
            raise ValueError(f"{self._class.__name__} does not accept these values.") from None
        if dataclasses.is_dataclass(filled):
            values = {name: getattr(filled, name) for name in properties if hasattr(filled, name)}
        return values, filled

    def _without_blanks(self, values: Json) -> Json:
        """Drop each optional field that has a format, such as a date, and was left blank."""
        fields, required = self.schema["properties"], self.schema.get("required", ())
        return {
            name: value
            for name, value in values.items()
            if value != "" or name in required or "format" not in fields[name]
        }

    def _derive(self, fields: Any) -> Json:
        written: Json = {}
        if isinstance(fields, dict):
            written = {name: to_plain(f) for name, f in fields.items() if isinstance(f, dict)}
            slots: Any = [_slot(name, field) for name, field in fields.items()]
            self._python_defaults = {n: f[1] for n, f in fields.items() if isinstance(f, tuple)}
        else:
            slots = slots_of(fields, output=False) if self._class else None
        if slots is None:
            raise TypeError("A form is a dict of types, a dataclass or a JSON Schema.")
        shaper = Shaper(discreet=False)
        shaper.shows_null = False
        try:
            schema, self._build = shaper.object(slots)
        except UnsupportedType as error:
            raise TypeError(f"Cannot make a form: {error}.") from None
        schema["properties"].update(written)
        return schema


def _slot(name: str, field: Any) -> Slot:
    if isinstance(field, tuple):
        return Slot(name, field[0], {}, True, field[1])
    if isinstance(field, dict):
        return Slot(name, Any, {}, "default" in field)
    return Slot(name, field, {}, False)


def _flat(name: str, field: Json) -> Json:
    field = dict(field)
    if [option.get("type") for option in field.get("anyOf", ())] == ["number", "string"]:
        # A Decimal: text keeps it exact.
        field.update(field.pop("anyOf")[1])
    if field.get("format") not in FORMATS:
        field.pop("format", None)
    kind, items = field.get("type"), field.get("items", {})
    is_scalar = kind == "string" or (
        kind in ("number", "integer", "boolean") and "enum" not in field
    )
    is_choice = "anyOf" in items or ("enum" in items and items.get("type") == "string")
    if not (is_scalar or (kind == "array" and is_choice)):
        raise TypeError(
            f"A form is flat, and its field {name!r} is not a string, number, integer, boolean, "
            "or a single or multiple choice of strings."
        )
    return field
