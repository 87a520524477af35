"""`check` does not pass a server that has lost something, and can see behind a search."""

import json
import sys

import pytest

from tests.support import SERVERS, run, write

YAML = """
    openapi: 3.0.3
    paths:
      /a: {get: {summary: Lost}}
      /a:
        get:
          summary: Kept
          parameters: [{name: n, in: query, required: yes, schema: {enum: [yes, no]}}]
"""
JSON = '{"openapi": "3.0.3", "paths": {"/a": {"get": {}, "get": {"summary": "Kept"}}}}'
NOWHERE = ["--base-url", "http://127.0.0.1:9"]


def problems(*arguments):
    done = run("mcpgreen", "check", "--json", "--strict", *arguments)
    return " ".join(each["problem"] for each in json.loads(done.stdout)["findings"])


def listed(*arguments):
    return json.loads(run("mcpgreen", "list", "--json", *arguments).stdout)["tools"]


@pytest.mark.parametrize(
    ("name", "text"), [("a.yaml", YAML), ("a.json", JSON)], ids=["yaml", "json"]
)
def test_an_operation_that_a_repeated_key_has_lost(tmp_path, name, text):
    assert "has it twice" in problems("--openapi", write(tmp_path / name, text), *NOWHERE)


def test_yes_is_true_only_where_nothing_else_makes_sense(tmp_path):
    (tool,) = listed("--openapi", write(tmp_path / "a.yaml", YAML), *NOWHERE)
    schema = tool["inputSchema"]
    assert (schema["required"], schema["properties"]["n"]["enum"]) == (["n"], ["yes", "no"])


def test_an_upstream_that_is_stuck(tmp_path):
    stuck = {"command": sys.executable, "args": [str(SERVERS / "odd.py"), "mute"]}
    config = write(tmp_path / "mcp.json", json.dumps({"mcpServers": {"stuck": stuck}}))
    serve = ["mcpgreen-serve", "--mount-config", config, "--mount-timeout", "0.2"]
    assert "Going on without 'stuck'" in problems("--", *serve)


def test_the_tools_behind_a_search(tmp_path):
    document = {"openapi": "3.1.0", "paths": {f"/{n}": {"get": {}} for n in range(50)}}
    flags = ["--openapi", write(tmp_path / "a.json", json.dumps(document)), *NOWHERE]
    assert "--no-search" in run("mcpgreen", "check", *flags).stdout
    assert "tools: 50." in run("mcpgreen", "check", "--no-search", *flags).stdout
