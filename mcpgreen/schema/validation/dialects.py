"""jsonschema's validators, with our own reading of patterns, `multipleOf` and formats.

Other keywords are replaced so that the time stays linear. jsonschema checks a value again for each
way to it, compares items in pairs, and writes the whole value into a message at every level.
They also pass over the parts that the fast check accepts, so one bad row is soon found.

Importing this imports jsonschema, which is slow.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from itertools import chain, compress, count, islice
from typing import Any, Callable

import attrs
import referencing
import referencing.jsonschema
from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from referencing.exceptions import Unresolvable

from mcpgreen.protocol.codec import DeepArray, Json
from mcpgreen.schema.validation import suspects
from mcpgreen.schema.validation.by_columns import is_among
from mcpgreen.schema.validation.fast_check import type_names
from mcpgreen.schema.validation.formats import FORMATS
from mcpgreen.schema.validation.identity_cache import cached_by_identity
from mcpgreen.schema.validation.multiples import is_multiple
from mcpgreen.schema.validation.patterns import compile_pattern
from mcpgreen.schema.validation.validator import MAX_PROBLEMS, current_document, subschemas

Errors = Iterator[ValidationError]

_DYNAMIC_REFERENCES = {"$dynamicRef", "$recursiveRef"}


def validator_for(schema: Json, formats: bool) -> Any:
    """Return jsonschema's validator of `schema`. Its registry is empty, so it fetches nothing."""
    dialect = dialect_of(schema)
    checker = None
    if formats:
        checker = FormatChecker(())
        checker.checkers.update(dialect.FORMAT_CHECKER.checkers)
        for name, fits in FORMATS.items():
            checker.checks(name)(partial(_has_format, fits))
    # What a dynamic reference means depends on the way to it, so no answer can be used again.
    caches_refs = not any(part.keys() & _DYNAMIC_REFERENCES for part in subschemas(schema))
    return _extended(dialect, caches_refs)(
        schema, registry=referencing.Registry(), format_checker=checker
    )


def dialect_of(schema: Json) -> Any:
    """Return jsonschema's own class for a schema, or raise ValueError."""
    if "$schema" not in schema:
        return Draft202012Validator
    kind: Any = None
    if isinstance(schema["$schema"], str):
        kind = validators.validator_for(schema, default=None)  # type: ignore[arg-type]
    if kind is None:
        raise ValueError(f"The JSON Schema dialect {schema['$schema']!r} is not supported.")
    return kind


def reachable(schema: Json) -> Iterator[Json]:
    """Yield `schema` and each schema that it holds or refers to.

    Raises LookupError, with the reference, if a `$ref` leads nowhere.
    """
    dialect = dialect_of(schema)
    specification = referencing.jsonschema.specification_with(dialect.ID_OF(dialect.META_SCHEMA))
    root = specification.create_resource(schema)
    waiting = [(root, referencing.Registry().resolver_with_root(root))]
    seen = set()
    while waiting:
        resource, resolver = waiting.pop()
        node = resource.contents
        if not isinstance(node, dict) or id(node) in seen:
            continue
        seen.add(id(node))
        yield node
        for each in resource.subresources():
            if isinstance(each.contents, dict):
                waiting.append((each, resolver.in_subresource(each)))
        for reference in (node.get("$ref"), node.get("$dynamicRef")):
            if isinstance(reference, str):
                try:
                    found = resolver.lookup(reference)
                except (Unresolvable, TypeError, ValueError):
                    raise LookupError(reference) from None
                waiting.append((specification.create_resource(found.contents), found.resolver))


def additional_names(instance: Json, schema: Json) -> list[str]:
    """Name the members that neither `properties` nor `patternProperties` covers."""
    known = schema.get("properties", {})
    searches = [compile_pattern(pattern) for pattern in schema.get("patternProperties", ())]
    return [n for n in instance if n not in known and not any(found(n) for found in searches)]


@cache
def _extended(dialect: Any, caches_refs: bool) -> Any:
    """Return a subclass of one of jsonschema's validator classes, with our keywords in it."""
    keywords: dict[str, Callable[..., Errors]] = {
        "type": _type,
        "items": partial(_items, dialect.VALIDATORS["items"]),
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "unevaluatedProperties": partial(_unevaluated_properties, dialect),
        "multipleOf": _multiple_of,
        "uniqueItems": _unique_items,
        "anyOf": _any_of,
        "oneOf": _one_of,
    }
    if caches_refs:
        keywords["$ref"] = partial(_reference, dialect.VALIDATORS["$ref"])
    in_dialect = {name: keywords[name] for name in keywords.keys() & dialect.VALIDATORS.keys()}
    kind: Any = validators.extend(dialect, in_dialect)  # type: ignore[no-untyped-call]
    evolve = kind.evolve

    def evolve_to_extended(validator: Any, **changes: Any) -> Any:
        # At a part that has a `$schema`, jsonschema goes back to its own class.
        made = evolve(validator, **changes)
        if type(made) is kind:
            return made
        fields = [field for field in attrs.fields(type(made)) if field.init]
        return _extended(made.__class__, caches_refs)(
            **{f.alias: getattr(made, f.name) for f in fields}
        )

    kind.evolve = evolve_to_extended
    return kind


