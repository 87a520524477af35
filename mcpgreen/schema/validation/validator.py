"""Checks values and schemas, and says in words what is wrong with them.

jsonschema decides, but it is loaded only when the fast check in `fast_check.py` cannot accept a
value.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import chain, islice
from typing import Any, Callable, Union

from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.messages import object_at
from mcpgreen.schema.validation.fast_check import Document, type_names
from mcpgreen.schema.validation.identity_cache import with_cache
from mcpgreen.schema.validation.patterns import compile_pattern, is_python_pattern

# The keys and indexes that lead to a part of a value.
Path = tuple[Union[str, int], ...]
# Some of jsonschema's errors, each with its path.
_Errors = list[tuple[Path, Any]]

MAX_PROBLEMS = 8
# The steps that are shown at each end of a long path.
_PATH_END = 8
# With no other keywords than these, an array in an object can be checked a slice at a time.
_PLAIN_ARRAY = {"type", "items", "title", "description", "default"}
_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties", "title", "description"}
_PLAIN_OBJECT |= {"$schema", "$defs", "definitions"}
# The keywords that hold schemas by name, and those that hold one schema or a list of them.
_HOLD_NAMED = {
    "properties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
    "$defs",
    "definitions",
}
_HOLD_SCHEMAS = {
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "contentSchema",
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
}
# The schema with which jsonschema is at work. Our keywords in `dialects.py` use its fast checks.
current_document: ContextVar[Document | None] = ContextVar("mcpgreen.document", default=None)


class InvalidValue(ValueError):
    """A value does not fit. `path` leads to it; the message says what was expected."""

    def __init__(self, message: str, path: Sequence[str | int] = ()) -> None:
        super().__init__(message)
        self.path = tuple(path)

    def under(self, step: str | int) -> InvalidValue:
        """Return the same error, with `step` put at the start of its path."""
        return InvalidValue(str(self), (step, *self.path))


class Validator:
    """Checks values against one schema, which may be a part of `root`. No `$ref` is fetched.

    `format` is checked only with `formats`. `accepts(value)` is the fast check alone, for which
    False means only that it cannot tell.
    """

    def __init__(self, schema: Json, formats: bool = False, root: Json | None = None) -> None:
        self.schema = schema
        self.root = schema if root is None else root
        self._document = Document(self.root)
        self.fast_check = self._document.check_of(False if formats else schema)
        self.accepts = self.fast_check.accepts
        self._formats = formats
        self._jsonschema: Any = None

    def is_valid(self, value: Any) -> bool:
        """Whether `value` fits."""
        if self.accepts(value):
            return True
        if not self.fast_check.candidates([value]):
            return False
        return bool(self._ask_jsonschema(lambda judge: judge.is_valid(value)))

    def problems(self, value: Any, noun: str, show_values: bool = True) -> str:
        """Say in sentences what is wrong with `value`, calling its parts `noun`. "" if nothing."""
        if self.accepts(value):
            return ""
        errors = self._ask_jsonschema(
            lambda judge: list(islice(_with_paths(judge.iter_errors(value), ()), MAX_PROBLEMS**2))
        )
        sentences = chain.from_iterable(
            _explain(error, path, noun, show_values) for path, error in errors
        )
        # Many may be the same, as for the missing members of one object.
        distinct = dict.fromkeys(islice(sentences, MAX_PROBLEMS**2))
        return " ".join(islice(distinct, MAX_PROBLEMS))

    def slice_check(self, name: str) -> Callable[[Any], bool] | None:
        """Return a fast check for any slice of the array `name`, if it can be checked in slices."""
        field = self.schema.get("properties", {}).get(name)
        is_plain = (
            self.schema.keys() <= _PLAIN_OBJECT
            and isinstance(field, dict)
            and field.keys() <= _PLAIN_ARRAY
            and isinstance(field.get("items", {}), dict)
        )
        return self._document.check_of(field).accepts if is_plain else None

    def _ask_jsonschema(self, ask: Callable[[Any], Any]) -> Any:
        """Call `ask` with jsonschema's validator, which skips what the fast check accepts."""
        judge = self._load()
        token = current_document.set(None if self._formats else self._document)
        try:
            return with_cache(ask, judge)
        finally:
            current_document.reset(token)

    def _load(self) -> Any:
        """Return jsonschema's validator, which is made at first need."""
        if self._jsonschema is None:
            from mcpgreen.runtime.background import import_on_thread

            # It takes a seventh of a second, for which the other calls should not wait.
            import_on_thread("jsonschema")
            from mcpgreen.schema.validation.dialects import validator_for

            self._jsonschema = validator_for(self.root, self._formats).evolve(schema=self.schema)
        return self._jsonschema


