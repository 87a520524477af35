"""The Toolbox, in a loop with the real `openai` and `anthropic` packages."""

import datetime
import enum
import functools
import json
import threading
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Optional, Union

import anthropic
import openai
import pytest

from mcpgreen import (
    Audio,
    Client,
    ClientManager,
    EmbeddedResource,
    Field,
    Image,
    ResourceLink,
    Server,
    Toolbox,
    ToolResult,
)
from tests.client.toolbox.providers import Provider
from tests.support import KITCHEN, ROOT, SERVE
from tests.support.web import scripted_site
from tests.test_docs import BLOCK

APIS = ["openai", "openai-responses", "anthropic"]


def converse(client, api, calls, strict=False):
    """Run a whole loop, as the manual writes it, and return what the provider was given."""
    toolbox, messages = Toolbox(client, api, strict), [{"role": "user", "content": "Go."}]
    with scripted_site(provider := Provider(calls)) as site:
        kind = anthropic.Anthropic if api == "anthropic" else openai.OpenAI
        with kind(api_key="none", base_url=site.url, max_retries=0) as llm:
            while True:
                request = {"model": "any", "tools": toolbox.definitions()}
                if api == "openai":
                    said = (
                        llm.chat.completions.create(messages=messages, **request).choices[0].message
                    )
                    turn, made = [said], said.tool_calls
                elif api == "anthropic":
                    made = llm.messages.create(messages=messages, max_tokens=9, **request).content
                    turn = [{"role": "assistant", "content": made}]
                else:
                    turn = made = llm.responses.create(input=messages, **request).output
                if not (results := toolbox.run(made)):
                    return provider
                messages += [*turn, *results]


@pytest.mark.parametrize("api", APIS)
def test_names_are_made_legal_and_mapped_back(server, connect, api):
    own = ["a.b", "a_b", "crm.find", "x" * 100, "x" * 101]
    for name in own:
        server.tool(name=name)(functools.partial(lambda word: word, name))
    schema = {
        "type": "object",
        "properties": {"filter[a]": {"type": "string"}},
        "required": ["filter[a]"],
    }
    server.tool(name="odd", input_schema=schema)(lambda **given: json.dumps(given))
    server.tool(name="for_the_page", visibility=["app"])(lambda: 1)
    client = connect(server)
    *legal, _ = converse(client, api, []).tools
    assert legal[1:3] == ["a_b", "crm_find"]
    odd = ("odd", {"filter_a_" if api == "anthropic" else "filter[a]": "1"})
    results = converse(client, api, [*((name, {}) for name in legal), odd]).results
    assert list(results.values()) == [*own, '{"filter[a]": "1"}']


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Line:
    sku: Annotated[str, Field(min_length=2)]
    count: int = 1
    colour: Colour = Colour.RED


@dataclass
class Tree:
    children: list["Tree"]


def order(
    lines: list[Line],
    note: Optional[str] = "none",
    mode: Literal["fast", "slow"] = "slow",
    due: Union[datetime.date, int] = 0,
    limit: Annotated[int, Field(ge=1)] = 5,
):
    return repr((lines[0].count, lines[0].colour.value, note, mode, due, limit))


def free_form(options: dict[str, int], anything: Any = None):
    return options["a"]


def grow(tree: Tree):
    return len(tree.children)


@pytest.mark.parametrize("api", APIS)
def test_strict_mode_keeps_what_is_optional(server, connect, api):
    for fn in (order, free_form, grow):
        server.tool(fn)
    given = {"lines": [{"sku": "AB"}]}
    if api != "anthropic":
        given["lines"][0].update(count=None, colour=None)
        given.update(note=None, mode=None, due=None, limit=None)
    calls = [
        ("order", given),
        ("free_form", {"options": {"a": 3}}),
        ("grow", {"tree": {"children": []}}),
    ]
    provider = converse(connect(server), api, calls, strict=True)
    # Only `note` takes null itself.
    note = given.get("note", "none")
    assert list(provider.results.values()) == [f"(1, 'red', {note!r}, 'slow', 0, 5)", "3", "0"]
    assert [is_strict for _, is_strict in provider.tools.values()] == [True, False, False]
    assert "minLength: 2" in json.dumps(provider.tools["order"][0])


