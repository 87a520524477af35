"""`Client`, the public face of the client.

Its methods turn arguments into params, and results into records. `core/calls.py` makes each call,
on the session that `core/connector.py` keeps open.
"""

from __future__ import annotations

import contextlib
import copy
import os
import weakref
from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from mcpgreen.client.core import lists
from mcpgreen.client.core.callbacks import Callbacks, Roots
from mcpgreen.client.core.calls import BackgroundCall, ClientCall, call
from mcpgreen.client.core.connector import Connector, Status
from mcpgreen.client.core.options import (
    CONNECT_TIMEOUT,
    IDLE_TIMEOUT,
    ClientOptions,
    HttpOptions,
    Options,
    parse_timeout,
)
from mcpgreen.client.core.pending import OnProgress, PendingCall
from mcpgreen.client.transports.connection import Connection, wait_until_closed
from mcpgreen.errors import CapabilityError, MCPError
from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.listings import (
    Implementation,
    Page,
    PromptInfo,
    ResourceInfo,
    ResourceTemplateInfo,
    ToolInfo,
)
from mcpgreen.protocol.messages import severity
from mcpgreen.protocol.questions import Notice
from mcpgreen.protocol.results import Completion, PromptResult, ResourceResult, ToolResult
from mcpgreen.rpc.extension import Extension
from mcpgreen.runtime import libraries
from mcpgreen.runtime.waiting import Mutex
from mcpgreen.schema.results.jsonable import to_jsonable

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from mcpgreen.client.core.forwarding import GatewayCaller
    from mcpgreen.client.transports.custom import Transport
    from mcpgreen.client.transports.memory import InProcessServer


class _BuiltInTransport(NamedTuple):
    """A built-in transport: a name for the server that holds no secret, and how to connect."""

    name: str
    make_connection: Callable[..., Connection]


