import json
import os
import sys

import pytest

from mcpgreen import ClientManager, ConfigError, Status
from tests.support import KITCHEN, SERVE, SERVERS, STATELESS
from tests.support.wire import CheckedPipes

ODD = str(SERVERS / "odd.py")
ENTRY = {"command": sys.executable, "args": [ODD, "café //x /*y*/ ,]"], "alwaysAllow": ["a"]}
PLAIN = json.dumps({"mcpServers": {"odd": ENTRY}}, indent=2, ensure_ascii=False)


@pytest.fixture
def load(tmp_path, stack):
    def load(contents, name="config.json"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return stack.enter_context(ClientManager.from_file(path))

    return load


def facts(manager, server="odd"):
    return manager.call_tool(f"{server}__facts").structured_content


@pytest.mark.parametrize(
    "contents",
    [
        PLAIN,
        PLAIN.replace("mcpServers", "servers"),
        PLAIN.replace("mcpServers", "mcp_servers"),
        PLAIN.replace("mcpServers", "mcp.servers"),
        json.dumps({"editor.tabSize": 2, "mcp": {"inputs": [], "servers": {"odd": ENTRY}}}),
        json.dumps({"odd": ENTRY, "$schema": "https://example.com"}),
        json.dumps({"projects": {os.getcwd(): {"mcpServers": {"odd": ENTRY}}}}),
        '// top\n/* "a",\n block */' + PLAIN.replace("\n    }", ', // a "quote\n    },/**/'),
        PLAIN.replace("\n", "\r\n"),
        ("// top\n" + PLAIN).replace("\n", "\r"),
        PLAIN.replace("  ", "\u00a0\t"),
        *[
            PLAIN.encode(name)
            for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
        ],
    ],
    ids=range(16),
)
def test_a_file_gives_the_same_result_however_it_was_saved(load, contents):
    manager = load(contents)
    assert manager.names == ["odd"]
    assert facts(manager)["argv"] == ENTRY["args"][1:]


def test_numbers_home_and_variables(load, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SET", "${NOT_AGAIN}")
    monkeypatch.setenv("EMPTY", "")
    args = [ODD, 8080, "~/a", "a~", "${SET}", "x${env:SET}", "${UNSET:-a:b}", "${EMPTY:-c}", "$SET"]
    entry = {
        **ENTRY,
        "args": [*args, "${workspaceFolder}"],
        "cwd": "~",
        "env": {"V": 1, "ON": True},
    }
    text = json.dumps({"servers": {"odd": entry}}).replace('"V": 1', '"V": 3.10')
    seen = facts(load(text, ".vscode/mcp.json"))
    home = str(tmp_path)
    assert seen["argv"] == [
        *["8080", f"{home}/a", "a~", "${NOT_AGAIN}", "x${NOT_AGAIN}", "a:b", "c", "$SET", home]
    ]
    assert (seen["env"]["V"], seen["env"]["ON"]) == ("3.10", "true")
    assert os.path.samefile(seen["cwd"], home)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ('/* a\nb */ {\n  "a": 1 "b": 2}', r"config\.json, line 3, column 10"),
        ('{"a": "C:\\Users"}', "line 1, column 10.*backslash"),
        ("{“a”: 1}", "column 2.*straight double quotes"),
        ('{"a": 1} /* open', "line 1, column 10"),
        ("{,}", "column 2"),
        ("[1, ,]", "column [35]"),
        ("/* " * 100_000, "line 1, column 1"),
        (PLAIN.encode("cp1252"), "line 7.*not UTF-8"),
        ("", "empty"),
        ("// nothing yet\n", "empty"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "should hold an object"),
        ('{"mcpServers": []}', "mcpServers should be an object"),
        ('{"theme": "dark"}', 'no "mcpServers"'),
        ('{"command": "npx"}', "one server with no name"),
    ],
    ids=range(15),
)
def test_a_bad_file_names_the_cause(load, contents, words):
    with pytest.raises(ConfigError, match=words):
        load(contents)


def test_a_missing_file():
    with pytest.raises(ConfigError, match="No such file"):
        ClientManager.from_file("/no/such.json")


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("3", "should be an object"),
        ("{}", "neither a command nor a url"),
        ('{"command": "a", "args": "-y b"}', "args should be a list"),
        ('{"command": "a", "env": {"KEY": ["hunter2"]}}', r"env\.KEY should be a string"),
        ('{"command": "a", "env": {"KEY": "hunter2${UNSET}"}}', "variable UNSET, which is not set"),
        ('{"command": "a", "args": ["${input:key}"]}', "only an editor"),
        ('{"command": "a", "command": "b"}', "command twice"),
        ('{"command": "a"}, "bad": {"command": "b"}', "defined twice"),
        ('{"type": "ws", "url": "ws://127.0.0.1"}', "type 'ws'"),
        ('{"url": "hunter2"}', "starts with http"),
        ('{"url": "http://127.0.0.1", "headers": {"Key": "hunter2\\nx"}}', "value of Key"),
    ],
)
def test_a_bad_entry_is_named_and_fails_that_server_only(load, entry, words):
    manager = load(f'{{"mcpServers": {{"bad": {entry}, "odd": {json.dumps(ENTRY)}}}}}')
    clients = manager.connect_all()
    assert (clients["bad"].status, clients["odd"].status) == (Status.ERROR, Status.CONNECTED)
    with pytest.raises(ConfigError, match=f"'bad'.*{words}") as caught:
        manager.call_tool("bad__anything")
    assert "hunter2" not in str(caught.value)


def test_a_disabled_entry_is_left_alone():
    manager = ClientManager({"off": {"command": "${UNSET}", "disabled": True}})
    assert manager.connect_all()["off"].status is Status.DISABLED
    assert manager.tools() == []


def test_a_registered_transport_gets_its_entry():
    entries = []
    with ClientManager({"mine": {"type": "pipes", "port": 80, "home": "${HOME}"}}) as manager:
        transport = CheckedPipes([*SERVE, KITCHEN], STATELESS)
        manager.register_transport("pipes", lambda entry: entries.append(entry) or transport)
        assert manager.call_tool("mine__add", {"a": 1}).text == "1"
    assert entries == [{"type": "pipes", "port": 80, "home": os.environ["HOME"]}]


def test_a_subclass_of_str_is_text_to_a_registered_transport():
    class Quoted(str):
        """As a YAML reader may give."""

    entries = []
    with ClientManager({"mine": {"type": "pipes", "key": Quoted("a"), "pin": Quoted("07")}}) as m:
        transport = CheckedPipes([*SERVE, KITCHEN], STATELESS)
        m.register_transport("pipes", lambda entry: entries.append(entry) or transport)
        assert m.call_tool("mine__add", {"a": 1}).text == "1"
    assert entries == [{"type": "pipes", "key": "a", "pin": "07"}]
