"""A whole config: the *entries*, one for each server, and the *settings* around them.

Settings can switch servers and tools off. Some hosts keep more of them in other files.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mcpgreen.client.config import hosts
from mcpgreen.client.config.file import Toml, duplicate_keys, read_config
from mcpgreen.errors import ConfigError
from mcpgreen.protocol.messages import value_at

_ENTRY_KEYS = ("command", "type", *hosts.URL_KEYS)


class Config:
    """A parsed `document`, from the file at `path` if there is one. Raises ConfigError.

    `entries` holds each server's entry as it was written, or a ConfigError for one that is
    defined twice. `folder` holds the file, and `workspace` is the folder that it belongs to.
    """

    def __init__(self, document: Any, path: str | None = None) -> None:
        here = os.getcwd()
        self.entries = _server_entries(document, path or "The config", here)
        self._as_written = dict(self.entries)
        self._document = document
        self.folder = self.workspace = here
        self.is_project = False
        self._dialect = hosts.GENERIC
        if path is not None:
            path = os.path.abspath(os.path.expanduser(path))
            self.folder = os.path.dirname(path)
            self.workspace = _workspace(Path(path), document)
            self.is_project = hosts.is_project_file(path)
            self._dialect = hosts.dialect_of_file(path)
        project = value_at(document, ("projects", _project_key(document, here)))
        self._settings_error: ConfigError | None = None
        self._settings = [
            {key: value for key, value in document.items() if not _is_entry(value)},
            # A project's other lists are about the servers of its .mcp.json.
            {"disabledMcpServers": value_at(project, ("disabledMcpServers",))},
            *map(self._read_settings, self._dialect.settings_files),
        ]
        if isinstance(document, Toml):
            self._dialect = hosts.CODEX
        elif self._dialect in (hosts.GENERIC, hosts.CODEX, hosts.ZED, hosts.OPENCODE):
            # The last three are known by their syntax or section. Other entries are not theirs.
            self._dialect = self._dialect_by_keys()

    def replace_entries(self, other: Config) -> None:
        """Replace the entries with those of `other`, and add its settings."""
        self.entries = other.entries
        self._settings += other._settings

    def dialect_of(self, name: str) -> hosts.Dialect:
        """Return the dialect of one entry."""
        entry = self._as_written.get(name, self.entries[name])
        for dialect in hosts.DIALECTS:
            if dialect.section and value_at(self._document, (dialect.section, name)) is entry:
                return dialect
        is_nested = value_at(self._document, ("mcp", "servers", name)) is entry
        if is_nested and value_at(entry, ("type",)) in ("local", "remote"):
            return hosts.OPENCODE
        return self._dialect

    def settings(self, *paths: tuple[str, ...]) -> list[Any]:
        """Return every value that the settings have at any of these paths."""
        found = (value_at(settings, path) for settings in self._settings for path in paths)
        return [value for value in found if value is not None]

    def names_at(self, path: tuple[str, ...]) -> list[str]:
        """Return the names in every list that the settings have at this path."""
        return [name for found in self.settings(path) for name in names_in(found, ".".join(path))]

    def disables(self, name: str) -> bool:
        """Whether the settings disable a server. As in Gemini, an empty allow-list is ignored."""
        allowed = [each for path in hosts.ALLOWED_SERVERS for each in self.names_at(path)]
        is_denied = any(name in self.names_at(path) for path in hosts.DENIED_SERVERS)
        return (
            is_denied or (bool(allowed) and name not in allowed) or self._is_denied_by_rules(name)
        )

    def check_allowed_to_start(self, name: str) -> None:
        """Raise ConfigError if the host might not start this server, or would ask first."""
        if self._settings_error is not None:
            raise ConfigError(
                f"settings that may rule it out cannot be read. {self._settings_error}"
            )
        if self._awaits_approval(name):
            raise ConfigError("the project's 'enabledMcpjsonServers' does not approve it")

    def warnings_for(self, name: str) -> list[str]:
        """Return a warning for each setting that a host would apply to this server, unlike us."""
        paths: list[tuple[str, ...]] = list(filter(self.settings, hosts.SETTINGS_NOT_APPLIED))
        # A string, at any depth, that starts with the server's name as some host writes it.
        mention = re.compile(f"'(mcp:|mcp__)?{re.escape(name)}['_:*]")
        paths += [p for p in hosts.RULES_NOT_APPLIED if mention.search(repr(self.settings(p)))]
        warnings = [f"the rules under {'.'.join(path)!r} are not applied" for path in paths]
        if self.settings((*hosts.CONTAINER_SECTION, name, "command")):
            warnings.append(
                "the dev container is not started: the server runs where this program does"
            )
        return warnings

    def _is_denied_by_rules(self, name: str) -> bool:
        """Whether Claude Code's rules for servers deny this one.

        Raises ConfigError if that may depend on a rule which does not go by the server's name.
        """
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
        """Whether the project lists the servers that Claude Code may start, and not this one."""
        lists = self.settings(("enabledMcpjsonServers",))
        switches = self.settings(("enableAllProjectMcpServers",))
        if not (self._dialect is hosts.CLAUDE_CODE and self.is_project and (lists or switches)):
            return False
        is_listed = any(isinstance(names, list) and name in names for names in lists)
        return not is_listed and switches[-1:] != [True]

    def _dialect_by_keys(self) -> hosts.Dialect:
        """Guess the dialect from a key of the entries that only one host uses."""
        entries = [entry for entry in self.entries.values() if isinstance(entry, Mapping)]
        for dialect in hosts.DIALECTS:
            if any(key in entry for entry in entries for key in dialect.unique_keys):
                # The guess may be wrong. So a timeout of 60 is not taken for milliseconds, and
                # "pa$word" is not taken for a variable that is unset.
                return dialect._replace(min_timeout=1, empties_unset=False, env_files=())
        return hosts.GENERIC

    def _read_settings(self, name: str) -> Any:
        """Read one of the host's other files of settings. An error is kept until it matters."""
        project = self.workspace if self.is_project else os.getcwd()
        path = os.path.join(project, os.path.expanduser(name))
        try:
            settings = read_config(path) if os.path.exists(path) else None
        except ConfigError as error:
            self._settings_error = error
            return None
        if self.is_project:
            return settings
        # Their lists of servers are about those of a project's file.
        return {"permissions": value_at(settings, ("permissions",))}


