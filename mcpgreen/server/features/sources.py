"""The interface by which anything becomes a tool, a resource or a prompt.

A Source offers Entries, and each use of an Entry is an Invocation. Registered functions are entries
too. `expose/`, `mounts/` and `contrib/` are built on this module, as a user's own source is.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Callable

from mcpgreen.errors import INTERNAL_ERROR, ProtocolError, RpcError, ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.headers import Mirrors, mirrors_in
from mcpgreen.protocol.messages import object_at
from mcpgreen.protocol.record import R
from mcpgreen.protocol.results import Completion, PromptResult, ResourceResult, ToolResult
from mcpgreen.protocol.uris import normal_form
from mcpgreen.schema.encoders import Encoders
from mcpgreen.server.auth.access import Access
from mcpgreen.server.context import Context

if TYPE_CHECKING:
    from mcpgreen.protocol.uritemplate import UriTemplate


# The most bytes of a result, for the tools that we make of other people's code.
MODEL_RESULT_BYTES = 50_000

_KEY_FIELDS = {"resources": "uri", "resourceTemplates": "uriTemplate"}

# As `Entry.subscribe`.
Subscribe = Callable[[str, Callable[[str], None]], "Callable[[], Any] | None"]


class Invocation:
    """One use of an entry. Middleware may change `arguments`, which are still JSON."""

    def __init__(self, method: str, name: str, arguments: Json, context: Context) -> None:
        self.method = method
        self.name = name
        self.arguments = arguments
        self.context = context

    def __repr__(self) -> str:
        return f"<Invocation {self.method} {self.name}>"


class Entry:
    """A tool, resource, template or prompt: its `listing` as JSON, and `run(invocation)`.

    `run` may return whatever a registered function could. Nothing checks its arguments first.
    """

    # These mean what the options of `Server.tool` and `Server.resource` do.
    timeout: float | None = None
    thread = False
    process = False
    interrupt = False
    replay = False
    max_result_bytes: int | None = None
    pinned = False
    task: bool | str = False
    rate_limit: str | None = None
    cache_ttl: float | None = None
    mime_type: str | None = None
    output_schema: Json | None = None
    # What `scopes=` and `allow=` ask of a caller.
    access: Access | None = None
    # Where it comes from, for the message about a clash.
    origin: str | None = None
    # The limit on its result where neither it nor its server has one.
    default_result_bytes = 0
    # Whether its work is a runner's job, so it starts nothing for a call that `is_repeat`.
    polls_a_job = False
    # Whether a use of it counts towards the server's `rate_limit`.
    counts_for_rates = True
    # Whether the server's frameworks apply, as to a view.
    in_frameworks = True
    # Whether its code was not written to be cancelled, so that no wait in it is a safe point.
    runs_to_its_end = False
    # Whether its code is not known to be safe to overlap with other such code.
    takes_turns = False
    # Whether a token that has scopes needs `write_scope` to run it.
    needs_write_scope = False
    # Whether a result that is no object is structured content too.
    structures_any_result = False
    # The tool's own name for each argument that it lists under another, to suit hosts.
    own_names: Mapping[str, str] = {}

    def __init__(self, listing: Json, run: Callable[[Invocation], Any] | None = None) -> None:
        if not isinstance(listing, dict) or not isinstance(listing.get("name"), str):
            raise TypeError('An entry\'s listing is a dict with a "name".')
        self.listing = listing
        self.name: str = listing["name"]
        self.mime_type = listing.get("mimeType")
        self._run = run

    @property
    def outline(self) -> Json:
        """The listing that a search reads. It may lack the schemas, if those are slow to make."""
        return self.listing

    def exists_for(self, ctx: Context) -> bool:
        """Whether the caller can find the entry by its name."""
        return self.access is None or self.access.exists_for(ctx)

    def lists_for(self, ctx: Context) -> bool:
        """Whether the caller sees the entry in a list."""
        return self.access is None or self.access.lists_for(ctx)

    def as_listed(self, ctx: Context) -> Entry | None:
        """Return a tool that was found by its name as the caller's list has it, if that does."""
        return self if self.lists_for(ctx) else None

    def key_as(self, kind: str) -> str:
        """Return what identifies the entry in a list of that kind: a name, URI or template."""
        field = _KEY_FIELDS.get(kind)
        return self.name if field is None else self.listing[field]

    def run(self, invocation: Invocation) -> Any:
        """Call the tool, read the resource or fill in the prompt."""
        if self._run is None:
            raise NotImplementedError("Give an Entry a function to run, or override run().")
        return self._run(invocation)

    def complete(self, invocation: Invocation, argument: str) -> Any:
        """Suggest values for `argument`. What has been typed is among the arguments."""
        return ()

    def subscribe(self, uri: str, notify: Callable[[str], None]) -> Callable[[], Any] | None:
        """Have `notify(uri)` called on changes. Returns a function, which must not wait, to stop.

        An entry whose changes go through `Server.resource_updated` needs none of this.
        """
        return None

    def for_encoders(self, encoders: Encoders) -> Entry:
        """Return this entry, with an output schema that allows what `encoders` may send."""
        return self

    def match(self, uri: str) -> dict[str, Any] | None:
        """Return the values that `uri` gives a template's variables, or None if it does not fit."""
        return None if self.parsed_template is None else self.parsed_template.match(uri)

    def respell(self, uri: str) -> str:
        """Return a URI that this entry serves, spelt as its listing spells it."""
        if self.parsed_template is not None:
            return self.parsed_template.respell(uri)
        own: str = self.listing.get("uri", uri)
        return own if own == uri or self.normal_uri == normal_form(uri) else uri

    @cached_property
    def normal_uri(self) -> str | None:
        """The normal form of a fixed resource's URI, which all its spellings share."""
        uri = self.listing.get("uri")
        return normal_form(uri) if isinstance(uri, str) else None

    @cached_property
    def mirrors(self) -> Mirrors:
        """The HTTP headers that repeat a tool's arguments."""
        try:
            return mirrors_in(object_at(self.listing, "inputSchema"))
        except ValueError:
            return {}

    @cached_property
    def parsed_template(self) -> UriTemplate | None:
        """The entry's URI template, if it has one that can be read."""
        from mcpgreen.protocol.uritemplate import UriTemplate

        try:
            return UriTemplate(self.listing["uriTemplate"])
        except (KeyError, TypeError, ValueError):
            return None


