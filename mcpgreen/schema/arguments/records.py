"""Reads the fields of dataclasses, attrs classes, named tuples and TypedDicts."""

from __future__ import annotations

import dataclasses
import typing
from typing import Any, Callable, NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.arguments.defaults import NO_DEFAULT, described_by
from mcpgreen.schema.field import is_field_info
from mcpgreen.schema.hints import Namespace, class_annotations, resolve
from mcpgreen.schema.results.plain import shared_fields

NULL = {"type": "null"}
_SCALAR_TYPES = ("string", "integer", "number", "boolean")


class Slot(NamedTuple):
    """A parameter or a field. `optional` means that leaving it out gives it a value."""

    name: str
    annotation: Any
    namespace: Namespace
    optional: bool
    default: Any = NO_DEFAULT
    # What a marker adds: the names that clients use, and a maker of the default.
    aliases: tuple[str, ...] = ()
    make_default: Callable[[Json], Any] | None = None


def with_markers(slot: Slot) -> Slot:
    """Apply a marker that is a slot's default, and each `pydantic.Field` in its `Annotated`."""
    hint = resolve(slot.annotation, slot.namespace, True)
    described = described_by(slot.default)
    if described is not None:
        if described.extras:
            hint = typing.Annotated[(hint, *described.extras)]
        slot = slot._replace(annotation=hint, optional=False, default=NO_DEFAULT)
    infos = list(filter(is_field_info, getattr(hint, "__metadata__", ())))
    for each in filter(None, [described, *map(described_by, infos)]):
        if not slot.optional and each.maker() is not None:
            slot = slot._replace(optional=True, default=each.default, make_default=each.maker())
    for info in infos:
        slot = slot._replace(aliases=_names_of(info) or slot.aliases)
    return slot


def _names_of(info: Any) -> tuple[str, ...]:
    """Return the names that a Field's aliases give its argument, the usual one first."""
    alias = getattr(info, "validation_alias", None) or info.alias
    return tuple(name for name in getattr(alias, "choices", [alias]) if isinstance(name, str))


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


def with_null_as_a_type(schema: Json, for_hosts: bool = True) -> Json:
    """Write a union of one type and null as a list of types.

    More hosts accept that than `anyOf`, but only for a scalar.
    """
    plain = without_null(schema)
    kind = plain.get("type")
    if plain is schema or not isinstance(kind, str) or plain.keys() & {"const", "allOf", "not"}:
        return schema
    if for_hosts and kind not in _SCALAR_TYPES:
        return schema
    if "enum" in plain:
        plain["enum"] = [*plain["enum"], None]
    return {**plain, "type": [kind, "null"]}


def without_null(schema: Json) -> Json:
    """Take null out of a union. An argument whose default is None is left out instead."""
    if NULL not in schema.get("anyOf", ()):
        return schema
    options = [option for option in schema["anyOf"] if option != NULL]
    rest = {key: value for key, value in schema.items() if key != "anyOf"}
    return {**(options[0] if len(options) == 1 else {"anyOf": options}), **rest}
