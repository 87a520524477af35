"""Chooses the member of a union that a value is meant for, and makes the object."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Callable

from mcpgreen.protocol.codec import Json, encode
from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.arguments.scalars import Shape
from mcpgreen.schema.validation.memo import shared_memo
from mcpgreen.schema.validation.validator import InvalidValue, Validator, subschemas

# Pydantic takes about a tenth of a second for this many values.
MOST_PYDANTIC_STEPS = 100_000


class UnionBuilder:
    """Makes the object for a union of several types. `root` holds the schemas' definitions.

    Where a member's schema lets any value through, `listed` gives the stricter ones to choose by.
    """

    def __init__(
        self, members: list[Shape], root: Json, listed: Callable[[], list[Validator]] | None
    ) -> None:
        self._members = members
        self._root = root
        self._listed = listed

    def __call__(self, value: Any) -> Any:
        if type(value) not in (dict, list):
            return self._first_that_builds(value)
        with shared_memo() as memo:
            key = (self, id(value))
            if key not in memo:
                try:
                    memo[key] = (value, self._first_that_builds(value), None)
                except InvalidValue as error:
                    memo[key] = (value, None, error)
            _, built, fault = memo[key]
        if fault is not None:
            raise fault
        return built

    @cached_property
    def _candidates(self) -> list[tuple[Shape, Validator, Validator]]:
        validators = [Validator(member.schema, root=self._root) for member in self._members]
        return list(zip(self._members, validators, self._listed() if self._listed else validators))

    def _first_that_builds(self, value: Any) -> Any:
        faults = []
        for member, validator, _ in sorted(self._candidates, key=lambda c: self._rank(value, c[2])):
            if validator.is_valid(value):
                coerced = coerce(value, member.schema, self._root)
                try:
                    return member.build(coerced) if member.build else coerced
                except InvalidValue as error:
                    faults.append(error)
        raise faults[0] if faults else InvalidValue("fits none of the types allowed")

    def _rank(self, value: Any, listed: Validator) -> tuple[int, bool]:
        """Put last a model that would ignore some fields, and first a member that fits exactly.

        So 7.0 is a float before it is an int.
        """
        ignored = 0
        schema = _followed(listed.schema, listed.root)
        if (
            type(value) is dict
            and "properties" in schema
            and not schema.get("additionalProperties")
        ):
            ignored = len(value.keys() - schema["properties"].keys())
        return ignored, not listed.accepts(value)


def guarded_for_pydantic(
    build: Callable[[Any], Any], schema: Json, root: Json
) -> Callable[[Any], Any]:
    """Make `build` refuse a value on which Pydantic's own time would double with each level."""
    if not any("$ref" in part for part in subschemas(schema)):
        return build

    def guarded(value: Any) -> Any:
        steps = _steps(value, schema, root, {})
        if steps > MOST_PYDANTIC_STEPS and steps > 2 * len(encode(value)):
            raise InvalidValue(
                "is nested too deeply for Pydantic, which tries each member of a union at each "
                "level. Nest it less, or have the server's author give the union a discriminator"
            )
        return build(value)

    return guarded


def _steps(value: Any, schema: Any, root: Json, known: dict[tuple[int, int], int]) -> int:
    """Count the values that Pydantic would look at, some of them many times."""
    if type(value) not in (dict, list) or not isinstance(schema, dict):
        return 1
    schema = _followed(schema, root)
    key = (id(value), id(schema))
    if key in known:
        return known[key]
    parts: list[tuple[Any, Any]] = []
    if "anyOf" in schema or "oneOf" in schema:
        parts = [(value, option) for option in schema.get("anyOf") or schema["oneOf"]]
    elif type(value) is dict and schema.get("type") == "object":
        fields, others = schema.get("properties", {}), schema.get("additionalProperties")
        parts = [(item, fields.get(name, others)) for name, item in value.items()]
    elif type(value) is list and schema.get("type") == "array":
        parts = list(zip(value, schema.get("prefixItems", ())))
        parts += [(item, schema.get("items")) for item in value[len(parts) :]]
    counts = [_steps(item, inner, root, known) for item, inner in parts]
    # Pydantic writes `oneOf` for a union with a discriminator, of which it tries one member.
    known[key] = 1 + (max(counts) if "oneOf" in schema else sum(counts))
    return known[key]


def _followed(schema: Json, root: Json) -> Json:
    name = schema.get("$ref", "").removeprefix("#/$defs/")
    return root.get("$defs", {}).get(name, schema)  # type: ignore[no-any-return]
