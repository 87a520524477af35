"""Resources and resource templates."""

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
from mcpgreen.schema.results.returns import resource_result
from mcpgreen.server.context import Context
from mcpgreen.server.features.catalog import Catalog
from mcpgreen.server.features.definition import Definition, checked_object, checked_text
from mcpgreen.server.features.discovery import cache_hints
from mcpgreen.server.features.extensions import JsonHandler, run_in_extensions
from mcpgreen.server.features.invoke import invoke
from mcpgreen.server.features.sources import Entry, Invocation, template_for
from mcpgreen.server.questions.retries import Retries, find_parked

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from mcpgreen.server.features.options import Completers, NamedOptions, ResourceOptions

R = TypeVar("R", bound="_Readable")

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|\{")


class _Readable(Definition):
    _key_field: str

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
        always, sometimes = self._variables(complete)
        schema = self.signature.schema
        for name in schema.get("required", ()):
            if name not in always:
                raise ValueError(f"{uri} does not always give {name}, so it needs a default.")
        for name in always + sometimes:
            if name not in schema["properties"] and not schema["additionalProperties"]:
                raise ValueError(f"{uri} has {name}, and {self.name}() takes no such thing.")
        self._set_completers(complete, always + sometimes)

    @classmethod
    def from_function(
        cls: type[R], fn: Callable[..., Any], uri: str, **options: Unpack[ResourceOptions]
    ) -> R:
        """Make one without registering it, as a provider does."""
        return cls(fn, uri, **options)

    def _variables(self, complete: Completers | None) -> tuple[list[str], list[str]]:
        """Check and parse the URI. Returns the names of its required and optional variables."""
        raise NotImplementedError

    def _own_listing(self) -> Json:
        described = {"mimeType": self.mime_type, "size": self.size, "annotations": self.annotations}
        return {self._key_field: self.uri, **described}


class Resource(_Readable):
    """A function behind one fixed URI. It takes the options of `Server.resource`."""

    _key_field = "uri"

    def _variables(self, complete: Completers | None) -> tuple[list[str], list[str]]:
        if complete is not None:
            raise ValueError(f"{self.uri} has no {{variables}} to complete.")
        self.normal_uri = normal_form(self.uri)
        return [], []


class ResourceTemplate(_Readable):
    """A function behind every URI that fits a template."""

    _key_field = "uriTemplate"

    def _variables(self, complete: Completers | None) -> tuple[list[str], list[str]]:
        from mcpgreen.protocol.uritemplate import UriTemplate

        if self.size is not None:
            raise ValueError(f"{self.uri} is a template, which has no one size.")
        self.parsed_template = template = UriTemplate(self.uri)
        fields = self.signature.schema["properties"]
        self._joined = {
            name: separator
            for name, separator in template.lists.items()
            if fields.get(name, {}).get("type") in ("string", ["string", "null"])
        }
        for name in self._joined:
            if f"{{{name}*}}" in self.uri:
                raise ValueError(
                    f"In {self.uri}, {name} is a list with commas, and {self.name}() takes a "
                    f"string. To match across slashes, write {{+{name}}}."
                )
        return template.required, template.optional

    def match(self, uri: str) -> dict[str, Any] | None:
        values = super().match(uri)
        return values and {
            name: self._joined[name].join(value) if name in self._joined else value
            for name, value in values.items()
        }


class Resources(Extension):
    """The two lists of resources, and `resources/read`."""

    def __init__(self, fixed: Catalog[Resource], templates: Catalog[ResourceTemplate]) -> None:
        self.methods = {
            "resources/list": JsonHandler(fixed.list_page),
            "resources/templates/list": JsonHandler(templates.list_page),
            "resources/read": JsonHandler(self._read, find_earlier=find_parked),
        }
        self._fixed, self._templates = fixed, templates

    @property
    def vary(self) -> bool:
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
            self._fixed.owner_of(uri, ctx, False)
            or template_for(uri, self._templates.own_entries(ctx))
            or self._fixed.template_at(uri, ctx)
        )
        if entry is None and fall_back:
            entry = self._fixed.fallback(uri, ctx)
        return entry if entry is not None and entry.exists_for(ctx) else None

    def _read(self, params: Json, ctx: Context) -> Json:
        uri = parameter(params, "uri", str)
        entry = self._require(uri, ctx)
        if (own := entry.respell(uri)) == uri:
            return self._run(entry, uri, ctx)
        # An extension or a middleware that guards a URI knows only the server's spelling of it.
        result = run_in_extensions(self._read_as_spelt, {**params, "uri": own}, ctx)
        if "contents" in result:
            parts = result["contents"]
            result["contents"] = [{**p, "uri": uri} if p.get("uri") == own else p for p in parts]
        return result

    def _read_as_spelt(self, params: Json, ctx: Context) -> Json:
        uri = parameter(params, "uri", str)
        return self._run(self._require(uri, ctx), uri, ctx)

    def _require(self, uri: str, ctx: Context) -> Entry:
        if (entry := self.locate(uri, ctx)) is None:
            raise ResourceNotFound(uri if len(uri) <= 2048 else None)
        return entry

    def _run(self, entry: Entry, uri: str, ctx: Context) -> Json:
        call = ctx.call
        invocation = Invocation("resources/read", uri, entry.match(uri) or {}, ctx)
        result = invoke(entry, invocation, entry.run, _convert, ResourceResult)
        result["contents"] = [fit_listing(part, ctx.revision) for part in result["contents"]]
        # A result that may depend on the caller must stay out of shared caches.
        key = getattr(entry, "uri", "")
        is_registered = entry in (self._fixed.get(key), self._templates.get(key))
        private = not is_registered or bool(call.request.identity)
        # A mounted server's result brings its own time to live.
        ttl_ms = result.pop("ttlMs", None)
        result.pop("cacheScope", None)
        has_own_ttl = not isinstance(entry, Definition) and type(ttl_ms) is int and ttl_ms >= 0
        ttl = ttl_ms / 1000 if has_own_ttl else entry.cache_ttl
        retries = call.get_state(Retries)
        has_asked = retries is not None and retries.asked
        return {**result, **cache_hints(ctx, 0 if has_asked else ttl, private)}


def _convert(value: Any, entry: Entry, invocation: Invocation) -> Json:
    return resource_result(value, invocation.name, entry.mime_type)
