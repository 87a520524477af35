"""A fast check of the commonest keywords, so that most servers never have to import jsonschema.

The check may only accept: what it does not accept, jsonschema decides. It takes a list of values
and returns its *doubts*, the values that it cannot accept. Rows are checked a column at a time
and trees a level at a time, which moves the loops out of Python.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import compress
from typing import Any, NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.references import resolve_pointer
from mcpgreen.schema.validation import suspects
from mcpgreen.schema.validation.by_columns import (
    columns_of,
    holders,
    is_among,
    joined,
    of_type,
    types_in,
    without,
)
from mcpgreen.schema.validation.identity_cache import current_cache, with_cache
from mcpgreen.schema.validation.simple_rules import (
    EVERY_TYPE,
    PYTHON_TYPES,
    SCALARS,
    Rule,
    doubt_all,
    not_finite,
    simple_rule,
)

_NEWEST_DIALECT = "https://json-schema.org/draft/2020-12/schema"
# In older ones, some keywords have other meanings.
DIALECTS = (
    _NEWEST_DIALECT,
    "https://json-schema.org/draft/2019-09/schema",
    "http://json-schema.org/draft-07/schema",
    "http://json-schema.org/draft-06/schema",
)
_TAG_TYPES = (str, int, bool)
# A level with more values is searched for repeats: in a result that contains itself, each level
# could be twice as wide as the last.
_WIDE_LEVEL = 2048


def type_names(schema: Json) -> list[str]:
    """Return the names in a schema's `type`, if it has one."""
    names = schema.get("type", [])
    return [names] if isinstance(names, str) else list(names)


class _Outline(NamedTuple):
    """The keywords of a schema that `FastCheck.candidates` looks at."""

    kinds: frozenset[type]
    # The scalars of which a value must be one, if the schema lists some.
    options: list[Any] | None
    required: list[str]
    # The name and the options of each member that has some.
    tags: list[tuple[str, list[Any]]]


class Document:
    """A whole schema, in which each `$ref` is looked up. It keeps the checks of its parts."""

    def __init__(self, root: Any) -> None:
        self.root = root
        named = root.get("$schema", _NEWEST_DIALECT) if isinstance(root, dict) else _NEWEST_DIALECT
        self.dialect = str(named).removesuffix("#")
        self._checks: dict[int, FastCheck] = {}

    def check_of(self, part: Any) -> FastCheck:
        """Return the check of the schema itself, or of one of its parts."""
        check = self._checks.get(id(part))
        if check is None:
            # The check holds the part, so its id is never used again.
            check = self._checks[id(part)] = FastCheck(part, self)
        return check

    def is_own_part(self, part: Any) -> bool:
        """Whether `part` is in this schema, and is read in its dialect and with its references."""
        return id(part) in self._part_ids

    def target_of(self, reference: Any) -> Any:
        """Return the schema that a `$ref` names, or None unless that is certain."""
        is_pointer = reference == "#" or str(reference).startswith("#/")
        return resolve_pointer(self.root, reference) if is_pointer and self._part_ids else None

    @cached_property
    def _part_ids(self) -> set[int]:
        """The ids of its containers, or none if an `$id` or `$schema` in it changes their sense."""
        waiting = [self.root]
        seen = set()
        while waiting:
            node = waiting.pop()
            if isinstance(node, (dict, list, tuple)) and id(node) not in seen:
                seen.add(id(node))
                if isinstance(node, dict) and node is not self.root and _starts_resource(node):
                    return set()
                waiting += node.values() if isinstance(node, dict) else node
        return seen


