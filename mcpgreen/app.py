"""The Server, which users register their functions with, and its `internals`.

This module only assembles. Each method hands its work to a folder below, and imports that folder at
first use unless every server needs it.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Callable, TypeVar, cast, overload

from mcpgreen.mounts.sharing import SharedUpstreams
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import KINDS, NAMED_KINDS, severity
from mcpgreen.rpc.extension import Extension
from mcpgreen.rpc.route import Route
from mcpgreen.runtime import native
from mcpgreen.runtime.patching.apply import patch_in_rerun_script
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.schema.callables import name_of, signature_of
from mcpgreen.schema.encoders import check_encoder
from mcpgreen.server.auth.access import Access, Allow
from mcpgreen.server.auth.principal import NamedCaller
from mcpgreen.server.context import Context, log_params
from mcpgreen.server.core.registry import ContextFactory, Registry
from mcpgreen.server.features.catalog import Catalog
from mcpgreen.server.features.completion import Completions
from mcpgreen.server.features.errors import answer_exception
from mcpgreen.server.features.extensions import JsonHandler, UserMethod, add_extension
from mcpgreen.server.features.function_entry import (
    FunctionEntry,
    checked_icons,
    checked_object,
    checked_text,
    checked_timeout,
)
from mcpgreen.server.features.lifecycle import Lifecycle
from mcpgreen.server.features.prompts import Prompt, Prompts
from mcpgreen.server.features.resources import Resource, Resources, ResourceTemplate
from mcpgreen.server.features.sources import Source
from mcpgreen.server.features.subscriptions import Subscriptions
from mcpgreen.server.features.toolcall import report_long_result
from mcpgreen.server.features.tools import ProcessRunner, Tool, Tools, ToolSearch
from mcpgreen.server.settings import Settings

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from mcpgreen.client.client import Client
    from mcpgreen.client.manager import ClientManager
    from mcpgreen.client.transports.memory import ServerEnd
    from mcpgreen.expose.openapi.source import ApiOptions
    from mcpgreen.expose.pages.options import PageOptions
    from mcpgreen.mounts.clients import Mounts
    from mcpgreen.server.core.frameworks import Framework
    from mcpgreen.server.core.service import Service
    from mcpgreen.server.features.apps import AppOptions, Visibility
    from mcpgreen.server.features.options import (
        ExposeOptions,
        PromptOptions,
        ResourceOptions,
        ToolOptions,
    )
    from mcpgreen.server.http.app import WsgiApp, WsgiOptions
    from mcpgreen.server.records.record import CallRecord
    from mcpgreen.server.tasks.extension import Tasks
    from mcpgreen.server.tasks.jobs import JobRunner

    class _ToolOptions(ToolOptions, total=False):
        app: str | None
        visibility: Visibility | None


T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_APPS_EXTENSION = "io.modelcontextprotocol/ui"
_adding_tasks = native.allocate_lock()


class Server:
    """A set of plain functions, served over MCP.

    `capabilities` overrides what is advertised, key by key; None takes a key away.
    """

    def __init__(
        self,
        name: str,
        *,
        version: str = "0.0.0",
        title: str | None = None,
        description: str | None = None,
        instructions: str | None = None,
        website_url: str | None = None,
        icons: Iterable[Mapping[str, Any]] | None = None,
        settings: Settings | None = None,
        capabilities: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError("A server needs a name.")
        patch_in_rerun_script()
        self.name = name
        self.version = str(version)
        self.title = checked_text("title", title)
        self.description = checked_text("description", description)
        self.instructions = checked_text("instructions", instructions)
        self.website_url = checked_text("website_url", website_url)
        self.icons = checked_icons(icons)
        self.settings = settings or Settings()
        self.capabilities = checked_object("capabilities", capabilities) or {}
        self.registry = Registry(self, answer_exception)
        self.registry.on_long_result.append(report_long_result)
        self.internals = ServerInternals(self)
        self._sources: list[Source] = []
        self._mounts: Mounts | None = None
        on_change = self.internals.list_changed
        self.tools = Catalog(Tool, "tools", on_change, self._sources)
        self.resources = Catalog(Resource, "resources", on_change, self._sources)
        self.resource_templates = Catalog(
            ResourceTemplate, "resourceTemplates", on_change, self._sources
        )
        self.prompts = Catalog(Prompt, "prompts", on_change, self._sources)
        resources = Resources(self.resources, self.resource_templates)
        for feature in (
            Lifecycle(),
            Tools(self.tools, self._make_search),
            resources,
            Subscriptions(resources),
            Prompts(self.prompts),
            Completions(self.prompts, self.resource_templates, self.resources),
        ):
            self.add_extension(feature)

    @classmethod
    def from_openapi(
        cls,
        document: Mapping[str, Any] | str | os.PathLike[str],
        *,
        app: Callable[..., Any] | None = None,
        name: str | None = None,
        settings: Settings | None = None,
        **options: Unpack[ApiOptions],
    ) -> Server:
        """Make a server whose tools are an API's operations. See `expose_openapi`."""
        server = cls(name or "api", settings=settings)
        title = server.expose_openapi(document, app=app, **options)
        server.name = name or title or server.name
        return server

    def __repr__(self) -> str:
        return f"<Server {self.name!r}>"

    @overload
    def tool(self, fn: F, **options: Unpack[_ToolOptions]) -> F: ...
    @overload
    def tool(self, fn: None = None, **options: Unpack[_ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, fn: Any = None, **options: Unpack[_ToolOptions]) -> Any:
        """Register a tool, and return the function unchanged. `app` is the page that shows it."""
        app, visibility = options.pop("app", None), options.pop("visibility", None)
        if app is not None or visibility is not None:
            from mcpgreen.server.features.apps import tool_meta

            options["meta"] = tool_meta(options.get("meta"), app, visibility)
            self._declare_apps()
        rest: ToolOptions = options
        return _register(fn, lambda fn: self.tools.add(Tool(fn, **rest)))

    @overload
    def resource(self, target: str, fn: F, /, **options: Unpack[ResourceOptions]) -> F: ...
    @overload
    def resource(self, target: F, /, uri: str, **options: Unpack[ResourceOptions]) -> F: ...
    @overload
    def resource(self, target: str, /, **options: Unpack[ResourceOptions]) -> Callable[[F], F]: ...
    @overload
    def resource(self, /, *, uri: str, **options: Unpack[ResourceOptions]) -> Callable[[F], F]: ...
    def resource(
        self, target: Any = None, /, uri: Any = None, **options: Unpack[ResourceOptions]
    ) -> Any:
        """Register a resource at a URI, or a template if that has `{variables}`."""
        # The function may come before the URI or after it.
        fn, uri = (uri, target) if isinstance(target, str) else (target, uri)
        if not isinstance(uri, str):
            raise TypeError('A resource needs a URI: @server.resource("app://name").')
        if "{" in uri or "}" in uri:
            return _register(
                fn, lambda fn: self.resource_templates.add(ResourceTemplate(fn, uri, **options))
            )
        return _register(fn, lambda fn: self.resources.add(Resource(fn, uri, **options)))

    @overload
    def prompt(self, fn: F, **options: Unpack[PromptOptions]) -> F: ...
    @overload
    def prompt(self, fn: None = None, **options: Unpack[PromptOptions]) -> Callable[[F], F]: ...
    def prompt(self, fn: Any = None, **options: Unpack[PromptOptions]) -> Any:
        """Register a prompt, and return the function unchanged."""
        return _register(fn, lambda fn: self.prompts.add(Prompt(fn, **options)))

    def app(self, uri: str, **options: Unpack[AppOptions]) -> Callable[[F], F]:
        """Register a function that returns the HTML of an MCP App, at a `ui://` URI."""
        from mcpgreen.server.features.apps import as_page, page_options

        page = page_options(uri, options)
        register = self.resource(uri, **page)
        self._declare_apps()
        return _decorator(lambda fn: register(as_page(_checked(fn), page["meta"])))

    def method(
        self,
        name: str,
        *,
        timeout: float | None = None,
        thread: bool = False,
        interrupt: bool = False,
        scopes: Iterable[str] | None = None,
        allow: Allow | None = None,
    ) -> Callable[[F], F]:
        """Serve another request method with `fn(params, ctx)`, which returns a dict."""
        if not isinstance(name, str) or not name or name.startswith(("notifications/", "rpc.")):
            raise ValueError('A method needs a request\'s name: @server.method("acme/reindex").')

        def add(fn: F) -> None:
            if name in self.registry.methods:
                raise ValueError(f"The method {name} is already served.")
            method = UserMethod(
                name,
                _checked(fn, "params", "ctx"),
                checked_timeout(timeout),
                thread,
                interrupt,
                Access.of(scopes, allow),
            )
            self.add_extension(Extension(methods={name: JsonHandler(method.handle)}))

        return _decorator(add)

    def add_extension(self, extension: Extension) -> None:
        """Add an extension. The `wrap` of the first added is the outermost."""
        add_extension(self.registry, extension)

    def add_source(self, source: Source) -> None:
        """Offer a source's entries after the server's own."""
        if not isinstance(source, Source) or not set(source.kinds) <= set(KINDS):
            raise TypeError(f"Expected a Source, whose kinds are some of {', '.join(KINDS)}.")
        source.watchers += (lambda kind: self.internals.list_changed(kind, tells_others=True),)
        self._sources.append(source)
        # Mounted clients go last, since they offer to try even what they do not list.
        self._sources[:] = sorted(self._sources, key=lambda each: each is self._mounts)
        for kind in source.kinds:
            self.internals.list_changed(kind)

    def add_framework(self, framework: Framework) -> None:
        """Run every function, those of mounted Servers too, as a web framework runs a view."""
        from mcpgreen.server.core.frameworks import Framework

        if not isinstance(framework, Framework):
            raise TypeError(f"Expected a Framework, not {type(framework).__name__}.")
        self.registry.frameworks.append(framework)

    def mount(
        self,
        other: Server | Client | ClientManager,
        prefix: str = "",
        *,
        scopes: Iterable[str] | None = None,
        allow: Allow | None = None,
        shared: bool = False,
    ) -> None:
        """Offer what another server does, with `prefix` before each name. URIs stay as they are.

        A manager's servers each get `{prefix}{server}__`. Nothing connects until serving starts.
        `scopes` and `allow` guard all that it offers. `shared` says that users may share one stdio
        server, and whatever it remembers. Without it, a gateway with a verifier raises ConfigError.
        """
        if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z0-9_.-]*", prefix):
            raise ValueError(f"A prefix is made of A-Z a-z 0-9 _ - . only; got {prefix!r}.")
        access = Access.of(scopes, allow)
        if isinstance(other, Server):
            self._mount_server(other, prefix, access, shared)
            return
        from mcpgreen.mounts.clients import Mounts, names_with_one_connection

        if not shared:
            self.internals.shared_upstreams.add_clients(names_with_one_connection(other))
        mounts = self._mounts or Mounts(self)
        mounts.add(other, prefix, access)
        if self._mounts is None:
            self._mounts = mounts
            self.add_source(mounts)
            self.lifespan(mounts.warm_up)
            # Any of them may answer with a task, which then becomes one of ours.
            self.internals.use_tasks(lists_tools=False)
        for kind in KINDS:
            self.internals.list_changed(kind)

    def expose(
        self,
        source: Any,
        names: Iterable[str] | None = None,
        *,
        prefix: str = "",
        exclude: Iterable[str] = (),
        concurrent: bool = False,
        **options: Unpack[ExposeOptions],
    ) -> list[str]:
        """Register a module's public functions, or an object's public methods, as tools.

        Returns the tools' names. Stderr says what was skipped and why; one of `names` that cannot
        be served raises instead. `exclude` leaves out names, or patterns such as "delete_*", and
        one that matches no function raises ValueError. The options go to every tool.

        Calls run one at a time, unless `concurrent`, and each to its end, unless `interrupt`.
        """
        from mcpgreen.expose.functions import expose

        return expose(self.tools, source, names, prefix, exclude, concurrent, dict(options))

    def expose_openapi(
        self,
        document: Mapping[str, Any] | str | os.PathLike[str],
        *,
        app: Callable[..., Any] | None = None,
        **options: Unpack[ApiOptions],
    ) -> str:
        """Serve an API's operations as tools, and return its title. Raises ConfigError.

        `document` is a dict, a file, a URL, or a path that `app` serves. Calls go to `base_url`,
        or else to the WSGI application `app`, or else to where the document says. An operation's
        own server on another host gets `headers` only if it is one of `api_hosts`. Only reads are
        served without `allow_writes`. `only` and `exclude` hold patterns of names, tags or paths.
        """
        from mcpgreen.expose.openapi.senders import to_wsgi
        from mcpgreen.expose.openapi.source import Api

        api = Api(None if app is None else to_wsgi(app), **options)
        api.read(document)
        api.add_to(self)
        return api.title

    def expose_pages(
        self,
        patterns: str | Iterable[str],
        *,
        app: Callable[..., Any] | None = None,
        base_url: str | None = None,
        timeout: float = 60,
        **options: Unpack[PageOptions],
    ) -> None:
        """Serve a site's pages and forms: the WSGI application `app`, or the one at `base_url`.

        `patterns` and `exclude` are of paths, such as "/staff/*". Forms are sent only with
        `allow_writes`. `login` is the path of the site's login page, and `login_fields` has the
        values for its form. Raises ConfigError.
        """
        from mcpgreen.expose.pages.options import require_pages_extra

        require_pages_extra()
        from mcpgreen.expose.pages.browsing.sites import site_of
        from mcpgreen.expose.pages.tools import add_pages

        add_pages(self, site_of(app, base_url, timeout), patterns, options)

    def expose_cli(
        self,
        program: Any,
        *,
        name: str | None = None,
        main: Callable[..., Any] | None = None,
        only: Iterable[str] = (),
        exclude: Iterable[str] = (),
        allow: Callable[[Context], Any] | None = None,
        thread: bool = False,
        concurrent: bool = False,
    ) -> list[str]:
        """Serve a click command or group, an argparse parser, or a function that uses a parser.

        Returns the tools' names. `main` runs a parser that has no `func` default. Over HTTP they
        are for callers for whom `allow(ctx)` is true: by default, superusers. Calls run one at a
        time, unless `concurrent`.
        """
        from mcpgreen.expose.commands.command import CommandTools
        from mcpgreen.expose.commands.programs import commands_of
        from mcpgreen.expose.patterns import Patterns
        from mcpgreen.server.auth.users import is_superuser

        exclude = Patterns.of(exclude, "exclude")
        commands = commands_of(program, name, main, only, exclude)
        self.add_source(CommandTools(commands, allow or is_superuser, thread, concurrent, exclude))
        return [command.name for command in commands]

    def encoder(self, kind: type[T], fn: Callable[[T], Any]) -> None:
        """Send `fn(value)` in place of each value of this class, or of a subclass.

        It applies at any depth, and in mounted Servers that have no encoder of their own for it.
        """
        check_encoder(kind, fn)
        self.registry.encoders[kind] = _checked(fn)
        if self.tools.in_use:
            self.internals.list_changed("tools")

    def middleware(self, fn: F) -> F:
        """Wrap every tool, resource, prompt and completion call in `fn(invocation, proceed)`."""
        self.registry.middleware.append(_checked(fn))
        return fn

    def around(self, fn: F) -> F:
        """Run a generator's two halves around all of a request's code, providers included."""
        self.registry.arounds.append(_as_context(fn))
        return fn

    def lifespan(self, fn: F) -> F:
        """Run a generator up to its `yield` before serving, and the rest afterwards."""
        self.registry.lifespans.append(_as_context(fn))
        return fn

    def on_error(self, fn: F) -> F:
        """Give `fn(exception)` each unexpected exception, with its `mcpgreen_reference`."""
        self.registry.error_trackers.append(_checked(fn))
        return fn

    def on_call(self, fn: F) -> F:
        """Give `fn(record)` a CallRecord for each request, once its client has been answered."""
        self.internals.add_record_reader(_checked(fn, "record"), is_users=True)
        return fn

    def user_errors(self, *kinds: type[Exception]) -> None:
        """Let the model read the messages of these exceptions, and of their subclasses."""
        for kind in kinds:
            if not (isinstance(kind, type) and issubclass(kind, Exception)):
                raise TypeError(f"user_errors takes exception classes; got {kind!r}.")
        self.registry.user_errors += kinds

    def on_notification(self, method: str) -> Callable[[F], F]:
        """Register `fn(params)` for a notification from clients."""
        return _decorator(
            lambda fn: self.add_extension(Extension(notifications={method: _checked(fn)}))
        )

    def resource_updated(self, uri: str, *, to: Any = None) -> None:
        """Tell the subscribers of `uri` that it changed: all, or those of the principal `to`."""
        self.internals.announce("resource_updated", uri, to)

    def log(self, level: str, data: Any, *, logger: str | None = None, to: Any = None) -> None:
        """Send a log entry to every handshake-era client, or those of the principal `to`."""
        severity(level)
        params = log_params(level, data, logger, (self.registry.encoders,))
        # Through a guarded mount only `to` is told: we cannot know here who else may hear it.
        self.internals.announce("log", params, to, skip_restricted=to is None)

    def elicitation_complete(self, elicitation_id: str) -> None:
        """Tell the client that was sent to a URL that the visit is done."""
        self.internals.announce("elicitation_complete", elicitation_id)

    def run(self, *, principal: Any = None) -> None:
        """Serve stdio until input ends. `principal` is who is calling, for `scopes` and `allow`.

        This does not monkey-patch. If your program has already done so, calls run in greenlets;
        otherwise they run on threads.
        """
        from mcpgreen.server.stdio.serve import serve_stdio
        from mcpgreen.server.stdio.streams import PrivateStdio

        caller = None if principal is None else NamedCaller(principal, is_remote=False)
        self.internals.check_store()
        stdio = PrivateStdio()
        try:
            serve_stdio(self.registry, stdio, caller=caller)
        finally:
            stdio.restore()

    def wsgi_app(self, **options: Unpack[WsgiOptions]) -> WsgiApp:
        """Return a WSGI application that serves Streamable HTTP. See `WsgiApp` for the options."""
        from mcpgreen.server.http.app import WsgiApp

        return WsgiApp(self, **options)

    def _make_search(self) -> ToolSearch:
        from mcpgreen.server.search.tools import Search

        return Search(self.tools)

    def _declare_apps(self) -> None:
        if all(each.identifier != _APPS_EXTENSION for each in self.registry.extensions):
            self.add_extension(Extension(_APPS_EXTENSION))

    def _mount_server(
        self, other: Server, prefix: str, access: Access | None, shared: bool
    ) -> None:
        from mcpgreen.mounts.servers import NestedServer

        nested = NestedServer(other, prefix, access)
        nested.check_beside(self)
        if not shared:
            self.internals.shared_upstreams.add_server(other.internals.shared_upstreams)
        self.registry.add_child(other.registry, is_restricted=access is not None)
        other.internals.share_tasks_with_parents()
        self.add_source(nested)
        if _APPS_EXTENSION in other.registry.capabilities().get("extensions", ()):
            self._declare_apps()


