"""Fits a tool's schemas to every host, and lists what was wrong with them."""

from __future__ import annotations

from typing import NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at
from mcpgreen.schema.portability import faults
from mcpgreen.schema.portability.faults import Fault
from mcpgreen.schema.portability.fitter import Fitter
from mcpgreen.schema.portability.keywords import DIALECT, with_note
from mcpgreen.schema.portability.names import portable_argument_names
from mcpgreen.schema.portability.top_level import COMBINERS, NOT_AT_THE_TOP, as_one_object


class PortableInput(NamedTuple):
    """An input schema that every host accepts."""

    schema: Json
    # The tool's own name for each argument that has another in `schema`.
    own_names: dict[str, str]
    # What was wrong with the schema that it was made of.
    faults: list[Fault]


def portable_input(schema: Json, *, keeps_null: bool = False) -> PortableInput:
    """Fit an input schema, which is not changed. `keeps_null` is for a strict mode."""
    found = [
        faults.TOP_LEVEL_UNION if key in COMBINERS else faults.TOP_LEVEL_RULE.about(key)
        for key in (*NOT_AT_THE_TOP, "$ref")
        if key in schema
    ]
    top = as_one_object(schema) if found else {**schema, "type": "object"}
    is_renamed = any(own != name for own, name in _argument_names(top).items())
    fitter = Fitter(schema, keeps_null=keeps_null, has_new_top=is_renamed or top != schema)
    fitted = fitter.fit(top)
    renamed = {own: name for own, name in _argument_names(fitted).items() if own != name}
    if renamed:
        fitted = _with_arguments_renamed(fitted, renamed)
    found += [*map(faults.ARGUMENT_NAME.about, renamed), *fitter.faults]
    if fitted != schema and not _is_current_dialect(schema):
        del fitted["$schema"]
    own_names = {name: own for own, name in renamed.items()}
    return PortableInput(fitted, own_names, list(dict.fromkeys(found)))


def input_to_pass_on(schema: Json) -> PortableInput:
    """Fit the input schema of another server's tool, but only if hosts would refuse it as it is."""
    fitted = portable_input(schema)
    unusual = [fault for fault in fitted.faults if not fault.is_usual]
    is_sound = not unusual or (
        unusual == [faults.TOP_LEVEL_UNION] and _has_only_conditions(schema, fitted.schema)
    )
    return PortableInput({**schema, "type": "object"}, {}, fitted.faults) if is_sound else fitted


def portable_output(schema: Json) -> tuple[Json, list[Fault]]:
    """Return an output schema that every host can compile, and what was wrong with `schema`.

    It allows every result that `schema` does.
    """
    fitter = Fitter(schema, is_for_results=True)
    fitted = fitter.fit(schema)
    if _is_current_dialect(schema):
        return fitted, list(fitter.faults)
    del fitted["$schema"]
    return fitted, [faults.OLD_DIALECT, *fitter.faults]


def _is_current_dialect(schema: Json) -> bool:
    dialect = schema.get("$schema")
    return not isinstance(dialect, str) or dialect.removesuffix("#") == DIALECT


def _has_only_conditions(schema: Json, as_object: Json) -> bool:
    """Whether all that a schema has at its top, beside its properties, is an `allOf` about them.

    The conformance suite has a server list such a schema of the protocol's dialect as it is.
    """
    return (
        schema.get("$schema") == DIALECT
        and schema.keys() & {*NOT_AT_THE_TOP, "$ref"} == {"allOf"}
        and as_object["properties"].keys() == object_at(schema, "properties").keys()
    )


def _argument_names(schema: Json) -> dict[str, str]:
    return portable_argument_names(object_at(schema, "properties"))


def _with_arguments_renamed(schema: Json, renamed: dict[str, str]) -> Json:
    """Rename the properties of a fitted schema. Each says its own name, which manuals use."""
    properties = {}
    for own, field in schema["properties"].items():
        is_renamed = own in renamed
        properties[renamed.get(own, own)] = with_note(field, f"for {own}") if is_renamed else field
    # These would speak of the old names.
    stale = ("if", "then", "else", "dependentRequired", "dependentSchemas", "propertyNames")
    kept = {key: value for key, value in schema.items() if key not in stale}
    if "required" in schema:
        kept["required"] = [renamed.get(own, own) for own in schema["required"]]
    return {**kept, "properties": properties}
