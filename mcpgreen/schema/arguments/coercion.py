"""Corrects the slips that models make in arguments, such as "7" for 7, guided by the schema.

It never refuses a value: what it cannot correct stays as it is, for the validator to report.
It works a column at a time, so one slip among many rows costs little.
"""

from __future__ import annotations

import contextlib
import re
from functools import partial
from itertools import compress, count, islice, repeat
from operator import is_, is_not
from typing import Any, Callable

from mcpgreen.protocol.codec import Json, decode
from mcpgreen.schema.references import resolve_pointer
from mcpgreen.schema.validation import suspects
from mcpgreen.schema.validation.by_columns import columns_of, is_among, joined, of_type, types_in
from mcpgreen.schema.validation.fast_check import type_names
from mcpgreen.schema.validation.identity_cache import cached_by_identity, with_cache
from mcpgreen.schema.validation.simple_rules import PYTHON_TYPES
from mcpgreen.schema.validation.validator import Validator

_MAX_DIGITS = 4000
_INTEGER = re.compile(rf"[+-]?[0-9]{{1,{_MAX_DIGITS}}}")
_SIGNS_AND_DIGITS = re.compile("[0-9+-]*")
# The types that may stand for another, where the schema does not allow their own.
_MAY_SLIP = {str, float, list}


def coerce(value: Any, schema: Any, root: Json) -> Any:
    """Return `value` with "7" as 7, 7.0 as 7, and so on, where `schema` asks for that.

    `root` is the whole schema, in which a `$ref` is looked up. What needs no change is returned
    itself, and not copied.
    """
    return with_cache(_coerce_all, [value], schema, root)[0]


def _coerce_all(values: list[Any], schema: Any, root: Json) -> list[Any]:
    """Coerce a column of values. It is returned itself if none of them changes."""
    if not values or not schema or not isinstance(schema, dict):
        return values
    branches = _branches(schema, root)
    is_typed = bool(branches) and all("type" in branch for branch in branches)
    if not is_typed and len(branches) != 1:
        return values
    kinds = types_in(values)
    if is_typed:
        allowed = {name for branch in branches for name in type_names(branch)}
        wanted = {kind for name in allowed for kind in PYTHON_TYPES.get(name, ())}
        if slipped := (kinds & _MAY_SLIP) - wanted:
            coerced = _parse_integers(values) if kinds == slipped == {str} and int in wanted else []
            coerced = coerced or [
                _coerce_type(v, wanted) if type(v) in slipped else v for v in values
            ]
            values = values if all(map(is_, coerced, values)) else coerced
            kinds = types_in(values)
    for kind, name in ((list, "array"), (dict, "object")):
        if kind in kinds:
            fitting = [each for each in branches if not is_typed or name in type_names(each)]
            if len(fitting) == 1:
                values = _replace_of_type(
                    values, kinds, kind, partial(_coerce_inside, schema=fitting[0], root=root)
                )
            elif fitting:
                values = _replace_of_type(
                    values, kinds, kind, partial(_for_union, fitting=fitting, root=root)
                )
    return values


def _replace_of_type(
    values: list[Any], kinds: set[type], kind: type, change: Callable[[list[Any]], list[Any]]
) -> list[Any]:
    """Return a column of `kinds`, in which those of one kind are what `change` makes of them."""
    alike = values if len(kinds) == 1 else of_type(values, kind)
    changed = change(alike)
    if changed is alike or all(map(is_, changed, alike)):
        return values
    if len(alike) == len(values):
        return changed
    replacements = iter(changed)
    return [next(replacements) if type(value) is kind else value for value in values]


def _for_union(values: list[Any], fitting: list[Json], root: Json) -> list[Any]:
    """Coerce arrays or objects for which a union has several branches."""
    validators = [
        cached_by_identity((Validator, branch), partial(Validator, branch, root=root))
        for branch in fitting
    ]
    doubted = values
    for validator in validators:
        doubted = validator.fast_check.doubts(doubted)
    coerced = {
        id(value): cached_by_identity(
            (_for_union, value, *fitting), _for_some_branch, value, validators, root
        )
        for value in doubted
    }
    return [coerced.get(id(value), value) for value in values]


def _for_some_branch(value: Any, validators: list[Validator], root: Json) -> Any:
    from referencing.exceptions import Unresolvable

    try:
        # A value that fits one branch as it stands is not changed to fit another.
        for validator in [each for each in validators if each.is_valid(value)] or validators:
            coerced = _coerce_inside([value], validator.schema, root)[0]
            if validator.is_valid(coerced):
                return coerced
    except Unresolvable:
        # A part that has an `$id` is taken for the root, and may refer to what is outside it.
        pass
    return value


def _branches(schema: Any, root: Json, seen: set[int] | None = None) -> list[Json]:
    """Flatten references and unions into the schemas that a value might be meant for."""
    if not isinstance(schema, dict):
        return [{}]
    if "type" in schema:
        return [schema]
    # Each part is entered once, since references can multiply the ways to it without bound.
    seen = set() if seen is None else seen
    if id(schema) in seen:
        return []
    seen.add(id(schema))
    root = schema if "$id" in schema else root
    # What a `$ref` names by `$id` or `$anchor` is validated, but not coerced.
    reference = str(schema.get("$ref", ""))
    if reference == "#" or reference.startswith("#/"):
        return _branches(resolve_pointer(root, reference), root, seen)
    options = schema.get("anyOf") or schema.get("oneOf")
    if not options:
        return [schema]
    return [branch for option in options for branch in _branches(option, root, seen)]


