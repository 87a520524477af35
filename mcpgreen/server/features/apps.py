"""MCP Apps: a tool's result, shown in an HTML page that the server also serves.

The page is a `ui://` resource, and a tool points to it in its `_meta`. A host that lacks the
extension ignores both, and shows the tool's result as usual.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any, Callable, Literal, get_args

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.content import ResourceContents
from mcpgreen.protocol.messages import as_list, drop_none, object_at
from mcpgreen.server.context import current_context
from mcpgreen.server.features.options import NamedOptions

MIME_TYPE = "text/html;profile=mcp-app"

Visibility = Iterable[Literal["model", "app"]]
Permission = Literal["camera", "microphone", "geolocation", "clipboardWrite"]

_DOMAIN_LISTS = {
    "connect_domains": "connectDomains",
    "resource_domains": "resourceDomains",
    "frame_domains": "frameDomains",
    "base_uri_domains": "baseUriDomains",
}


class AppOptions(NamedOptions, total=False):
    """The options of `Server.app`."""

    cache_ttl: float | None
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
    ui: Json = {}
    if app is not None:
        ui["resourceUri"] = _checked_uri(app)
    if visibility is not None:
        ui["visibility"] = _checked_choices("visibility", visibility, ("model", "app"))
    # Hosts from before the extension was final read the flat key.
    return {**_with_ui(meta, ui), **drop_none(**{"ui/resourceUri": app})}


def page_options(uri: str, options: Mapping[str, Any]) -> Json:
    """Turn the options of `Server.app` into those of `Server.resource`."""
    _checked_uri(uri)
    rest = dict(options)
    csp = {key: as_list(rest.pop(name)) for name, key in _DOMAIN_LISTS.items() if name in rest}
    permissions = _checked_choices("permissions", rest.pop("permissions", ()), get_args(Permission))
    ui = drop_none(
        csp=csp or None,
        permissions={name: {} for name in permissions} or None,
        domain=rest.pop("domain", None),
        prefersBorder=rest.pop("prefers_border", None),
    )
    return {**rest, "mime_type": MIME_TYPE, "meta": _with_ui(rest.get("meta"), ui) or None}


def as_page(fn: Callable[..., Any], meta: Json | None) -> Callable[..., ResourceContents]:
    """Make a resource's function of one that returns HTML. Hosts read `meta` from the contents."""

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
    """Return a copy of `meta`, with `ui` merged into its key of that name."""
    given = dict(meta or {})
    return {**given, "ui": {**object_at(given, "ui"), **ui}} if ui else given


def _checked_uri(uri: str) -> str:
    if not isinstance(uri, str) or not uri.startswith("ui://"):
        raise ValueError(f"An app's URI is like ui://name; got {uri!r}.")
    return uri


def _checked_choices(label: str, given: Iterable[str], known: tuple[str, ...]) -> list[str]:
    """Return an option's values as a list, or raise ValueError if one is not `known`."""
    chosen = as_list(given)
    if not set(chosen) <= set(known):
        raise ValueError(f"{label} takes some of {', '.join(known)}; got {chosen}.")
    return chosen
