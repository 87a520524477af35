"""What each MCP host calls things in its config, and where hosts read the same text differently.

A key that means one thing wherever it occurs is read in every file, since people copy entries
between hosts. So a `Dialect` holds only what conflicts, and the tables after it are for all hosts.
"""

from __future__ import annotations

import os
from pathlib import PurePath
from typing import NamedTuple

# The ways to write a variable. `Variables` goes by the names of the groups.
_BRACES = r"\$\{(?P<braces>[^${}]*)\}"
_DOLLAR = r"\$(?P<dollar>[A-Za-z_][A-Za-z0-9_]*)"
_OPENCODE = r"\{env:(?P<env>[^{}]+)\}|\{file:(?P<file>[^{}]+)\}"


class Dialect(NamedTuple):
    """How one host reads its config. The defaults are for a file of no known host."""

    # Patterns for the end of a path. The servers of a project's file run in that project's folder.
    project_files: tuple[str, ...] = ()
    user_files: tuple[str, ...] = ()
    # Other files, of the user and of the project, which can switch servers and tools off.
    settings_files: tuple[str, ...] = ()
    # The first of these that exists gives more values for variables.
    env_files: tuple[str, ...] = ()
    # A section that no other host uses.
    section: str | None = None
    # An entry's keys that no other host uses, to know a file by when its path does not tell.
    unique_keys: tuple[str, ...] = ()
    variables: str | None = _BRACES
    # Whether the host empties an unset `$VAR` in `env` or `headers`, which is an error here.
    empties_unset: bool = False
    # The client options that `timeout` sets, its unit in seconds, and the least that counts.
    timeout_options: tuple[str, ...] = ()
    timeout_unit: float = 1
    min_timeout: float = 0
    # The variable that tells a server its project's folder.
    folder_variable: str | None = None


# Claude Desktop and Windsurf have nothing that conflicts, and no project files.
GENERIC = Dialect()
CLAUDE_CODE = Dialect(
    project_files=(".mcp.json",),
    user_files=(".claude.json", "~/.mcp.json"),
    settings_files=(
        "~/.claude/settings.json",
        ".claude/settings.json",
        ".claude/settings.local.json",
    ),
    timeout_options=("timeout", "max_timeout"),
    timeout_unit=0.001,
    min_timeout=1,
    folder_variable="CLAUDE_PROJECT_DIR",
)
CURSOR = Dialect(project_files=(".cursor/*",), user_files=("~/.cursor/*",))
VS_CODE = Dialect(project_files=(".vscode/*", "*.code-workspace", "*devcontainer.json"))
GEMINI = Dialect(
    project_files=(".gemini/*",),
    user_files=("~/.gemini/*", "gemini-cli/settings.json", "gemini-extension.json"),
    env_files=(".gemini/.env", ".env"),
    unique_keys=("httpUrl", "includeTools", "excludeTools", "trust"),
    variables=f"{_BRACES}|{_DOLLAR}",
    empties_unset=True,
    timeout_options=("timeout", "connect_timeout"),
    timeout_unit=0.001,
)
CODEX = Dialect(project_files=(".codex/*",), user_files=("~/.codex/*",), variables=None)
ZED = Dialect(
    project_files=(".zed/*",),
    section="context_servers",
    variables=None,
    timeout_options=("timeout",),
)
OPENCODE = Dialect(
    project_files=("opencode.json", "opencode.jsonc"),
    user_files=(".config/opencode/*", "~/.opencode/*"),
    section="mcp",
    variables=_OPENCODE,
    timeout_options=("timeout", "connect_timeout"),
    timeout_unit=0.001,
)
DIALECTS = (CLAUDE_CODE, CURSOR, VS_CODE, GEMINI, CODEX, ZED, OPENCODE)
# A file in one of these belongs to the folder above.
HOST_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex", ".zed", ".opencode")

