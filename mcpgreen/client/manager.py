"""`ClientManager`: a Client for each server in a config, and their tools as one list."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from mcpgreen.client.client import Client
from mcpgreen.client.config.document import Config
from mcpgreen.client.config.entry import ServerEntry
from mcpgreen.client.config.file import read_config
from mcpgreen.client.config.hosts import INPUTS
from mcpgreen.client.config.variables import Inputs
from mcpgreen.client.core.callbacks import Callbacks
from mcpgreen.client.core.connector import Status
from mcpgreen.client.core.options import HTTP_ONLY_OPTIONS, ManagerOptions, Options
from mcpgreen.client.toolwatch import ToolWatch
from mcpgreen.client.transports.connection import wait_until_closed
from mcpgreen.errors import (
    INVALID_PARAMS,
    ConfigError,
    MCPError,
    RpcError,
)
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.listings import ToolInfo
from mcpgreen.protocol.results import ToolResult
from mcpgreen.runtime.background import in_background
from mcpgreen.runtime.waiting import Mutex

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from mcpgreen.client.core.pending import OnProgress
    from mcpgreen.client.transports.custom import Transport

logger = logging.getLogger("mcpgreen")

T = TypeVar("T")

SEPARATOR = "__"
CONFIG_WARNING = "In the config of server"
_OPTIONS_BY_TRANSPORT = {
    "stdio": ("env", "inherit_env", "cwd", "shutdown_grace"),
    "http": HTTP_ONLY_OPTIONS,
}
# Other names for the built-in transports. A registered transport may take them.
_ALIASES = {"local": "stdio", "remote": "http"}


class ClientManager:
    """A Client for each server in a config. A bad entry fails only its own server.

    The options go to every client. What a callback receives has the asking `server`'s name.
    `inputs` fills in `${input:id}`: it is a mapping, or a function of the id. Without it, a person
    at a terminal is asked. `approve(server, tool, arguments)` decides each call that the config
    wants a person to approve. Without it, those tools are left out.
    """

    def __init__(self, config: Mapping[str, Any], **client_options: Unpack[ManagerOptions]) -> None:
        self._options: Json = dict(client_options)
        self._given_inputs = self._options.pop("inputs", None)
        self._approve = self._options.pop("approve", None)
        self._set_config(Config(config))
        self._transport_options = {
            kind: {name: self._options.pop(name) for name in names if name in self._options}
            for kind, names in _OPTIONS_BY_TRANSPORT.items()
        }
        # A misspelt option fails here, not once for each server.
        others = dict(self._options)
        callbacks = Callbacks(others)
        Options(callbacks, **others)
        self._factories: dict[str, Callable[[Json], Transport]] = {}
        self._clients: dict[str, Client] = {}
        self._watch_of: dict[str, ToolWatch] = {}
        self._mutex = Mutex(unlocks_in_child=True)

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], **client_options: Unpack[ManagerOptions]
    ) -> ClientManager:
        """Read a file of Claude, Cursor, VS Code, Windsurf, Gemini, Codex, Zed or opencode."""
        path = os.fsdecode(path)
        config = Config(read_config(path), path)
        manager = cls({"mcpServers": config.entries}, **client_options)
        # A subclass may have changed what it was given.
        config.replace_entries(manager._config)
        manager._set_config(config)
        return manager

    def __enter__(self) -> ClientManager:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close_all()

    def __repr__(self) -> str:
        return f"<ClientManager of {', '.join(self.names) or 'no servers'}>"

    @property
    def names(self) -> list[str]:
        """The servers' names, in the config's order."""
        return list(self._config.entries)

    def register_transport(self, type: str, factory: Callable[[Json], Transport]) -> None:
        """Have `factory(entry)` make the Transport of each entry whose "type" is `type`."""
        self._factories[type] = factory
        with self._mutex:
            self._clients = {
                name: client
                for name, client in self._clients.items()
                if not isinstance(client.last_error, ConfigError)
            }

    def client(self, name: str) -> Client:
        """Return a server's client, which connects on first use.

        The client of a bad entry has the status ERROR, and raises ConfigError when used.
        """
        if name not in self._config.entries:
            raise ConfigError(f"No server is named {name!r}. There are: {', '.join(self.names)}.")
        with self._mutex:
            if name not in self._clients:
                self._clients[name] = self._make_client(name)
            return self._clients[name]

    def connect_all(self) -> dict[str, Client]:
        """Connect side by side, and return every client by name. See each one's `status`."""
        _successes(
            {
                name: in_background(partial(watch.watch, Client.connect)).get
                for name, watch in self._watches(self.names).items()
            }
        )
        return {name: self.client(name) for name in self.names}

    def tools(self) -> list[ToolInfo]:
        """Return the tools of every server that answers, named `{server}__{tool}`.

        A server that has timed out is left out, and tried in the background, until it answers.
        """
        owners: dict[str, str] = {}
        tools = []
        for server, listed in self._tools_by_server(self.names).items():
            for tool in listed:
                name = f"{server}{SEPARATOR}{tool.name}"
                if owners.setdefault(name, server) != server:
                    raise _name_clash(name, [owners[name], server])
                tools.append(ToolInfo.wrap({**tool.raw, "name": name}))
        return tools

    def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> ToolResult:
        """Call a tool by its name in `tools()`, with the options of `Client.call_tool`."""
        candidates = {
            server: name.removeprefix(server + SEPARATOR)
            for server in self._config.entries
            if name.startswith(server + SEPARATOR)
        }
        owners = list(candidates)
        if len(owners) > 1:
            listed = self._tools_by_server(owners)
            owners = [
                server
                for server, tools in listed.items()
                if candidates[server] in [tool.name for tool in tools]
            ]
        if len(owners) > 1:
            raise _name_clash(name, owners)
        if not owners:
            raise RpcError(INVALID_PARAMS, f"Unknown tool: {name}. A name is server__tool.")
        return self.client(owners[0]).call_tool(
            candidates[owners[0]], arguments, timeout=timeout, on_progress=on_progress, meta=meta
        )

    def close_all(self) -> None:
        """Close side by side, and wait until every child has gone."""
        clients = list(self._clients.values())
        wait_until_closed([each for client in clients for each in client.connector.begin_closing()])

    def _set_config(self, config: Config) -> None:
        self._config = config
        self._inputs = Inputs(self._given_inputs, config.settings(*INPUTS))

    def _watches(self, names: Iterable[str]) -> dict[str, ToolWatch]:
        """Return the watch of each of these servers that is enabled."""
        # All are made first, so that no timeout runs while a person types an input.
        clients = {name: self.client(name) for name in names}
        with self._mutex:
            for name, client in clients.items():
                if name not in self._watch_of or self._watch_of[name].client is not client:
                    self._watch_of[name] = ToolWatch(client)
            return {
                name: self._watch_of[name]
                for name, client in clients.items()
                if client.status is not Status.DISABLED
            }

    def _tools_by_server(self, names: Iterable[str]) -> dict[str, list[ToolInfo]]:
        """List these servers' tools side by side, less those of a server that fails or is stuck."""
        return _successes({name: each.start() for name, each in self._watches(names).items()})

    def _make_client(self, name: str) -> Client:
        """Make a server's client, or one that holds the ConfigError if its entry is bad."""
        options = {**self._options, "name": name}
        try:
            entry = ServerEntry(self._config, name, self._inputs)
            if entry.disabled:
                return _unusable_client(None, {**options, "disabled": True})
            self._config.check_allowed_to_start(name)
            client = self._client_for_entry(entry, options)
            # Added last, so that it sees a request as the user's own extensions leave it.
            tool_filter = entry.tool_filter(self._approve)
            if tool_filter is not None:
                client.add_extension(tool_filter)
            entry.check_spelling()
            for warning in entry.warnings():
                logger.warning("%s %r, %s.", CONFIG_WARNING, name, warning)
            return client
        except Exception as error:
            reason = str(error).rstrip(".")
            return _unusable_client(
                ConfigError(f"Server {name!r} cannot be used: {reason}."), options
            )

    def _client_for_entry(self, entry: ServerEntry, options: Json) -> Client:
        given = entry.type
        if given in self._factories:
            return Client(self._factories[given](entry.expanded()), **options)
        entry.check_no_sandbox()
        kind = _ALIASES.get(given.lower(), given.lower())
        if kind not in ("stdio", "http", "sse"):
            raise ConfigError(
                f"its type {given!r:.40} is not stdio, http, sse or a registered transport"
            )
        # An entry may shorten a timeout that the program has set, but not lengthen it.
        options = dict(options)
        for name, seconds in entry.timeouts().items():
            options[name] = min(seconds, options.get(name) or seconds)
        if kind == "stdio":
            arguments = self._with_defaults("stdio", entry.stdio_arguments())
            arguments["cwd"] = arguments.get("cwd") or entry.project
            return Client.stdio(**arguments, **options)
        arguments = self._with_defaults("http", entry.http_arguments())
        command = entry.headers_helper()
        if command:
            from mcpgreen.client.config.helper import HeadersHelper

            arguments["auth"] = HeadersHelper(
                command, entry.project, options["name"], arguments["url"], arguments.get("auth")
            )
        elif not _has_a_token(arguments):
            arguments["auth"] = entry.sign_in() or arguments.get("auth")
        return (Client.sse if kind == "sse" else Client.http)(**arguments, **options)

    def _with_defaults(self, kind: str, arguments: Json) -> Json:
        """Lay an entry's arguments over the manager's options for that kind of transport."""
        merged = dict(self._transport_options[kind])
        for key, value in arguments.items():
            if isinstance(value, dict):
                merged[key] = {**(merged.get(key) or {}), **value}
            elif value is not None:
                merged[key] = value
        return merged


def _has_a_token(arguments: Json) -> bool:
    """Whether a token was given. It overrides an entry's sign-in, which may be another user's."""
    from mcpgreen.client.auth.stored_login import StoredLogin

    if arguments.get("auth") and not isinstance(arguments["auth"], StoredLogin):
        return True
    return "authorization" in map(str.lower, arguments.get("headers") or ())


def _unusable_client(error: ConfigError | None, options: Json) -> Client:
    """Make a client that stands for an entry and never starts anything."""
    client = Client.stdio("", **options)
    client.connector.permanent_error = error
    return client


def _successes(waits: dict[str, Callable[[], T]]) -> dict[str, T]:
    """Wait for each server's result, and return those that came. The failures are logged."""
    results = {}
    for name, wait in waits.items():
        try:
            results[name] = wait()
        except MCPError as error:
            logger.warning("Going on without server %r: %s", name, error)
    return results


def _name_clash(name: str, servers: list[str]) -> ConfigError:
    return ConfigError(f"{name} names a tool of both {' and '.join(servers)}. Rename a server.")