def resource_at(uri: str, resources: Iterable[Entry]) -> Entry | None:
    """Return the fixed resource with this URI or, failing that, with another spelling of it."""
    normal = normal_form(uri)
    same = [each for each in resources if each.normal_uri == normal]
    return min(same, key=lambda each: each.listing["uri"] != uri, default=None)


def template_for(uri: str, templates: Iterable[Entry]) -> Entry | None:
    """Return the first template that fits a URI. One that needs an empty value comes last.

    Of those that give the same values, one that is spelt just like the URI wins.
    """
    first = first_values = last_resort = None
    for entry in templates:
        values = entry.match(uri)
        if values is None:
            continue
        required = entry.parsed_template.required if entry.parsed_template else ()
        if any(values.get(name) == "" for name in required):
            last_resort = last_resort or entry
        elif first is None or first_values == list(values.values()):
            if entry.respell(uri) == uri:
                return entry
            if first is None:
                first, first_values = entry, list(values.values())
    return first or last_resort


class FinishedResult(ToolResult):
    """A result that a worker process or a mounted Server has converted, cut and checked."""


class ForwardedEntry(Entry):
    """Another server's entry, under a new name. `forward(params, ctx)` has that server answer."""

    # Given the entry of a tool, returns it as that server now lists it to the caller, or None.
    find_listed: Callable[[ForwardedEntry, Context], Entry | None] | None = None
    # Says whether that server's results are as our own code makes them, and so need no check.
    finishes_results: Callable[[], bool] | None = None

    def __init__(
        self,
        listing: Json,
        name: str,
        forward: Callable[[Json, Context], Json],
        subscribe: Subscribe | None = None,
    ) -> None:
        super().__init__({**listing, "name": name})
        self.own_name: str = listing["name"]
        self._forward = forward
        self._subscribe = subscribe

    def as_listed(self, ctx: Context) -> Entry | None:
        listed = super().as_listed(ctx)
        return self.find_listed(self, ctx) if listed and self.find_listed else listed

    def run(self, invocation: Invocation) -> Any:
        ctx = invocation.context
        if invocation.method == "resources/read":
            return self._read(ResourceResult, self._forward(ctx.params, ctx))
        params = {**ctx.params, "name": self.own_name, "arguments": invocation.arguments}
        result = self._forward(params, ctx)
        if invocation.method != "tools/call":
            return self._read(PromptResult, result)
        if self.finishes_results and self.finishes_results():
            return FinishedResult.wrap(result)
        return self._read(ToolResult, result)

    def complete(self, invocation: Invocation, argument: str) -> Any:
        ctx = invocation.context
        others = dict(invocation.arguments)
        params = {**ctx.params, "argument": {"name": argument, "value": others.pop(argument, "")}}
        if params["ref"]["type"] == "ref/prompt":
            params["ref"] = {**params["ref"], "name": self.own_name}
        if others or "context" in params:
            params["context"] = {**object_at(params, "context"), "arguments": others}
        result = self._forward(params, ctx)
        completion = self._read(Completion, result.pop("completion", None))
        completion.extra_fields = result
        return completion

    def subscribe(self, uri: str, notify: Callable[[str], None]) -> Callable[[], Any] | None:
        return None if self._subscribe is None else self._subscribe(uri, notify)

    def _read(self, result_type: type[R], result: Any) -> R:
        """Check the other server's result, or raise ToolError."""
        try:
            return result_type.from_wire(result)
        except ProtocolError as error:
            raise ToolError(
                f"The answer of {self.origin or self.name} is malformed: {error}"
            ) from None


