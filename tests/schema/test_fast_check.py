import collections
import functools
import inspect
import random
from decimal import Decimal

import pytest
from jsonschema import validators

from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.validation import fast_check, simple_rules, suspects
from mcpgreen.schema.validation.fast_check import DIALECTS, Document
from mcpgreen.schema.validation.validator import Validator
from tests.support import size

SCALARS = [None, True, False, 0, 1, 1.0, 1.5, -1, 2, 4, "", "a", "b", "ab", "1"]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]
BOUNDS = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"]
BOUNDS += ["minItems", "maxItems", "minProperties", "maxProperties"]


def some_value(r, depth=3):
    shape = r.random() if depth else 0
    if shape < 0.45:
        return r.choice(SCALARS)
    if shape < 0.65:
        return [some_value(r, depth - 1) for _ in range(r.randrange(4))]
    return {name: some_value(r, depth - 1) for name in r.sample("abc", r.randrange(4))}


def some_schema(r, dialect, depth, references):
    """`references` are those that cannot lead back here without going into the value."""
    if r.random() < 0.1:
        return r.random() < 0.7

    def beside():
        return some_schema(r, dialect, depth - 1, references)

    def inside():
        return some_schema(r, dialect, depth - 1, ["#", "#/$defs/x", "#/definitions/y"])

    choices = {
        "type": lambda: r.choice([r.choice(TYPES), r.sample(TYPES, 3)]),
        "enum": lambda: [some_value(r, 1) for _ in range(3)],
        "const": lambda: some_value(r, 1),
        "pattern": lambda: "^a",
        "required": lambda: r.sample("abc", r.randrange(3)),
        "multipleOf": lambda: r.choice([2, 0.5]),
        "uniqueItems": lambda: r.random() < 0.8,
        "x-note": lambda: "ignored",
        r.choice(BOUNDS): lambda: r.randrange(3),
    }
    if references:
        choices["$ref"] = lambda: r.choice(references)
    if depth:
        choices["properties"] = lambda: {name: inside() for name in r.sample("abc", 2)}
        choices["patternProperties"] = lambda: {"^a": inside()}
        choices["prefixItems"] = lambda: [inside(), inside()]
        choices["not"] = beside
        for name in ["items", "additionalProperties", "propertyNames", "contains"]:
            choices[name] = inside
        for name in ["anyOf", "oneOf", "allOf"]:
            choices[name] = lambda: [beside() for _ in range(r.randint(1, 3))]
    schema = {name: choices[name]() for name in r.sample(list(choices), r.randint(1, 3))}
    if "items" in schema and "2020" not in dialect and r.random() < 0.5:
        schema.update(items=[inside()], additionalItems=inside())
    return schema


def some_document(r):
    dialect = r.choice(DIALECTS)
    return {
        "$schema": dialect + r.choice(["", "#"]),
        "allOf": [some_schema(r, dialect, 2, ["#/$defs/x", "#/definitions/y"])],
        "$defs": {"x": some_schema(r, dialect, 2, ["#/definitions/y"])},
        "definitions": {"y": some_schema(r, dialect, 1, [])},
    }


def test_in_every_dialect_it_accepts_nothing_that_jsonschema_refuses():
    verdicts = collections.Counter()
    for seed in range(size(1500, 10_000)):
        r = random.Random(seed)
        schema = some_document(r)
        values = [some_value(r) for _ in range(20)]
        values += [{"a": some_value(r, 1), "b": some_value(r, 1)} for _ in range(10)]
        judge = validators.validator_for(schema)(schema)
        check = Document(schema).check_of(schema)
        for some in (values, values[20:]):
            doubted = set(map(id, check.doubts(some)))
            assert doubted == {id(value) for value in some if not check.accepts(value)}, seed
        for value in values:
            verdicts[check.accepts(value), judge.is_valid(value)] += 1
            assert check.candidates([value]) or not judge.is_valid(value), seed
        assert not verdicts[True, False], seed
    assert verdicts[True, True] > 4 * verdicts[False, True]
    assert verdicts[False, False] > 10_000


def test_passing_over_what_it_accepts_changes_no_message():
    refused = 0
    for seed in range(size(300, 5000)):
        r = random.Random(seed)
        schema = some_document(r)
        schema["items"] = schema["additionalProperties"] = schema.pop("allOf")[0]
        # With formats, jsonschema does all the work.
        fast, plain = Validator(schema), Validator(schema, formats=True)
        for value in [some_value(r) for _ in range(10)]:
            problems = fast.problems(value, "field")
            assert problems == plain.problems(value, "field"), seed
            refused += bool(problems)
    assert refused > 300


def test_a_part_of_another_document_is_not_read_as_our_own():
    schema = {"$ref": "http://json-schema.org/draft-07/schema#", "$defs": {}}
    assert not Validator(schema).is_valid({"allOf": [{"properties": {"a": {"type": 7}}}]})


