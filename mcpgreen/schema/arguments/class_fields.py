"""Reads the fields of dataclasses, attrs classes, named tuples and TypedDicts into one form."""

from __future__ import annotations

import dataclasses
import typing
from typing import Any, NamedTuple

from mcpgreen.schema.arguments.defaults import NO_DEFAULT, MakeDefault, read_specifier
from mcpgreen.schema.field import is_field_info
from mcpgreen.schema.hints import Namespace, class_annotations, resolve
from mcpgreen.schema.results.jsonable import public_fields


class FieldDef(NamedTuple):
    """A parameter of a function, or a field of a class."""

    name: str
    annotation: Any
    # The names that the annotation can see.
    namespace: Namespace
    # Whether it has a value when it is left out.
    is_optional: bool
    default: Any = NO_DEFAULT
    # The name that clients use for it, if it has another. `with_specifiers` sets these two.
    alias: str | None = None
    make_default: MakeDefault | None = None

    def with_specifiers(self) -> FieldDef:
        """Apply a `Field(...)` that stands as the default, and each of Pydantic's in `Annotated`.

        Raises UnsupportedType if the annotation cannot be evaluated.
        """
        field = self
        hint = resolve(self.annotation, self.namespace, missing_as_any=True)
        own = read_specifier(self.default)
        if own is not None:
            if own.metadata:
                hint = typing.Annotated[(hint, *own.metadata)]
            field = field._replace(annotation=hint, is_optional=False, default=NO_DEFAULT)
        infos = [each for each in getattr(hint, "__metadata__", ()) if is_field_info(each)]
        for each in [own, *map(read_specifier, infos)]:
            if each is not None and each.make_default is not None and not field.is_optional:
                field = field._replace(
                    is_optional=True, default=each.default, make_default=each.make_default
                )
        for info in infos:
            alias = getattr(info, "validation_alias", None) or info.alias
            names = [name for name in getattr(alias, "choices", [alias]) if isinstance(name, str)]
            field = field._replace(alias=names[0] if names else field.alias)
        return field


def is_typed_dict(kind: type) -> bool:
    """Whether `kind` is a TypedDict, of typing's or of typing_extensions'."""
    return issubclass(kind, dict) and hasattr(kind, "__required_keys__")


def fields_of(kind: Any, for_results: bool) -> list[FieldDef] | None:
    """Return the fields that a class is made from or, with `for_results`, those that it sends.

    Returns None for a class that has no declared fields.
    """
    annotations = class_annotations(kind)

    def define(name: str, is_optional: bool, default: Any, fallback: Any = None) -> FieldDef:
        annotation, namespace = annotations.get(name, (fallback or Any, {}))
        return FieldDef(name, annotation, namespace, is_optional, default)

    if is_typed_dict(kind):
        return [
            define(name, not _is_required_key(kind, name, *annotations[name]), NO_DEFAULT)
            for name in annotations
        ]
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        defaults = getattr(kind, "_field_defaults", {})
        return [
            define(name, name in defaults and not for_results, defaults.get(name, NO_DEFAULT))
            for name in kind._fields
        ]
    if not (hasattr(kind, "__attrs_attrs__") or hasattr(kind, "__dataclass_fields__")):
        return None
    if for_results:
        return [
            define(field.name, False, None if field.default is None else NO_DEFAULT)
            for field in public_fields(kind)
        ]
    fields = []
    for field in getattr(kind, "__attrs_attrs__", ()):
        if field.init:
            is_optional = type(field.default).__name__ != "_Nothing"
            default = field.default if is_optional else NO_DEFAULT
            argument = getattr(field, "alias", field.name.lstrip("_"))
            fields.append(
                define(field.name, is_optional, default, field.type)._replace(name=argument)
            )
    for field in getattr(kind, "__dataclass_fields__", {}).values():
        # `fields` leaves out both ClassVar and InitVar, and only the second is passed to the class.
        is_class_variable = field not in dataclasses.fields(kind) and "ClassVar" in str(field.type)
        if field.init and not is_class_variable:
            has_default = field.default is not dataclasses.MISSING
            is_optional = has_default or field.default_factory is not dataclasses.MISSING
            fields.append(
                define(field.name, is_optional, field.default if has_default else NO_DEFAULT)
            )
    return fields


def _is_required_key(kind: Any, name: str, annotation: Any, namespace: Namespace) -> bool:
    # The TypedDict itself cannot see Required or NotRequired inside a string annotation.
    origin = typing.get_origin(resolve(annotation, namespace, missing_as_any=True))
    qualifier = getattr(origin, "_name", None)
    return qualifier == "Required" or (
        qualifier != "NotRequired" and name in kind.__required_keys__
    )