def test_a_null_that_the_tool_takes_is_passed_on(server, connect):
    schema = {"type": "object", "properties": {"due": {"type": ["string", "null"]}}}
    server.tool(name="clear", input_schema=schema)(lambda **given: json.dumps(given))
    provider = converse(connect(server), "openai", [("clear", {"due": None})], strict=True)
    assert provider.results == {"c0": '{"due": null}'}


@pytest.mark.peers
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_the_tools_of_servers_that_are_not_ours(peer, tmp_path, api, strict):
    def entry(name, *args):
        return {
            "command": str(peer(name) / f"node_modules/.bin/mcp-server-{name}"),
            "args": [*args],
        }

    config = {
        "all of it": entry("everything"),
        "files": entry("filesystem", str(tmp_path)),
        "kitchen": {"command": SERVE[0], "args": [*SERVE[1:], str(KITCHEN)]},
    }
    with ClientManager({"mcpServers": config}, shutdown_grace=0.2) as servers:
        calls = [("all_of_it__echo", {"message": "hi"}), ("all_of_it__get-tiny-image", {})]
        provider = converse(servers, api, calls, strict)
    assert provider.results["c0"] == "Echo: hi"
    assert len(provider.attached) == 1
    assert (sum(is_strict for _, is_strict in provider.tools.values()) > 10) == strict


@pytest.mark.parametrize("api", APIS)
def test_no_content_is_dropped(server, connect, api):
    blocks = [
        Image(b"png"),
        Image(b"<svg/>", "image/svg+xml"),
        Audio(b"12345"),
        EmbeddedResource("app://notes", "Buy tea."),
        EmbeddedResource("app://bill", b"%PDF", "application/pdf"),
        ResourceLink("app://more", "More", description="The rest"),
    ]
    server.tool(name="mixed")(lambda: blocks)
    server.tool(name="blank")(lambda: "")
    server.tool(name="data")(lambda: ToolResult(structured_content={"é": 1}))
    provider = converse(connect(server), api, [("mixed", {}), ("blank", {}), ("data", {})])
    mixed, blank, data = provider.results.values()
    for words in (
        "6 bytes of image/svg+xml",
        "5 bytes of audio/wav",
        "Buy tea.",
        "app://more; The rest",
    ):
        assert words in mixed
    assert (blank, data) == ("The tool gave no content.", '{"é":1}')
    image, pdf = map(json.dumps, provider.attached)
    assert "cG5n" in image and "JVBERg==" in pdf


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@pytest.mark.parametrize("api", APIS)
def test_calls_run_together_and_failures_are_messages(server, connect, api):
    together = threading.Barrier(3, timeout=10)
    server.tool(name="meet")(lambda: together.wait() >= 0)
    server.tool(name="crash")(lambda: 1 / 0)
    server.tool(order)
    bad = [("meat", {}), ("order", '{"lines": ['), ("order", "[]"), ("order", {}), ("crash", "")]
    results = list(converse(connect(server), api, [("meet", {})] * 3 + bad).results.values())
    assert results[:3] == ["true"] * 3
    expected = ["Did you mean meet?", "not valid JSON", "JSON object", "lines", "Internal error"]
    for result, words in zip(results[3:], expected):
        assert result.startswith("Error:") and words in result


def test_a_server_that_cannot_start_is_a_message_too():
    call = {"id": "1", "type": "function", "function": {"name": "x", "arguments": "{}"}}
    (message,) = Toolbox(Client.stdio("no-such-program"), "openai").run([call])
    assert message["tool_call_id"] == "1"
    assert "no-such-program" in message["content"]


