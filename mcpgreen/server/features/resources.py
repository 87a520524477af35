"""Resources and templates: those that are made of functions, and the requests that use them.

One URI has several spellings, such as with and without percent-encoding. Hooks always see the
server's own spelling, and the client gets back the one that it sent.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from mcpgreen.errors import ResourceNotFound
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.downgrade import fit_listing
from mcpgreen.protocol.messages import parameter
from mcpgreen.protocol.results import ResourceResult
from mcpgreen.protocol.uris import normal_form
from mcpgreen.rpc.extension import Extension
from mcpgreen.schema.results.return_values import resource_result
from mcpgreen.server.context import Context
from mcpgreen.server.features.catalog import Catalog, cache_hints
from mcpgreen.server.features.extensions import JsonHandler, run_in_extensions
from mcpgreen.server.features.function_entry import FunctionEntry, checked_object, checked_text
from mcpgreen.server.features.invoke import invoke
from mcpgreen.server.features.sources import Entry, Invocation, template_for
from mcpgreen.server.questions.retries import Retries, find_parked

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from mcpgreen.protocol.uritemplate import UriTemplate
    from mcpgreen.server.features.options import Completers, NamedOptions, ResourceOptions

R = TypeVar("R", bound="_ResourceBase")

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|\{")


class _ResourceBase(FunctionEntry):
    """What a fixed resource and a template share."""

    def __init__(
        self,
        fn: Callable[..., Any],
        uri: str,
        *,
        mime_type: str | None = None,
        annotations: Mapping[str, Any] | None = None,
        size: int | None = None,
        complete: Completers | None = None,
        cache_ttl: float | None = None,
        **options: Unpack[NamedOptions],
    ) -> None:
        super().__init__(fn, **options)
        if not isinstance(uri, str) or not _SCHEME.match(uri):
            raise ValueError(f"A resource needs a URI with a scheme, like app://name; got {uri!r}.")
        if cache_ttl is not None and not 0 <= cache_ttl < float("inf"):
            raise ValueError(f"cache_ttl is a number of seconds; got {cache_ttl!r}.")
        if size is not None and type(size) is not int:
            raise TypeError(f"size is a number of bytes; got {size!r}.")
        self.uri = self.key = uri
        self.mime_type = checked_text("mime_type", mime_type)
        self.annotations = checked_object("annotations", annotations)
        self.size = size
        self.cache_ttl = cache_ttl
        required, optional = self._parse_uri()
        schema = self.signature.schema
        for name in schema.get("required", ()):
            if name not in required:
                raise ValueError(f"{uri} does not always give {name}, so it needs a default.")
        for name in required + optional:
            if name not in schema["properties"] and not schema["additionalProperties"]:
                raise ValueError(f"{uri} has {name}, and {self.name}() takes no such thing.")
        self._set_completers(complete, required + optional)

    @classmethod
    def from_function(
        cls: type[R], fn: Callable[..., Any], uri: str, **options: Unpack[ResourceOptions]
    ) -> R:
        """Make one without registering it, as a provider does."""
        return cls(fn, uri, **options)

    def _parse_uri(self) -> tuple[list[str], list[str]]:
        """Check and parse the URI. Returns the names of its required and optional variables."""
        raise NotImplementedError

    def _listing_fields(self) -> Json:
        return {
            "uriTemplate" if isinstance(self, ResourceTemplate) else "uri": self.uri,
            "mimeType": self.mime_type,
            "size": self.size,
            "annotations": self.annotations,
        }


class Resource(_ResourceBase):
    """A function behind one fixed URI. It takes the options of `Server.resource`."""

    def _parse_uri(self) -> tuple[list[str], list[str]]:
        # The inherited property would make the listing, which may load the docstring parser.
        self.normal_uri = normal_form(self.uri)
        return [], []


class ResourceTemplate(_ResourceBase):
    """A function behind every URI that fits a template."""

    parsed_template: UriTemplate

    def _parse_uri(self) -> tuple[list[str], list[str]]:
        from mcpgreen.protocol.uritemplate import UriTemplate

        if self.size is not None:
            raise ValueError(f"{self.uri} is a template, which has no one size.")
        self.parsed_template = template = UriTemplate(self.uri)
        fields = self.signature.schema["properties"]
        # The lists that the function takes as one string, and what each is joined with.
        self._separators = {
            name: separator
            for name, separator in template.lists.items()
            if fields.get(name, {}).get("type") in ("string", ["string", "null"])
        }
        for name in self._separators:
            if f"{{{name}*}}" in self.uri:
                raise ValueError(
                    f"In {self.uri}, {name} is a list with commas, and {self.name}() takes a "
                    f"string. To match across slashes, write {{+{name}}}."
                )
        return template.required, template.optional

    def match(self, uri: str) -> dict[str, Any] | None:
        values = self.parsed_template.match(uri)
        return values and {
            name: self._separators[name].join(value) if name in self._separators else value
            for name, value in values.items()
        }


class Resources(Extension):
    """Serves the two lists of resources, and `resources/read`."""

    def __init__(self, fixed: Catalog[Resource], templates: Catalog[ResourceTemplate]) -> None:
        self.methods = {
            "resources/list": JsonHandler(fixed.list_page),
            "resources/templates/list": JsonHandler(templates.list_page),
            "resources/read": JsonHandler(self._read, find_earlier=find_parked),
        }
        self._fixed, self._templates = fixed, templates

    @property
    def varies(self) -> bool:
        """Whether different callers may see different resources."""
        return self._fixed.varies or self._templates.varies

    def declare(self, capabilities: Json) -> None:
        if self._fixed.in_use or self._templates.in_use:
            capabilities["resources"] = {"subscribe": True, "listChanged": True}

    def locate(self, uri: str, ctx: Context, fall_back: bool = True) -> Entry | None:
        """Find what serves `uri` for this caller. A fixed resource beats a template.

        With `fall_back`, a source may also offer to try a URI that nobody lists.
        """
        entry = (
            self._fixed.find_even_if_hidden(uri, ctx)
            or template_for(uri, self._templates.own_entries(ctx))
            or self._fixed.template_at(uri, ctx)
        )
        if entry is None:
            return self._fixed.fallback(uri, ctx) if fall_back else None
        return entry if entry.exists_for(ctx) else None

    def _read(self, params: Json, ctx: Context) -> Json:
        uri = parameter(params, "uri", str)
        entry = self._require(uri, ctx)
        own_uri = entry.respell(uri)
        if own_uri == uri:
            return self._run(entry, uri, ctx)
        # An extension or a middleware that guards a URI knows only the server's spelling of it.
        result = run_in_extensions(self._read_exactly, {**params, "uri": own_uri}, ctx)
        if "contents" in result:
            result["contents"] = [
                {**part, "uri": uri} if part.get("uri") == own_uri else part
                for part in result["contents"]
            ]
        return result

    def _read_exactly(self, params: Json, ctx: Context) -> Json:
        """Do `_read`, without changing the spelling of the URI."""
        uri = parameter(params, "uri", str)
        return self._run(self._require(uri, ctx), uri, ctx)

    def _require(self, uri: str, ctx: Context) -> Entry:
        entry = self.locate(uri, ctx)
        if entry is None:
            # A very long URI is not sent back.
            raise ResourceNotFound(uri if len(uri) <= 2048 else None)
        return entry

    def _run(self, entry: Entry, uri: str, ctx: Context) -> Json:
        invocation = Invocation("resources/read", uri, entry.match(uri) or {}, ctx)
        result = invoke(entry, invocation, entry.run, _convert, ResourceResult)
        result["contents"] = [fit_listing(part, ctx.revision) for part in result["contents"]]
        result.pop("cacheScope", None)
        ttl = _cache_ttl(entry, result.pop("ttlMs", None), ctx)
        # A result that may depend on the caller must stay out of shared caches.
        is_registered = isinstance(entry, _ResourceBase) and (
            entry is self._fixed.get(entry.uri) or entry is self._templates.get(entry.uri)
        )
        private = not is_registered or bool(ctx.call.request.identity)
        return {**result, **cache_hints(ctx, ttl, private)}


def _cache_ttl(entry: Entry, ttl_ms: object, ctx: Context) -> float | None:
    """Return how long a read may be cached, or None for the setting. `ttl_ms` is the result's."""
    retries = ctx.call.get_state(Retries)
    if retries is not None and retries.asked:
        # The result depends on the user's answers.
        return 0
    if not isinstance(entry, FunctionEntry) and type(ttl_ms) is int and ttl_ms >= 0:
        # A mounted server's result brings its own time to live.
        return ttl_ms / 1000
    return entry.cache_ttl


def _convert(value: Any, entry: Entry, invocation: Invocation) -> Json:
    return resource_result(value, invocation.name, entry.mime_type)
