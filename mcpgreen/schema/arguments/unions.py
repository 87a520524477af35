"""Converts a value for a union, in time that does not double with each level of nesting."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, KeysView
from functools import cache, cached_property
from itertools import chain, repeat
from typing import Any, Callable, NamedTuple

from mcpgreen.protocol.codec import Json, encode
from mcpgreen.schema.arguments import bulk
from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.arguments.type_schema import Convert, TypeSchema
from mcpgreen.schema.validation.by_columns import columns_of, joined, of_type, types_in, without
from mcpgreen.schema.validation.identity_cache import cached_by_identity
from mcpgreen.schema.validation.simple_rules import SCALARS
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
        names = self._field_names(type(value))
        return 0 if names is None else len(value.keys() - names), not self.listed.accepts(value)

    def exact_fits(self, values: list[Any]) -> list[Any]:
        """Return those of some values of one type that are valid, and have the best `rank`."""
        names = self._field_names(type(values[0])) if values else None
        if names is not None:
            values = [value for value in values if value.keys() <= names]
        values = without(values, self.listed.fast_check.doubts(values))
        return values if self.listed is self.enforced else self.valid(values)

    def valid(self, values: list[Any]) -> list[Any]:
        """Return the values that are surely valid as they stand."""
        return without(values, self.enforced.fast_check.doubts(values))

    def _field_names(self, kind: type) -> KeysView[str] | None:
        """Return the names of a class's fields, if `kind` is dict and it takes no others."""
        schema: Json = _dereference(self.listed.schema, self.listed.root)
        has_fixed_fields = "properties" in schema and not schema.get("additionalProperties")
        return schema["properties"].keys() if kind is dict and has_fixed_fields else None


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

    def convert(self, value: Any, best: _UnionMember | None = None) -> Any:
        """Convert one value. `best` is the first member that it fits exactly, if that is known."""
        if type(value) in (dict, list):
            converted = cached_by_identity((self, value), self._try_members, value, best)
        else:
            converted = self._try_members(value, best)
        if isinstance(converted, InvalidValue):
            raise converted
        return converted

    def convert_many(self, values: list[Any]) -> Iterable[Any]:
        """Convert many values, those of each JSON type together."""
        kinds = types_in(values)
        if len(kinds) == 1:
            return self._convert_alike(values)
        columns = {kind: iter(self._convert_alike(of_type(values, kind))) for kind in kinds}
        return map(next, map(columns.__getitem__, map(type, values)))

    @cached_property
    def _members(self) -> list[_UnionMember]:
        enforced = [Validator(each.schema, root=self._root) for each in self._types]
        listed = self._get_listed() if self._get_listed else enforced
        return list(map(_UnionMember, self._types, enforced, listed))

    def _convert_alike(self, values: list[Any]) -> Iterable[Any]:
        """Convert values of one JSON type, choosing their members a column at a time."""
        if type(values[0]) in SCALARS and (converted := self._convert_scalars(values)):
            return converted
        offers = [
            (member, offered)
            for member in self._members
            if (offered := member.enforced.fast_check.candidates(values))
        ]
        # The ids of the values that one member or more may take, and that two or more may.
        claimed: set[int] = set()
        contested: set[int] = set()
        for _, offered in offers:
            ids = set(map(id, offered))
            contested |= claimed & ids
            claimed |= ids
        # By a value's id, the iterator that gives its conversion.
        sources: dict[int, Iterator[Any]] = {}
        for member, offered in offers:
            own = member.valid([value for value in offered if id(value) not in contested])
            sources.update(dict.fromkeys(map(id, own), iter(bulk.convert_each(member.kind, own))))
            # These go singly, since another member is tried for one that fails.
            won = member.exact_fits([value for value in offered if id(value) not in sources])
            sources.update(dict.fromkeys(map(id, won), self._convert_singly(won, member)))
        others = self._convert_singly(value for value in values if id(value) not in sources)
        return map(next, map(sources.get, map(id, values), repeat(others)))

    def _convert_scalars(self, values: list[Any]) -> list[Any] | None:
        """Convert scalars of one type at once, if one member is the best for all and takes all."""
        for member in self._members:
            if fitting := member.exact_fits(values):
                is_for_all = len(fitting) == len(values)
                return bulk.convert_at_once(member.kind, values) if is_for_all else None
        return None

    def _convert_singly(
        self, values: Iterable[Any], best: _UnionMember | None = None
    ) -> Iterator[Any]:
        return (self.convert(value, best) for value in values)

    def _try_members(self, value: Any, best: _UnionMember | None) -> Any:
        """Return the converted value, or else the InvalidValue, so that either can be cached."""
        errors = []
        for convert, coerced in self._attempts(value, best):
            try:
                return convert(coerced) if convert else coerced
            except InvalidValue as error:
                errors.append(error)
        return errors[0] if errors else InvalidValue("fits none of the types allowed")

    def _attempts(
        self, value: Any, best: _UnionMember | None
    ) -> Iterator[tuple[Convert | None, Any]]:
        """Yield the conversion of each member that `value` fits, best first, and what it takes."""
        if best is not None:
            yield best.kind.convert, value
        members = [
            each
            for each in self._members
            if each is not best and each.enforced.fast_check.candidates([value])
        ]
        if len(members) > 1:
            members.sort(key=lambda member: member.rank(value))
        for kind, enforced, _ in members:
            if enforced.accepts(value):
                yield kind.convert, value
            elif enforced.is_valid(value):
                yield kind.convert, coerce(value, enforced.schema, self._root)