class FastCheck:
    """The check of one part of a schema. It is compiled for a type when a value of that comes."""

    def __init__(self, schema: Any, document: Document) -> None:
        self.schema = schema
        self._document = document
        self._rules: dict[type, list[Rule]] = {}
        # The types met so far of which it accepts every value.
        self.free_types: set[type] = set()

    def accepts(self, value: Any) -> bool:
        """Whether `value` is surely valid."""
        try:
            return not self.doubts_one(value)
        except RecursionError:
            return False

    def doubts_one(self, value: Any) -> bool:
        """Do as `doubts`, for one value. A RecursionError must end the whole check, and passes."""
        rules = self._rules.get(type(value))
        for rule in self._compile(type(value)) if rules is None else rules:
            if rule([value]):
                return True
        return False

    def doubts(self, values: list[Any]) -> list[Any]:
        """Return the values that it cannot accept, in any order."""
        if not values:
            return []
        kinds = types_in(values)
        doubted: list[Any] = []
        for kind in kinds - self.free_types:
            rules = self._rules.get(kind) or self._compile(kind)
            alike = values if len(kinds) == 1 else of_type(values, kind)
            # Each frame here lowers the depth that a recursive value may have.
            doubted += rules[0](alike) if len(rules) == 1 else _apply(rules, alike)
        return doubted

    def may_accept(self, kind: type) -> bool:
        """Whether a value of this JSON type could be valid."""
        kinds = self._outline.kinds
        return kind in kinds or (kind is float and int in kinds)

    def candidates(self, values: list[Any]) -> list[Any]:
        """Return values of one type, less those that are surely invalid at a glance.

        The glance takes in their type, the members that are required, and lists of options. It is
        enough to tell apart the members of most unions.
        """
        kinds, options, required, tags = self._outline
        kind = type(values[0]) if values else None
        if kind not in EVERY_TYPE:
            return values
        if kind not in kinds:
            # To jsonschema, 1.0 is an integer.
            values = list(filter(float.is_integer, values)) if self.may_accept(kind) else []
        if options is not None:
            return [value for value in values if value in options]
        if kind is dict:
            for name in required:
                values = values and [row for row in values if name in row]
            for name, allowed in tags if values else ():
                values = [
                    row
                    for row in values
                    if type(tag := row.get(name)) not in _TAG_TYPES or tag in allowed
                ]
        return values

    @cached_property
    def _outline(self) -> _Outline:
        schema = self._behind_reference(self.schema)
        kinds = _python_types(schema)
        tags = [
            (name, options)
            for name, field in schema.get("properties", {}).items()
            if (options := _options(self._behind_reference(field))) is not None
        ]
        return _Outline(kinds, _options(schema), schema.get("required", []), tags)

    def _behind_reference(self, schema: Any) -> Json:
        """Return keywords that surely apply. Some dialects ignore those beside a `$ref`."""
        if isinstance(schema, dict) and "$ref" in schema:
            schema = self._document.target_of(schema["$ref"])
        return schema if self._is_readable(schema) and "$ref" not in schema else {}

    def _is_readable(self, schema: Any) -> bool:
        if not isinstance(schema, dict) or self._document.dialect not in DIALECTS:
            return False
        return schema is self._document.root or not _starts_resource(schema)

    def _compile(self, kind: type) -> list[Rule]:
        rules: list[Rule] = [doubt_all]
        if self.schema is True:
            rules = []
        elif self._is_readable(self.schema) and kind in _python_types(self.schema):
            rules = self._rules_for(kind)
        # Other types are not kept, since a program can make classes without end.
        if kind in EVERY_TYPE:
            self._rules[kind] = rules
            if not rules:
                self.free_types.add(kind)
        return rules

    def _rules_for(self, kind: type) -> list[Rule]:
        """Return the rules for values of one type. Those that look inside a value come last."""
        schema, check_of = self.schema, self._document.check_of
        simple = [simple_rule(name, setting, kind) for name, setting in schema.items()]
        rules: list[Rule] = [not_finite] if kind is float else []
        rules += filter(None, simple)
        if "not" in schema:
            rules.append(check_of(schema["not"]).candidates)
        inner_rules: list[Rule] = [check_of(each).doubts for each in schema.get("allOf", ())]
        if "$ref" in schema:
            target = self._document.target_of(schema["$ref"])
            inner_rules.append(partial(_reference, check_of(target)))
        has_branches = False
        for keyword, union in (("anyOf", _any_of), ("oneOf", _one_of)):
            if keyword in schema:
                branches = [b for b in map(check_of, schema[keyword]) if b.may_accept(kind)]
                if keyword == "anyOf" and any(b.takes_every_scalar(kind) for b in branches):
                    continue
                has_branches |= len(branches) > 1
                is_plain = len(branches) == 1
                inner_rules.append(branches[0].doubts if is_plain else partial(union, branches))
        if kind is list:
            inner_rules += self._item_rules()
        if kind is dict:
            inner_rules += self._member_rules()
        if has_branches or len(inner_rules) > 1:
            # Two ways may now lead to one `$ref` with one value.
            inner = inner_rules[0] if len(inner_rules) == 1 else partial(_apply, inner_rules)
            return [*rules, partial(with_cache, inner)]
        return rules + inner_rules

    def takes_every_scalar(self, kind: type) -> bool:
        """Whether `kind` is a scalar type, of which it accepts every value that JSON has."""
        return kind in SCALARS and self._compile(kind) in ([], [not_finite])

    def _item_rules(self) -> Iterator[Rule]:
        schema, check_of = self.schema, self._document.check_of
        leading, others = [], schema.get("items", True)
        if self._document.dialect == _NEWEST_DIALECT:
            leading = schema.get("prefixItems", [])
        elif isinstance(others, list):
            leading, others = others, schema.get("additionalItems", True)
        for index, each in enumerate(leading):
            yield partial(_item_at, check_of(each), index)
        # An array that is longer than `maxItems` has been doubted already.
        if others is True or others == {} or schema.get("maxItems") == len(leading):
            return
        if leading:
            rest = operator.itemgetter(slice(len(leading), None))
            yield partial(_check_inside, check_of(others), rest)
        else:
            yield partial(_items, check_of(others))

    def _member_rules(self) -> Iterator[Rule]:
        schema, check_of = self.schema, self._document.check_of
        fields = {name: check_of(field) for name, field in schema.get("properties", {}).items()}
        others = schema.get("additionalProperties", True)
        required = frozenset(schema.get("required", ()))
        if "propertyNames" in schema:
            yield partial(_check_inside, check_of(schema["propertyNames"]), dict.keys)
        if schema.get("patternProperties"):
            yield doubt_all
        elif fields or required:
            yield partial(_members, fields, check_of(others), required)
        elif others is not True:
            yield partial(_check_inside, check_of(others), dict.values)