def test_mistakes_of_the_programmer_raise(server, connect):
    with pytest.raises(ValueError, match="openai, openai-responses, anthropic"):
        Toolbox(connect(server), "gemini")
    with pytest.raises(TypeError, match=r"message\.content"):
        Toolbox(connect(server), "anthropic").run({"role": "assistant", "content": []})


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_the_manuals_loops(server, connect, api):
    exec(BLOCK.search((ROOT / "docs/toolbox.md").read_text())[3], loops := {})
    server.tool(name="one")(lambda: 1)
    kind = anthropic.Anthropic if api == "anthropic" else openai.OpenAI
    with (
        scripted_site(provider := Provider([("one", {})])) as site,
        kind(api_key="none", base_url=site.url) as llm,
    ):
        assert loops[f"ask_{api}"](llm, "any", connect(server), "Go.") == "done"
    assert provider.results == {"c0": "1"}


@pytest.mark.parametrize("api", APIS)
def test_an_error_keeps_its_image(server, connect, api):
    server.tool(name="shot")(lambda: ToolResult([Image(b"png")], is_error=True))
    provider = converse(connect(server), api, [("shot", {})])
    assert provider.results["c0"].startswith("Error:") and len(provider.attached) == 1


def test_a_null_is_judged_by_the_choice_that_its_tag_names(server, connect):
    def choice(tag, kind):
        properties = {"tag": {"const": tag}, "due": {"type": kind}}
        return {"type": "object", "properties": properties, "required": ["tag"]}

    edit = {"anyOf": [choice("keep", "string"), choice("clear", ["string", "null"])]}
    schema = {"type": "object", "properties": {"edit": edit}, "required": ["edit"]}
    server.tool(name="edit", input_schema=schema)(lambda edit: json.dumps(edit))
    calls = [("edit", {"edit": {"tag": tag, "due": None}}) for tag in ("keep", "clear")]
    results = converse(connect(server), "openai", calls, strict=True).results
    assert list(results.values()) == ['{"tag": "keep"}', '{"tag": "clear", "due": null}']


def test_a_default_is_not_taken_for_a_schema(server, connect):
    properties = {"a": {"default": {"type": "array"}}, "default": {"type": "array"}}
    schema = {"type": "object", "properties": properties}
    server.tool(name="odd", input_schema=schema)(lambda **given: "")
    ((given, _),) = converse(connect(server), "openai", [("odd", {})]).tools.values()
    assert given["properties"] == {**properties, "default": {"type": "array", "items": {}}}


def test_a_wrong_argument_that_leads_into_an_endless_union_is_an_error_result(server, connect):
    # Strict mode never looks at the `items` of a string.
    schema = {
        "type": "object",
        "properties": {"word": {"type": "string", "items": {"$ref": "#/$defs/loop"}}},
        "$defs": {"loop": {"anyOf": [{"$ref": "#/$defs/loop"}]}},
    }
    server.tool(lambda **arguments: "Done.", name="say", input_schema=schema)
    toolbox = Toolbox(connect(server), "anthropic", strict=True)
    [message] = toolbox.run(
        [{"type": "tool_use", "id": "1", "name": "say", "input": {"word": [1]}}]
    )
    assert message["content"][0]["is_error"]


def test_definitions_follow_the_server_and_not_what_a_caller_did_to_earlier_ones(connect):
    server = Server("shop")
    server.tool(lambda price: 1, name="sell", description="Sell.")
    toolbox = Toolbox(connect(server), "anthropic")
    toolbox.definitions()[0]["input_schema"]["properties"].clear()
    assert list(toolbox.definitions()[0]["input_schema"]["properties"]) == ["price"]
    del server.tools["sell"]
    server.tool(lambda cost: 1, name="sell", description="Sell.")
    assert list(toolbox.definitions()[0]["input_schema"]["properties"]) == ["cost"]
