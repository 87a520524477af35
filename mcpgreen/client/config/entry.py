"""Turns one server's entry into the arguments, options and tool filter of its `Client`.

`ClientManager` calls the methods that the entry's transport needs, and then `check_spelling` and
`warnings`. The messages here are clauses, which it puts after the server's name.
"""

from __future__ import annotations

import math
import os
import shutil
from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Callable

from mcpgreen.client.config import hosts
from mcpgreen.client.config.document import Config, closest_key, names_in
from mcpgreen.client.config.file import Number, duplicate_keys, read_env_file
from mcpgreen.client.config.toolfilter import Rule, ToolFilter, rules_for
from mcpgreen.client.config.variables import Inputs, Lookup, Variables
from mcpgreen.errors import ConfigError
from mcpgreen.protocol.codec import Json

if TYPE_CHECKING:
    from mcpgreen.client.auth.oauth import OAuth

_HTTP_TYPES = ("http", "streamable-http", "streamable_http", "streamablehttp")
_COMMENT_MARKS = ("_", "$", "/", "#")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class ServerEntry:
    """One server's settings. Its methods may raise ConfigError, which never quotes a value.

    It notes each key that it reads, so that `warnings` can name all the others.
    """

    def __init__(self, config: Config, name: str, inputs: Inputs) -> None:
        raw = config.entries[name]
        if isinstance(raw, ConfigError):
            raise raw
        if not isinstance(raw, Mapping):
            raise ConfigError("its entry should be an object")
        _check_no_duplicates(raw, "it")
        self._config = config
        self._name = name
        self._dialect = config.dialect_of(name)
        nested = raw.get("command")
        if self._dialect is hosts.ZED and isinstance(nested, Mapping):
            # Zed also takes a command as an object, with `path`, `args` and `env`.
            _check_no_duplicates(nested, "command")
            raw = {**raw, **nested, "command": nested.get("path"), "path": None}
        self._raw = raw
        self._read_keys: set[str] = set()
        self._warnings: list[str] = []
        self._variables = Variables(
            self._dialect, config.workspace, config.folder, inputs, self._warnings.append
        )
        # Where the host would start the server. None is the working directory.
        self.project = config.workspace if config.is_project else None

    @property
    def disabled(self) -> bool:
        """Whether the server is switched off, by its own keys or by the config's settings."""
        is_disabled = self._boolean("disabled", default=False)
        is_enabled = self._boolean("enabled", default=True)
        return is_disabled or not is_enabled or self._config.disables(self._name)

    def check_no_sandbox(self) -> None:
        """Raise ConfigError if the server is meant to run in a sandbox, or somewhere else."""
        for key, place in hosts.CONFINEMENTS.items():
            if self._get(key) not in (None, False, "", "local", {}):
                raise ConfigError(
                    f"{key} asks for {place}, which mcpgreen does not provide. "
                    "Remove it to run the server here, with all of your rights"
                )

    def check_spelling(self) -> None:
        """Raise ConfigError for a key that seems meant to rule something out. Call it last."""
        for key in self._unread_keys():
            near = closest_key(key, self._read_keys)
            if near in hosts.RESTRICTING_KEYS and self._raw[key] not in (None, "", [], {}):
                raise ConfigError(f"{key!r:.80} is not a known key. The nearest is {near!r}")

    @property
    def type(self) -> str:
        """The transport: as given, or else what a `command` or a `url` implies."""
        if self._get("type"):
            name = self._text(self._raw["type"], "type")
            return "http" if name.lower() in _HTTP_TYPES else name
        if self._raw.get("command"):
            return "stdio"
        if any(self._raw.get(key) for key in hosts.URL_KEYS):
            return "http"
        if self._dialect is hosts.ZED:
            raise ConfigError("it comes from a Zed extension, so it has no command or url")
        raise ConfigError("it has neither a command nor a url")

    def stdio_arguments(self) -> Json:
        """Return the arguments for `Client.stdio`."""
        command = self._get("command")
        if not command:
            raise ConfigError("it has no command")
        words = command if isinstance(command, (list, tuple)) else [command]
        argv = [self._path(word, "command") for word in words]
        argv += [self._path(arg, f"args[{index}]") for index, arg in enumerate(self._list("args"))]
        env = {**self._implied_env, **self._passed_env()}
        for key in ("environment", "env"):
            for name, value in self._table(key).items():
                env[name] = self._path(value, f"{key}.{name}", self._implied_env.get)
        cwd = self._get("cwd")
        cwd = os.path.join(self.project or "", self._path(cwd, "cwd")) if cwd else None
        if " " in argv[0] and not (
            os.path.exists(os.path.join(cwd or self.project or "", argv[0]))
            or shutil.which(argv[0], path=env.get("PATH"))
        ):
            self._warnings.append(
                "'command' has a space and names no file: put arguments in 'args'"
            )
        return {"command": argv[0], "args": argv[1:], "env": env, "cwd": cwd}

    def http_arguments(self) -> Json:
        """Return the arguments for `Client.http` or `Client.sse`."""
        keys = [key for key in hosts.URL_KEYS if self._raw.get(key)]
        if not keys:
            raise ConfigError("it has no url")
        url = self._text(self._get(keys[0]), keys[0]).strip()
        headers = {
            name: self._text(value, f"{table}.{name}")
            for table in ("http_headers", "headers")
            for name, value in self._table(table).items()
        }
        for name, variable in self._table("env_http_headers").items():
            value = os.environ.get(str(variable))
            if value is None:
                raise ConfigError(
                    f"env_http_headers.{name} names a variable that is not set. To send no such "
                    "header, set it to nothing"
                )
            if value:
                headers[name] = value
        variable = self._get("bearer_token_env_var")
        token = os.environ.get(str(variable), "").strip() if variable else None
        if token == "":
            # The name is not shown, since people put the token itself here by mistake.
            raise ConfigError("bearer_token_env_var names a variable that is not set")
        return {"url": url, "headers": headers, "auth": token}

    def sign_in(self) -> OAuth | None:
        """Return an OAuth, if the entry has settings for one."""
        tables = [{"scopes": self._get("scopes")}] if self._raw.get("scopes") else []
        for key in hosts.SIGN_IN_KEYS:
            if isinstance(self._raw.get(key), (Mapping, bool)) and self._get(key) is not False:
                tables.append({} if self._raw[key] is True else self._table(key))
        given = {key: value for table in tables for key, value in table.items()}
        if not tables or given.pop("enabled", True) is False:
            return None
        options: Json = {}
        for key, value in given.items():
            if key not in hosts.OAUTH_OPTIONS:
                self._warnings.append(f"{key!r:.80} in its sign-in settings is ignored")
                continue
            words = value if isinstance(value, (list, tuple)) else [value]
            text = " ".join(self._text(word, key) for word in words)
            if text:
                options[hosts.OAUTH_OPTIONS[key]] = text
        if "port" in options:
            options.setdefault("redirect_uri", f"http://localhost:{options.pop('port')}/callback")
        from mcpgreen.client.auth.oauth import OAuth
        from mcpgreen.client.auth.stores import default_path

        return OAuth(store=default_path(), **options)

    def headers_helper(self) -> str | None:
        """Return the shell command that prints more headers, if there is one."""
        command = self._get("headersHelper") or self._get("http_headers_helper")
        if command and not isinstance(command, str):
            raise ConfigError("headersHelper should be a string")
        return command or None

    def timeouts(self) -> dict[str, float]:
        """Return the client's timeout options that the entry sets, in seconds."""
        found: dict[str, float | None] = {}
        dialect = self._dialect
        if dialect.timeout_options:
            defaults = self._config.settings(("context_server_timeout",)) or [None]
            given = self._get("timeout") or defaults[0]
            seconds = self._seconds(given, "timeout", dialect.timeout_unit, dialect.min_timeout)
            found = dict.fromkeys(dialect.timeout_options, seconds)
        for key, (option, unit) in hosts.TIMEOUT_KEYS.items():
            found[option] = self._seconds(self._get(key), key, unit) or found.get(option)
        return {option: seconds for option, seconds in found.items() if seconds}

    def tool_filter(self, approve: Callable[[str, str, Any], Any] | None) -> ToolFilter | None:
        """Return the extension that applies the lists of tools, if they limit any tool."""
        # A custom transport has read `tools` already, and may mean something else by it.
        tools = None if "tools" in self._read_keys else self._get("tools")
        # GitHub Copilot writes a list of the allowed tools there, and Codex an object.
        listed = ["*"] if tools is None or isinstance(tools, Mapping) else names_in(tools, "tools")
        only = None if "*" in listed else set(listed)
        for key in hosts.ALLOWED_TOOLS_KEYS:
            if self._get(key) is not None:
                # Gemini lets a name be followed by brackets.
                names = {name.partition("(")[0] for name in names_in(self._raw[key], key)}
                only = names if only is None else only & names
        rules = self._approval_rules(tools) + rules_for(self._config, self._name)
        for key in hosts.DENIED_TOOLS_KEYS:
            for name in names_in(self._get(key), key):
                # A manager and a gateway list it under the server's name.
                rules += [Rule(name), Rule(name.removeprefix(f"{self._name}__"))]
        actions = {rule.action for rule in rules}
        if "ask" in actions and approve is None:
            self._warnings.append(
                "the tools that need approval are left out: there is nobody to ask"
            )
        if only is None and actions.isdisjoint(("ask", "deny")):
            return None
        return ToolFilter(only, rules, None if approve is None else partial(approve, self._name))

    def expanded(self) -> Any:
        """Return the whole entry with its variables filled in, for a custom transport."""
        self._read_keys.update(self._raw)
        return self._expand_all(self._raw, "its entry")

    def warnings(self) -> list[str]:
        """Say what a host would do differently. Call it last, once every used key has been read."""
        for key in self._unread_keys():
            value = self._raw[key]
            reason = hosts.IGNORED_KEY_NOTES.get(key)
            is_off = value is False and (reason or key in hosts.SIGN_IN_KEYS)
            if value in (None, "", [], {}) or is_off:
                continue
            near = closest_key(key, self._read_keys)
            if near and not reason:
                reason = f"the nearest known key is {near!r}"
            self._warnings.append(f"{key!r:.80} is ignored" + (f": {reason}" if reason else ""))
        return list(dict.fromkeys(self._warnings + self._config.warnings_for(self._name)))

    def _unread_keys(self) -> list[str]:
        """Return the keys that nothing has read, but for labels and comments."""
        return [
            key
            for key in self._raw
            if key not in self._read_keys
            and key not in hosts.QUIET_KEYS
            and not str(key).startswith(_COMMENT_MARKS)
        ]

    def _approval_rules(self, tools: Any) -> list[Rule]:
        """Read the server's approval mode, and those that Codex keeps under `tools`."""
        by_tool = tools if isinstance(tools, Mapping) else {}
        if not all(isinstance(settings, Mapping) for settings in by_tool.values()):
            raise ConfigError("tools should be a list of names, or hold an object for each")
        modes = [("*", self._get(key)) for key in hosts.APPROVAL_KEYS]
        modes += [(name, settings.get("approval_mode")) for name, settings in by_tool.items()]
        rules = [
            Rule(name, "allow" if mode in hosts.NO_APPROVAL else "ask")
            for name, mode in modes
            if mode is not None
        ]
        return rules + [Rule(name) for name in by_tool if by_tool[name].get("enabled") is False]

    @cached_property
    def _implied_env(self) -> dict[str, str]:
        """The variables that the host would set, and those of `envFile`."""
        env = {}
        if self._dialect.folder_variable:
            env[self._dialect.folder_variable] = self.project or os.getcwd()
        if self._get("envFile"):
            path = self._path(self._raw["envFile"], "envFile", lambda name: None)
            env.update(read_env_file(os.path.join(self.project or self._config.folder, path)))
        return env

    def _passed_env(self) -> dict[str, str]:
        """Return those of our own variables that Codex's `env_vars` lets through."""
        env = {}
        for item in self._list("env_vars"):
            fields = item if isinstance(item, Mapping) else {"name": item}
            name = str(fields.get("name"))
            if fields.get("source") not in (None, "local"):
                self._warnings.append("a remote variable in 'env_vars' is ignored")
            elif name in os.environ:
                env[name] = os.environ[name]
        return env

    def _own_variable(self, name: str) -> str | None:
        """Return a variable that the entry itself gives its server, or None."""
        if name not in self._table("env"):
            return self._implied_env.get(name)
        return self._path(self._raw["env"][name], f"env.{name}", self._implied_env.get)

    def _seconds(self, given: Any, key: str, unit: float, least: float = 0) -> float | None:
        """Convert a timeout from its `unit`. One that cannot be used gives None, and a warning."""
        if given is None:
            return None
        try:
            seconds = float(str(given)) * unit
        except ValueError:
            seconds = math.nan
        if 0 < seconds < math.inf and seconds >= least:
            return seconds
        self._warnings.append(f"{key!r} is ignored: it is too small, or is not a number")
        return None

    def _expand_all(self, value: Any, where: str) -> Any:
        if isinstance(value, Mapping):
            return {key: self._expand_all(item, str(key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._expand_all(item, where) for item in value]
        if isinstance(value, Number):
            return int(value) if value.lstrip("-").isdigit() else float(value)
        return self._text(value, where) if isinstance(value, str) else value

    def _get(self, key: str) -> Any:
        """Return a key's value, or None, and note that the key is known."""
        self._read_keys.add(key)
        return self._raw.get(key)

    def _boolean(self, key: str, default: bool) -> bool:
        given = self._get(key)
        value = default if given is None else _BOOLEANS.get(str(given).lower())
        if value is None:
            raise ConfigError(f"{key} should be true or false")
        return value

    def _list(self, key: str) -> list[Any]:
        items = self._get(key)
        if isinstance(items, (list, tuple)):
            return list(items)
        if items is not None:
            self._wrong_shape(key, "a list")
        return []

    def _table(self, key: str) -> Json:
        """Return the members of an object, less those that are null."""
        table = self._get(key) or {}
        if not isinstance(table, Mapping):
            self._wrong_shape(key, "an object")
            return {}
        _check_no_duplicates(table, key)
        return {name: value for name, value in table.items() if value is not None}

    def _wrong_shape(self, key: str, wanted: str) -> None:
        if key in ("args", "env", "headers"):
            raise ConfigError(f"{key} should be {wanted}")
        # The others belong to one host, and may mean something else in another's file.
        self._warnings.append(f"{key!r} is ignored: it should be {wanted}")

    def _path(self, value: Any, where: str, own: Lookup | None = None) -> str:
        """Do as `_text`, and also expand a leading `~`."""
        text = self._text(value, where, own)
        return os.path.expanduser(text) if text == "~" or text.startswith("~/") else text

    def _text(self, value: Any, where: str, own: Lookup | None = None) -> str:
        """Return a scalar as text, with its variables filled in. `where` names it in errors."""
        if isinstance(value, bool):
            return "true" if value else "false"
        if not isinstance(value, (str, int, float, os.PathLike)):
            raise ConfigError(f"{where} should be a string")
        return self._variables.expand(str(value), where, own or self._own_variable)


def _check_no_duplicates(table: Mapping[str, Any], where: str) -> None:
    if duplicate_keys(table):
        raise ConfigError(f"{where} has {min(duplicate_keys(table))} twice")
