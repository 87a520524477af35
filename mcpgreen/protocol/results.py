"""The results of calling a tool, reading a resource, getting a prompt and completing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.content import Content, ResourceContents, block_json, joined_text
from mcpgreen.protocol.messages import drop_none
from mcpgreen.protocol.record import Member, Nested, NestedList, Record


class ToolResult(Record):
    """The result of a tool call. A tool may return one to control every part."""

    content = NestedList("content", Content)
    structured_content: Member[Any] = Member("structuredContent", object)
    is_error: Member[bool] = Member("isError", bool, default=False)

    def __init__(
        self,
        content: str | Content | Iterable[str | Content] = (),
        *,
        structured_content: Any = None,
        is_error: bool = False,
        meta: Json | None = None,
    ) -> None:
        blocks = [content] if isinstance(content, (str, Content)) else content
        self.raw = drop_none(
            content=[block_json(block) for block in blocks],
            structuredContent=structured_content,
            isError=True if is_error else None,
            _meta=meta,
        )

    @property
    def text(self) -> str:
        """The text blocks, joined by newlines."""
        return joined_text(self.content)

    def raise_for_error(self) -> ToolResult:
        """Raise ToolError if the tool reported one; otherwise return this result."""
        if self.is_error:
            raise ToolError(self.text or "The tool failed and gave no text.")
        return self


class ResourceResult(Record):
    """The result of reading a resource."""

    contents = NestedList("contents", ResourceContents, required=True)

    @property
    def text(self) -> str:
        """The text contents, joined by newlines."""
        return "\n".join(part.text for part in self.contents if part.text is not None)


class Message(Record):
    """One turn of a conversation: a `role` of "user" or "assistant", and one block."""

    role: Member[str] = Member("role", str, required=True)
    content: Member[Content] = Nested("content", Content)

    def __init__(self, role: str, content: str | Content) -> None:
        if role not in ("user", "assistant"):
            raise ValueError(f'A role is "user" or "assistant"; got {role!r:.40}.')
        self.raw = {"role": role, "content": block_json(content)}

    @classmethod
    def user(cls, content: str | Content) -> Message:
        """A message from the user."""
        return cls("user", content)

    @classmethod
    def assistant(cls, content: str | Content) -> Message:
        """A message from the assistant."""
        return cls("assistant", content)

    @property
    def text(self) -> str:
        """The message's text, or "" if it holds something else."""
        return joined_text([self.content])


class PromptResult(Record):
    """A prompt, filled in."""

    messages = NestedList("messages", Message, required=True)
    description: Member[str | None] = Member("description", str)


class Completion(Record):
    """Suggestions for an argument. `total` counts those beyond `values` too."""

    values: Member[list[str]] = Member("values", list, required=True)
    total: Member[int | None] = Member("total", int)
    has_more: Member[bool] = Member("hasMore", bool, default=False)
    # The other fields of the result that it came in, for a gateway to pass on.
    extra_fields: Json | None = None
