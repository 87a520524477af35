"""The rewriting of names and schemas: each rule, and what holds for any schema."""

import copy

import pytest
from hypothesis import given, settings, strategies as st
from jsonschema import Draft7Validator, Draft202012Validator

from mcpgreen.schema.portability import faults
from mcpgreen.schema.portability.keywords import is_portable_pattern
from mcpgreen.schema.portability.names import (
    PORTABLE_ARGUMENT_NAME,
    PORTABLE_TOOL_NAME,
    portable_argument_names,
    portable_tool_names,
)
from mcpgreen.schema.portability.tools import portable_input, portable_output
from tests.support import size

TEXT, NUMBER, NULL = {"type": "string"}, {"type": "number"}, {"type": "null"}
TEXTS = {"type": "array", "items": TEXT}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def with_argument(schema):
    return {"type": "object", "properties": {"a": schema}}


@pytest.mark.parametrize(
    ("given", "fitted"),
    [
        ({"type": "int"}, {"type": "integer"}),
        ({"type": "STRING"}, TEXT),
        ({"type": "any", "title": "A"}, {"title": "A"}),
        ({"type": ["string", "null"]}, {"type": ["string", "null"]}),
        ({**TEXTS, "type": ["array", "null"]}, {**TEXTS, "description": "(may be null)"}),
        ({**TEXTS, "type": ["array", "string"]}, {"anyOf": [TEXTS, TEXT]}),
        ({"type": ["string", "number", "null"]}, {"anyOf": [{"type": ["string", "null"]}, NUMBER]}),
        ({"anyOf": [TEXT, NULL]}, {"type": ["string", "null"]}),
        ({"anyOf": [TEXTS, NULL], "default": None}, {**TEXTS, "description": "(may be null)"}),
        ({**TEXT, "nullable": True}, {"type": ["string", "null"]}),
        ({"nullable": True}, {}),
        ({**TEXT, "pattern": "^(?!x)"}, {**TEXT, "description": '(pattern: "^(?!x)")'}),
        (
            {"type": "array", "items": [TEXT, NUMBER], "additionalItems": False},
            {"type": "array", "prefixItems": [TEXT, NUMBER], "items": {}, "maxItems": 2},
        ),
        ({**NUMBER, "minimum": 0, "exclusiveMinimum": True}, {**NUMBER, "exclusiveMinimum": 0}),
        ({**TEXT, "description": None, "maxLength": "9", "enum": [], "examples": "x"}, TEXT),
        ({**TEXT, "items": {}}, TEXT),
        ({"type": "array"}, {"type": "array", "items": {}}),
        (True, {}),
        ({"$ref": "#/components/schemas/Gone"}, {}),
        (
            {"type": "object", "required": ["b"]},
            {"type": "object", "required": ["b"], "properties": {"b": {}}},
        ),
        (
            {"type": "object", "properties": {"b": {**TEXT, "required": True}, "c": False}},
            {"type": "object", "required": ["b"], "properties": {"b": TEXT}},
        ),
    ],
)
def test_each_part_that_hosts_refuse_is_rewritten(given, fitted):
    assert portable_input(with_argument(given)).schema == with_argument(fitted)


def test_the_choices_at_the_top_become_one_object():
    def choice(action, field):
        properties = {"action": {"const": action}, field: TEXT}
        return {"properties": properties, "required": ["action", field]}

    schema = {
        "$defs": {"base": {"properties": {"id": NUMBER}, "required": ["id"]}},
        "allOf": [{"$ref": "#/$defs/base"}, {"oneOf": [choice("add", "x"), choice("drop", "y")]}],
    }
    fitted = portable_input(schema).schema
    actions = {"anyOf": [{"const": "add"}, {"const": "drop"}]}
    assert fitted["properties"] == {"id": NUMBER, "action": actions, "x": TEXT, "y": TEXT}
    assert (fitted["required"], "allOf" in fitted) == (["id"], False)
    assert '"required": ["action", "y"]' in fitted["description"]


def test_a_reference_still_leads_to_an_argument_that_was_renamed():
    fields = {"ids[]": TEXTS, "others": {"$ref": "#/properties/ids[]"}, "inner": {"$ref": "#"}}
    schema = {"type": "object", "properties": fields, "additionalProperties": False}
    validator = Draft202012Validator(portable_input(schema).schema)
    # Only the top level is mapped back, so below it the tool's own names stand.
    assert validator.is_valid({"ids": ["a"], "others": ["b"], "inner": {"ids[]": ["c"]}})
    assert not validator.is_valid({"others": [1]})


def test_a_result_keeps_its_nulls_and_its_lookaheads():
    field = {"type": ["array", "null"], "items": {**TEXT, "pattern": "^(?!x)"}}
    schema = with_argument(field)
    assert portable_output({"$schema": DRAFT_7, **schema}) == (schema, [faults.OLD_DIALECT])


@pytest.mark.parametrize(
    "pattern", ["^[a-z_-]+$", r"^\d{1,3}(?:\.\d+)?$", r"[\w\-.]|\/\(?=", "a+?"]
)
def test_plain_patterns_stay(pattern):
    assert is_portable_pattern(pattern, False)


