"""The Registry: all that has been registered on one server, as the core needs it."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Callable, NamedTuple, Protocol

from mcpgreen.errors import RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import LIST_KINDS, RequestId, drop_none, object_at
from mcpgreen.rpc.extension import Extension, Wrapper
from mcpgreen.runtime import fork
from mcpgreen.runtime.diagnostics import LogLimit
from mcpgreen.runtime.state import StateHolder
from mcpgreen.server.core.request import InFlight, Request, Response
from mcpgreen.server.listeners import Listeners
from mcpgreen.server.settings import Settings

if TYPE_CHECKING:
    from mcpgreen.rpc.caller import Caller
    from mcpgreen.server.core.call import Call
    from mcpgreen.server.core.frameworks import Framework
    from mcpgreen.server.core.service import Service

# An `around` hook or a lifespan.
ContextFactory = Callable[[], AbstractContextManager[Any]]


class ServerInfo(Protocol):
    """What the core needs of the public Server."""

    name: str
    version: str
    settings: Settings
    capabilities: Json


class Method(NamedTuple):
    """One row of the table of methods: a handler, and how its requests are scheduled."""

    handler: Callable[[Call], Json]
    # Whether it runs none of the user's code, and so skips the queue.
    immediate: bool = False
    # Sees each stateless request first, and returns the earlier call that it continues, if any.
    find_earlier: Callable[[Call], Resumable | None] | None = None


class Resumable(InFlight, Protocol):
    """A call that has answered one request, and is waiting for the client's next."""

    def resume(self, request: Request, observer: RequestObserver | None) -> None:
        """Take `request` as the one to answer."""


class RequestObserver(Protocol):
    """Is told what becomes of one request. Any thread may call it, so no method may wait."""

    def on_refusal(self, error: RpcError) -> None:
        """The request was turned away before any call was made of it."""

    def on_call(self, call: Call) -> None:
        """`call` is to answer the request."""

    def on_child(self, service: Service) -> None:
        """The request has been passed to a child server."""

    def before_response(self, call: Call, response: Response) -> None:
        """The call is about to send `response`."""

    def after_response(self) -> None:
        """The call has sent its response."""


# Takes the service, the caller, and the request's id, method and params.
ObserverFactory = Callable[
    ["Service", "Caller | None", "RequestId | None", str, Json], RequestObserver
]


class Registry(StateHolder):
    """One server's methods and hooks. A feature keeps anything else here with `ensure_state`.

    `error_handler(call, exception)` answers a call whose handler has raised.
    """

    def __init__(
        self, server: ServerInfo, error_handler: Callable[[Call, BaseException], None]
    ) -> None:
        super().__init__()
        self.server = server
        self.error_handler = error_handler
        self.extensions: list[Extension] = []
        self.methods: dict[str, Method] = {}

        # What a request passes through, outermost first. A child server's first two are not used.
        self.make_observer: ObserverFactory | None = None
        self.before_call: list[Callable[[Call], None]] = []
        self.arounds: list[ContextFactory] = []
        # Each is `layer(call, proceed)`, where `proceed()` gives the result.
        self.layers: list[Callable[[Call, Callable[[], Json]], Json]] = []
        self.wrappers: list[Wrapper] = []
        self.middleware: list[Callable[..., Any]] = []
        self.frameworks: list[Framework] = []

        # Each is told the size of a result that is too long for a model.
        self.on_long_result: list[Callable[[Call, int], None]] = []

        # What each run of the server passes through. A child server's `before_start` is not used.
        self.before_start: list[Callable[[Service], None]] = []
        self.lifespans: list[ContextFactory] = []

        self.encoders: dict[type, Callable[[Any], Any]] = {}
        self.error_trackers: list[Callable[[BaseException], Any]] = []
        # The exceptions whose messages clients may see.
        self.user_errors: tuple[type[Exception], ...] = ()

        # The servers of this process that are served through this one, and the other way round.
        self.children: list[Registry] = []
        self.parents: list[Registry] = []
        # The children that only some callers may use.
        self.restricted_children: set[Registry] = set()
        # The listeners of each current run, and whether this server is restricted in that run.
        self.running: dict[Listeners, bool] = {}
        # Unexpected messages must not fill stderr, however many sessions they come in.
        self.stray_reports = LogLimit(100)

    def observe_requests(self, make_observer: ObserverFactory) -> None:
        """Give each request an observer, here and in every server that this one is a child of."""
        self.make_observer = make_observer
        for parent in self.parents:
            parent.observe_requests(make_observer)

    def add_child(self, child: Registry, is_restricted: bool) -> None:
        """Have another server start, stop and be observed with this one."""
        self.children.append(child)
        child.parents.append(self)
        if is_restricted:
            self.restricted_children.add(child)
        if child.make_observer is not None:
            self.observe_requests(child.make_observer)

    def capabilities(self) -> Json:
        """Gather what the extensions declare, then apply the server's own overrides."""
        declared: Json = {}
        for extension in self.extensions:
            extension.declare(declared)
        overrides = dict(self.server.capabilities)
        more = overrides.get("extensions")
        if more:
            overrides["extensions"] = drop_none(**{**object_at(declared, "extensions"), **more})
        return drop_none(**{**declared, **overrides})

    def announced_lists(self) -> set[str]:
        """Name the lists whose changes the server advertises."""
        declared = self.capabilities()
        return {kind for kind in LIST_KINDS if object_at(declared, kind).get("listChanged")}

    def roots(self, skip_restricted: bool = False) -> list[Registry]:
        """Return the outermost servers through which this one is served, or else itself."""
        if not self.parents:
            return [self]
        found: list[Registry] = []
        for parent in self.parents:
            if not (skip_restricted and self in parent.restricted_children):
                found += parent.roots(skip_restricted)
        return list(dict.fromkeys(found))

    def listeners(self, skip_restricted: bool = False) -> list[Listeners]:
        """Return the listeners of each run, leaving out those inherited through a fork."""
        return [
            listeners
            for listeners, is_restricted in self.running.copy().items()
            if listeners.generation == fork.generation and not (skip_restricted and is_restricted)
        ]
