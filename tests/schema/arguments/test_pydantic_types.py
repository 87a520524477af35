"""A parameter may have one of Pydantic's own types, or any that brings its own core schema."""

import dataclasses
import datetime
import ipaddress
import json
from typing import Annotated, Optional, Union

import pydantic
import pytest
from pydantic_core import core_schema
from sqlalchemy import Column, Integer
from sqlalchemy.orm import declarative_base
from typing_extensions import TypeAliasType

from mcpgreen import Context
from mcpgreen.schema.arguments.signature import BadArguments, Signature


def signature_of(annotation, *default):
    def function(x): ...

    function.__annotations__["x"] = annotation
    function.__defaults__ = default
    return Signature(function, Context)


def with_core_schema(make, *bases, **members):
    hook = classmethod(lambda cls, source, handler: make(cls))
    return type("Custom", bases, {"__get_pydantic_core_schema__": hook, **members})


Upper = with_core_schema(
    lambda cls: core_schema.no_info_after_validator_function(
        cls, core_schema.str_schema(to_upper=True, max_length=3)
    ),
    str,
)
Split = with_core_schema(
    lambda cls: core_schema.no_info_before_validator_function(
        lambda text: text.split(","), core_schema.list_schema(core_schema.int_schema())
    )
)


@pytest.mark.parametrize(
    ("annotation", "good", "bad"),
    [
        (pydantic.HttpUrl, "https://example.com", "ftp://example.com"),
        (pydantic.AnyUrl, "ftp://example.com", "example"),
        (Annotated[pydantic.HttpUrl, pydantic.AfterValidator(str)], "https://example.com", "x"),
        (Optional[pydantic.HttpUrl], "https://example.com", "x"),
        (pydantic.SecretStr, "x", {}),
        (pydantic.Secret[int], 5, "x"),
        (pydantic.AwareDatetime, "2026-01-31T09:30:00Z", "2026-01-31T09:30:00"),
        (pydantic.PastDate, "2020-01-01", "9999-01-01"),
        (pydantic.ByteSize, "1 KB", "much"),
        (pydantic.IPvAnyAddress, "::1", "x"),
        (ipaddress.IPv4Address, "10.0.0.1", "::1"),
        (ipaddress.IPv4Interface, "10.0.0.1/8", "x"),
        (ipaddress.IPv6Network, "fe80::/64", "fe80::1/64"),
        (dict[str, pydantic.JsonValue], {"a": [1, {"b": None}, 1.5]}, 5),
        (Upper, "ab", "abcd"),
        (Split, "1,2", "1,x"),
    ],
)
@pytest.mark.parametrize("count", [1, 9])
def test_a_value_is_what_pydantic_makes(annotation, good, bad, count):
    signature = signature_of(list[annotation])
    expected = pydantic.TypeAdapter(annotation).validate_json(json.dumps(good))
    made = signature.bind({"x": [good] * count})["x"]
    assert made == [expected] * count
    assert type(made[0]) is type(expected)
    with pytest.raises(BadArguments, match=rf"'x\[{count}\]"):
        signature.bind({"x": [good] * count + [bad]})


def test_the_schema_is_pydantics():
    assert signature_of(pydantic.HttpUrl).schema["properties"]["x"]["format"] == "uri"
    assert signature_of(pydantic.JsonValue).schema["properties"]["x"] == {}


def test_a_discriminator_on_a_union_that_pydantic_cannot_read():
    members = Union[
        Annotated[list["Days"], pydantic.Tag("list")], Annotated[datetime.date, pydantic.Tag("str")]
    ]
    choose = pydantic.Discriminator(lambda value: type(value).__name__)
    Days = TypeAliasType("Days", Annotated[members, choose])
    bound = signature_of(Days).bind({"x": [["2026-01-31"]]})
    assert bound == {"x": [[datetime.date(2026, 1, 31)]]}


def test_validate_call_converts_the_value_once():
    marked = with_core_schema(
        lambda cls: core_schema.no_info_after_validator_function(
            lambda text: text + "!", core_schema.str_schema()
        )
    )

    @pydantic.validate_call
    def function(x: marked):
        return x

    signature = Signature(function, Context)
    assert signature.call(signature.bind({"x": "a"}), None) == "a!"


@pytest.mark.parametrize(
    "annotation",
    [
        with_core_schema(core_schema.is_instance_schema),
        with_core_schema(lambda cls: core_schema.any_schema()),
        with_core_schema(
            lambda cls: core_schema.int_schema(),
            declarative_base(),
            __tablename__="rows",
            id=Column(Integer, primary_key=True),
        ),
        pydantic.ImportString,
    ],
)
def test_what_a_caller_must_not_fill_is_hidden_or_refused(annotation):
    assert signature_of(Optional[annotation], None).hidden_parameters == ["x"]
    with pytest.raises(TypeError, match="Cannot serve"):
        signature_of(annotation)


class Login(pydantic.BaseModel):
    word: pydantic.SecretStr = "hunter2"


@dataclasses.dataclass
class Account:
    word: Optional[pydantic.SecretStr] = "hunter2"


@pytest.mark.parametrize(
    ("annotation", "default"),
    [
        (Login, None),
        (Account, None),
    ],
)
def test_the_default_of_a_secret_is_not_shown(annotation, default):
    listed = json.dumps(signature_of(annotation, default).schema)
    assert "writeOnly" in listed
    assert "default" not in listed


@pytest.mark.parametrize(
    ("annotation", "default"),
    [
        (pydantic.SecretStr, "hunter2"),
        (Optional[pydantic.SecretStr], None),
        (pydantic.SecretStr, pydantic.Field("hunter2")),
        (list[pydantic.SecretStr], ["hunter2"]),
        (pydantic.Secret[str], "hunter2"),
    ],
)
def test_a_secret_that_has_a_default_is_no_argument(annotation, default):
    assert not signature_of(annotation, default).schema["properties"]
