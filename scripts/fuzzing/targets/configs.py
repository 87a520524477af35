"""Every dialect of config file, its variables and its tool filters, as far as making each client.

Nothing is started or connected to. An input is a file's path, a newline, and its contents.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any

from fuzzing import faults
from fuzzing.seeds import line
from mcpgreen import ClientManager, ConfigError, RpcError
from mcpgreen.client import manager
from mcpgreen.client.config import file, helper
from mcpgreen.rpc.extension import ExtensionRequest

SECRET = "hunter2-hunter2"
HOME = Path.cwd().resolve()
PROJECT = HOME / "project"
URL = "https://me:${TOKEN}@example.test:8443/mcp?key=${env:TOKEN}"
FILES = {
    ".mcp.json": {
        "mcpServers": {
            "a": {"command": "~/x", "args": ["${HOME}", 1.5, "${A:-b}", "${K}"], "env": {"K": 1}},
            "b": {"type": "http", "url": URL, "headersHelper": "helper", "timeout": 5000},
        },
        "permissions": {"deny": ["mcp__a__drop_*", "mcp__b"], "ask": ["mcp__a__x"]},
        "disabledMcpjsonServers": ["c"],
        "enabledMcpjsonServers": ["a"],
    },
    ".claude.json": {
        "projects": {
            str(PROJECT): {"mcpServers": {"a": {"command": "x"}}, "disabledMcpServers": ["b"]}
        },
        "mcpServers": {"b": {"type": "sse", "url": URL, "headers": {"K": "Bearer ${TOKEN}"}}},
    },
    ".vscode/mcp.json": {
        "inputs": [{"id": "t", "type": "promptString", "default": "${userHome}", "password": True}],
        "servers": {
            "a": {
                "command": "${workspaceFolder}${/}x",
                "args": ["${input:t}", "${FROM_FILE}"],
                "envFile": "${workspaceFolder}/.env",
                "cwd": "sub",
                "sandboxEnabled": True,
            },
            "b": {"type": "own", "options": {"n": [1, 2.5, "${file:../.env}"]}},
        },
    },
    "a.code-workspace": {
        "folders": [{"path": "."}],
        "settings": {"mcp": {"servers": {"a": {"command": "x y", "tools": ["x"], "arg": 1}}}},
    },
    ".devcontainer/devcontainer.json": {
        "customizations": {
            "vscode": {"mcp": {"servers": {"a": {"command": "x", "args": ["${A:0:3}"]}}}}
        }
    },
    ".cursor/mcp.json": {"a": {"serverUrl": URL, "disabledTools": ["x"], "disabled": "false"}},
    ".gemini/settings.json": {
        "mcpServers": {
            "a": {"httpUrl": URL, "headers": {"K": "$TOKEN"}, "includeTools": ["x(y)", "drop_all"]},
            "b": {
                "command": "x",
                "args": ["$UNSET", "$FROM_FILE"],
                "excludeTools": "x",
                "timeout": 600,
            },
        },
        "mcp": {"allowed": ["a", "b"], "excluded": ["c"]},
        "tools": {"exclude": ["mcp_a_dr?p*"]},
    },
    ".zed/settings.json": {
        "context_server_timeout": 5,
        "context_servers": {
            "a": {"command": {"path": "x", "args": ["y"], "env": {"K": "v"}}, "enabled": True},
            "b": {"source": "extension", "settings": {}},
        },
    },
    "opencode.json": {
        "mcp": {
            "a": {"type": "local", "command": ["x", "{env:TOKEN}"], "environment": {"K": "v"}},
            "b": {"type": "remote", "url": "http://[::1]/", "headers": {"K": "{file:token}"}},
            "c": {"enabled": False},
        },
        "tools": {"a_*": False, "a_x": True},
        "permission": {"b_*": "ask", "a_drop_all": {"*": "deny"}},
    },
    "codex.json": {
        "mcp_servers": {
            "a": {"command": "x", "env_vars": ["TOKEN", {"name": "HOME", "source": "local"}]},
            "b": {
                "url": "http://example.test/",
                "bearer_token_env_var": "TOKEN",
                "env_http_headers": {"K": "TOKEN"},
                "tool_timeout_sec": 1.5,
                "enabled_tools": ["x"],
            },
        }
    },
}
TOML = b"""model = "m"
[mcp_servers.a]
command = "x"
args = ["y", 3.10, 0x1f]
env = { K = "v", WHEN = 2026-01-31 }
startup_timeout_ms = 2_000
disabled_tools = ['x']
[mcp_servers."b c"]
url = "https://example.test/"
http_headers.K = "v"
tool_timeout_sec = 1e3
"""
COMMENTED = b"""// comment
{"mcp": {"servers": {"a": {"command": "x", "args": ["/* no comment */", "\\"",],},
/* more */ "b": {"type": "own", "n": -1e2, "disabled": 0}}}}"""
TEXTS = [
    *((path, line(document)) for path, document in FILES.items()),
    (".codex/config.toml", TOML),
    ("settings.json", COMMENTED),
    ("settings.json", COMMENTED.decode().encode("utf-16")),
]
PATHS = {path.encode(): PROJECT / path for path, _ in TEXTS}


def open_inside(path: str, mode: str) -> Any:
    """Open a file for the package, if it is in the temporary folder."""
    if not Path(os.path.abspath(path)).is_relative_to(HOME):
        raise PermissionError(13, "Outside the fuzzer's folder")
    return open(path, mode)


class Unused:
    """A custom transport that is never opened."""

    read = write = close = None


def config(data: bytes) -> None:
    """Only ConfigError escapes, it is raised on purpose, and it does not show a password."""
    name, _, text = data.partition(b"\n")
    path = PATHS.get(name, PROJECT / "settings.json")
    path.write_bytes(text)
    if name == b".mcp.json":
        (PROJECT / ".claude/settings.json").write_bytes(text)
    try:
        clients = ClientManager.from_file(path, inputs={})
    except ConfigError:
        return
    clients.register_transport("own", lambda entry: Unused())
    for client in map(clients.client, clients.names):
        reason = str(client.last_error)
        # A type and a path are shown, whatever variable they came from.
        assert SECRET not in reason or "its type" in reason or "Cannot read" in reason, reason
        for extension in client._callbacks.extensions.added:
            filter_agrees(extension)


def filter_agrees(tool_filter: Any) -> None:
    """A filter refuses just the tools that it hides."""
    tools, called = [{"name": name} for name in ("x", "drop_all", "a.b [c]")], []
    listed = tool_filter.wrap(ExtensionRequest("tools/list", {}, None), lambda: {"tools": tools})
    for tool in tools:
        with contextlib.suppress(RpcError):
            tool_filter.wrap(ExtensionRequest("tools/call", tool, None), dict)
            called.append(tool)
    assert called == listed["tools"]


def helper_output(data: bytes) -> None:
    """What a headersHelper prints is refused, or is fit to send."""
    with contextlib.suppress(ConfigError):
        for name, value in helper._headers_in(data).items():
            assert (name + value).replace("\t", "").isprintable() and ":" not in name


for folder in (*(path.parent for path in PATHS.values()), PROJECT / ".claude", PROJECT / ".git"):
    folder.mkdir(parents=True, exist_ok=True)
(PROJECT / ".env").write_text("FROM_FILE='a b'\n")
(PROJECT / "token").write_text("t\n")
os.chdir(PROJECT)
os.environ.clear()
os.environ.update(HOME=str(HOME), TOKEN=SECRET)
file.open = open_inside
manager._unusable_client = faults.noting_causes(
    manager._unusable_client, ConfigError, ValueError, RecursionError
)

CHECKS = {
    config: [b"%b\n%b" % (path.encode(), text) for path, text in TEXTS],
    helper_output: [line({"Authorization": "Bearer t", "X-Tenant": "a\tb"})],
}