def _coerce_type(value: Any, allowed: set[type]) -> Any:
    """Return `value` as one of the `allowed` types, if it plainly stands for one."""
    coerced = value
    if type(value) is str and str not in allowed:
        text = value.strip()
        # Each branch of a union must get the same containers, or the cache would not know them.
        is_container = text.startswith(("[", "{"))
        coerced = (
            cached_by_identity((_parse, value), _parse, text) if is_container else _parse(text)
        )
    if type(coerced) is float and coerced.is_integer() and float not in allowed:
        coerced = int(coerced)
    if coerced == [] and list not in allowed:
        # PHP writes an empty object so. Inside arguments, only the schema can tell the two apart.
        coerced = {}
    return coerced if type(coerced) in allowed else value


def _parse(text: str) -> Any:
    """Return the JSON value that `text` spells, or else `text`. It also reads "+7" and "True"."""
    if _INTEGER.fullmatch(text):
        return int(text)
    try:
        return decode((text.lower() if len(text) <= len("false") else text).encode())
    except ValueError:
        return text


def _parse_integers(texts: list[str]) -> list[int]:
    """Return the integers that some texts spell, or nothing unless each of them spells one."""
    if _SIGNS_AND_DIGITS.fullmatch("".join(texts)) and max(map(len, texts)) <= _MAX_DIGITS:
        with contextlib.suppress(ValueError):
            return list(map(int, texts))
    return []


def _coerce_inside(values: list[Any], schema: Json, root: Json) -> list[Any]:
    """Coerce the items of arrays, or the members of objects."""
    # The pointers inside a part that has an `$id` start from that part.
    root = schema if "$id" in schema else root
    return (_items if type(values[0]) is list else _members)(values, schema, root)


def _items(arrays: list[list[Any]], schema: Json, root: Json) -> list[Any]:
    leading = schema.get("prefixItems", ())
    if len(arrays) == 1 and not leading:
        return [_suspected_items(arrays[0], schema.get("items"), root)]
    columns = [
        _coerce_all([array[index] for array in arrays if len(array) > index], inner, root)
        for index, inner in enumerate(leading)
    ]
    rest = joined([array[len(leading) :] for array in arrays] if leading else arrays)
    columns.append(_coerce_all(rest, schema.get("items"), root))
    if not leading and columns[-1] is rest:
        return arrays
    *heads, tail = map(iter, columns)
    coerced = []
    for array in arrays:
        items = [next(head) for head in heads[: len(array)]]
        items += islice(tail, len(array) - len(items))
        coerced.append(array if all(map(is_, items, array)) else items)
    return coerced


def _suspected_items(array: list[Any], schema: Any, root: Json) -> list[Any]:
    """Coerce the items of one array, but for those that are known to fit `schema`."""
    suspected = suspects.among(array, schema)
    if len(suspected) == len(array):
        return _coerce_all(array, schema, root)
    indexes = list(compress(count(), is_among(array, suspected)))
    before = [array[index] for index in indexes]
    coerced = _coerce_all(before, schema, root)
    if coerced is before:
        return array
    array = array.copy()
    for index, item in zip(indexes, coerced):
        array[index] = item
    suspects.note(array, schema, coerced)
    return array


def _members(rows: list[Json], schema: Json, root: Json) -> list[Json]:
    """Coerce the members of objects, and drop each null that means "omitted"."""
    properties = schema.get("properties", {})
    changed = rows.copy()

    def copy_of(index: int) -> Json:
        if changed[index] is rows[index]:
            changed[index] = rows[index].copy()
        return changed[index]

    for name, column in columns_of(rows).items() if properties else ():
        if name not in properties:
            continue
        coerced = _coerce_all(column, properties[name], root)
        is_full = len(column) == len(rows)
        indexes = range(len(rows)) if is_full else [n for n, row in enumerate(rows) if name in row]
        if coerced is not column:
            for index in compress(count(), map(is_not, coerced, column)):
                copy_of(indexes[index])[name] = coerced[index]
        if name not in schema.get("required", ()):
            nulls = list(compress(indexes, map(is_, column, repeat(None))))
            if nulls and not _allows_null(properties[name], root):
                for index in nulls:
                    del copy_of(index)[name]
    others = None if "patternProperties" in schema else schema.get("additionalProperties")
    if isinstance(others, dict):
        places = [(n, name) for n, row in enumerate(rows) for name in row if name not in properties]
        column = [rows[index][name] for index, name in places]
        coerced = _coerce_all(column, others, root)
        for (index, name), item in compress(zip(places, coerced), map(is_not, coerced, column)):
            copy_of(index)[name] = item
    return changed


def _allows_null(schema: Any, root: Json) -> bool:
    return any(
        "null" in type_names(branch) if "type" in branch else None in branch.get("enum", [None])
        for branch in _branches(schema, root)
    )