def check_schema(schema: Any, label: str, of_any_type: bool = False) -> None:
    """Raise ValueError unless `schema` is a sound JSON Schema: of an object, or `of_any_type`."""
    import jsonschema

    from mcpgreen.schema.validation import dialects

    if not isinstance(schema, dict) or not (of_any_type or schema.get("type") == "object"):
        wanted = "a JSON Schema" if of_any_type else 'a JSON Schema with "type": "object"'
        raise ValueError(f"{label} must be {wanted}.")
    try:
        encode(schema)
        # With its checks of formats, it would have Python's `re` judge the patterns.
        dialects.dialect_of(schema).check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as error:
        where = path_text(list(error.absolute_path)) or "its root"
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


def check_patterns(schemas: Iterable[Json], label: str) -> None:
    """Raise ValueError, which starts with `label`, unless every pattern can be run."""
    parts = list(schemas)
    # The patterns of `patternProperties` that only regress can read.
    names: list[str] = []
    try:
        for part in parts:
            if isinstance(part.get("pattern"), str):
                compile_pattern(part["pattern"])
            names += [
                name for name in object_at(part, "patternProperties") if not is_python_pattern(name)
            ]
    except ValueError as error:
        raise type(error)(f"{label} cannot be enforced. {error}") from None
    if names and any("unevaluatedProperties" in part for part in parts):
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
    """Write a path as `order.lines[2].price`. A very long one loses its middle."""
    if len(path) > 2 * _PATH_END:
        return f"{path_text(path[:_PATH_END])}...{path_text(path[-_PATH_END:])}"
    steps = [f"[{step}]" if isinstance(step, int) else f".{step:.60}" for step in path]
    return "".join(steps).removeprefix(".")


def expectation(schema: Any) -> str:
    """Say briefly what a schema wants, such as "string (date)"."""
    if not isinstance(schema, dict):
        return "a value"
    if "enum" in schema:
        return "one of " + ", ".join(_short_json(option) for option in schema["enum"][:30])
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(map(expectation, schema["anyOf"])))
    if "$ref" in schema and "type" not in schema:
        return str(schema["$ref"]).rpartition("/")[2][:60].lstrip("#") or "a value"
    wanted = " or ".join(type_names(schema)) or "a value"
    return f"{wanted} ({schema['format']})" if "format" in schema else wanted


def _with_paths(errors: Iterable[Any], start: Path) -> Iterator[tuple[Path, Any]]:
    """Yield each of jsonschema's errors with its path. A `$ref` gives the errors behind it."""
    for error in islice(errors, MAX_PROBLEMS):
        path = (*start, *error.relative_path)
        if hasattr(error, "behind_ref"):
            yield from _with_paths(error.behind_ref, path)
        else:
            yield path, error


def _explain(error: Any, path: Path, noun: str, show_values: bool) -> Iterator[str]:
    """Yield the sentences that explain one of jsonschema's errors."""
    keyword = error.validator
    known = error.schema.get("properties", {}) if isinstance(error.schema, dict) else {}
    if keyword == "required":
        for name in error.validator_value:
            if name not in error.instance:
                wanted = expectation(known.get(name))
                yield f"Missing {noun} '{path_text([*path, name])}': expected {wanted}."
    elif keyword == "additionalProperties":
        patterns = [f"a name that fits {p}" for p in error.schema.get("patternProperties", ())]
        for name in _unknown_names(error)[:MAX_PROBLEMS]:
            advice = _suggestion(name, [*known, *patterns])
            yield f"Unknown {noun} '{path_text([*path, name])}'.{advice}"
    elif branches := _likely_branches(error, path):
        yield from _explain_union(branches, path, noun, show_values)
    else:
        if keyword in ("type", "enum", "anyOf"):
            wanted = f"expected {expectation(error.schema)}"
        else:
            wanted = f"expected to satisfy {keyword} {_short_json(error.validator_value)}"
        yield _invalid(path, noun, wanted, error.instance, show_values)