class Source:
    """Lists entries and finds them by key. Subclass it, and pass one to `Server.add_source`.

    Its methods run in the request's own greenlet or thread, and may block.
    """

    # Some of "tools", "resources", "resourceTemplates" and "prompts".
    kinds: Collection[str] = ("tools",)
    # The functions that `changed` calls, one for each server that has this source.
    watchers: tuple[Callable[[str], None], ...] = ()
    # Whether it may have a tool that is not read-only, besides those that `loaded_tools` gives.
    may_write = False

    def has_kind(self, kind: str) -> bool:
        """Whether this is one of its `kinds`."""
        return kind in self.kinds

    def entries(self, kind: str, ctx: Context) -> Iterable[Entry]:
        """Return the entries of one kind that this caller may use, in a stable order."""
        raise NotImplementedError

    def get(self, kind: str, key: str, ctx: Context) -> Entry | None:
        """Return the entry with this name, URI or URI template, or None."""
        if kind == "resources":
            return resource_at(key, self.entries(kind, ctx))
        for entry in self.entries(kind, ctx):
            if entry.key_as(kind) == key:
                return entry
        return None

    def count(self, ctx: Context, enough: int) -> int:
        """Count the source's tools before any guard. Any number past `enough` will do."""
        return sum(1 for _ in self.entries("tools", ctx))

    def loaded_tools(self, ctx: Context) -> Iterable[Entry]:
        """Return the source's tools, less any that are slow to load and are not pinned."""
        return self.entries("tools", ctx)

    def fallback(self, kind: str, key: str, ctx: Context) -> Entry | None:
        """Return an entry that will try a key which no source lists and no template fits."""
        return None

    def template_at(self, uri: str, ctx: Context) -> Entry | None:
        """Return the template that fits a URI, or None."""
        if not self.has_kind("resourceTemplates"):
            return None
        templates = self.entries("resourceTemplates", ctx)
        return template_for(uri, (each for each in templates if each.exists_for(ctx)))

    def changed(self, kind: str = "tools") -> None:
        """Tell clients to list again."""
        for watcher in self.watchers:
            watcher(kind)

    def __str__(self) -> str:
        return type(self).__name__


class Clash(RpcError):
    """Two entries have the same name or URI. `first` and `second` say where each comes from."""

    def __init__(self, key: str, first: object, second: object) -> None:
        remedy = "Only one may." if ":" in key else "Give one of them a prefix."
        text = f"Both {first} and {second} offer {key!r:.200}. {remedy}"
        super().__init__(INTERNAL_ERROR, text)