def test_a_column_is_coerced_as_each_of_its_values_would_be():
    slips = ["1", "1.5", "true", "[]", '["1"]', '{"a": "2"}', 2.0, [], None]
    changed = 0
    for seed in range(size(500, 5000)):
        r = random.Random(seed)
        root = some_document(r)
        fields = {"a": root["allOf"][0], "b": {"type": r.choice(TYPES)}}
        row = {"type": "object", "properties": fields, "additionalProperties": fields["b"]}
        rows = [
            {name: r.choice([*slips, some_value(r)]) for name in r.sample("abc", r.choice([2, 3]))}
            for _ in range(10)
        ]
        before = repr(rows)
        coerced = coerce(rows, {"type": "array", "items": row}, root)
        assert repr(coerced) == repr([coerce(each, row, root) for each in rows]), seed
        assert repr(rows) == before
        changed += coerced is not rows
    assert changed > 300


def test_looking_only_at_suspects_changes_no_outcome():
    def outcome(validator, value):
        if validator.accepts(value):
            return "accepted"
        coerced = coerce(value, validator.schema, validator.schema)
        return repr(coerced), validator.problems(coerced, "field")

    fields = {"a": {"type": "integer"}, "b": {"type": "array", "items": {"type": "number"}}}
    row = {"type": "object", "properties": fields, "additionalProperties": False}
    validator = Validator({"type": "array", "items": row})
    slips = [{"a": None}, {"a": "7"}, {"a": 2.0}, {"b": [1, "2"]}, '{"a": 1}', {"b": [1, "x"]}, 7]
    ends = collections.Counter()
    for seed in range(size(300, 3000)):
        r = random.Random(seed)
        rows = [r.choice(slips) if r.random() < 0.1 else {"a": n, "b": [0.5]} for n in range(15)]
        found = suspects.with_notes(functools.partial(outcome, validator), rows)
        assert found == outcome(validator, rows), seed
        ends[found == "accepted" or found[1][:7]] += 1
    assert min(ends[True], ends[""], ends["Invalid"]) > 30


@pytest.mark.parametrize("dialect", DIALECTS)
def test_no_keyword_of_jsonschema_is_taken_for_an_annotation(dialect):
    source = inspect.getsource(fast_check) + inspect.getsource(simple_rules)
    keywords = validators.validator_for({"$schema": dialect}).VALIDATORS
    assert [name for name in keywords if f'"{name}"' not in source] == ["format"]


NUMBER = {"$defs": {"n": {"type": "integer"}}}
TEXT_WITHIN = {
    "$id": "urn:inner",
    "$defs": {"n": {"type": "string"}, "m": {"$ref": "#/$defs/n"}},
    "$ref": "#/$defs/n",
}


@pytest.mark.parametrize(
    "schema",
    [
        {**NUMBER, "allOf": [TEXT_WITHIN]},
        {"$defs": {**NUMBER["$defs"], "in": TEXT_WITHIN}, "$ref": "#/$defs/in/$defs/m"},
        {"$schema": "http://json-schema.org/draft-04/schema#", "not": {"const": 2}},
        {"oneOf": [{"type": "integer"}, {"type": "number"}]},
    ],
)
def test_what_depends_on_its_surroundings_is_not_accepted(schema):
    assert not validators.validator_for(schema)(schema).is_valid(1)
    assert not Validator(schema).accepts(1)


def test_what_is_not_json_is_not_accepted():
    numbers = Validator({"items": {"type": "number"}}).accepts
    assert numbers([1.5, 10**400])
    assert numbers([1e308, 1e308])
    for stray in [float("nan"), float("inf"), (1,), Decimal(1)]:
        assert not numbers([1.5, stray])


def test_a_reference_that_leads_nowhere_or_in_a_circle_is_left_to_jsonschema():
    for reference in ["#", "#/missing", "#anchor", "other.json", 7]:
        assert not Validator({"$ref": reference}).accepts(1)


@pytest.mark.parametrize("union", ["anyOf", "oneOf"])
def test_a_recursive_tagged_union_is_accepted(union):
    def node(tag):
        children = {"type": "array", "items": {"$ref": "#"}}
        return {"type": "object", "properties": {"of": children, "op": {"const": tag}}}

    def tree(depth, leaf):
        return {"of": [tree(depth - 1, leaf), {"op": "+"}], "op": "*"} if depth else {"op": leaf}

    accepts = Validator({union: [node("+"), node("*")]}).accepts
    assert accepts(tree(40, "+"))
    assert not accepts(tree(40, "?"))


def test_a_value_that_contains_itself_is_not_accepted():
    fields = {"parent": {"$ref": "#"}, "children": {"items": {"$ref": "#"}}}
    accepts = Validator({"properties": fields}).accepts
    top = {"children": []}
    top["children"] += [{"children": [top, top], "parent": top} for _ in range(3)]
    assert not accepts(top)
    assert accepts({"children": [{"children": []}] * 5000})


def test_the_work_does_not_double_with_each_way_to_a_part():
    steps = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"} for _ in "ab"]} for n in range(60)}
    accepts = Validator({"$defs": {**steps, "60": {"minimum": 0}}, "$ref": "#/$defs/0"}).accepts
    assert accepts(1)
    assert not accepts(-1)
