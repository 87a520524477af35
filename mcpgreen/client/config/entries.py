"""Finds the servers in a config, and what the rest of the config says about them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mcpgreen.client.config import hosts
from mcpgreen.client.config.file import Toml, read_config
from mcpgreen.client.config.hosts import Host
from mcpgreen.errors import ConfigError
from mcpgreen.protocol.messages import value_at

_ENTRY_KEYS = ("command", "type", *hosts.URL_KEYS)


class Config:
    """A whole config, from the file at `path` if there is one."""

    def __init__(self, document: Any, path: str | None = None) -> None:
        here = os.getcwd()
        self.entries = _server_entries(document, path or "The config", here)
        self._as_written = dict(self.entries)
        self._document = document
        # Where the file is, and the folder that it belongs to.
        self.folder = self.workspace = here
        self.is_project = False
        self._host = hosts.ANY_HOST
        if path is not None:
            path = os.path.abspath(os.path.expanduser(path))
            self.folder, self.workspace = os.path.dirname(path), _workspace(Path(path), document)
            self.is_project = hosts.is_project_file(path)
            self._host = hosts.host_of_file(path)
        project = value_at(document, ("projects", _project_key(document, here)))
        self._unreadable: ConfigError | None = None
        self._settings = [
            {key: value for key, value in document.items() if not _is_entry(value)},
            # A project's other lists are about the servers of its .mcp.json.
            {"disabledMcpServers": value_at(project, ("disabledMcpServers",))},
            *map(self._read_settings, self._host.settings_files),
        ]
        if isinstance(document, Toml):
            self._host = hosts.CODEX
        elif self._host in (hosts.ANY_HOST, hosts.CODEX, hosts.ZED, hosts.OPENCODE):
            # The last three are known by their syntax or section. Other entries are not theirs.
            self._host = self._host_by_keys()

    def take_servers_of(self, other: Config) -> None:
        """Use the other's entries in place of these, and its settings as well as these."""
        self.entries = other.entries
        self._settings += other._settings

    def host_of(self, name: str) -> Host:
        """Return the dialect of one entry."""
        entry = self._as_written.get(name, self.entries[name])
        for host in hosts.HOSTS:
            if host.section and value_at(self._document, (host.section, name)) is entry:
                return host
        is_nested = value_at(self._document, ("mcp", "servers", name)) is entry
        if is_nested and value_at(entry, ("type",)) in ("local", "remote"):
            return hosts.OPENCODE
        return self._host

    def settings(self, *paths: tuple[str, ...]) -> list[Any]:
        """Return whatever stands at these paths, outside the entries."""
        found = (value_at(settings, path) for settings in self._settings for path in paths)
        return [value for value in found if value is not None]

    def names_at(self, path: tuple[str, ...]) -> list[str]:
        """Return the names in each list at this path."""
        return [name for found in self.settings(path) for name in names_in(found, ".".join(path))]

    def switches_off(self, name: str) -> bool:
        """Whether a list of servers rules this one out. As in Gemini, an empty list is none."""
        allowed = [each for path in hosts.ALLOWED_SERVERS for each in self.names_at(path)]
        is_denied = any(name in self.names_at(path) for path in hosts.DENIED_SERVERS)
        return is_denied or (bool(allowed) and name not in allowed) or self._rules_out(name)

    def require_consent(self, name: str) -> None:
        """Raise ConfigError if the host might not start this server, or would ask first."""
        if self._unreadable is not None:
            raise ConfigError(f"settings that may rule it out cannot be read. {self._unreadable}")
        if self._awaits_approval(name):
            raise ConfigError("the project's 'enabledMcpjsonServers' does not approve it")

    def not_applied_to(self, name: str) -> list[str]:
        """Say which settings a host would apply to this server, and we do not."""
        paths: list[tuple[str, ...]] = list(filter(self.settings, hosts.SETTINGS_NOT_APPLIED))
        # A string, at any depth, that starts with the server's name as some host writes it.
        mention = re.compile(f"'(mcp:|mcp__)?{re.escape(name)}['_:*]")
        for path in hosts.RULES_NOT_APPLIED:
            if mention.search(repr(self.settings(path))):
                paths.append(path)
        notes = [f"the rules under {'.'.join(path)!r} are not applied" for path in paths]
        if value_at(self._as_written.get(name), ("command",)) and self.settings(
            (*hosts.CONTAINER_SECTION, name)
        ):
            notes.append(
                "the dev container is not started: the server runs where this program does"
            )
        return notes

    def _rules_out(self, name: str) -> bool:
        """Apply Claude Code's rules. Raise ConfigError where one that is not by name may decide."""
        denied = self._server_rules(hosts.DENIED_SERVER_RULES)
        allowed = self._server_rules(hosts.ALLOWED_SERVER_RULES)
        if name in denied:
            return True
        if None in denied or (None in allowed and name not in allowed):
            key = hosts.DENIED_SERVER_RULES if None in denied else hosts.ALLOWED_SERVER_RULES
            raise ConfigError(f"{key} has a rule with no serverName, which cannot be applied")
        return bool(self.settings((hosts.ALLOWED_SERVER_RULES,))) and name not in allowed

    def _server_rules(self, key: str) -> list[Any]:
        """Return the server that each rule names, or None for a rule of another kind."""
        lists = [each if isinstance(each, list) else [None] for each in self.settings((key,))]
        return [value_at(rule, ("serverName",)) for rules in lists for rule in rules]

    def _awaits_approval(self, name: str) -> bool:
        """Whether the project records what Claude Code may start unasked, and leaves this out."""
        lists = self.settings(("enabledMcpjsonServers",))
        switches = self.settings(("enableAllProjectMcpServers",))
        if not (self._host is hosts.CLAUDE_CODE and self.is_project and (lists or switches)):
            return False
        is_listed = any(isinstance(names, list) and name in names for names in lists)
        return not is_listed and switches[-1:] != [True]

    def _host_by_keys(self) -> Host:
        entries = [entry for entry in self.entries.values() if isinstance(entry, Mapping)]
        for host in hosts.HOSTS:
            if any(key in entry for entry in entries for key in host.own_keys):
                # The guess may be wrong. So a timeout of 60 is not taken for milliseconds, and
                # "pa$word" is not taken for a variable that is unset.
                return host._replace(least_timeout=1, empties_unset=False, env_files=())
        return hosts.ANY_HOST

    def _read_settings(self, name: str) -> Any:
        project = self.workspace if self.is_project else os.getcwd()
        path = os.path.join(project, os.path.expanduser(name))
        try:
            settings = read_config(path) if os.path.exists(path) else None
        except ConfigError as error:
            self._unreadable = error
            return None
        if self.is_project:
            return settings
        # Their lists of servers are about those of a project's file.
        return {"permissions": value_at(settings, ("permissions",))}


