"""Each thing in a schema that a host or a model's API refuses."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Fault(NamedTuple):
    """One kind of thing that is refused. An error is so by the most used hosts, a warning by some.

    `construct` completes the sentence "The schema has ...".
    """

    severity: Literal["error", "warning"]
    construct: str
    remedy: str
    # Whether the official SDKs write it by default, so that only the rare host does not cope.
    is_usual: bool = False

    def about(self, name: str) -> Fault:
        """Return this fault, with a name in the place that its `construct` has for one."""
        return self._replace(construct=self.construct.format(f"{name!r:.100}"))


# Anthropic's API holds every schema to draft 2020-12, whatever its `$schema` says.
BAD_VALUE = Fault("error", "a value of {} that is not valid", "Write JSON Schema 2020-12.")
OLD_TUPLE = Fault("error", "a list as its items", 'Write a tuple with "prefixItems".')
ARGUMENT_NAME = Fault(
    "error", "the argument {}", "Name it with 1 to 64 of A-Z a-z 0-9 _ - and dots."
)
# Anthropic's and OpenAI's.
TOP_LEVEL_UNION = Fault(
    "error", "a union at its top level", "Use one object with optional properties."
)
TOP_LEVEL_RULE = Fault("error", "{} at its top level", "Say it in the description.")
# OpenAI's and Gemini's.
NO_ITEMS = Fault("error", "an array with no items", 'Add "items", even if only {}.')
NO_PROPERTIES = Fault(
    "warning", "an object with no properties", 'Add "properties", even if only {}.', is_usual=True
)
# OpenAI's API and llama.cpp have no lookaround. Hosts in JavaScript compile in Unicode mode.
PATTERN = Fault(
    "warning",
    "the pattern {}",
    "Use no lookaround, back-reference, flag or needless escape, or say it in the description.",
)
# Gemini's, which takes one type for a value, and only the keywords of that type.
TYPE_LIST = Fault(
    "warning", "a list of types", "Give one type, or anyOf. Only a scalar may add null."
)
NULL_UNION = Fault(
    "warning", "anyOf with null in {}", "Give the plain type; do not require it.", is_usual=True
)
STRAY_KEYWORD = Fault("warning", "{} on a type that has no use for it", "Remove it.")
UNKNOWN_REQUIRED = Fault("warning", "{} required but not described", "Add it to the properties.")
# The validators inside hosts.
NO_OBJECT = Fault(
    "warning", "true or false as a schema", "Write {} for true. Leave out a false one."
)
NULLABLE = Fault("warning", "OpenAPI's nullable", "Add null to the type, or do not require it.")
OLD_DIALECT = Fault("warning", "an older draft as its $schema", "Write JSON Schema 2020-12.")
REFERENCE = Fault("warning", "a $ref", "Inline it, unless the type is recursive.", is_usual=True)
TOO_DEEP = Fault("warning", "a part that is nested very deeply", "Make it flatter.")
