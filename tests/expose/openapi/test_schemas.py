"""What a document's schemas become: nothing lost, and nothing refused that the API takes."""

import json

import pytest
from jsonschema import Draft202012Validator

from mcpgreen import Server
from mcpgreen.expose.openapi.document import Document
from mcpgreen.expose.openapi.schemas import FILE, SchemaConverter

STRING, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def fields(*required, **properties):
    schema = {"type": "object", "properties": properties}
    return {**schema, "required": list(required)} if required else schema


def convert(schema, has_files=False, **named):
    document = Document({"openapi": "3.1.0", "components": {"schemas": named}, "x": schema})
    converted = SchemaConverter(document).convert(document.root["x"], has_files)
    Draft202012Validator.check_schema(converted)
    return converted


def takes(schema, *values):
    return [Draft202012Validator(schema).is_valid(value) for value in values]


def pets(discriminator, **more):
    return {
        "Pet": {**fields("kind", kind=STRING), "discriminator": discriminator, **more},
        "Cat": {"allOf": [ref("Pet"), fields("lives", lives=INTEGER)]},
        "Dog": {"allOf": [ref("Pet"), fields("bark", bark=STRING)]},
    }


MAPPED = {"propertyName": "kind", "mapping": {"cat": "Cat", "dog": ref("Dog")["$ref"]}}
CAT, DOG = {"kind": "cat", "lives": 9}, {"kind": "dog", "bark": "loud"}


@pytest.mark.parametrize("more", [{}, {"oneOf": [ref("Cat"), ref("Dog")]}], ids=["allOf", "oneOf"])
def test_a_base_with_a_discriminator_offers_its_subtypes(more):
    schema = convert(fields(pet=ref("Pet")), **pets(MAPPED, **more))["properties"]["pet"]
    assert schema["anyOf"] == [
        fields("lives", "kind", lives=INTEGER, kind={"enum": ["cat"]}),
        fields("bark", "kind", bark=STRING, kind={"enum": ["dog"]}),
    ]
    assert takes(schema, CAT, DOG, {**CAT, "kind": "dog"}) == [True, True, False]


@pytest.mark.parametrize("more", [{}, {"oneOf": [ref("Cat"), ref("Dog")]}], ids=["allOf", "oneOf"])
def test_a_subtype_has_its_bases_fields_and_none_of_its_siblings(more):
    kind = {**STRING, "description": '(for this kind of object, "cat")'}
    expected = fields("kind", "lives", kind=kind, lives=INTEGER)
    assert convert(ref("Cat"), **pets(MAPPED, **more)) == expected


@pytest.mark.parametrize("discriminator", ["kind", {"propertyName": "kind"}])
def test_a_value_that_is_only_implied_is_told_and_not_enforced(discriminator):
    schema = convert(ref("Pet"), **pets(discriminator))
    assert [list(each["properties"]) for each in schema["anyOf"]] == [
        *(["kind"], ["lives", "kind"], ["bark", "kind"])
    ]
    assert '"Cat"' in schema["anyOf"][1]["properties"]["kind"]["description"]
    assert takes(schema, CAT) == [True]


def test_a_mapping_narrows_and_requires_the_field_that_the_options_share():
    kind = {**STRING, "enum": ["cat", "dog"], "default": "cat"}
    named = {"Cat": fields(kind=kind), "Dog": fields(kind=kind)}
    schema = convert({"oneOf": [ref("Cat"), ref("Dog")], "discriminator": MAPPED}, **named)
    assert [each["properties"]["kind"] for each in schema["anyOf"]] == [
        {**STRING, "enum": ["cat"], "default": "cat"},
        {**STRING, "enum": ["dog"]},
    ]
    assert takes(schema, {"kind": "cat"}, {}) == [True, False]


@pytest.mark.parametrize(
    ("discriminator", "names"),
    [({**MAPPED, "mapping": {"cat": "Cat.json"}}, ["lives"]), ("kind", ["lives", "bark"])],
)
def test_subtypes_may_be_files(tmp_path, connect, discriminator, names):
    for name, schema in pets(discriminator).items():
        text = json.dumps(schema).replace(ref("Pet")["$ref"], "Pet.json")
        (tmp_path / f"{name}.json").write_text(text)
    body = {"content": {"application/json": {"schema": {"$ref": "Pet.json"}}}}
    named = {name: {"$ref": f"{name}.json"} for name in ("Cat", "Dog")}
    root = {"swagger": "2.0", "paths": {"/": {"put": {"requestBody": body}}}, "definitions": named}
    (tmp_path / "api.json").write_text(json.dumps(root))
    (tool,) = connect(
        Server.from_openapi(tmp_path / "api.json", app=print, allow_writes=True)
    ).tools()
    branches = tool.input_schema["properties"]["body"]["anyOf"]
    assert [name for each in branches for name in each["properties"] if name != "kind"] == names


def test_every_union_of_a_schema_holds():
    first, second = ([fields(name, **{name: STRING}) for name in pair] for pair in ("ab", "cd"))
    for given in (
        {"oneOf": first, "anyOf": second},
        {"allOf": [{"oneOf": first}, {"oneOf": second}]},
    ):
        values = {"a": "", "d": ""}, {"a": ""}, {"d": ""}
        assert takes(convert(given), *values) == [True, False, False]