class Client:
    """A blocking connection to one server, which any number of threads or greenlets may share.

    It connects on first use or on `with`. Every way of making one takes `name`, `timeout`,
    `max_timeout`, `connect_timeout`, `protocol_versions`, `max_frame_bytes`, `max_rounds`,
    `reconnect`, `disabled`, `validate_results`, `client_info`, `roots`, `extensions`, `on_elicit`,
    `on_elicit_url`, `on_elicitation_complete`, `on_sample`, `on_log`, `on_list_changed` and
    `on_notification`.
    """

    def __init__(
        self, transport: Transport | _BuiltInTransport, **options: Unpack[ClientOptions]
    ) -> None:
        if isinstance(transport, _BuiltInTransport):
            name, make_connection = transport
        else:
            from mcpgreen.client.transports.custom import connection_factory

            name = type(transport).__name__
            make_connection = connection_factory(transport)
        given: Json = dict(options)
        name = given.pop("name", None) or name
        self._callbacks = Callbacks(given)
        self._callbacks.extensions.client = weakref.ref(self)
        self._subscribing = Mutex(unlocks_in_child=True)
        self.connector = Connector(name, make_connection, Options(self._callbacks, **given))
        weakref.finalize(self, self.connector.abandon).atexit = False

    @classmethod
    def stdio(
        cls,
        command: str | os.PathLike[str],
        args: Iterable[Any] = (),
        *,
        env: Mapping[str, Any] | None = None,
        inherit_env: bool = False,
        cwd: str | os.PathLike[str] | None = None,
        shutdown_grace: float = 2.0,
        **options: Unpack[ClientOptions],
    ) -> Client:
        """Run a server as a child, with a small safe environment plus `env`."""
        from mcpgreen.client.transports.child import ChildCommand, ChildConnection

        if isinstance(args, (str, bytes)):
            raise TypeError("args is a list of strings, not one string.")
        argv = [os.fsdecode(command), *map(_as_str, args)]
        variables = {
            name: _as_str(value) for name, value in (env or {}).items() if value is not None
        }
        folder = None if cwd is None else os.fsdecode(cwd)
        child = ChildCommand(argv, variables, inherit_env, folder, shutdown_grace)
        connect = partial(ChildConnection, command=child)
        return cls(_BuiltInTransport(os.path.basename(argv[0]), connect), **options)

    @classmethod
    def http(cls, url: str, **options: Unpack[HttpOptions]) -> Client:
        """Use Streamable HTTP or, if the server turns out to be of 2024, HTTP+SSE.

        `auth` is a bearer token, a function that is asked again after a 401, or a way to sign in
        such as `OAuth()`. It also takes `headers`, `ca_file`, `cert_file`, `key_file`,
        `key_password` and `idle_timeout`.
        """
        libraries.require("urllib3", "Calling over HTTP", "http")
        from mcpgreen.client.transports.streamable import StreamableConnection

        return cls._over_http(StreamableConnection, url, dict(options))

    @classmethod
    def sse(cls, url: str, **options: Unpack[HttpOptions]) -> Client:
        """Use the HTTP+SSE transport of 2024, with the options of `Client.http`."""
        libraries.require("urllib3", "Calling over HTTP", "http")
        from mcpgreen.client.transports.sse import SseConnection

        return cls._over_http(SseConnection, url, dict(options))

    @classmethod
    def _over_http(cls, kind: Callable[..., Connection], url: str, options: Json) -> Client:
        from urllib.parse import urlsplit

        from mcpgreen.net.auth import Pauses, as_auth
        from mcpgreen.net.target import HttpTarget

        headers = options.pop("headers", None) or {}
        files = [options.pop(name, None) for name in ("ca_file", "cert_file", "key_file")]
        ca_file, cert_file, key_file = (os.fsdecode(file) if file else None for file in files)
        idle_timeout = options.pop("idle_timeout", IDLE_TIMEOUT)
        parse_timeout(idle_timeout, "idle_timeout")
        target = HttpTarget(
            url,
            {name: _as_str(value).strip() for name, value in headers.items()},
            as_auth(options.pop("auth", None)),
            ca_file,
            cert_file,
            key_file,
            options.pop("key_password", None),
            options.get("connect_timeout", CONNECT_TIMEOUT) or None,
            idle_timeout or None,
            Pauses(),
        )
        target.check()
        host = urlsplit(url).netloc.rpartition("@")[2]
        client = cls(_BuiltInTransport(host, partial(kind, target=target)), **options)
        client.connector.is_over_http = True
        return client

    @classmethod
    def in_process(
        cls,
        server: InProcessServer,
        *,
        principal: Any = None,
        raise_errors: bool = False,
        inline: bool = False,
        **options: Unpack[ClientOptions],
    ) -> Client:
        """Call a Server in this process, through the same encoding that a host would.

        For tests: `principal` is who is calling. With `raise_errors`, an exception that a host
        would see as "Internal error" is raised in the caller. With `inline`, handlers run in the
        caller's own thread, and so inside its database transaction.
        """
        from mcpgreen.client.transports.memory import MemoryConnection

        if not hasattr(server, "internals"):
            raise TypeError(f"Client.in_process takes a Server, not {type(server).__name__}.")
        accept = partial(server.internals.accept, principal=principal, inline=inline)
        connect = partial(MemoryConnection, accept=accept, raise_errors=raise_errors, inline=inline)
        return cls(_BuiltInTransport(server.name, connect), **options)

    def __enter__(self) -> Client:
        self.connect()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client {self.name!r}: {self.status.value}>"

    @property
    def name(self) -> str:
        """What errors, logs and callbacks call this server."""
        return self.connector.name

    @property
    def status(self) -> Status:
        """Where the client stands. Reading it does not connect."""
        return self.connector.status

    @property
    def last_error(self) -> MCPError | None:
        """Why the status is ERROR."""
        return self.connector.error

    @property
    def retry_delay(self) -> float:
        """The seconds that a reconnection would now have to wait. Zero or less if none."""
        return self.connector.retry_delay

    @property
    def server_info(self) -> Implementation | None:
        """The server's name and version, if it gave them."""
        return self.connector.connected().server_info

    @property
    def server_capabilities(self) -> Json:
        """What the server declared."""
        return self.connector.connected().capabilities

    @property
    def protocol_version(self) -> str:
        """The revision in use."""
        return self.connector.connected().revision.version

    @property
    def instructions(self) -> str | None:
        """The server's advice to a model on using it."""
        return self.connector.connected().instructions

    def connect(self) -> None:
        """Connect now, or raise ConnectionFailed. Does nothing if connected."""
        self.connector.connected(force=True)

    def close(self) -> None:
        """Disconnect, and wait until a child and its process group have gone."""
        wait_until_closed(self.connector.begin_closing())

    def add_extension(self, extension: Extension) -> None:
        """Add an extension, as `extensions=` does.

        A handshake declares capabilities once. If this changes them, the next use reconnects.
        """
        self._callbacks.extensions.add(extension)
        self.connector.redeclare()
        if self.status is Status.CONNECTED:
            with contextlib.suppress(MCPError):  # The next session will listen from its start.
                self.connector.with_subscriber(lambda subscriber: subscriber.listen())

    def ping(self, *, timeout: float | None = None) -> None:
        """Return if the server answers. The stateless era has no ping, and gets a discovery."""
        stateless = self.connector.connected().stateless
        self.request("server/discover" if stateless else "ping", timeout=timeout)

    def request(
        self, method: str, params: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> Json:
        """Send any request, and return its result as a dict."""
        return call(self.connector, method, to_jsonable(params), timeout)

    def notify(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        """Send any notification."""
        self.connector.connected().notify(method, to_jsonable(params))

    def tools(self, *, refresh: bool = False, timeout: float | None = None) -> list[ToolInfo]:
        """Return every tool."""
        return lists.all_pages(self.connector, lists.TOOLS, refresh, timeout)

    def resources(
        self, *, refresh: bool = False, timeout: float | None = None
    ) -> list[ResourceInfo]:
        """Return every fixed resource."""
        return lists.all_pages(self.connector, lists.RESOURCES, refresh, timeout)

    def resource_templates(
        self, *, refresh: bool = False, timeout: float | None = None
    ) -> list[ResourceTemplateInfo]:
        """Return every resource template."""
        return lists.all_pages(self.connector, lists.TEMPLATES, refresh, timeout)

    def prompts(self, *, refresh: bool = False, timeout: float | None = None) -> list[PromptInfo]:
        """Return every prompt."""
        return lists.all_pages(self.connector, lists.PROMPTS, refresh, timeout)

    def list_tools(self, cursor: str | None = None) -> Page[ToolInfo]:
        """Return one page of tools."""
        return lists.one_page(self.connector, lists.TOOLS, cursor)

    def list_resources(self, cursor: str | None = None) -> Page[ResourceInfo]:
        """Return one page of resources."""
        return lists.one_page(self.connector, lists.RESOURCES, cursor)

    def list_resource_templates(self, cursor: str | None = None) -> Page[ResourceTemplateInfo]:
        """Return one page of resource templates."""
        return lists.one_page(self.connector, lists.TEMPLATES, cursor)

    def list_prompts(self, cursor: str | None = None) -> Page[PromptInfo]:
        """Return one page of prompts."""
        return lists.one_page(self.connector, lists.PROMPTS, cursor)

    def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> ToolResult:
        """Call a tool and wait. `on_progress(done, total, message)` runs in the caller."""
        params = _tool_params(name, arguments, meta)
        session = self.connector.require("tools")
        lists.learn_task_support(self.connector, session, name)
        result = call(self.connector, "tools/call", params, timeout, on_progress)
        return lists.checked_result(self.connector, session, name, result)

    def submit_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> PendingCall[ToolResult]:
        """Call a tool without waiting for it."""
        params = _tool_params(name, arguments, meta)
        kind = BackgroundCall if self._callbacks.extensions.affect_requests else ClientCall
        pending = kind(
            self.connector, "tools/call", params, timeout, on_progress, capability="tools"
        )
        pending.caller_jobs.has_waiter = False
        lists.learn_task_support(self.connector, pending.session, name)
        check = partial(lists.checked_result, self.connector, pending.session, name)
        return pending.start().detach(self, check)

    def task(
        self, task_id: str, *, timeout: float | None = None, on_progress: OnProgress | None = None
    ) -> PendingCall[ToolResult]:
        """Take up a task by its id, which any process may have been given."""
        if not isinstance(task_id, str) or not task_id:
            raise TypeError(f"A task's id is a string; got {task_id!r}.")
        pending = ClientCall(self.connector, "tools/call", None, timeout, on_progress)
        if not (pending.session.stateless or pending.session.has_older_tasks):
            raise CapabilityError(f"Server {self.name!r} has no tasks in {self.protocol_version}.")
        pending.caller_jobs.has_waiter = False
        return pending.follow(task_id).detach(self, ToolResult.from_wire)

    def read_resource(
        self, uri: str, *, timeout: float | None = None, refresh: bool = False
    ) -> ResourceResult:
        """Read a resource. In the stateless era it is cached for as long as the server allows."""
        return lists.read_resource(self.connector, uri, refresh, timeout)

    def get_prompt(
        self, name: str, arguments: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> PromptResult:
        """Fill in a prompt. An argument that is not a string is sent as JSON text."""
        params = {"name": name, "arguments": _as_prompt_arguments(arguments)}
        result = call(self.connector, "prompts/get", params, timeout, capability="prompts")
        return PromptResult.from_wire(result)

    def complete(
        self,
        target: str | PromptInfo | ResourceTemplateInfo | Json,
        argument: str,
        value: str = "",
        others: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> Completion:
        """Suggest values for an argument of `target`: a prompt's name or a URI template."""
        revision = self.connector.connected().revision
        params = {"ref": _completion_ref(target), "argument": {"name": argument, "value": value}}
        if others and revision.titles_and_meta:
            params["context"] = {"arguments": _as_prompt_arguments(others)}
        capability = "completions" if revision.completions_capability else None
        result = call(self.connector, "completion/complete", params, timeout, capability=capability)
        return Completion.from_wire(result.get("completion"), "result.completion")

    def subscribe(
        self, uri: str, callback: Callable[[Notice], Any], *, owner: Hashable = None
    ) -> None:
        """Have `callback(uri)` called when a resource changes, across reconnections too.

        Each `owner` has one callback for a URI, so parts of a program can subscribe separately.
        """
        self.connector.require("resources", "subscribe")
        subscriptions = self._callbacks.subscriptions
        with self._subscribing:
            others = subscriptions.get(uri, {})
            # Replaced and never changed, since the reader may be going through it.
            subscriptions[uri] = {**others, owner: callback}
            try:
                if not others or (owner is None and None in others):
                    self.connector.with_subscriber(lambda subscriber: subscriber.subscribe(uri))
            except BaseException:
                if not others:
                    del subscriptions[uri]
                raise

    def unsubscribe(self, uri: str, *, owner: Hashable = None) -> None:
        """End the subscription of `owner`, if there is one."""
        subscriptions = self._callbacks.subscriptions
        with self._subscribing:
            owners = subscriptions.get(uri, {})
            others = {other: callback for other, callback in owners.items() if other != owner}
            if others:
                subscriptions[uri] = others
            elif subscriptions.pop(uri, None) and self.status is Status.CONNECTED:
                self.connector.with_subscriber(lambda subscriber: subscriber.unsubscribe(uri))

    def set_log_level(self, level: str) -> None:
        """Choose the least severe level that the server should send."""
        severity(level)
        self.connector.require("logging")
        self.connector.with_subscriber(lambda subscriber: subscriber.set_log_level(level))
        self.connector.options.log_level = level

    def set_roots(self, roots: Roots) -> None:
        """Replace the roots of a client that was made with some, and tell the server."""
        session = self.connector.session
        if session is not None and self._callbacks.roots is None:
            raise ValueError("This client connected without roots. Make it with roots=[].")
        self._callbacks.set_roots(roots)
        if session is not None and not session.stateless:
            session.notify("notifications/roots/list_changed")

    def prepare_forwarding(self, on_stray_log: Callable[[Json], Any]) -> None:
        """For a gateway: get ready for `forward`, without connecting or waiting.

        `on_stray_log(params)` gets each log message that no call can have caused.
        """
        if on_stray_log not in self._callbacks.on_stray_log:
            self._callbacks.on_stray_log.append(on_stray_log)
        self._callbacks.forwards = True
        self.connector.redeclare()

    def with_own_session(self) -> Client:
        """For a gateway: make a client like this one, with its own session, cookies and cache."""
        other = Client(_BuiltInTransport(self.name, self.connector.make_connection))
        other._callbacks = self._callbacks.for_another_session()
        other._callbacks.extensions.client = weakref.ref(other)
        other.connector.options = copy.copy(self.connector.options)
        other.connector.options.callbacks_ref = weakref.ref(other._callbacks)
        return other

    def forward(self, method: str, params: Json, caller: GatewayCaller) -> Json:
        """For a gateway: make a request for `caller`, who gets its progress, logs and questions."""
        from mcpgreen.client.core.forwarding import forward

        return forward(self.connector, method, params, caller)


def _tool_params(
    name: str, arguments: Mapping[str, Any] | None, meta: Mapping[str, Any] | None
) -> Json:
    params = {"name": name, "arguments": {} if arguments is None else to_jsonable(arguments)}
    if type(params["arguments"]) is not dict:
        raise TypeError(f"arguments is a dict, not {type(arguments).__name__}.")
    if meta:
        params["_meta"] = to_jsonable(meta)
    return params


def _as_str(value: Any) -> str:
    return os.fsdecode(value) if isinstance(value, (bytes, os.PathLike)) else str(value)


def _as_prompt_arguments(arguments: Mapping[str, Any] | None) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else encode(value).decode()
        for name, value in to_jsonable(arguments or {}).items()
        if value is not None
    }


def _completion_ref(target: str | PromptInfo | ResourceTemplateInfo | Json) -> Json:
    if isinstance(target, dict):
        return target
    if isinstance(target, ResourceTemplateInfo):
        return {"type": "ref/resource", "uri": target.uri_template}
    if isinstance(target, str) and ("{" in target or "://" in target):
        return {"type": "ref/resource", "uri": target}
    return {"type": "ref/prompt", "name": target if isinstance(target, str) else target.name}
