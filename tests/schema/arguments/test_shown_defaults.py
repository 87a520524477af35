"""Which defaults a schema shows, by the name of their argument."""

import dataclasses

import pytest

from mcpgreen import Tool

PLAIN = "max_tokens author sort_key passengers keyword key_size bypass monkey tokenizer authority"
SECRET = (
    "password passwd db_pass mypass pwd api_key apiKey key key_hex hmackey signing_key token "
    "accessToken auth basic_auth pin credentials client_secret secret_id secretvalue salt dsn "
    "github_tokens openai_keys key_material keyphrase authcode basicauth userpin pass_for_db "
    "storage_key author_password"
)


def shown_default(name):
    options = dataclasses.make_dataclass("Options", [(name, str, "abc123")])

    def tool(given):
        pass

    tool.__annotations__ = {"given": options}
    return Tool(tool).input_schema["properties"]["given"]["properties"][name].get("default")


@pytest.mark.parametrize("name", PLAIN.split())
def test_a_name_that_only_resembles_a_secrets_has_its_default_shown(name):
    assert shown_default(name) == "abc123"


@pytest.mark.parametrize("name", SECRET.split())
def test_a_secrets_default_is_not(name):
    assert shown_default(name) is None


def test_a_functions_own_arguments_are_judged_so_too():
    def ask(max_tokens: int = 256, api_key: str = "abc123"):
        pass

    properties = Tool(ask).input_schema["properties"]
    assert [each.get("default") for each in properties.values()] == [256, None]
