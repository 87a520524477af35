"""The flat forms that a server asks a user to fill in, with `ctx.elicit`."""

from __future__ import annotations

import dataclasses
from typing import Any

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.arguments.builder import BuilderOptions, SchemaBuilder
from mcpgreen.schema.arguments.class_fields import FieldDef, fields_of
from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.arguments.type_schema import TypeSchema
from mcpgreen.schema.results.jsonable import to_jsonable
from mcpgreen.schema.validation.formats import FORMATS
from mcpgreen.schema.validation.validator import (
    InvalidValue,
    Validator,
    check_patterns,
    path_text,
    subschemas,
)


class Form:
    """A form's schema, and the reading of a user's answer to it.

    `fields` is a dataclass, a JSON Schema, or a dict whose values are each a type,
    `(type, default)` or one field's JSON Schema. Raises TypeError if the form is not flat.
    """

    def __init__(self, fields: Any) -> None:
        self._class = fields if isinstance(fields, type) else None
        # The defaults as they were given, and not as JSON.
        self._defaults: Json = {}
        if isinstance(fields, dict) and fields.get("type") == "object":
            built = TypeSchema({"properties": {}, **to_jsonable(fields)})
        elif isinstance(fields, dict):
            built = _build_schema([_field_def(name, field) for name, field in fields.items()])
            for name, field in fields.items():
                if isinstance(field, dict):
                    built.schema["properties"][name] = to_jsonable(field)
                elif isinstance(field, tuple):
                    self._defaults[name] = field[1]
        else:
            built = _build_schema(fields_of(fields, for_results=False) if self._class else None)
        self.schema, self._convert = built.schema, built.convert
        properties = self.schema["properties"]
        self.schema["properties"] = {name: _flat_field(name, f) for name, f in properties.items()}
        self.schema.pop("additionalProperties", None)
        check_patterns(subschemas(self.schema), "The form")

    def read(self, content: Json) -> tuple[Json, Any]:
        """Return an answer's values by field, and its dataclass or None.

        Raises ValueError, with words for the user, if the answer does not fit.
        """
        try:
            values = self._validate(content)
            if self._convert is not None:
                values = self._convert(values)
        except InvalidValue as error:
            raise ValueError(f"Invalid field '{path_text(error.path)}': {error}.") from None
        except RecursionError:
            raise ValueError("It is nested too deeply.") from None
        if self._class is None:
            return {**self._defaults, **values}, None
        try:
            instance = self._class(**values)
        except ValueError:
            raise ValueError(f"{self._class.__name__} does not accept these values.") from None
        if dataclasses.is_dataclass(instance):
            names = [name for name in self.schema["properties"] if hasattr(instance, name)]
            values = {name: getattr(instance, name) for name in names}
        return values, instance

    def _validate(self, content: Json) -> Json:
        """Return an answer's JSON, coerced and with the schema's defaults, or raise ValueError."""
        properties = self.schema["properties"]
        given = {k: v for k, v in content.items() if k in properties and v is not None}
        defaults = {name: f["default"] for name, f in properties.items() if "default" in f}
        values: Json = coerce({**defaults, **self._without_blanks(given)}, self.schema, self.schema)
        has_formats = any("format" in field for field in properties.values())
        validator = Validator(self.schema, formats=has_formats)
        problems = validator.problems(self._without_blanks(values), "field", show_values=False)
        if problems:
            raise ValueError(problems)
        return values

    def _without_blanks(self, values: Json) -> Json:
        """Drop each optional field that has a format, such as a date, and was left blank."""
        required = self.schema.get("required", ())
        return {
            name: value
            for name, value in values.items()
            if value != "" or name in required or "format" not in self.schema["properties"][name]
        }


def _build_schema(fields: list[FieldDef] | None) -> TypeSchema:
    if fields is None:
        raise TypeError("A form is a dict of types, a dataclass or a JSON Schema.")
    return SchemaBuilder(BuilderOptions(for_form=True)).for_fields(fields)


def _field_def(name: str, field: Any) -> FieldDef:
    if isinstance(field, tuple):
        return FieldDef(name, field[0], {}, is_optional=True, default=field[1])
    if isinstance(field, dict):
        return FieldDef(name, Any, {}, is_optional="default" in field)
    return FieldDef(name, field, {}, is_optional=False)


def _flat_field(name: str, field: Json) -> Json:
    """Return a field's schema as the protocol allows it in a form, or raise TypeError."""
    field = dict(field)
    if [branch.get("type") for branch in field.get("anyOf", ())] == ["number", "string"]:
        # A Decimal: text keeps it exact.
        field.update(field.pop("anyOf")[1])
    if field.get("format") not in FORMATS:
        field.pop("format", None)
    kind = field.get("type")
    items = field.get("items", {})
    is_number = kind in ("number", "integer", "boolean") and "enum" not in field
    has_choices = "anyOf" in items or ("enum" in items and items.get("type") == "string")
    if not (kind == "string" or is_number or (kind == "array" and has_choices)):
        raise TypeError(
            f"A form is flat, and its field {name!r} is not a string, number, integer, boolean, "
            "or a single or multiple choice of strings."
        )
    return field
