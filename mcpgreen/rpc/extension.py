"""The Extension: the one way to add to what a server or a client does."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Callable, TypeVar, cast

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at
from mcpgreen.schema.results.jsonable import Unencodable

if TYPE_CHECKING:
    from mcpgreen.client.client import Client
    from mcpgreen.server.context import Context

S = TypeVar("S")
R = TypeVar("R")

_LABEL = r"[A-Za-z](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
_IDENTIFIER = re.compile(rf"{_LABEL}(?:\.{_LABEL})*/[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?")
_NOTHING: Mapping[str, Any] = MappingProxyType({})


class ExtensionRequest:
    """What an extension's `wrap` sees of a request. It may change or replace `params`.

    On a server, `context` is the call's Context. On a client, `client` is the Client.
    """

    __slots__ = ("client", "context", "method", "params")

    def __init__(
        self,
        method: str,
        params: Json,
        context: Context | None = None,
        client: object = None,
    ) -> None:
        self.method = method
        self.params = params
        # An extension is written for one end, and need not check for the other's None.
        self.context = cast("Context", context)
        self.client = cast("Client", client)

    def __repr__(self) -> str:
        return f"<ExtensionRequest {self.method}>"


Wrapper = Callable[[ExtensionRequest, Callable[[], Json]], Json]


class Extension:
    """Adds to a server or a client. Pass the parts as arguments, or define them in a subclass.

    - `identifier`, such as "com.example/audit", declares it to the other end with `capabilities`
      as its settings. Without one, the other end is not told of it.
    - `methods` maps a request's method to `fn(params, ctx)`, which returns a dict. On a client,
      the second argument is the Client.
    - `notifications` maps a notification's method to `fn(params)`.
    - `result_types`, on a client, maps a `resultType` to `fn(result, request)`, which returns the
      result that the caller should get.
    - `wrap(request, proceed)` runs around every request. `proceed()` gives the result as a dict.
    """

    identifier: str | None = None
    capabilities: Mapping[str, Any] = _NOTHING
    methods: Mapping[str, Callable[[Json, Any], Any]] = _NOTHING
    notifications: Mapping[str, Callable[[Json], Any]] = _NOTHING
    result_types: Mapping[str, Callable[[Json, ExtensionRequest], Json]] = _NOTHING

    def __init__(
        self,
        identifier: str | None = None,
        *,
        capabilities: Mapping[str, Any] | None = None,
        methods: Mapping[str, Callable[[Json, Any], Any]] | None = None,
        notifications: Mapping[str, Callable[[Json], Any]] | None = None,
        result_types: Mapping[str, Callable[[Json, ExtensionRequest], Json]] | None = None,
        wrap: Wrapper | None = None,
    ) -> None:
        parts = {
            "identifier": identifier,
            "capabilities": capabilities,
            "methods": methods,
            "notifications": notifications,
            "result_types": result_types,
            "wrap": wrap,
        }
        vars(self).update({name: part for name, part in parts.items() if part is not None})

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.identifier or 'with no identifier'}>"

    def wrap(self, request: ExtensionRequest, proceed: Callable[[], Json]) -> Json:
        """Run around one request, and return its result."""
        return proceed()

    @property
    def wraps_requests(self) -> bool:
        """Whether `wrap` does anything. If no extension's does, requests skip the chain."""
        return type(self).wrap is not Extension.wrap or "wrap" in vars(self)

    def declare(self, capabilities: Json) -> None:
        """Add this extension to the capabilities that the other end will be told."""
        if self.identifier is not None:
            others = object_at(capabilities, "extensions")
            capabilities["extensions"] = {**others, self.identifier: dict(self.capabilities)}


def check_extension(extension: Extension, others: Sequence[Extension]) -> None:
    """Raise TypeError or ValueError unless `extension` is sound, and can stand beside `others`."""
    from inspect import iscoroutinefunction

    if not isinstance(extension, Extension):
        raise TypeError(f"Expected an instance of Extension, not {extension!r:.80}.")
    name = extension.identifier
    if name is not None and not (isinstance(name, str) and _IDENTIFIER.fullmatch(name)):
        raise ValueError(f'An extension\'s identifier is like "com.example/audit"; got {name!r}.')
    if any(other is extension or (name and other.identifier == name) for other in others):
        raise ValueError(f"{extension!r} has been added already.")
    for part in ("capabilities", "methods", "notifications", "result_types"):
        if not isinstance(getattr(extension, part), Mapping):
            raise TypeError(f"The {part} of {extension!r} must be a dict.")
    for other in others:
        for key in (
            *(other.methods.keys() & extension.methods.keys()),
            *(other.result_types.keys() & extension.result_types.keys()),
        ):
            raise ValueError(f"Both {other!r} and {extension!r} handle {key}.")
    tables = (extension.methods, extension.notifications, extension.result_types)
    for key, fn in (("wrap", extension.wrap), *(item for t in tables for item in t.items())):
        if not callable(fn) or iscoroutinefunction(fn):
            raise TypeError(f"In {extension!r}, {key} must be a plain function, not `async def`.")


def run_layers(
    layers: Sequence[Callable[[S, Callable[[], R]], R]], subject: S, innermost: Callable[[], R]
) -> R:
    """Run `innermost()` inside each `layer(subject, proceed)`, the first of them outermost.

    This is the one chain. Extensions, `around` hooks, middleware and frameworks are each layers.
    """
    proceed = innermost
    for layer in reversed(layers):
        proceed = partial(layer, subject, proceed)
    return proceed()


def run_chain(
    wrappers: Sequence[Wrapper], request: ExtensionRequest, handle: Callable[[Json], Json]
) -> Json:
    """Run `handle(request.params)` inside extensions' `wrap` functions, the first outermost."""
    layers = [partial(_checked_wrap, wrap) for wrap in wrappers]
    return run_layers(layers, request, lambda: handle(request.params))


def _checked_wrap(wrap: Wrapper, request: ExtensionRequest, proceed: Callable[[], Json]) -> Json:
    result = wrap(request, proceed)
    if not isinstance(result, dict):
        raise Unencodable(f"An extension's wrap must return a dict, not {type(result).__name__}.")
    return result
