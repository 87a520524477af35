"""A client's extensions, gathered into the tables that the rest of the client looks in."""

from __future__ import annotations

from typing import Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.rpc.extension import Extension, ExtensionRequest, Wrapper, check_extension, run_chain
from mcpgreen.schema.results.plain import to_plain


class Extensions:
    """Any thread may read the tables while another adds an extension."""

    def __init__(self) -> None:
        # A weak reference to the Client, which sets it.
        self.client: Callable[[], Any] = lambda: None
        self.added: list[Extension] = []
        self.wrappers: tuple[Wrapper, ...] = ()
        self.methods: dict[str, Callable[[Json, Any], Any]] = {}
        self.notifications: dict[str, tuple[Callable[[Json], Any], ...]] = {}
        self.result_types: dict[str, Callable[[Json, ExtensionRequest], Json]] = {}
        # Whether any extension's code runs as part of a request.
        self.affect_requests = False

    def add(self, extension: Extension) -> None:
        """Add an extension, or raise TypeError or ValueError and change nothing."""
        check_extension(extension, self.added)
        self.added.append(extension)
        self.methods.update(extension.methods)
        self.result_types.update(extension.result_types)
        for method, handler in extension.notifications.items():
            self.notifications[method] = (*self.notifications.get(method, ()), handler)
        if extension.wraps_requests:
            self.wrappers += (extension.wrap,)
        self.affect_requests = bool(self.wrappers or self.result_types)

    def run(self, method: str, params: Json | None, send: Callable[[Json | None], Json]) -> Json:
        """Run `send(params)` inside the wrappers, and resolve a result of an extension's type."""
        if not self.affect_requests:
            return send(params)
        # A copy, so that a wrapper cannot change what the client keeps, such as its client_info.
        request = ExtensionRequest(method, to_plain(params or {}), client=self.client())

        def handle(changed: Json) -> Json:
            result = send(None if params is None and not changed else to_plain(changed))
            kind = str(result.get("resultType", "complete"))
            if kind in self.result_types:
                result = self.result_types[kind](result, request)
                if not isinstance(result, dict):
                    got = type(result).__name__
                    raise TypeError(f"The handler of a {kind!r} result must return a dict: {got}.")
            return result

        return run_chain(self.wrappers, request, handle)