# Paths in a file.
CONTAINER_SECTION = ("customizations", "vscode", "mcp", "servers")
SECTIONS = (
    CONTAINER_SECTION,
    ("settings", "mcp", "servers"),
    ("settings", "mcp.servers"),
    ("mcpServers",),
    ("servers",),
    ("mcp", "servers"),
    ("mcp.servers",),
    ("mcp_servers",),
    ("context_servers",),
)
# VS Code keeps its inputs beside its servers.
INPUTS = (
    ("customizations", "vscode", "mcp", "inputs"),
    ("settings", "mcp", "inputs"),
    ("settings", "mcp.inputs"),
    ("inputs",),
    ("mcp", "inputs"),
    ("mcp.inputs",),
)
ALLOWED_SERVERS = (("mcp", "allowed"), ("allowMCPServers",))
DENIED_SERVERS = (
    ("mcp", "excluded"),
    ("excludeMCPServers",),
    ("disabledMcpServers",),
    ("disabledMcpjsonServers",),
)
# Lists of rules such as {"serverName": "crm"}.
ALLOWED_SERVER_RULES = "allowedMcpServers"
DENIED_SERVER_RULES = "deniedMcpServers"
# Each list's action, and what may stand before a tool's name there. `{}` is the server's name. A
# later list wins.
TOOL_RULES = {
    ("permissions", "ask"): ("ask", ("mcp__{}__",)),
    ("permissions", "deny"): ("deny", ("mcp__{}__",)),
    ("tools", "exclude"): ("deny", ("mcp_{}_", "{}__", "")),
    ("excludeTools",): ("deny", ("mcp_{}_", "{}__", "")),
}
# These are warned about: the first always, and the second where they mention the server.
SETTINGS_NOT_APPLIED = (("mcp", "serverCommand"),)
RULES_NOT_APPLIED = (("agent",),)

# Keys of an entry.
URL_KEYS = ("httpUrl", "url", "serverUrl")
ALLOWED_TOOLS_KEYS = ("includeTools", "enabled_tools")
DENIED_TOOLS_KEYS = ("excludeTools", "disabled_tools", "disabledTools")
# Each with the client option that it sets, and its unit in seconds. A later one wins.
TIMEOUT_KEYS = {
    "startup_timeout_ms": ("connect_timeout", 0.001),
    "startup_timeout_sec": ("connect_timeout", 1),
    "tool_timeout_sec": ("timeout", 1),
}
# The objects that ask for a sign-in, and the option of `OAuth` that each of their keys sets.
SIGN_IN_KEYS = ("oauth", "auth")
OAUTH_OPTIONS = {
    **dict.fromkeys(("clientId", "client_id", "CLIENT_ID"), "client_id"),
    **dict.fromkeys(("clientSecret", "client_secret", "CLIENT_SECRET"), "client_secret"),
    **dict.fromkeys(("scopes", "scope"), "scopes"),
    **dict.fromkeys(("redirectUri", "redirect_uri"), "redirect_uri"),
    **dict.fromkeys(("callbackPort", "callback_port"), "port"),
    "issuer": "issuer",
}
# These get no warning: labels, and choices about the host's own screen and model.
QUIET_KEYS = {
    *("name", "description", "comment", "icon", "version", "gallery", "source", "registry"),
    *("trust", "alwaysAllow", "autoApprove", "alwaysLoad", "supports_parallel_tool_calls"),
    *("dev", "remote", "settings", "transport", "transportType"),
}
# The keys that say whether a person approves each call, and their values for "no".
APPROVAL_KEYS = (
    "default_tools_approval_mode",
    "approval_mode",
    "require_approval",
    "requireApproval",
)
NO_APPROVAL = (False, "auto", "approve", "never")
# The keys that confine a server, and what each asks for. It must not run unconfined.
CONFINEMENTS = {
    **dict.fromkeys(("sandboxEnabled", "sandbox"), "a sandbox"),
    **dict.fromkeys(("experimental_environment", "environment_id"), "another machine"),
}
# A misspelling of one of these would let through what it was meant to rule out.
RESTRICTING_KEYS = ("disabled", "enabled", *ALLOWED_TOOLS_KEYS, *DENIED_TOOLS_KEYS)
_NO_SIGN_IN = "any sign-in goes by what the server itself declares"
# Every key that is not read is warned about. For these, the warning says what follows.
IGNORED_KEY_NOTES = {
    **dict.fromkeys(("oauth_resource", "authProviderType"), _NO_SIGN_IN),
    "required": "the other servers are used even if this one fails",
    "timeout": "its unit differs between hosts, and this file's host is unknown or has no such key",
}


def dialect_of_file(path: str) -> Dialect:
    """Return the dialect of the host that keeps its config at this absolute path."""
    for dialect in DIALECTS:
        if _matches(path, dialect.project_files + dialect.user_files):
            return dialect
    return GENERIC


def is_project_file(path: str) -> bool:
    """Whether the file is for one project, and not for all of a user's."""
    dialect = dialect_of_file(path)
    return _matches(path, dialect.project_files) and not _matches(path, dialect.user_files)


def _matches(path: str, patterns: tuple[str, ...]) -> bool:
    return any(PurePath(path).match(os.path.expanduser(pattern)) for pattern in patterns)
