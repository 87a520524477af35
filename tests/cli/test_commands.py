import json
import os
import select
import subprocess
import sys

import pytest

from mcpgreen import Client
from tests.support import KITCHEN, PATIENCE, SERVE, SERVERS, run, write

ODD = ["--", sys.executable, SERVERS / "odd.py"]


def mcpgreen(*arguments, **options):
    return run("mcpgreen", *arguments, **options)


def test_new_writes_a_server_and_refuses_to_overwrite(tmp_path):
    assert mcpgreen("new", "fresh", cwd=tmp_path).returncode == 0
    assert mcpgreen("call", "fresh.py", "echo", "text=7", cwd=tmp_path).stdout == "7\n"
    assert mcpgreen("check", "fresh.py", "--strict", cwd=tmp_path).returncode == 0
    template = write(tmp_path / "template", "# {{ name }} {other}")
    refused = mcpgreen("new", "fresh", "--template", template, cwd=tmp_path)
    assert (refused.returncode, "--force" in refused.stderr) == (1, True)
    assert "echo" in (tmp_path / "fresh.py").read_text()
    mcpgreen("new", "fresh", "--template", template, "--force", cwd=tmp_path)
    assert (tmp_path / "fresh.py").read_text() == "# fresh {other}"
    mcpgreen("new", "email", cwd=tmp_path)
    assert mcpgreen("call", "email.py", "echo", "text=7", cwd=tmp_path).stdout == "7\n"
    assert mcpgreen("new", 'a"b', cwd=tmp_path).returncode == 2


@pytest.mark.parametrize("target", ["sub/tools.py", "sub.tools"])
def test_config_works_from_any_directory_with_an_empty_path(tmp_path, target):
    write(tmp_path / "constants.py", "ANSWER = 42")
    write(tmp_path / "sub/tools.py", "from constants import ANSWER\ndef answer(): return ANSWER")
    printed = mcpgreen(
        "config", "--page-size", "9", target, "--expose", "--name", "mine", cwd=tmp_path
    ).stdout
    entry = json.loads(printed)["mcpServers"]["mine"]
    assert os.path.isabs(entry["command"])
    with Client.stdio(entry["command"], entry["args"], env={"PATH": ""}, cwd="/") as client:
        assert client.call_tool("answer").text == "42"
    assert mcpgreen("config", f"no{target}", cwd=tmp_path).returncode == 2


def test_list_is_a_table_or_json():
    rows = [" ".join(line.split()) for line in mcpgreen("list", KITCHEN).stdout.splitlines()]
    assert rows[0].startswith("kitchen 1.2.3 (MCP ")
    for row in ("add a [b] Add two numbers.", "note://today Today's note.", "TEMPLATE DESCRIPTION"):
        assert row in rows
    assert json.loads(mcpgreen("list", KITCHEN, "--json").stdout)["prompts"][0]["name"] == "recipe"


def test_each_way_of_naming_a_server(tmp_path):
    entry = {"command": SERVE[0], "args": [*SERVE[1:], str(KITCHEN)]}
    config = write(tmp_path / "config.json", json.dumps({"mcpServers": {"k": entry}}))
    assert mcpgreen("call", "--config", config, "k", "add", "a=1", "b=2").stdout == "3\n"
    assert mcpgreen("call", "add", "a=1", "--", *SERVE, KITCHEN, "--debug").stdout == "1\n"
    missing = mcpgreen("list", "missing.py")
    assert (missing.returncode, "There is no file" in missing.stderr) == (1, True)
    assert [mcpgreen(*words).returncode for words in ([], ["dance"], ["call"])] == [2, 2, 2]


def test_call():
    assert mcpgreen("call", KITCHEN, "regional", "region=007=x").stdout == "007=x\n"
    assert mcpgreen("call", KITCHEN, "echo", 'value:={"a": 1}').stdout == '{"a":1}\n'
    assert "[image/png, 7 bytes" in mcpgreen("call", KITCHEN, "blocks").stdout
    printed = json.loads(mcpgreen("call", KITCHEN, "point", "x=1", "--json").stdout)
    assert printed["structuredContent"] == {"x": 1, "y": -1}
    failed = mcpgreen("call", KITCHEN, "fail", "kind=tool")
    assert (failed.returncode, failed.stdout) == (1, "No such dish.\n")
    assert "KeyError at kitchen" in mcpgreen("call", KITCHEN, "fail", "kind=bug").stderr
    assert "Traceback" in mcpgreen("call", KITCHEN, "fail", "kind=bug", "--debug").stderr
    assert mcpgreen("call", "string", "--expose", "capwords", "s=a b").stdout == "A B\n"
    assert mcpgreen("call", KITCHEN, "order").returncode == 1


