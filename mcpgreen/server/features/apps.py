"""MCP Apps: a tool's result, shown in an HTML page that the server also serves.

The page is a `ui://` resource, and a tool points to it in its `_meta`. A host that lacks the
extension ignores both, and shows the tool's result as usual.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Mapping
from typing import Any, Callable, Literal, TypedDict

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.content import ResourceContents
from mcpgreen.protocol.messages import as_list, drop_none, object_at
from mcpgreen.rpc.extension import Extension
from mcpgreen.server.context import current_context

MIME_TYPE = "text/html;profile=mcp-app"
APPS = Extension("io.modelcontextprotocol/ui")

Visibility = Iterable[Literal["model", "app"]]
Permission = Literal["camera", "microphone", "geolocation", "clipboardWrite"]

_DOMAIN_LISTS = {
    "connect_domains": "connectDomains",
    "resource_domains": "resourceDomains",
    "frame_domains": "frameDomains",
    "base_uri_domains": "baseUriDomains",
}


class AppOptions(TypedDict, total=False):
    """The options of `Server.app`."""

    name: str | None
    title: str | None
    description: str | None
    meta: Mapping[str, Any] | None
    thread: bool
    cache_ttl: float | None
    scopes: Iterable[str] | None
    allow: Callable[[Any], Any] | None
    connect_domains: Iterable[str]
    resource_domains: Iterable[str]
    frame_domains: Iterable[str]
    base_uri_domains: Iterable[str]
    permissions: Iterable[Permission]
    domain: str | None
    prefers_border: bool | None


def tool_meta(
    meta: Mapping[str, Any] | None, app: str | None, visibility: Visibility | None
) -> Json:
    """Return a tool's `_meta`, with the page that shows it and who may call it."""
    seen_by = None if visibility is None else _chosen("visibility", visibility, ("model", "app"))
    ui = drop_none(resourceUri=None if app is None else _checked_uri(app), visibility=seen_by)
    # Hosts from before the extension was final read the flat key.
    return {**_with_ui(meta, ui), **drop_none(**{"ui/resourceUri": app})}


def page_options(uri: str, options: Mapping[str, Any]) -> Json:
    """Turn the options of `Server.app` into those of `Server.resource`."""
    _checked_uri(uri)
    rest = dict(options)
    csp = {key: as_list(rest.pop(name)) for name, key in _DOMAIN_LISTS.items() if name in rest}
    known = ("camera", "microphone", "geolocation", "clipboardWrite")
    permissions = _chosen("permissions", rest.pop("permissions", ()), known)
    ui = drop_none(
        csp=csp or None,
        permissions={name: {} for name in permissions} or None,
        domain=rest.pop("domain", None),
        prefersBorder=rest.pop("prefers_border", None),
    )
    return {**rest, "mime_type": MIME_TYPE, "meta": _with_ui(rest.get("meta"), ui) or None}


def as_page(fn: Callable[..., Any], meta: Json | None) -> Callable[..., ResourceContents]:
    """Make a resource's function of one that returns HTML. Hosts read `meta` from the contents."""
    if inspect.iscoroutinefunction(fn) or not callable(fn):
        raise TypeError("An app is a plain function that returns HTML, and not `async def`.")

    @functools.wraps(fn)
    def page(*args: Any, **kwargs: Any) -> Any:
        html = fn(*args, **kwargs)
        if isinstance(html, (str, bytes)):
            return ResourceContents(current_context().params["uri"], html, MIME_TYPE, meta=meta)
        if html is not None:
            raise TypeError(f"An app returns HTML as a string, not {type(html).__name__}.")
        return None

    return page


def _with_ui(meta: Mapping[str, Any] | None, ui: Json) -> Json:
    given = dict(meta or {})
    return {**given, "ui": {**object_at(given, "ui"), **ui}} if ui else given


def _checked_uri(uri: str) -> str:
    if not isinstance(uri, str) or not uri.startswith("ui://"):
        raise ValueError(f"An app's URI is like ui://name; got {uri!r}.")
    return uri


def _chosen(label: str, given: Iterable[str], known: tuple[str, ...]) -> list[str]:
    chosen = as_list(given)
    if not set(chosen) <= set(known):
        raise ValueError(f"{label} takes some of {', '.join(known)}; got {chosen}.")
    return chosen