class ServerInternals:
    """What the rest of mcpgreen needs of a Server, and users do not.

    It connects the server to the parts that are loaded only when used: tasks, the cluster, records
    and in-process clients.
    """

    def __init__(self, server: Server) -> None:
        self._server = server
        self._tasks: Tasks | None = None
        self.shared_upstreams = SharedUpstreams()
        # Whether this is a worker process's copy. The real server tells the other processes.
        self.is_worker_copy = False
        # Loads this server afresh in a worker process, where importing a module would not.
        self.load_again: Callable[[], Server] | None = None
        server.registry.before_start.append(self._join_cluster)

    def accept(self, reactor: Reactor, outlet: Route, principal: Any, inline: bool) -> ServerEnd:
        """Start a run of the server for one in-process client."""
        from mcpgreen.server.inprocess import InProcessSession

        return InProcessSession(self._server.registry, reactor, outlet, principal, inline)

    def add_record_reader(self, read: Callable[[CallRecord], Any], is_users: bool = False) -> None:
        """Have `read(record)` called for each request. A user's runs inside the `around` hooks."""
        from mcpgreen.server.records.record import add_reader

        add_reader(self._server.registry, read, is_users)

    def expect_users(self) -> None:
        """Note that the server verifies tokens. Raises ConfigError if a mount would mix users."""
        self.shared_upstreams.expect_users()

    # Tasks

    def use_tasks(
        self, declares: bool = True, lists_tools: bool = True, runners: Iterable[JobRunner] = ()
    ) -> Tasks:
        """Return the server's tasks extension, adding it here and to its parents if need be.

        `declares` advertises the extension, and `lists_tools` lists `wait_for_task` and
        `cancel_task`. Neither is ever turned off again.
        """
        from mcpgreen.server.tasks.extension import Tasks

        with _adding_tasks:
            tasks = self._tasks
            if tasks is None:
                tasks = Tasks()
                self._server.add_extension(tasks)
                self._server.add_source(tasks.tools)
                self._tasks = tasks
            tasks.add_runners(runners, self._server.registry)
        tasks.is_declared |= declares
        if lists_tools and not tasks.tools.is_listed:
            tasks.tools.is_listed = True
            self.list_changed("tools")
        self.share_tasks_with_parents()
        return tasks

    def share_tasks_with_parents(self) -> None:
        """If this server has tasks, give them to those that mount it, which its clients call."""
        tasks = self._tasks
        if tasks is not None:
            for parent in self._server.registry.parents:
                cast(Server, parent.server).internals.use_tasks(
                    tasks.is_declared, tasks.tools.is_listed, list(tasks.runners.values())
                )

    # Telling clients, in this process and in the others of a cluster

    def list_changed(
        self, kind: str, added: FunctionEntry | None = None, tells_others: bool = False
    ) -> None:
        """Tell clients that a list has changed. `added` is its new entry, if it has one.

        A run of the server passes that on to other processes. With no run here, they are told only
        with `tells_others`, since they have also loaded whatever this process registers.
        """
        kind = kind if kind in NAMED_KINDS else "resources"
        if added is not None and added.task:
            self.use_tasks()
        running = self._server.registry.listeners()
        for listeners in running:
            listeners.list_changed(kind)
        if tells_others and not running:
            self._tell_other_processes("list_changed", kind)

    def announce(self, method: str, *arguments: Any, skip_restricted: bool = False) -> None:
        """Call a method of `Listeners` in each run of this server, in every process."""
        for listeners in self._server.registry.listeners(skip_restricted):
            getattr(listeners, method)(*arguments)
        self._tell_other_processes(method, *arguments, skip_restricted=skip_restricted)

    def check_store(self) -> None:
        """Raise ConfigError if the server's store could never be used."""
        if self._server.settings.store != "memory":
            from mcpgreen.server.cluster.broadcasts import store_for

            store_for(self._server.settings.store, self._server.name).require_version()

    def _tell_other_processes(
        self, method: str, *arguments: Any, skip_restricted: bool = False
    ) -> None:
        for root in self._server.registry.roots(skip_restricted):
            if root.server.settings.store != "memory" and not self.is_worker_copy:
                from mcpgreen.server.cluster.broadcasts import broadcast

                broadcast(root, method, *arguments)

    def _join_cluster(self, service: Service) -> None:
        if service.settings.store != "memory":
            from mcpgreen.server.cluster.joining import join

            # Another process may have made a task that a client asks this one about.
            if "tasks/get" not in self._server.registry.methods:
                self.use_tasks(declares=False, lists_tools=False)
            join(service)