def _doubted(schema: Any, values: list[Any]) -> Iterator[int]:
    """Yield the indexes of the values that the fast check cannot accept."""
    document = current_document.get()
    if document is None or not document.is_own_part(schema):
        return iter(range(len(values)))
    doubted = document.check_of(schema).doubts(suspects.among(values, schema))
    return compress(count(), is_among(values, doubted) if doubted else ())


def _has_format(fits: Callable[[str], bool], value: object) -> bool:
    return not isinstance(value, str) or fits(value)


# The rest are keywords, as jsonschema calls them: with the validator, the keyword's setting, the
# value, and the schema that has the keyword. `validator.py` writes the messages that users see.


def _reference(follow: Any, validator: Any, reference: str, value: Any, schema: Json) -> Errors:
    if not list(_doubted(schema, [value])):
        return
    errors = islice(follow(validator, reference, value, schema), MAX_PROBLEMS)
    behind = cached_by_identity((_reference, value, schema), list, errors)
    if behind:
        # jsonschema changes the path of each error that it is given, so it gets a new one.
        error: Any = ValidationError("does not fit the schema that is referred to")
        error.behind_ref = behind
        yield error


def _items(usual: Any, validator: Any, inner: Any, value: Any, schema: Json) -> Errors:
    if isinstance(value, list) and isinstance(inner, dict) and "prefixItems" not in schema:
        for index in _doubted(inner, value):
            yield from validator.descend(value[index], inner, path=index)
    else:
        yield from usual(validator, inner, value, schema)


def _type(validator: Any, names: Any, value: Any, schema: Json) -> Errors:
    if not any(validator.is_type(value, name) for name in type_names(schema)):
        yield ValidationError("is of another type")


def _any_of(validator: Any, branches: list[Any], value: Any, schema: Json) -> Errors:
    errors = []
    for index, branch in enumerate(branches):
        found = list(islice(validator.descend(value, branch, schema_path=index), MAX_PROBLEMS))
        if not found:
            return
        errors += found
    yield ValidationError("fits no branch", context=errors)


def _one_of(validator: Any, branches: list[Any], value: Any, schema: Json) -> Errors:
    found = [
        list(islice(validator.descend(value, branch, schema_path=index), MAX_PROBLEMS))
        for index, branch in enumerate(branches)
    ]
    fitting = found.count([])
    if fitting != 1:
        errors = [] if fitting else list(chain.from_iterable(found))
        yield ValidationError("does not fit just one branch", context=errors)


def _unique_items(validator: Any, is_wanted: bool, value: Any, schema: Json) -> Errors:
    if is_wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError("has equal items")


def _hashable(value: Any) -> Any:
    """Return what is equal for equal JSON: 1 is 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((name, _hashable(item)) for name, item in value.items())
    if isinstance(value, (list, DeepArray)):
        return tuple(map(_hashable, value))
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        return type(value), value
    # As text, since integers that share one hash are easy to make.
    return float, repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _pattern(validator: Any, pattern: str, value: Any, schema: Json) -> Errors:
    if isinstance(value, str) and not compile_pattern(pattern)(value):
        yield ValidationError("does not match the pattern")


def _pattern_properties(validator: Any, patterns: Json, value: Any, schema: Json) -> Errors:
    if isinstance(value, dict):
        for pattern, inner in patterns.items():
            for name in filter(compile_pattern(pattern), value):
                yield from validator.descend(value[name], inner, path=name, schema_path=pattern)


def _additional_properties(validator: Any, inner: Any, value: Any, schema: Json) -> Errors:
    names = additional_names(value, schema) if isinstance(value, dict) else []
    if isinstance(inner, dict):
        for index in _doubted(inner, [value[name] for name in names]):
            yield from validator.descend(value[names[index]], inner, path=names[index])
    elif names and not inner:
        yield ValidationError("has members that are not allowed")


def _unevaluated_properties(
    dialect: Any, validator: Any, inner: Any, value: Any, schema: Json
) -> Errors:
    if isinstance(value, dict):
        # jsonschema uses Python's `$` here, which matches before one final newline but not two.
        value = {k + "\n" if k.endswith("\n") else k: v for k, v in value.items()}
    yield from dialect.VALIDATORS["unevaluatedProperties"](validator, inner, value, schema)


def _multiple_of(validator: Any, step: float, value: Any, schema: Json) -> Errors:
    if validator.is_type(value, "number") and not is_multiple(value, step):
        yield ValidationError("is not a multiple")
