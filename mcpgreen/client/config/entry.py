"""Turns one server's entry into what a Client needs."""

from __future__ import annotations

import math
import os
import shutil
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, Callable

from mcpgreen.client.config import hosts
from mcpgreen.client.config.entries import Config, names_in, nearest
from mcpgreen.client.config.file import Number, read_env_file
from mcpgreen.client.config.inputs import Inputs
from mcpgreen.client.config.toolfilter import Rule, ToolFilter, rules_for
from mcpgreen.client.config.variables import Lookup, Variables, getenv
from mcpgreen.errors import ConfigError
from mcpgreen.protocol.codec import Json

_HTTP_TYPES = ("http", "streamable-http", "streamable_http", "streamablehttp")
_COMMENT_MARKS = ("_", "$", "/", "#")
_TRUTH = {"true": True, "1": True, "false": False, "0": False, "none": False}


class Entry:
    """One server's settings. Its methods may raise ConfigError, which never quotes a value.

    It notes each key that it reads, so that `warnings` can name all the others.
    """

    def __init__(self, config: Config, name: str, workspace: str, inputs: Inputs) -> None:
        raw = config.entries[name]
        if isinstance(raw, ConfigError):
            raise raw
        if not isinstance(raw, Mapping):
            raise ConfigError("its entry should be an object")
        _check_no_repeats(raw, "it")
        self._config, self._name, self._host = config, name, config.host_of(name)
        if self._host is hosts.ZED and isinstance(nested := raw.get("command"), Mapping):
            # Zed's older form.
            _check_no_repeats(nested, "command")
            raw = {**raw, **nested, "command": nested.get("path"), "path": None}
        self._raw = raw
        self._read: set[str] = set()
        self._notes: list[str] = []
        self._variables = Variables(
            self._host, workspace, config.folder, inputs, self._notes.append
        )
        # Where the host would start the server. None is the working directory.
        self.project = workspace if config.is_project else None

    @property
    def disabled(self) -> bool:
        """Whether it is switched off, by its own keys or by a list of servers."""
        disabled = _TRUTH.get(str(self._get("disabled")).lower())
        if disabled is None:
            raise ConfigError("disabled should be true or false")
        given = self._get("enabled")
        enabled = True if given is None else _TRUTH.get(str(given).lower())
        if enabled is None:
            raise ConfigError("enabled should be true or false")
        return disabled or enabled is False or self._config.switches_off(self._name)

    def require_unconfined(self) -> None:
        """Raise ConfigError if the server is meant to run in a sandbox, or somewhere else."""
        for key, place in hosts.CONFINEMENTS.items():
            if self._get(key) not in (None, False, "", "local", {}):
                raise ConfigError(
                    f"{key} asks for {place}, which mcpgreen does not provide. "
                    "Remove it to run the server here, with all of your rights"
                )

    def check_spelling(self) -> None:
        """Raise ConfigError for a key that seems meant to rule something out. Call it last."""
        for key in self._unread():
            near = nearest(key, self._read)
            if near in hosts.RESTRICTING_KEYS and self._raw[key] not in (None, "", [], {}):
                raise ConfigError(f"{key!r:.80} is not a known key. The nearest is {near!r}")

    @property
    def type(self) -> str:
        """The transport: as given, or else what a `command` or a `url` implies."""
        if given := self._get("type"):
            name = self._text(given, "type")
            return "http" if name.lower() in _HTTP_TYPES else name
        if self._raw.get("command"):
            return "stdio"
        if any(self._raw.get(key) for key in hosts.URL_KEYS):
            return "http"
        if self._host is hosts.ZED:
            raise ConfigError("it comes from a Zed extension, so it has no command or url")
        raise ConfigError("it has neither a command nor a url")

    def stdio_arguments(self) -> Json:
        """Return the arguments for `Client.stdio`."""
        command, args = self._get("command"), self._list("args")
        if not command:
            raise ConfigError("it has no command")
        words = command if isinstance(command, (list, tuple)) else [command]
        argv = [self._path(word, "command") for word in words]
        argv += [self._path(arg, f"args[{index}]") for index, arg in enumerate(args)]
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
            self._notes.append("'command' has a space and names no file: put arguments in 'args'")
        return {"command": argv[0], "args": argv[1:], "env": env, "cwd": cwd}

    def http_arguments(self) -> Json:
        """Return the arguments for `Client.http` or `Client.sse`."""
        key = next((key for key in hosts.URL_KEYS if self._raw.get(key)), None)
        if key is None:
            raise ConfigError("it has no url")
        url = self._text(self._get(key), key).strip()
        headers = {
            name: self._text(value, f"{table}.{name}")
            for table in ("http_headers", "headers")
            for name, value in self._table(table).items()
        }
        for name, variable in self._table("env_http_headers").items():
            value = getenv(str(variable))
            if value is None:
                raise ConfigError(
                    f"env_http_headers.{name} names a variable that is not set. To send no such "
                    "header, set it to nothing"
                )
            if value:
                headers[name] = value
        token = None
        if variable := self._get("bearer_token_env_var"):
            token = (getenv(str(variable)) or "").strip()
            if not token:
                # The name is not shown, since people put the token itself here by mistake.
                raise ConfigError("bearer_token_env_var names a variable that is not set")
        return {"url": url, "headers": headers, "auth": token}

    def sign_in(self) -> Any:
        """Return an OAuth, if the entry has settings for one."""
        given: Json = {"scopes": self._get("scopes")} if self._raw.get("scopes") else {}
        is_wanted = bool(given)
        for key in hosts.SIGN_IN_KEYS:
            if isinstance(self._raw.get(key), (Mapping, bool)) and self._get(key) is not False:
                given.update({} if self._raw[key] is True else self._table(key))
                is_wanted = True
        if not is_wanted or given.pop("enabled", True) is False:
            return None
        options: Json = {}
        for key, value in given.items():
            if key not in hosts.OAUTH_OPTIONS:
                self._notes.append(f"{key!r:.80} in its sign-in settings is ignored")
                continue
            words = value if isinstance(value, (list, tuple)) else [value]
            if text := " ".join(self._text(word, key) for word in words):
                options[hosts.OAUTH_OPTIONS[key]] = text
        if port := options.pop("port", None):
            options.setdefault("redirect_uri", f"http://localhost:{port}/callback")
        from mcpgreen.client.auth.person import OAuth
        from mcpgreen.client.auth.stores import default_path

        return OAuth(store=default_path(), **options)

    def headers_helper(self) -> str | None:
        """Return the shell command that prints more headers, if there is one."""
        command = self._get("headersHelper") or self._get("http_headers_helper")
        if command and not isinstance(command, str):
            raise ConfigError("headersHelper should be a string")
        return command or None

    def timeouts(self) -> dict[str, float]:
        """Return the client options that it sets, in seconds."""
        found, host = {}, self._host
        if host.timeout_sets:
            defaults = self._config.settings(("context_server_timeout",))
            given = self._get("timeout") or next(iter(defaults), None)
            if seconds := self._seconds(given, "timeout", host.timeout_unit, host.least_timeout):
                found = dict.fromkeys(host.timeout_sets, seconds)
        for key, (option, unit) in hosts.TIMEOUT_KEYS.items():
            if seconds := self._seconds(self._get(key), key, unit):
                found[option] = seconds
        return found

    def tool_filter(self, approve: Callable[[str, str, Any], Any] | None) -> ToolFilter | None:
        """Return the extension that applies its lists of tools, if any tool is ruled out."""
        # A custom transport has read `tools` already, and may mean something else by it.
        tools = None if "tools" in self._read else self._get("tools")
        only = None if isinstance(tools, Mapping) else _listed_tools(tools)
        for key in hosts.ALLOWED_TOOLS_KEYS:
            if (listed := self._get(key)) is not None:
                # Gemini lets a name be followed by brackets.
                names = {name.partition("(")[0] for name in names_in(listed, key)}
                only = names if only is None else only & names
        rules = self._approval_rules(tools) + rules_for(self._config, self._name)
        for key in hosts.DENIED_TOOLS_KEYS:
            for name in names_in(self._get(key), key):
                # A manager and a gateway list it under the server's name.
                rules += [Rule(name), Rule(name.removeprefix(f"{self._name}__"))]
        actions = {rule.action for rule in rules}
        if "ask" in actions and approve is None:
            self._notes.append("the tools that need approval are left out: there is nobody to ask")
        if only is None and actions.isdisjoint(("ask", "deny")):
            return None
        return ToolFilter(only, rules, None if approve is None else partial(approve, self._name))

    def expanded(self) -> Any:
        """Return the whole entry with its variables filled in, for a custom transport."""
        self._read.update(self._raw)
        return self._expand_all(self._raw, "its entry")

    def warnings(self) -> list[str]:
        """Say what a host would do differently. Call it last, once every used key has been read."""
        notes = list(self._notes)
        for key in self._unread():
            value, consequence = self._raw[key], hosts.CONSEQUENCES.get(key)
            is_off = value is False and (consequence or key in hosts.SIGN_IN_KEYS)
            if value not in (None, "", [], {}) and not is_off:
                if not consequence and (near := nearest(key, self._read)):
                    consequence = f"the nearest known key is {near!r}"
                notes.append(
                    f"{key!r:.80} is ignored" + (f": {consequence}" if consequence else "")
                )
        return list(dict.fromkeys(notes + self._config.not_applied_to(self._name)))

    def _unread(self) -> list[str]:
        return [
            key
            for key in self._raw
            if key not in self._read
            and key not in hosts.HARMLESS_KEYS
            and not str(key).startswith(_COMMENT_MARKS)
        ]

    def _approval_rules(self, tools: Any) -> list[Rule]:
        """Read the server's approval mode, and those that Codex keeps under `tools`."""
        modes = [("*", self._get(key)) for key in hosts.APPROVAL_KEYS]
        for name, settings in tools.items() if isinstance(tools, Mapping) else ():
            if not isinstance(settings, Mapping):
                raise ConfigError("tools should be a list of names, or hold an object for each")
            modes.append((name, settings.get("approval_mode")))
        rules = [
            Rule(name, "allow" if mode in hosts.NO_APPROVAL else "ask")
            for name, mode in modes
            if mode is not None
        ]
        if isinstance(tools, Mapping):
            rules += [Rule(name) for name in tools if tools[name].get("enabled") is False]
        return rules

    @cached_property
    def _implied_env(self) -> dict[str, str]:
        """The variables that the host would set, and those of `envFile`."""
        env = {}
        if self._host.folder_variable:
            env[self._host.folder_variable] = self.project or os.getcwd()
        if path := self._get("envFile"):
            try:
                path = self._path(path, "envFile", lambda name: None)
                env.update(read_env_file(os.path.join(self.project or self._config.folder, path)))
            except ConfigError as error:
                raise ConfigError(f"its envFile cannot be used. {error}") from None
        return env

    def _passed_env(self) -> dict[str, str]:
        """Return those of our own variables that Codex's `env_vars` lets through."""
        env = {}
        for item in self._list("env_vars"):
            fields = item if isinstance(item, Mapping) else {"name": item}
            if fields.get("source") not in (None, "local"):
                self._notes.append("a remote variable in 'env_vars' is ignored")
            elif (value := getenv(name := str(fields.get("name")))) is not None:
                env[name] = value
        return env

    def _own_variable(self, name: str) -> str | None:
        if (value := self._table("env").get(name)) is None:
            return self._implied_env.get(name)
        return self._path(value, f"env.{name}", self._implied_env.get)

    def _seconds(self, given: Any, key: str, unit: float, least: float = 0) -> float | None:
        if given is None:
            return None
        try:
            seconds = float(str(given)) * unit
        except ValueError:
            seconds = math.nan
        if 0 < seconds < math.inf and seconds >= least:
            return seconds
        self._notes.append(f"{key!r} is ignored: it is too small, or is not a number")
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
        self._read.add(key)
        return self._raw.get(key)

    def _list(self, key: str) -> list[Any]:
        if not isinstance(items := self._get(key), (list, tuple, type(None))):
            self._wrong_shape(key, "a list")
            return []
        return list(items or ())

    def _table(self, key: str) -> Json:
        table = self._get(key) or {}
        if not isinstance(table, Mapping):
            self._wrong_shape(key, "an object")
            return {}
        _check_no_repeats(table, key)
        return {name: value for name, value in table.items() if value is not None}

    def _wrong_shape(self, key: str, wanted: str) -> None:
        if key in ("args", "env", "headers"):
            raise ConfigError(f"{key} should be {wanted}")
        # The others belong to one host, and may mean something else in another's file.
        self._notes.append(f"{key!r} is ignored: it should be {wanted}")

    def _path(self, value: Any, where: str, own: Lookup | None = None) -> str:
        text = self._text(value, where, own)
        return os.path.expanduser(text) if text == "~" or text.startswith("~/") else text

    def _text(self, value: Any, where: str, own: Lookup | None = None) -> str:
        if isinstance(value, bool):
            return "true" if value else "false"
        if not isinstance(value, (str, int, float, os.PathLike)):
            raise ConfigError(f"{where} should be a string")
        return self._variables.expand(str(value), where, own or self._own_variable)


def _listed_tools(listed: Any) -> set[str] | None:
    """Read GitHub Copilot's `tools`. None stands for all."""
    names = names_in(listed, "tools")
    if listed is None or "*" in names:
        return None
    return set(names)


def _check_no_repeats(table: Mapping[str, Any], where: str) -> None:
    if repeated := getattr(table, "ambiguous", ()):
        raise ConfigError(f"{where} has {min(repeated)} twice")
