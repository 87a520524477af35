"""Converts a value for a union, in time that does not double with each level of nesting."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, cached_property, partial
from itertools import compress, repeat
from typing import Any, Callable, NamedTuple

from mcpgreen.protocol.codec import Json, encode
from mcpgreen.schema.arguments import bulk
from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.arguments.type_schema import Convert, TypeSchema
from mcpgreen.schema.validation.by_columns import of_type, types_in
from mcpgreen.schema.validation.identity_cache import cached_by_identity
from mcpgreen.schema.validation.validator import (
    InvalidValue,
    Validator,
    subschemas,
)

# Pydantic takes about a tenth of a second for this many values.
MAX_PYDANTIC_STEPS = 100_000
_SCALAR_TYPES = ("null", "string", "integer", "number", "boolean")


class _UnionMember(NamedTuple):
    """One type in a union, with validators of the schemas that are enforced and listed for it."""

    kind: TypeSchema
    enforced: Validator
    listed: Validator

    def rank(self, value: Any) -> tuple[int, bool]:
        """Sort last a class that would ignore some fields, and first a type that fits exactly.

        So 7.0 is a float before it is an int.
        """
        ignored = 0
        schema = _dereference(self.listed.schema, self.listed.root)
        has_fixed_fields = "properties" in schema and not schema.get("additionalProperties")
        if type(value) is dict and has_fixed_fields:
            ignored = len(value.keys() - schema["properties"].keys())
        return ignored, not self.listed.accepts(value)


class UnionConverter:
    """Chooses the member of a union that a value is meant for, and converts the value as that.

    `root` holds the `$defs` of the members' schemas. Where those schemas are the enforced ones,
    which may let any value through, `get_listed` gives the stricter ones to choose by.
    """

    def __init__(
        self, types: list[TypeSchema], root: Json, get_listed: Callable[[], list[Validator]] | None
    ) -> None:
        self._types = types
        self._root = root
        self._get_listed = get_listed

    def __call__(self, value: Any) -> Any:
        if type(value) in (dict, list):
            converted = cached_by_identity((self, value), partial(self._convert, value))
        else:
            converted = self._convert(value)
        if isinstance(converted, InvalidValue):
            raise converted
        return converted

    def convert_many(self, values: list[Any]) -> Iterator[Any]:
        """Convert many values. Those that can be meant for only one member go to it together."""
        checks = [member.enforced.fast_check for member in self._members]
        undecided = len(checks)
        choices: dict[int, int] = {}
        for kind in types_in(values):
            alike = of_type(values, kind)
            for index, check in enumerate(checks):
                ids = dict.fromkeys(map(id, check.candidates(alike)), index)
                ids.update(dict.fromkeys(ids.keys() & choices.keys(), undecided))
                choices.update(ids)
        chosen = list(map(choices.get, map(id, values), repeat(undecided)))
        columns: list[Iterator[Any]] = []
        for index, member in enumerate(self._members):
            column = list(compress(values, map(index.__eq__, chosen)))
            kind_of_all = TypeSchema({}, self) if checks[index].doubts(column) else member.kind
            columns.append(iter(bulk.convert_each(kind_of_all, column)))
        columns.append(self(value) for value, index in zip(values, chosen) if index == undecided)
        return (next(columns[index]) for index in chosen)

    @cached_property
    def _members(self) -> list[_UnionMember]:
        enforced = [Validator(each.schema, root=self._root) for each in self._types]
        listed = self._get_listed() if self._get_listed else enforced
        return list(map(_UnionMember, self._types, enforced, listed))

    def _convert(self, value: Any) -> Any:
        """Return the converted value, or else the InvalidValue, so that either can be cached."""
        errors = []
        members = [each for each in self._members if each.enforced.fast_check.candidates([value])]
        if len(members) > 1:
            members.sort(key=lambda member: member.rank(value))
        for kind, enforced, _ in members:
            coerced = value
            if not enforced.accepts(value):
                if not enforced.is_valid(value):
                    continue
                coerced = coerce(value, enforced.schema, self._root)
            try:
                return kind.convert(coerced) if kind.convert else coerced
            except InvalidValue as error:
                errors.append(error)
        return errors[0] if errors else InvalidValue("fits none of the types allowed")


def limit_pydantic_work(convert: Convert, schema: Json, root: Json) -> Convert:
    """Make `convert` refuse a value on which Pydantic's own time would double with each level."""
    if not any("$ref" in part for part in subschemas(schema)):
        return convert
    # It is asked at the first call, since the definitions may not all be there yet.
    may_double = cache(lambda: any(map(_has_rival_members, subschemas([schema, root]))))

    def convert_if_cheap(value: Any) -> Any:
        steps = _count_steps(value, schema, root, {}) if may_double() else 0
        if steps > MAX_PYDANTIC_STEPS and steps > 2 * len(encode(value)):
            raise InvalidValue(
                "is nested too deeply for Pydantic, which tries each member of a union at each "
                "level. Nest it less, or have the server's author give the union a discriminator"
            )
        return convert(value)

    return convert_if_cheap


def _has_rival_members(schema: Json) -> bool:
    """Whether this is a union in which Pydantic may try two members on one array or object."""
    branches = schema.get("anyOf", ())
    return sum(branch.get("type") not in _SCALAR_TYPES for branch in branches) > 1


def _count_steps(value: Any, schema: Any, root: Json, counted: dict[tuple[int, int], int]) -> int:
    """Count the values that Pydantic would look at, some of them many times."""
    if type(value) not in (dict, list) or not isinstance(schema, dict):
        return 1
    schema = _dereference(schema, root)
    key = (id(value), id(schema))
    if key in counted:
        return counted[key]
    # Each value that Pydantic would look at next, with its schema.
    parts: list[tuple[Any, Any]] = []
    if "anyOf" in schema or "oneOf" in schema:
        parts = [(value, branch) for branch in schema.get("anyOf") or schema["oneOf"]]
    elif type(value) is dict and schema.get("type") == "object":
        fields = schema.get("properties", {})
        others = schema.get("additionalProperties")
        parts = [(item, fields.get(name, others)) for name, item in value.items()]
    elif type(value) is list and schema.get("type") == "array":
        parts = list(zip(value, schema.get("prefixItems", ())))
        parts += [(item, schema.get("items")) for item in value[len(parts) :]]
    counts = [_count_steps(item, inner, root, counted) for item, inner in parts]
    # Pydantic writes `oneOf` for a union with a discriminator, of which it tries one member.
    counted[key] = 1 + (max(counts) if "oneOf" in schema else sum(counts))
    return counted[key]


def _dereference(schema: Json, root: Json) -> Any:
    """Follow a `$ref` of our own making, which always names one of the root's `$defs`."""
    name = schema.get("$ref", "").removeprefix("#/$defs/")
    return root["$defs"].get(name, schema)