def _starts_resource(schema: Json) -> bool:
    return isinstance(schema.get("$id"), str) or isinstance(schema.get("$schema"), str)


def _python_types(schema: Json) -> frozenset[type]:
    if "type" not in schema:
        return EVERY_TYPE
    return frozenset(kind for name in type_names(schema) for kind in PYTHON_TYPES.get(name, ()))


def _options(schema: Json) -> list[Any] | None:
    """Return the scalars of which a value must be one, if the schema lists some."""
    options = [schema["const"]] if "const" in schema else schema.get("enum")
    return options if isinstance(options, list) and set(map(type, options)) <= SCALARS else None


def _apply(rules: list[Rule], values: list[Any]) -> list[Any]:
    """Return the doubts of all the rules. A value that one doubts is not shown to the next."""
    doubted: list[Any] = []
    found: list[Any] = []
    for rule in rules:
        if len(found) == len(values):
            break
        values = without(values, found)
        found = rule(values)
        doubted += found
    return doubted


def _reference(target: FastCheck, values: list[Any]) -> list[Any]:
    """Follow a `$ref`. With the cache, each value is checked once, however many ways lead here."""
    if len(values) > _WIDE_LEVEL:
        distinct = dict(zip(map(id, values), values))
        if len(distinct) < len(values):
            found = _reference(target, list(distinct.values()))
            return list(compress(values, is_among(values, found))) if found else []
    cache = current_cache.get()
    if cache is None:
        return target.doubts(values)
    # The values are kept with their ids, lest those be used again.
    checked, doubted = cache.setdefault(target, ({}, set()))
    new = values
    if not checked.keys().isdisjoint(map(id, values)):
        new = [value for value in values if id(value) not in checked]
    doubted.update(map(id, target.doubts(new)))
    checked.update(zip(map(id, new), new))
    return [value for value in values if id(value) in doubted] if doubted else []


