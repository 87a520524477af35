"""Checks values and schemas, and says in words what is wrong with them.

jsonschema decides, but it is loaded only when the fast check in `quick.py` cannot accept a value.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.messages import object_at
from mcpgreen.schema.patterns import is_pythons, searcher
from mcpgreen.schema.quick import Check, quick_check, type_names

_MOST_PROBLEMS = 8
_PLAIN_ARRAY = {"type", "items", "title", "description", "default"}
_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties", "title", "description"}
# The keywords that hold schemas by name, and those that hold one schema or a list of them.
_HOLD_NAMED = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
_HOLD_NAMED |= {"$defs", "definitions"}
_HOLD_SCHEMAS = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"}
_HOLD_SCHEMAS |= {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
_HOLD_SCHEMAS |= {"additionalProperties", "unevaluatedProperties", "propertyNames"}


class InvalidValue(ValueError):
    """A value does not fit. `path` leads to it; the message says what was expected."""

    def __init__(self, message: str, path: Sequence[str | int] = ()) -> None:
        super().__init__(message)
        self.path = tuple(path)

    def under(self, step: str | int) -> InvalidValue:
        """Return the same fault, with `step` put at the start of its path."""
        return InvalidValue(str(self), (step, *self.path))


class Validator:
    """Checks values against one schema. A `$ref` is never fetched."""

    def __init__(self, schema: Json, formats: bool = False) -> None:
        self.schema = schema
        self.accepts = quick_check(False if formats else schema)
        self._formats = formats
        self._authority: Any = None
        self._parts: dict[str, Check | None] = {}

    def is_valid(self, value: Any) -> bool:
        """Whether `value` fits."""
        return self.accepts(value) or bool(self._load().is_valid(value))

    def problems(self, value: Any, noun: str, show_values: bool = True) -> str:
        """Say in sentences what is wrong with `value`, calling its parts `noun`. "" if nothing."""
        if self.accepts(value):
            return ""
        errors = islice(self._load().iter_errors(value), _MOST_PROBLEMS)
        sentences = (s for error in errors for s in _explain(error, noun, show_values))
        return " ".join(islice(dict.fromkeys(sentences), _MOST_PROBLEMS))

    def check_of_parts(self, name: str) -> Check | None:
        """Return a fast check for any slice of the array `name`, if it can be checked in slices."""
        if name not in self._parts and name in self.schema.get("properties", ()):
            field = self.schema["properties"][name]
            is_plain = self.schema.keys() <= _PLAIN_OBJECT and isinstance(field, dict)
            is_plain = is_plain and field.keys() <= _PLAIN_ARRAY
            self._parts[name] = quick_check(field) if is_plain else None
        return self._parts.get(name)

    def _load(self) -> Any:
        if self._authority is None:
            from mcpgreen.runtime.background import import_aside

            # It takes a seventh of a second, for which the other calls should not wait.
            import_aside("jsonschema")
            from mcpgreen.schema.dialects import validator_for

            self._authority = validator_for(self.schema, self._formats)
        return self._authority


def check_schema(schema: Any, label: str, of_any_type: bool = False) -> None:
    """Raise ValueError unless `schema` is a sound JSON Schema: of an object, or `of_any_type`."""
    import jsonschema

    from mcpgreen.schema import dialects

    if not isinstance(schema, dict) or not (of_any_type or schema.get("type") == "object"):
        wanted = "a JSON Schema" if of_any_type else 'a JSON Schema with "type": "object"'
        raise ValueError(f"{label} must be {wanted}.")
    try:
        encode(schema)
        # With its checks of formats, it would have Python's `re` judge the patterns.
        dialects.dialect_of(schema).check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as error:
        where = path_text(error.absolute_path) or "its root"
        raise ValueError(f"{label} is not a valid schema, at {where}: {error.message}") from None
    except TypeError as error:
        raise ValueError(f"{label} is not JSON: {error}") from None
    except RecursionError:
        raise ValueError(f"{label} is nested too deeply.") from None
    try:
        parts = list(dialects.reachable(schema))
    except LookupError as error:
        reference = str(error.args[0])
        why = "which is not in it" if reference.startswith("#") else "and a $ref is never fetched"
        raise ValueError(f"{label} refers to {reference}, {why}.") from None
    except (AttributeError, TypeError):
        # A reference can lead to a part that the dialect does not check.
        raise ValueError(f"{label} has a part that is not a valid schema.") from None
    check_patterns(parts, label)


def check_patterns(parts: Iterable[Json], label: str) -> None:
    """Raise ValueError unless every pattern in these parts of a schema can be run."""
    names: list[str] = []
    has_unevaluated = False
    try:
        for part in parts:
            if isinstance(part.get("pattern"), str):
                searcher(part["pattern"])
            names += [name for name in object_at(part, "patternProperties") if not is_pythons(name)]
            has_unevaluated |= "unevaluatedProperties" in part
    except ValueError as error:
        raise type(error)(f"{label} cannot be enforced. {error}") from None
    if names and has_unevaluated:
        raise ValueError(
            f"{label} cannot be enforced. With unevaluatedProperties, Python must be able to read "
            f"the pattern {names[0]!r:.200}. Use additionalProperties."
        )


def subschemas(node: Any) -> Iterator[Json]:
    """Yield a schema and every schema inside it."""
    if isinstance(node, list):
        for item in node:
            yield from subschemas(item)
    elif isinstance(node, dict):
        yield node
        for keyword, child in node.items():
            if keyword in _HOLD_NAMED and isinstance(child, dict):
                yield from subschemas(list(child.values()))
            elif keyword in _HOLD_SCHEMAS:
                yield from subschemas(child)


def path_text(path: Sequence[str | int]) -> str:
    """Write a path as `order.lines[2].price`."""
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s:.60}" for s in path).removeprefix(".")


def expectation(schema: Any) -> str:
    """Say briefly what a schema wants."""
    if not isinstance(schema, dict):
        return "a value"
    if "enum" in schema:
        return "one of " + ", ".join(_shown(option) for option in schema["enum"][:30])
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(map(expectation, schema["anyOf"])))
    wanted = " or ".join(type_names(schema)) or "a value"
    return f"{wanted} ({schema['format']})" if "format" in schema else wanted


def _explain(error: Any, noun: str, show_values: bool) -> Iterator[str]:
    path, keyword = list(error.absolute_path), error.validator
    known = error.schema.get("properties", {}) if isinstance(error.schema, dict) else {}
    if keyword == "required":
        for name in error.validator_value:
            if name not in error.instance:
                wanted = expectation(known.get(name))
                yield f"Missing {noun} '{path_text([*path, name])}': expected {wanted}."
    elif keyword == "additionalProperties":
        from mcpgreen.schema.dialects import additional_names

        patterns = [f"a name that fits {p}" for p in error.schema.get("patternProperties", ())]
        for name in additional_names(error.instance, error.schema)[:_MOST_PROBLEMS]:
            advice = _suggestion(name, [*known, *patterns])
            yield f"Unknown {noun} '{path_text([*path, name])}'.{advice}"
    elif deeper := _branch_meant(error):
        for inner in islice(deeper, _MOST_PROBLEMS):
            yield from _explain(inner, noun, show_values)
    else:
        if keyword in ("type", "enum", "anyOf"):
            wanted = f"expected {expectation(error.schema)}"
        else:
            wanted = f"expected to satisfy {keyword} {_shown(error.validator_value)}"
        got = f", got {_shown(error.instance)}" if show_values else ""
        where = f"{noun} '{path_text(path)}'" if path else f"{noun}s"
        yield f"Invalid {where}: {wanted}{got}."


def _branch_meant(error: Any) -> list[Any]:
    """For a failed union, return the errors of the one branch that has the value's type."""
    if error.validator != "anyOf":
        return []
    wrong_type = {e.schema_path[0] for e in error.context if e.validator == "type" and not e.path}
    errors = [e for e in error.context if e.schema_path[0] not in wrong_type]
    return errors if len({e.schema_path[0] for e in errors}) == 1 else []


def _suggestion(name: str, known: list[str]) -> str:
    """Offer the known name that `name` is most likely a misspelling of, or else list them."""
    import difflib

    if nearest := difflib.get_close_matches(name[:200], known, 1):
        return f" Did you mean '{nearest[0]}'?"
    return f" Expected: {', '.join(known[:30])}." if known else " None is expected."


def _shown(value: Any) -> str:
    try:
        text = encode(value).decode()
    except (TypeError, RecursionError):
        return "a deeply nested value"
    return text if len(text) <= 80 else text[:77] + "..."