def _explain_union(
    branches: list[_Errors], path: Path, noun: str, show_values: bool
) -> Iterator[str]:
    """Explain the errors of the nearest branch, or else a tag that no branch has."""
    tags = [_wrong_tags(path, errors) for errors in branches]
    for at, error in tags[0].items():
        if len(tags) > 1 and all(at in each for each in tags):
            options = [option for each in tags for option in _options(each[at])]
            distinct = list({_short_json(option): option for option in options}.values())
            wanted = f"expected {expectation({'enum': distinct})}"
            yield _invalid(at, noun, wanted, error.instance, show_values)
            return
    for at, error in branches[0]:
        yield from _explain(error, at, noun, show_values)


def _invalid(path: Path, noun: str, wanted: str, value: Any, show_values: bool) -> str:
    got = f", got {_short_json(value)}" if show_values else ""
    where = f"{noun} '{path_text(path)}'" if path else f"{noun}s"
    return f"Invalid {where}: {wanted}{got}."


def _likely_branches(error: Any, path: Path) -> list[_Errors]:
    """For a failed union, return the errors of each branch that may be meant, nearest first."""
    if error.validator not in ("anyOf", "oneOf"):
        return []
    by_branch: dict[int, list[Any]] = {}
    for inner in error.context:
        # The error of a branch that is `false` has no path, and no value was meant for that.
        if inner.relative_schema_path:
            by_branch.setdefault(inner.relative_schema_path[0], []).append(inner)
    branches = [list(islice(_with_paths(each, path), MAX_PROBLEMS)) for each in by_branch.values()]
    # The value was not meant for a branch of another type.
    branches = [b for b in branches if not any(at == path and e.validator == "type" for at, e in b)]
    if len(branches) > 1:
        # Nor was it meant for a list of options. If all are such, the union's error lists them.
        branches = [b for b in branches if not any(at == path and _options(e) for at, e in b)]
    return sorted(branches, key=partial(_distance, path))


def _options(error: Any) -> list[Any]:
    """Return the values of which an error says that one was expected."""
    if error.validator == "const":
        return [error.validator_value]
    return list(error.validator_value) if error.validator == "enum" else []


def _wrong_tags(path: Path, errors: _Errors) -> dict[Path, Any]:
    """Return the errors of the members of the object at `path` that are none of their options."""
    return {at: error for at, error in errors if len(at) == len(path) + 1 and _options(error)}


def _distance(path: Path, errors: _Errors) -> tuple[int, int]:
    """Say how far the value at `path` is from a branch of a union. A wrong tag counts most."""
    tags = _wrong_tags(path, errors).values()
    own = [error for at, error in errors if at == path]
    misfits = sum(error.validator != "additionalProperties" for error in own)
    if own and isinstance(own[0].instance, dict) and isinstance(own[0].schema, dict):
        # An unknown member counts even against a branch that would ignore it.
        misfits += len(_unknown_names(own[0]))
    return sum(len(_options(error)) == 1 for error in tags), len(tags) + misfits


def _unknown_names(error: Any) -> list[str]:
    from mcpgreen.schema.validation.dialects import additional_names

    return additional_names(error.instance, error.schema)


def _suggestion(name: str, known: list[str]) -> str:
    """Offer the known name that `name` is most likely a misspelling of, or else list them."""
    import difflib

    nearest = difflib.get_close_matches(name[:200], known, 1)
    if nearest:
        return f" Did you mean '{nearest[0]}'?"
    return f" Expected: {', '.join(known[:30])}." if known else " None is expected."


def _short_json(value: Any) -> str:
    try:
        text = encode(value).decode()
    except TypeError:
        return "a deeply nested value"
    return text if len(text) <= 80 else text[:77] + "..."