def _server_entries(config: Any, source: str, folder: str) -> dict[str, Any]:
    """Return the raw entries by name, from whichever section a host keeps them in."""
    if not isinstance(config, Mapping):
        raise ConfigError(f"{source} should hold an object with the servers by name.")
    paths = [*hosts.SECTIONS, ("projects", _project_key(config, folder), "mcpServers")]
    # Other hosts keep settings under "mcp", and opencode its servers.
    values = list(mcp.values()) if isinstance(mcp := config.get("mcp"), Mapping) else []
    if any(map(_is_entry, values)) or (values and all(map(_is_switch, values))):
        paths.append(("mcp",))
    sections = [(path, found) for path in paths if (found := value_at(config, path)) is not None]
    sections = [(path, found) for path, found in sections if not _is_entry(found)]
    if not sections:
        if _is_entry(config):
            raise ConfigError(f'{source} holds one server with no name. Put it in "mcpServers".')
        if config and not any(map(_is_entry, config.values())):
            wanted = "mcp_servers" if isinstance(config, Toml) else "mcpServers"
            near = nearest(wanted, [key for key in config if key != wanted])
            raise ConfigError(
                f'{source} has no "{wanted}", and no servers at its top level '
                "or in another host's section." + (f' Is "{near}" a misspelling?' if near else "")
            )
        sections = [((), {k: v for k, v in config.items() if isinstance(v, Mapping)})]
    entries: dict[str, Any] = {}
    for path, section in sections:
        if not isinstance(section, Mapping):
            raise ConfigError(f"In {source}, {'.'.join(path)} should be an object.")
        if path and path[0] in getattr(config, "ambiguous", ()):
            raise ConfigError(f"{source} has {path[0]} twice. Merge the two.")
        repeated = getattr(section if path else config, "ambiguous", ())
        for name, entry in section.items():
            if path != ("mcp",) or _is_entry(entry) or _is_switch(entry):
                entries[name] = ConfigError("it is defined twice") if name in repeated else entry
    return entries


def names_in(value: Any, where: str) -> list[str]:
    """Read a list of names. A malformed one fails its server, as it may have ruled things out."""
    names = [value] if isinstance(value, str) else value or []
    if not (isinstance(names, (list, tuple)) and all(isinstance(name, str) for name in names)):
        raise ConfigError(f"{where} should be a list of names")
    return list(names)


def nearest(key: Any, known: Iterable[Any]) -> str | None:
    """Return the known key that is spelt almost the same, if there is one."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(str(key)[:80], map(str, known), 1, 0.75)), None)


def _workspace(path: Path, document: Any) -> str:
    """Return the folder that the file at this absolute path belongs to."""
    if path.match(".devcontainer/devcontainer.json"):
        return str(path.parents[1])
    if path.match(".devcontainer/*/devcontainer.json"):
        return str(path.parents[2])
    folders = document.get("folders") if path.suffix == ".code-workspace" else None
    if isinstance(folders, list) and folders and (first := value_at(folders[0], ("path",))):
        return os.path.normpath(path.parent / str(first))
    return str(path.parents[1] if path.parent.name in hosts.HOST_FOLDERS else path.parent)


def _project_key(config: Any, folder: str) -> str:
    """Claude Code files a project under its folder, or under the root of its repository."""
    projects = value_at(config, ("projects",))
    if not isinstance(projects, Mapping) or folder in projects:
        return folder
    roots = (str(each) for each in (Path(folder), *Path(folder).parents))
    return next((root for root in roots if os.path.exists(os.path.join(root, ".git"))), folder)


def _is_switch(value: Any) -> bool:
    """In opencode, an entry may only switch a server that another file defines."""
    return value_at(value, ("enabled",)) is not None


def _is_entry(value: Any) -> bool:
    return isinstance(value, Mapping) and (
        any(isinstance(value.get(key), str) for key in _ENTRY_KEYS)
        or isinstance(value.get("command"), list)
    )
