"""The records in which a server describes itself, and its tools, resources and prompts."""

from __future__ import annotations

from typing import Generic

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.record import Member, NestedList, R, Record


class _Described(Record):
    """The members that everything in a list has."""

    name: Member[str] = Member("name", str, required=True)
    title: Member[str | None] = Member("title", str)
    description: Member[str | None] = Member("description", str)
    icons: Member[list[Json] | None] = Member("icons", list)


class Implementation(_Described):
    """The name and version that a client or server gives for itself. Nothing verifies them."""

    version: Member[str] = Member("version", str, default="")
    website_url: Member[str | None] = Member("websiteUrl", str)


class ToolInfo(_Described):
    """A tool, as a server lists it."""

    input_schema: Member[Json] = Member("inputSchema", dict, default=lambda: {"type": "object"})
    output_schema: Member[Json | None] = Member("outputSchema", dict)
    annotations: Member[Json | None] = Member("annotations", dict)
    # The cursor of the page that it came in, by which a gateway asks whether it has changed.
    page_cursor: str | None = None


class ResourceInfo(_Described):
    """A resource, as a server lists it."""

    uri: Member[str] = Member("uri", str, required=True)
    mime_type: Member[str | None] = Member("mimeType", str)
    size: Member[int | None] = Member("size", int)
    annotations: Member[Json | None] = Member("annotations", dict)


class ResourceTemplateInfo(_Described):
    """A resource template, as a server lists it."""

    uri_template: Member[str] = Member("uriTemplate", str, required=True)
    mime_type: Member[str | None] = Member("mimeType", str)
    annotations: Member[Json | None] = Member("annotations", dict)


class PromptArgument(_Described):
    """One argument of a prompt."""

    required: Member[bool] = Member("required", bool, default=False)


class PromptInfo(_Described):
    """A prompt, as a server lists it."""

    arguments = NestedList("arguments", PromptArgument)


class Page(Generic[R]):
    """One page of a list. `next_cursor` is None on the last."""

    def __init__(self, items: list[R], next_cursor: str | None) -> None:
        self.items = items
        self.next_cursor = next_cursor

    def __repr__(self) -> str:
        return f"Page({len(self.items)} items, next_cursor={self.next_cursor!r})"