@pytest.mark.parametrize(
    "pattern",
    [
        "(?=a)",
        "(?<!a)b",
        r"(a)\1",
        r"\p{L}",
        "(?i)a",
        r"\Aa\Z",
        r"\_",
        r"^https\:",
        r"[a[\]|]",
        "[[:alpha:]]",
        "a{",
        "a++",
        "(",
    ],
)
def test_patterns_that_some_host_cannot_compile_do_not(pattern):
    assert not is_portable_pattern(pattern, False)


def test_names_say_what_they_did():
    own = ["ids[]", "page[size]", "$top", "date", "date<", "date>=", "prénom", "a.b"]
    new = ["ids", "page_size_", "_top", "date", "date_lt", "date_gte", "prenom", "a.b"]
    assert list(portable_argument_names(own).values()) == new


@given(st.sets(st.text("a_ .[]é界", max_size=3) | st.text("ab", min_size=63, max_size=66)))
def test_names_are_legal_and_distinct_and_a_legal_one_stays(names):
    for rename, legal in (
        (portable_tool_names, PORTABLE_TOOL_NAME),
        (portable_argument_names, PORTABLE_ARGUMENT_NAME),
    ):
        renamed = rename(names)
        assert len(set(renamed.values())) == len(names)
        assert all(map(legal.fullmatch, renamed.values()))
        assert all(renamed[name] == name for name in filter(legal.fullmatch, names))


KEYS = st.sampled_from(["a", "b", "c[]"])
KINDS = st.sampled_from(["string", "integer", "number", "boolean", "array", "object", "null"])
SCALARS = st.sampled_from([0, 1, 2.5, "", "a", "xa", True, False])


def values(scalars):
    return st.recursive(
        scalars,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2),
        max_leaves=4,
    )


def can_be_judged(schema):
    """jsonschema fails on `additionalItems` beside an `items` that is true or false."""
    return not ("additionalItems" in schema and isinstance(schema.get("items"), bool))


def schemas(*extra):
    """Schemas of draft 7, with any of the keywords that `extra` gives."""

    def around(inner):
        several = st.lists(inner, min_size=1, max_size=2)
        rules = {
            "type": KINDS | st.lists(KINDS, min_size=1, max_size=3, unique=True),
            "enum": st.lists(SCALARS | st.none(), min_size=1, max_size=2, unique=True),
            "pattern": st.sampled_from(["^a", "^(?!x)", r"\Ax"]),
            "minimum": st.just(1),
            "required": st.lists(KEYS, max_size=2, unique=True),
            "properties": st.dictionaries(KEYS, inner, max_size=2),
            "patternProperties": st.dictionaries(st.sampled_from(["^a", r"\Ab"]), inner),
            "items": inner | several,
            **dict.fromkeys(["additionalItems", "additionalProperties"], inner),
            **dict.fromkeys(["not", "if", "then", "else"], inner),
            **dict.fromkeys(["anyOf", "oneOf", "allOf"], several),
        }
        pairs = st.one_of(*(st.tuples(st.just(key), rule) for key, rule in rules.items()), *extra)
        typed = st.tuples(st.just("type"), rules["type"])
        return st.lists(pairs | typed, max_size=4).map(dict).filter(can_be_judged)

    return st.recursive(
        st.booleans() | KINDS.map(lambda kind: {"type": kind}), around, max_leaves=6
    )


WRONG_KEYS = "type items properties required enum $ref nullable exclusiveMinimum anyOf dependencies"
POINTERS = st.sampled_from(["#", "#/properties/a", "#/properties/a/items", "#x", "other.json"])
WRONG = st.tuples(st.sampled_from(WRONG_KEYS.split()), values(SCALARS | st.none() | POINTERS))
MANY = settings(max_examples=size(200, 10_000))


@MANY
@given(schemas(WRONG), st.booleans())
def test_whatever_is_given_the_result_is_valid_and_has_no_fault_left(part, is_the_top):
    schema = part if is_the_top and isinstance(part, dict) else with_argument(part)
    before = copy.deepcopy(schema)
    fitted = portable_input(schema).schema
    Draft202012Validator.check_schema(fitted)
    assert set(portable_input(fitted).faults) <= {faults.REFERENCE}
    output = portable_output(schema)[0]
    Draft202012Validator.check_schema(output)
    assert portable_output(output)[1] == []
    assert schema == before


@MANY
@given(schemas(), st.lists(values(SCALARS), min_size=8), st.lists(values(SCALARS | st.none())))
def test_no_value_that_was_allowed_is_refused(part, arguments, results):
    schema = {"$schema": DRAFT_7, **with_argument(part)}
    for fitted, candidates in (
        (portable_input(schema).schema, arguments),
        (portable_output(schema)[0], [*arguments, *results]),
    ):
        for value in filter(Draft7Validator(part).is_valid, candidates):
            Draft202012Validator(fitted).validate({"a": value})