def _make_process_runner(tool: Tool, options: Json) -> ProcessRunner:
    from mcpgreen.workers.remote import RemoteTool

    return RemoteTool(tool, options)


Tool.make_process_runner = _make_process_runner


def _decorator(add: Callable[[Any], Any]) -> Callable[[F], F]:
    """Make a decorator that gives a function to `add`, and returns it unchanged."""

    def decorate(fn: F) -> F:
        add(fn)
        return fn

    return decorate


def _register(fn: Any, add: Callable[[Any], Any]) -> Any:
    """Give `fn` to `add` or, for a decorator that was called with only options, return one."""
    return _decorator(add) if fn is None else _decorator(add)(fn)


def _checked(fn: F, *parameters: str) -> F:
    """Return `fn`, or raise TypeError if it is `async def` or cannot take the `parameters`."""
    # Some built-in functions have no signature.
    with contextlib.suppress(ValueError):
        signature = signature_of(fn)
        try:
            signature.bind_partial(*parameters)
        except TypeError:
            raise TypeError(f"{name_of(fn)} must take ({', '.join(parameters)}).") from None
    return fn


def _as_context(fn: Callable[[], Any]) -> ContextFactory:
    """Make a context manager's factory of a generator function. A factory is returned as it is."""
    if inspect.isgeneratorfunction(_checked(fn)):
        return contextlib.contextmanager(fn)
    if inspect.isfunction(fn) and not hasattr(fn, "__wrapped__") and fn.__name__ != "<lambda>":
        raise TypeError(f"{fn.__name__} must `yield` once, between its set-up and its clean-up.")
    return fn
