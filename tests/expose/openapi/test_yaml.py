"""YAML documents are read by the rules of YAML 1.2, as OpenAPI asks."""

import pytest

from mcpgreen import ConfigError, Server
from mcpgreen.expose.openapi.yaml_reader import read_yaml
from tests.support import write


@pytest.fixture
def schema_in(tmp_path, connect):
    def read(schema):
        parameter = f"{{name: q, in: query, schema: {schema}}}"
        text = f"{{openapi: 3.1.0, paths: {{/a: {{get: {{parameters: [{parameter}]}}}}}}}}"
        server = Server.from_openapi(write(tmp_path / "api.yaml", text), app=print)
        return connect(server).tools()[0].input_schema["properties"]["q"]

    return read


def test_times_and_grouped_digits_are_strings(schema_in):
    assert schema_in("{enum: [09:30, 10:30, 1_000]}") == {"enum": ["09:30", "10:30", "1_000"]}


def test_the_values_of_a_string_stay_as_they_were_written(schema_in):
    schema = schema_in("{enum: [1.10, 010, 1e3, True, 0x1F, a], default: 1.10, type: string}")
    assert schema["enum"] == ["1.10", "010", "1e3", "True", "0x1F", "a"]
    assert schema["default"] == "1.10"


@pytest.mark.parametrize(
    "text",
    [
        *("on", "off", "yes", "No", "y", "=", "<<", "1:30:00", "190:20:30.15", "1_0.5", "0b11"),
        *("2026-01-31", "2026-01-31T10:00:00Z", "1.2.3", "1e", ".", "\N{ARABIC-INDIC DIGIT ONE}"),
    ],
)
def test_what_only_older_yaml_would_convert_is_text(text):
    assert read_yaml(f"a: [{text} ]\n".encode(), "it") == {"a": [text]}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("010", 10), ("09", 9), ("+7", 7), ("0o17", 15), ("0x1F", 31), ("1" * 30, int("1" * 30))],
        *[("1e3", 1000.0), ("-1.5E-2", -0.015), (".5", 0.5), ("-.inf", float("-inf"))],
        *[("true", True), ("FALSE", False), ("~", None), ("", None), ("Null", None)],
        *[("'1'", "1"), ("|-\n  1", "1"), ("!!str 1", "1"), ("! 1", "1"), ("!!int '1'", 1)],
        ("!!timestamp 2026-01-31", "2026-01-31"),
    ],
)
def test_the_core_schemas_values(text, value):
    read = read_yaml(f"a: {text}".encode(), "it")["a"]
    assert (read, type(read)) == (value, type(value))


def test_every_key_is_text():
    keys = ["200", "010", "10", "1.10", "1.1", "true", "1", "null", "on", "2026-01-31"]
    assert list(read_yaml("".join(f"{key}: a\n" for key in keys).encode(), "it")) == keys


def test_a_merge_key_gives_way_to_own_keys_and_to_earlier_merges():
    text = b"a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b], '<<': 4}"
    assert read_yaml(text, "it")["c"] == {"x": 3, "y": 1, "z": 2, "<<": 4}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: 1\n---\nb: 2", "a second document, on line 2"),
        ("a: !include b.yaml", "the unknown tag !include"),
        ("a: !!python/name:os.getcwd", "the unknown tag"),
        ("a: {{name}}", "a key that is not text"),
        ("a: *b", r"the alias \*b before its anchor"),
        ("a: {<<: 1}", "not a mapping"),
    ],
)
def test_what_has_no_meaning_as_json_is_refused(text, words):
    with pytest.raises(ConfigError, match=words):
        read_yaml(text.encode(), "it")
