"""Reads the fields of dataclasses, attrs classes, named tuples and TypedDicts."""

from __future__ import annotations

import dataclasses
import sys
import typing
from functools import partial
from typing import Any, Callable, NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.field import is_field_info
from mcpgreen.schema.hints import Namespace, class_annotations, resolve
from mcpgreen.schema.plain import shared_fields

NO_DEFAULT: Any = object()
NULL = {"type": "null"}


class Slot(NamedTuple):
    """A parameter or a field. `optional` means that leaving it out gives it a value."""

    name: str
    annotation: Any
    namespace: Namespace
    optional: bool
    default: Any = NO_DEFAULT
    # What Pydantic's Field adds: the names that clients use, and a maker of the default.
    aliases: tuple[str, ...] = ()
    make_default: Callable[[Json], Any] | None = None


def with_field_info(slot: Slot) -> Slot:
    """Apply each `pydantic.Field(...)` that is a slot's default, or in its `Annotated`."""
    if not ("pydantic" in sys.modules or "pydantic.v1" in sys.modules):
        return slot
    from mcpgreen.schema import markers

    hint = resolve(slot.annotation, slot.namespace, True)
    if is_field_info(slot.default):
        hint = typing.Annotated[hint, slot.default]
        slot = slot._replace(annotation=hint, optional=False, default=NO_DEFAULT)
    for info in filter(is_field_info, getattr(hint, "__metadata__", ())):
        slot = slot._replace(aliases=tuple(markers.names_of(info)) or slot.aliases)
        if markers.has_default(info) and not slot.optional:
            shown = info.default if info.default_factory is None else NO_DEFAULT
            make = partial(markers.default_of, info)
            slot = slot._replace(optional=True, default=shown, make_default=make)
    return slot


def is_typed_dict(kind: type) -> bool:
    """Whether `kind` is a TypedDict."""
    return issubclass(kind, dict) and hasattr(kind, "__required_keys__")


def slots_of(kind: Any, output: bool) -> list[Slot] | None:
    """Return the fields that a class is made from or, with `output`, those that it sends.

    Returns None for a class that has no declared fields.
    """
    hints = class_annotations(kind)

    def slot(name: str, optional: bool, default: Any = NO_DEFAULT, fallback: Any = None) -> Slot:
        annotation, namespace = hints.get(name, (fallback or Any, {}))
        return Slot(name, annotation, namespace, optional, default)

    if is_typed_dict(kind):
        return [slot(name, not _is_required_key(kind, name, *hints[name])) for name in hints]
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        defaults = getattr(kind, "_field_defaults", {})
        optional = () if output else defaults
        return [slot(n, n in optional, defaults.get(n, NO_DEFAULT)) for n in kind._fields]
    if not (hasattr(kind, "__attrs_attrs__") or hasattr(kind, "__dataclass_fields__")):
        return None
    if output:
        return [
            slot(field.name, False, None if field.default is None else NO_DEFAULT)
            for field in shared_fields(kind)
        ]
    slots = []
    for field in getattr(kind, "__attrs_attrs__", ()):
        if field.init:
            optional = type(field.default).__name__ != "_Nothing"
            made = slot(field.name, optional, field.default if optional else NO_DEFAULT, field.type)
            slots.append(made._replace(name=getattr(field, "alias", field.name.lstrip("_"))))
    for field in getattr(kind, "__dataclass_fields__", {}).values():
        if field.init and not _is_class_variable(kind, field):
            has_default = field.default is not dataclasses.MISSING
            optional = has_default or field.default_factory is not dataclasses.MISSING
            slots.append(slot(field.name, optional, field.default if has_default else NO_DEFAULT))
    return slots


def _is_class_variable(kind: Any, field: Any) -> bool:
    # `fields` leaves out both ClassVar and InitVar, and only the second is passed to the class.
    return field not in dataclasses.fields(kind) and "ClassVar" in str(field.type)


def _is_required_key(kind: Any, name: str, annotation: Any, namespace: Namespace) -> bool:
    # The class cannot see Required or NotRequired inside a string annotation.
    marker = getattr(typing.get_origin(resolve(annotation, namespace, True)), "_name", None)
    if marker in ("Required", "NotRequired"):
        return bool(marker == "Required")
    return name in kind.__required_keys__


def or_null(schema: Json) -> Json:
    """Let a result's field be null too, for the old habit of writing `name: str = None`."""
    return (
        schema if not schema or NULL in schema.get("anyOf", ()) else {"anyOf": [schema, {**NULL}]}
    )


def without_null(schema: Json) -> Json:
    """Take null out of a union. An argument that may be None is left out instead."""
    if NULL not in schema.get("anyOf", ()):
        return schema
    options = [option for option in schema["anyOf"] if option != NULL]
    rest = {key: value for key, value in schema.items() if key != "anyOf"}
    return {**(options[0] if len(options) == 1 else {"anyOf": options}), **rest}