def limit_pydantic_work(convert: Convert, schema: Json, root: Json) -> Convert:
    """Make `convert` refuse a value on which Pydantic's own time would double with each level."""
    if not any("$ref" in part for part in subschemas(schema)):
        return convert
    # It is asked at the first call, since the definitions may not all be there yet.
    may_double = cache(lambda: any(map(_has_rival_members, subschemas([schema, root]))))

    def convert_if_cheap(value: Any) -> Any:
        steps = _count_steps([value], schema, root, {}) if may_double() else 0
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


def _count_steps(values: list[Any], schema: Any, root: Json, counted: dict[Any, int]) -> int:
    """Count the values that Pydantic would look at in a column, some of them many times."""
    containers = [value for value in values if type(value) in (dict, list)]
    if not containers or not isinstance(schema, dict):
        return len(values)
    schema = _dereference(schema, root)
    key = (id(schema), *map(id, containers))
    if key not in counted:
        steps = 0
        for column, options in _next_steps(containers, schema):
            steps += max(map(_count_steps, repeat(column), options, repeat(root), repeat(counted)))
        counted[key] = steps
    return len(values) + counted[key]


def _next_steps(containers: list[Any], schema: Json) -> Iterator[tuple[list[Any], list[Any]]]:
    """Yield each column that Pydantic would look at next, and schemas of which it applies one."""
    if "anyOf" in schema:
        yield from ((containers, [branch]) for branch in schema["anyOf"])
    elif "oneOf" in schema:
        # Pydantic writes this for a union with a discriminator, of which it tries one member.
        yield from (([value], schema["oneOf"]) for value in containers)
    elif schema.get("type") == "object":
        fields, others = schema.get("properties", {}), schema.get("additionalProperties")
        for name, column in columns_of(of_type(containers, dict)).items():
            yield column, [fields.get(name, others)]
    elif "prefixItems" in schema:
        # Singly, since cutting a column in several ways would double the columns at each level.
        for array in of_type(containers, list):
            schemas = chain(schema["prefixItems"], repeat(schema.get("items")))
            yield from (([item], [inner]) for item, inner in zip(array, schemas))
    elif schema.get("type") == "array":
        yield joined(of_type(containers, list)), [schema.get("items")]


def _dereference(schema: Json, root: Json) -> Any:
    """Follow a `$ref` of our own making, which always names one of the root's `$defs`."""
    name = schema.get("$ref", "").removeprefix("#/$defs/")
    return root["$defs"].get(name, schema)