def _server_entries(config: Any, source: str, folder: str) -> dict[str, Any]:
    """Return the raw entries by name, from every section. `source` names the config in errors."""
    if not isinstance(config, Mapping):
        raise ConfigError(f"{source} should hold an object with the servers by name.")
    sections = _sections(config, folder)
    if not sections:
        _check_top_level(config, source)
        sections[()] = {key: value for key, value in config.items() if isinstance(value, Mapping)}
    entries: dict[str, Any] = {}
    for path, section in sections.items():
        if not isinstance(section, Mapping):
            raise ConfigError(f"In {source}, {'.'.join(path)} should be an object.")
        if path and path[0] in duplicate_keys(config):
            raise ConfigError(f"{source} has {path[0]} twice. Merge the two.")
        repeated = duplicate_keys(section if path else config)
        for name, entry in section.items():
            if path != ("mcp",) or _is_entry(entry) or _is_switch(entry):
                entries[name] = ConfigError("it is defined twice") if name in repeated else entry
    return entries


def _sections(config: Mapping[str, Any], folder: str) -> dict[tuple[str, ...], Any]:
    """Return each section that some host keeps servers in, by its path."""
    paths = [*hosts.SECTIONS, ("projects", _project_key(config, folder), "mcpServers")]
    # Other hosts keep settings under "mcp", and opencode its servers.
    values = config["mcp"].values() if isinstance(config.get("mcp"), Mapping) else ()
    if any(map(_is_entry, values)) or (values and all(map(_is_switch, values))):
        paths.append(("mcp",))
    found = {path: value_at(config, path) for path in paths}
    # A server at the top level may have a section's name.
    return {path: each for path, each in found.items() if each is not None and not _is_entry(each)}


def _check_top_level(config: Mapping[str, Any], source: str) -> None:
    """Raise ConfigError unless a config with no section is empty, or holds servers by name."""
    if _is_entry(config):
        raise ConfigError(f'{source} holds one server with no name. Put it in "mcpServers".')
    if config and not any(map(_is_entry, config.values())):
        wanted = "mcp_servers" if isinstance(config, Toml) else "mcpServers"
        near = closest_key(wanted, [key for key in config if key != wanted])
        raise ConfigError(
            f'{source} has no "{wanted}", and no servers at its top level '
            "or in another host's section." + (f' Is "{near}" a misspelling?' if near else "")
        )


def names_in(value: Any, where: str) -> list[str]:
    """Read a list of names, or one name. Anything else raises, as it may be meant to deny."""
    names = [value] if isinstance(value, str) else value or []
    if not (isinstance(names, (list, tuple)) and all(isinstance(name, str) for name in names)):
        raise ConfigError(f"{where} should be a list of names")
    return list(names)


def closest_key(key: Any, known: Iterable[Any]) -> str | None:
    """Return the known key that is spelt almost the same, if there is one."""
    from difflib import get_close_matches

    matches = get_close_matches(str(key)[:80], map(str, known), n=1, cutoff=0.75)
    return matches[0] if matches else None


def _workspace(path: Path, document: Any) -> str:
    """Return the folder that the file at this absolute path belongs to."""
    if path.match(".devcontainer/devcontainer.json"):
        return str(path.parents[1])
    if path.match(".devcontainer/*/devcontainer.json"):
        return str(path.parents[2])
    folders = document.get("folders") if path.suffix == ".code-workspace" else None
    if isinstance(folders, list) and folders and value_at(folders[0], ("path",)):
        return os.path.normpath(path.parent / str(folders[0]["path"]))
    return str(path.parents[1] if path.parent.name in hosts.HOST_FOLDERS else path.parent)


def _project_key(config: Any, folder: str) -> str:
    """Return Claude Code's key for the project in `folder`: that, or its repository's root."""
    projects = value_at(config, ("projects",))
    if isinstance(projects, Mapping) and folder not in projects:
        for root in (Path(folder), *Path(folder).parents):
            if os.path.exists(root / ".git"):
                return str(root)
    return folder


def _is_switch(value: Any) -> bool:
    """Whether this is an opencode entry that only enables or disables another file's server."""
    return value_at(value, ("enabled",)) is not None


def _is_entry(value: Any) -> bool:
    """Whether a value looks like one server's entry."""
    return isinstance(value, Mapping) and (
        any(isinstance(value.get(key), str) for key in _ENTRY_KEYS)
        or isinstance(value.get("command"), list)
    )