def test_read():
    assert mcpgreen("read", KITCHEN, "note://today").stdout == "sunny\n"
    assert subprocess.check_output(["mcpgreen", "read", KITCHEN, "note://logo"]) == b"\x89PNG"
    assert mcpgreen("read", KITCHEN, "note://never").returncode == 1


def on_a_terminal(arguments, dialogue, **env):
    """Type each reply when its prompt appears, and return all that was shown."""
    keyboard, terminal = os.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    screen, seen = "", 0
    with subprocess.Popen(
        ["mcpgreen", *arguments], env={**os.environ, **env}, **streams
    ) as command:
        for prompt, reply in dialogue:
            while prompt not in screen[seen:]:
                assert select.select([keyboard], [], [], PATIENCE)[0], screen
                screen += os.read(keyboard, 4096).decode()
            seen = screen.index(prompt, seen) + len(prompt)
            os.write(keyboard, reply.encode())
        assert command.wait(PATIENCE) == 0
    os.close(keyboard)
    os.close(terminal)
    return screen


def test_call_shows_progress_and_asks_a_form_on_a_terminal():
    bar = on_a_terminal(["call", KITCHEN, "count", "steps=[1,2]"], [("counted", "")])
    assert "[############            ]  50% at 1" in bar
    dialogue = [
        ("dish (one of soup, pie): ", "cake\n"),
        ("dish (one of soup, pie): ", "pie\n"),
        ("count (integer) [1]: ", "\n"),
        ("Send this answer?", "\n"),
        ("sure (y/n): ", "y\n"),
        ("Send this answer?", "y\n"),
        ('"sure":true', ""),
    ]
    assert '"count":1' in on_a_terminal(["call", KITCHEN, "order"], dialogue)


def test_a_url_is_shown_whole_and_opened_only_when_asked(tmp_path):
    opened = tmp_path / "opened"
    browser = write(tmp_path / "browser", f'#!/bin/sh\necho "$1" > {opened}\n')
    browser.chmod(0o755)
    pay = ["call", KITCHEN, "pay"]
    screen = on_a_terminal(pay, [("[y/N]", "\n"), ("decline", "")], BROWSER=str(browser))
    assert "URL:  https://pay.example.com/42" in screen
    assert "Host: pay.example.com" in screen
    assert not opened.exists()
    on_a_terminal(pay, [("[y/N]", "y\n"), ("Enter", "\n"), ("accept", "")], BROWSER=str(browser))
    assert opened.read_text() == "https://pay.example.com/42\n"


def test_a_server_cannot_send_escape_sequences_to_the_terminal():
    screen = on_a_terminal(["call", KITCHEN, "regional", "region=\x1b[2Jgone"], [("gone", "")])
    assert "\x1b" not in screen


def test_check_reports_each_fault_with_its_remedy():
    def tool(name, **schema):
        fields = {"type": "object", "properties": {}, **schema}
        return {"name": name, "description": "Does things.", "inputSchema": fields}

    tools = [
        tool("has space"),
        tool("twice"),
        tool("twice"),
        {**tool("mute"), "description": ""},
        tool("stringy", type="string"),
        tool("listy", properties={"a": {"type": "array"}}),
        tool("nullable", properties={"a": {"anyOf": [{"type": "string"}, {"type": "null"}]}}),
    ]
    pages = "pages=" + json.dumps({"first": {"tools": tools}})
    done = mcpgreen("check", "--json", *ODD, "banner", "delay=3.1", "lingering", pages)
    findings = json.loads(done.stdout)["findings"]
    assert done.returncode == 1
    assert all(finding["remedy"] for finding in findings)
    expected = ["Welcome to odd", "Slow start", "2 tools", "'has space'", "no description"]
    expected += ["'stringy'", "no items", "anyOf with null", "will not exit"]
    assert len(findings) == len(expected)
    for words, finding in zip(expected, findings):
        assert words in finding["problem"]


def test_check_passes_a_sound_server_and_fails_one_that_will_not_start():
    assert mcpgreen("check", *ODD).returncode == 0
    dead = mcpgreen("check", "--", sys.executable, "-c", "raise SystemExit('no database')")
    assert (dead.returncode, "no database" in dead.stdout) == (1, True)
