import dataclasses
import datetime
import enum
import pathlib
import typing
import uuid
from decimal import Decimal

from hypothesis import given, settings, strategies as st
from jsonschema import Draft202012Validator

from mcpgreen import Context
from mcpgreen.protocol.codec import decode, encode
from mcpgreen.schema.arguments.signature import BadArguments, Signature
from mcpgreen.schema.results.jsonable import to_jsonable
from mcpgreen.schema.validation.validator import Validator, subschemas
from tests.support import size

Suit = enum.Enum("Suit", {"HEARTS": "h", "SPADES": "s"})
Rank = enum.IntEnum("Rank", "ACE TWO")
SCALARS = [int, float, str, bool, bytes, Decimal, uuid.UUID, pathlib.Path, Suit, Rank]
SCALARS += [datetime.date, datetime.datetime, datetime.time, datetime.timedelta]
SCALARS += [typing.Literal["a", 1, False]]


def record(first, second):
    return dataclasses.make_dataclass("Record", [("first", first), ("second", second)])


annotations = st.recursive(
    st.sampled_from(SCALARS),
    lambda inner: st.one_of(
        inner.map(lambda item: list[item]),
        inner.map(lambda item: dict[str, item]),
        inner.map(lambda item: typing.Optional[item]),
        st.sampled_from(SCALARS).map(lambda item: frozenset[item]),
        st.builds(lambda a, b: tuple[a, b], inner, inner),
        st.builds(lambda a, b: typing.Union[a, b], inner, inner),
        st.builds(record, inner, inner),
        inner.map(lambda item: typing.TypedDict("Keys", {"key": item})),
    ),
    max_leaves=4,
)
FORMATS = {
    "date": st.dates().map(str),
    "date-time": st.datetimes().map(lambda moment: moment.isoformat() + "Z"),
    "time": st.times().map(str),
    "duration": st.timedeltas(datetime.timedelta(-999), datetime.timedelta(999)).map(to_jsonable),
    "uuid": st.uuids().map(str),
}


def fitting(schema):
    """Values drawn from the schema alone, knowing nothing of the annotation behind it."""
    kind = schema.get("type")
    if "anyOf" in schema:
        return st.one_of([fitting(option) for option in schema["anyOf"]])
    if "enum" in schema:
        return st.sampled_from(schema["enum"])
    if kind == "array" and "maxItems" in schema:
        parts = schema.get("prefixItems", [schema["items"]] * schema["maxItems"])
        return st.tuples(*map(fitting, parts)).map(list)
    if kind == "array":
        return st.lists(fitting(schema["items"]), max_size=3)
    if kind == "object" and schema["additionalProperties"]:
        return st.dictionaries(st.text(), fitting(schema["additionalProperties"]), max_size=2)
    if kind == "object":
        fields = {name: fitting(field) for name, field in schema["properties"].items()}
        required = {name: fields.pop(name) for name in schema.get("required", ())}
        return st.fixed_dictionaries(required, optional=fields)
    if "pattern" in schema:
        return st.from_regex(schema["pattern"], fullmatch=True)
    if "contentEncoding" in schema:
        return st.binary().map(to_jsonable)
    if "format" in schema:
        return FORMATS[schema["format"]]
    whole = st.integers(-(2**70), 2**70)
    # A Decimal refuses a float that has more digits, since it may have been rounded.
    short = st.floats(-1e308, 1e308).map(lambda number: float(f"{number:.15g}"))
    return {
        "string": st.text(),
        "integer": whole | st.integers(-99, 99).map(float),
        "number": whole | short,
        "boolean": st.booleans(),
        "null": st.none(),
    }[kind]


def is_a(value, annotation):
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Union:
        return any(is_a(value, member) for member in args)
    if origin is typing.Literal:
        return any(value == option and type(value) is type(option) for option in args)
    if origin is tuple:
        return type(value) is tuple and len(value) == len(args) and all(map(is_a, value, args))
    if origin is not None:
        items = value.values() if type(value) is dict else value
        return type(value) is origin and all(is_a(item, args[-1]) for item in items)
    if annotation.__name__ == "Keys":
        return type(value) is dict and is_a(
            value.get("key", ...), annotation.__annotations__["key"]
        )
    if annotation.__name__ == "Record":
        fields = dataclasses.fields(annotation)
        return type(value) is annotation and all(is_a(vars(value)[f.name], f.type) for f in fields)
    return isinstance(value, annotation) and (type(value) is bool) == (annotation is bool)


def signature_for(annotation):
    def function(x): ...

    function.__annotations__["x"] = annotation
    return Signature(function, Context)


@settings(max_examples=size(250, 500))
@given(annotations, st.data())
def test_any_value_that_fits_the_schema_arrives_as_the_annotated_type(annotation, data):
    signature = signature_for(annotation)
    Draft202012Validator.check_schema(signature.schema)
    for node in subschemas(signature.schema):
        assert node.get("type") != "object" or "properties" in node
        assert node.get("type") != "array" or "items" in node
    arguments = decode(encode(data.draw(fitting(signature.schema))))
    Draft202012Validator(signature.schema).validate(arguments)
    assert is_a(signature.bind(arguments)["x"], annotation)


names = st.sampled_from(["a", "b", "first", "key"])
small = st.sampled_from([None, True, False, 0, 1, 1.0, 1.5, -1, 3, "", "a", "1", "ab", "[1]"])
values = st.recursive(
    small, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner), max_leaves=4
)


@settings(max_examples=size(150, 300))
@given(annotations, values)
def test_any_other_value_is_converted_or_refused(annotation, value):
    try:
        assert is_a(signature_for(annotation).bind({"x": value})["x"], annotation)
    except BadArguments as error:
        assert "argument 'x" in str(error)


TYPES = st.sampled_from(["string", "integer", "number", "boolean", "null", "array", "object"])


def keywords(inner):
    count = st.integers(0, 2)
    choices = {
        "type": TYPES | st.lists(TYPES, min_size=1, unique=True),
        "enum": st.lists(values, min_size=1, max_size=3),
        "const": values,
        "pattern": st.just("^a"),
        "required": st.lists(names, unique=True),
        "properties": st.dictionaries(names, inner),
        "patternProperties": st.fixed_dictionaries({"^a": inner}),
        **dict.fromkeys(["items", "additionalProperties", "not"], inner),
        **dict.fromkeys(["anyOf", "oneOf", "prefixItems"], st.lists(inner, min_size=1, max_size=2)),
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], count),
        **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems"], count),
    }
    pairs = st.one_of([st.tuples(st.just(name), setting) for name, setting in choices.items()])
    return st.lists(pairs, max_size=3).map(dict)


def test_the_quick_check_never_accepts_what_jsonschema_refuses():
    accepted = []

    @settings(max_examples=size(300, 600))
    @given(
        keywords(st.recursive(st.booleans(), keywords, max_leaves=3)), st.lists(values, min_size=5)
    )
    def check(schema, candidates):
        for value in filter(Validator(schema).accepts, candidates):
            accepted.append(value)
            Draft202012Validator(schema).validate(value)

    check()
    assert len(accepted) > 500