def test_a_union_may_only_say_which_fields_are_required():
    given = fields(id={"readOnly": True}, a=STRING, b=STRING)
    given["oneOf"] = [{"required": ["a", "id"]}, {"required": ["b"]}]
    assert takes(convert(given), {"a": ""}, {"b": ""}, {}) == [True, True, False]


def test_a_required_name_that_is_no_field_is_enforced_only_where_it_can_be_meant():
    stray = convert(fields("a", "typo", a=STRING))
    assert takes(stray, {"a": ""}, {}) == [True, False]
    assert convert({"oneOf": [fields("a", "typo", a=STRING), STRING]})["anyOf"][0] == stray
    assert "also requires typo" in stray["description"]
    for given in ({"required": ["a"]}, {**fields("a", b=STRING), "additionalProperties": STRING}):
        assert takes(convert(given), {"a": ""}, {}) == [True, False]


def test_a_later_part_refines_a_field_and_does_not_replace_it():
    base = fields(size={**INTEGER, "minimum": 1}, owner=fields(id=INTEGER))
    more = {"properties": {"size": {"description": "In cm"}, "owner": fields(name=STRING)}}
    size = {**INTEGER, "minimum": 1, "description": "In cm"}
    expected = fields(size=size, owner=fields(id=INTEGER, name=STRING))
    assert convert({"allOf": [ref("Base"), more]}, Base=base) == expected
    assert convert({**ref("Base"), **more}, Base=base) == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({**INTEGER, "default": "10"}, {**INTEGER, "default": 10}),
        ({"type": "boolean", "default": "False"}, {"type": "boolean", "default": False}),
        ({**STRING, "default": 5}, {**STRING, "default": "5"}),
        ({**INTEGER, "default": "all"}, INTEGER),
        ({**INTEGER, "minimum": 1, "default": 0}, {**INTEGER, "minimum": 1}),
        ({"enum": [1], "default": "1"}, {"enum": [1], "default": 1}),
        ({"items": STRING, "default": "a"}, {"type": "array", "items": STRING, "default": ["a"]}),
        ({**INTEGER, "enum": ["1", 1, "2"]}, {**INTEGER, "enum": [1, 2]}),
        ({**STRING, "enum": [True, 1]}, {**STRING, "enum": ["true", "1"]}),
        (
            {"type": "array", "items": STRING, "enum": ["a"]},
            {"type": "array", "items": {**STRING, "enum": ["a"]}},
        ),
        ({"type": "array", "items": [STRING]}, {"type": "array", "items": STRING}),
        ({**STRING, "pattern": "/^a+$/"}, {**STRING, "pattern": "^a+$"}),
        ({**STRING, "pattern": "/^a+$/i"}, STRING),
        ({**STRING, "pattern": "/api/"}, {**STRING, "pattern": "/api/"}),
        ({"type": "long"}, INTEGER),
    ],
)
def test_a_keyword_that_contradicts_its_schema_is_mended_or_dropped(given, expected):
    assert convert(given) == expected


@pytest.mark.parametrize(
    "given",
    [
        {"anyOf": [STRING, NULL]},
        {"oneOf": [ref("Text")], "nullable": True},
        {"allOf": [ref("Text")], "nullable": True},
    ],
)
def test_each_way_to_allow_null(given):
    assert convert(given, Text=STRING) == {"type": ["string", "null"]}


@pytest.mark.parametrize(
    ("given", "others"),
    [
        ({"additionalProperties": STRING}, STRING),
        ({**fields(), "additionalProperties": True}, True),
        ({**fields(), "unevaluatedProperties": STRING}, STRING),
        ({"patternProperties": {"^a": STRING}, "additionalProperties": False}, STRING),
    ],
)
def test_an_object_that_takes_other_names_says_so(given, others):
    assert convert(given) == {**fields(), "additionalProperties": others}


def test_a_tuple_keeps_its_items():
    schema = convert({"prefixItems": [ref("Text"), INTEGER], "items": False}, Text=STRING)
    assert takes(schema, ["a", 1], [1, 1], ["a", 1, 2]) == [True, False, False]


def test_fields_that_only_a_condition_names_are_offered():
    given = {**fields(kind=STRING), "if": {"required": ["kind"]}, "then": fields("a", a=ref("A"))}
    assert convert(given, A=INTEGER) == fields(kind=STRING, a=INTEGER)


def test_an_optional_file_is_a_file_and_base64_text_is_not():
    scan = {**STRING, "contentMediaType": "image/png"}
    given = fields(scan={"anyOf": [scan, NULL]}, icon={**scan, "contentEncoding": "base64"})
    converted = convert(given, has_files=True)["properties"]
    assert converted["scan"] is FILE
    assert converted["icon"] == STRING


def test_a_very_wide_body_keeps_its_fields():
    given = fields(**{f"field{number}": STRING for number in range(2000)})
    assert convert({"oneOf": [given, STRING]})["anyOf"][0] == given
    assert convert({**fields(a=STRING), "oneOf": [given] * 3}) == fields(a=STRING)


def test_merging_that_would_never_end_is_given_up():
    named = {f"S{n}": {"allOf": [ref(f"S{n + 1}")] * 4} for n in range(40)}
    assert convert(ref("S0"), **named, S40=STRING) == {}


def test_a_reference_that_leads_nowhere_is_reported(capsys):
    assert convert(fields(a=ref("Mislaid"))) == fields(a={})
    assert "in its place: it refers to #/components/schemas/Mislaid" in capsys.readouterr().err
