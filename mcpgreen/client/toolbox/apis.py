"""How each model API writes a tool, a call and a result.

Each API's class has the same members: `define` writes a tool, `read` finds a call in the model's
answer, and `messages` writes the results. `rules` are those of its strict mode, and
`where_calls_are` is for an error message.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.listings import ToolInfo
from mcpgreen.protocol.messages import drop_none, object_at
from mcpgreen.protocol.results import ToolResult
from mcpgreen.schema.portability.names import with_lost_name
from mcpgreen.schema.portability.strict import ANTHROPIC_RULES, OPENAI_RULES

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PDF = "application/pdf"
_NO_CONTENT = "The tool gave no content."


class ModelCall(NamedTuple):
    """A model's call. Its arguments are a dict, or the JSON text that the model wrote."""

    id: str
    name: str
    arguments: Any


class _Attachment(NamedTuple):
    """An image or a PDF, in base64."""

    mime_type: str
    data: str

    @property
    def url(self) -> str:
        return f"data:{self.mime_type};base64,{self.data}"


Results = list[tuple[ModelCall, ToolResult]]


class OpenAiChat:
    """OpenAI's Chat Completions, which many other providers serve too."""

    rules = OPENAI_RULES
    where_calls_are = "response.choices[0].message.tool_calls"

    def define(self, name: str, tool: ToolInfo, schema: Json, is_strict: bool) -> Json:
        """Return a tool's definition."""
        function = drop_none(
            name=name, description=_description(tool), parameters=schema, strict=is_strict or None
        )
        return {"type": "function", "function": function}

    def read(self, item: Json) -> ModelCall | None:
        """Return the call that an item is, if it is one."""
        function = object_at(item, "function")
        if not function:
            return None
        return ModelCall(item["id"], str(function.get("name")), function.get("arguments"))

    def messages(self, results: Results) -> list[Json]:
        """Return a message for each result. Those take only text, so files follow as a user's."""
        messages: list[Json] = []
        attached: list[Json] = []
        for call, result in results:
            texts = []
            for part in _parts(result, marks_errors=True):
                if isinstance(part, str):
                    texts.append(part)
                    continue
                texts.append(f"[Its {part.mime_type} is attached to the next user message.]")
                attached.append({"type": "text", "text": f"From the tool call {call.id}:"})
                attached.append(
                    {"type": "file", "file": {"filename": "result.pdf", "file_data": part.url}}
                    if part.mime_type == _PDF
                    else {"type": "image_url", "image_url": {"url": part.url}}
                )
            messages.append({"role": "tool", "tool_call_id": call.id, "content": "\n".join(texts)})
        return [*messages, {"role": "user", "content": attached}] if attached else messages


class OpenAiResponses(OpenAiChat):
    """OpenAI's Responses."""

    where_calls_are = "response.output"

    def define(self, name: str, tool: ToolInfo, schema: Json, is_strict: bool) -> Json:
        # Here a tool is strict unless it says otherwise.
        function = super().define(name, tool, schema, is_strict)["function"]
        return {"type": "function", **function, "strict": is_strict}

    def read(self, item: Json) -> ModelCall | None:
        if item.get("type") != "function_call":
            return None
        return ModelCall(item["call_id"], str(item.get("name")), item.get("arguments"))

    def messages(self, results: Results) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": call.id, "output": self._output(result)}
            for call, result in results
        ]

    def _output(self, result: ToolResult) -> str | list[Json]:
        parts = _parts(result, marks_errors=True)
        texts = [part for part in parts if isinstance(part, str)]
        return "\n".join(texts) if texts == parts else list(map(self._block, parts))

    def _block(self, part: str | _Attachment) -> Json:
        if isinstance(part, str):
            return {"type": "input_text", "text": part}
        if part.mime_type == _PDF:
            return {"type": "input_file", "filename": "result.pdf", "file_data": part.url}
        return {"type": "input_image", "image_url": part.url, "detail": "auto"}


class AnthropicMessages:
    """Anthropic's Messages."""

    rules = ANTHROPIC_RULES
    where_calls_are = "message.content"

    def define(self, name: str, tool: ToolInfo, schema: Json, is_strict: bool) -> Json:
        """Return a tool's definition."""
        return drop_none(
            name=name, description=_description(tool), input_schema=schema, strict=is_strict or None
        )

    def read(self, item: Json) -> ModelCall | None:
        """Return the call that a block is, if it is one."""
        if item.get("type") != "tool_use":
            return None
        return ModelCall(item["id"], str(item.get("name")), item.get("input"))

    def messages(self, results: Results) -> list[Json]:
        """Return the results of one turn, which must all be in one message."""
        return [
            {"role": "user", "content": [self._result(call, result) for call, result in results]}
        ]

    def _result(self, call: ModelCall, result: ToolResult) -> Json:
        # With `is_error`, the API takes only text.
        has_files = any(
            isinstance(part, _Attachment) for part in _parts(result, marks_errors=False)
        )
        return {
            "type": "tool_result",
            "tool_use_id": call.id,
            "content": list(map(self._block, _parts(result, marks_errors=has_files))),
            "is_error": result.is_error and not has_files,
        }

    def _block(self, part: str | _Attachment) -> Json:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        source = {"type": "base64", "media_type": part.mime_type, "data": part.data}
        return {"type": "document" if part.mime_type == _PDF else "image", "source": source}


APIS: dict[str, OpenAiChat | AnthropicMessages] = {
    "openai": OpenAiChat(),
    "openai-responses": OpenAiResponses(),
    "anthropic": AnthropicMessages(),
}


def _description(tool: ToolInfo) -> str | None:
    return with_lost_name(tool.name, tool.description or tool.title or None)


def _parts(result: ToolResult, marks_errors: bool) -> list[str | _Attachment]:
    """Return a result's texts and files. With `marks_errors`, an error's begin with "Error:"."""
    parts = [part for block in result.content for part in _parts_of(block.raw)]
    # Anthropic refuses a blank text.
    parts = [part for part in parts if not isinstance(part, str) or part.strip()] or [_NO_CONTENT]
    return ["Error:", *parts] if marks_errors and result.is_error else parts


def _parts_of(block: Json) -> Iterator[str | _Attachment]:
    """Yield a block as texts and files. What a model cannot take is described, not dropped."""
    kind = block["type"]
    if kind == "text":
        yield block["text"]
    elif kind == "resource_link":
        details = (block.get(key) for key in ("title", "mimeType", "description"))
        yield "; ".join(filter(None, [f"Link to {block['name']}: {block['uri']}", *details]))
    elif kind == "resource":
        resource = block["resource"]
        yield f"Resource {resource['uri']}:"
        text = resource.get("text")
        yield _binary(resource.get("mimeType"), resource["blob"]) if text is None else text
    elif kind in ("image", "audio"):
        yield _binary(block["mimeType"], block["data"])
    else:
        yield f"[Content of the type {kind!r:.60}, which cannot be shown.]"


def _binary(mime_type: str | None, data: str) -> str | _Attachment:
    """Return base64 data as a file if the APIs take its type, and otherwise describe it."""
    kind = (mime_type or "binary data").partition(";")[0].strip().lower()
    if kind in (*_IMAGES, _PDF):
        return _Attachment(kind, data)
    return f"[{len(data.rstrip('=')) * 3 // 4:,} bytes of {kind}, which cannot be shown.]"
