"""All that has been registered on one server: its extensions, their methods, and its hooks."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import LIST_KINDS, drop_none, object_at
from mcpgreen.rpc.extension import Extension, Wrapper, check_extension
from mcpgreen.runtime import fork
from mcpgreen.runtime.loglimit import LogLimit
from mcpgreen.server.core.listeners import Listeners
from mcpgreen.server.core.methods import Method
from mcpgreen.server.core.upstreams import SharedUpstreams

MakesContext = Callable[[], AbstractContextManager[Any]]


class Registry:
    """`server` is the public Server, and `make_context(call)` makes what handlers are given."""

    def __init__(self, server: Any, make_context: Callable[[Any], Any]) -> None:
        self.server = server
        self.make_context = make_context
        self.extensions: list[Extension] = []
        self.methods: dict[str, Method] = {}
        self.chain: list[Wrapper] = []
        self.notification_handlers: dict[str, list[Callable[[Json], Any]]] = {}
        self.middleware: list[Callable[..., Any]] = []
        self.arounds: list[MakesContext] = []
        self.lifespans: list[MakesContext] = []
        self.error_trackers: list[Callable[[BaseException], Any]] = []
        # The functions that get each request's CallRecord. `call_hooks` are the user's among them.
        self.record_readers: list[Callable[[Any], Any]] = []
        self.call_hooks: list[Callable[[Any], Any]] = []
        # Makes a CallRecord, once this server or a mounted one has a reader.
        self.make_record: Callable[..., Any] | None = None
        self.encoders: dict[type, Callable[[Any], Any]] = {}
        self.frameworks: list[Any] = []
        # The exceptions whose messages clients may see.
        self.user_errors: tuple[type[Exception], ...] = ()
        # The Servers of this process that are mounted on this one.
        self.mounted: list[Registry] = []
        # The mounted Servers that are behind `scopes` or `allow`.
        self.guarded: set[Registry] = set()
        # The Servers that this one is mounted on.
        self.parents: list[Registry] = []
        self.shared_upstreams = SharedUpstreams()
        # Unexpected messages must not fill stderr, however many sessions they come in.
        self.stray_reports = LogLimit(100)
        # Loads this server afresh in a worker process, where importing a module would not.
        self.load_again: Callable[[], Any] | None = None
        # Whether this is a worker process's copy. The real server broadcasts its notifications.
        self.is_in_a_worker = False
        # The tasks extension, once there is a use for it.
        self.tasks: Any = None
        # The listeners of each current run, and whether this server is behind a guard in that run.
        self.running: dict[Listeners, bool] = {}

    def add(self, extension: Extension) -> None:
        """Add an extension, or raise TypeError or ValueError and change nothing."""
        check_extension(extension, self.extensions)
        self.extensions.append(extension)
        self.methods.update({name: Method.of(fn) for name, fn in extension.methods.items()})
        for name, fn in extension.notifications.items():
            self.notification_handlers.setdefault(name, []).append(fn)
        if extension.wraps_requests:
            self.chain.append(extension.wrap)

    def keep_records(self, make_record: Callable[..., Any]) -> None:
        """Have each request recorded, here and in the servers that this one is mounted on."""
        self.make_record = make_record
        for parent in self.parents:
            parent.keep_records(make_record)

    def capabilities(self) -> Json:
        """Gather what the extensions declare, then apply the server's own overrides."""
        declared: Json = {}
        for extension in self.extensions:
            extension.declare(declared)
        overrides = dict(self.server.capabilities)
        if more := overrides.get("extensions"):
            overrides["extensions"] = drop_none(**{**object_at(declared, "extensions"), **more})
        return drop_none(**{**declared, **overrides})

    def announced_lists(self) -> set[str]:
        """Name the lists whose changes the server advertises."""
        declared = self.capabilities()
        return {kind for kind in LIST_KINDS if object_at(declared, kind).get("listChanged")}

    def roots(self, unguarded: bool = False) -> list[Registry]:
        """Return the outermost of the servers that this one is mounted on, or else itself."""
        if not self.parents:
            return [self]
        parents = [each for each in self.parents if not (unguarded and self in each.guarded)]
        return list(dict.fromkeys(root for each in parents for root in each.roots(unguarded)))

    def listeners(self, unguarded: bool = False) -> list[Listeners]:
        """Return the listeners of each run, leaving out those inherited through a fork."""
        return [
            each
            for each, is_guarded in self.running.copy().items()
            if each.generation == fork.generation and not (unguarded and is_guarded)
        ]