def _any_of(branches: list[FastCheck], values: list[Any]) -> list[Any]:
    for branch in branches[:-1]:
        tried = branch.candidates(values)
        values = without(values, tried) + branch.doubts(tried) if tried else values
    return branches[-1].doubts(values) if branches else values


def _one_of(branches: list[FastCheck], values: list[Any]) -> list[Any]:
    """Accept the values that one branch accepts, and that all the others surely refuse."""
    claimed: set[int] = set()
    doubted: set[int] = set()
    for branch in branches:
        tried = branch.candidates(values)
        ids = set(map(id, tried))
        doubted.update(claimed & ids, map(id, branch.doubts(tried)))
        claimed |= ids
    claimed -= doubted
    if len(claimed) == len(values):
        return []
    return [value for value in values if id(value) not in claimed]


def _items(check: FastCheck, arrays: list[list[Any]]) -> list[Any]:
    """Check the items of many arrays, all at once."""
    if len(arrays) > 1:
        return holders(arrays, arrays, check.doubts(joined(arrays)))
    doubted = check.doubts(suspects.among(arrays[0], check.schema))
    if not doubted:
        return []
    suspects.note(arrays[0], check.schema, doubted)
    return arrays


def _item_at(check: FastCheck, index: int, arrays: list[list[Any]]) -> list[Any]:
    """Check one item of each array that is long enough to have it."""
    arrays = [array for array in arrays if len(array) > index]
    column = list(map(operator.itemgetter(index), arrays))
    doubted = check.doubts(column)
    return list(compress(arrays, is_among(column, doubted))) if doubted else []


def _check_inside(check: FastCheck, contents_of: Any, containers: list[Any]) -> list[Any]:
    """Check `contents_of` each of many containers, all at once."""
    contents = list(map(contents_of, containers))
    return holders(containers, contents, check.doubts(joined(contents)))


def _members(
    fields: dict[str, FastCheck], others: FastCheck, required: frozenset[str], rows: list[Json]
) -> list[Json]:
    """Check the members of objects, of which `fields` are the declared ones."""
    if len(rows) == 1:
        # Most calls have one small object, whose fields ask for a type and nothing more.
        for name, item in rows[0].items():
            check = fields.get(name, others)
            if type(item) not in check.free_types and check.doubts_one(item):
                return rows
        return [] if rows[0].keys() >= required else rows
    columns = columns_of(rows)
    # The rows that are in doubt, for each reason.
    found: list[list[Json]] = []
    for name in required:
        if len(columns.get(name, ())) < len(rows):
            found.append([row for row in rows if name not in row])
    undeclared: list[Any] = []
    for name, column in columns.items():
        if name not in fields:
            undeclared += column
        elif doubted := fields[name].doubts(column):
            having = rows if len(column) == len(rows) else [row for row in rows if name in row]
            found.append(list(compress(having, is_among(column, doubted))))
        if found and len(found[-1]) == len(rows):
            return rows
    if doubted := others.doubts(undeclared):
        contents = ([row[name] for name in row.keys() - fields.keys()] for row in rows)
        found.append(holders(rows, contents, doubted))
    return joined(found) if len(found) < 2 else list(compress(rows, is_among(rows, joined(found))))
