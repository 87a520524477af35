"""Makes the results, content blocks and messages that a client gets, from a handler's value.

The table under "Results" in docs/serving.md says what each type becomes.
"""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from mcpgreen.errors import RESOURCE_NOT_FOUND, ResourceNotFound, RpcError, ToolError
from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.content import (
    Audio,
    Content,
    EmbeddedResource,
    Image,
    ResourceContents,
    Text,
)
from mcpgreen.protocol.results import Message, ResourceResult, ToolResult
from mcpgreen.schema.results.json_writer import json_data, json_text
from mcpgreen.schema.results.jsonable import (
    JSON_SCALARS,
    FieldReader,
    is_collection,
    is_dumped,
    is_loaded_type,
    items_of,
    simplifier_for,
    simplify,
    to_jsonable,
)

if TYPE_CHECKING:
    from mcpgreen.schema.results.framework_responses import ParsedResponse

_BINARY = (bytes, bytearray, memoryview)
_CONTENTS = (ResourceContents, EmbeddedResource, Text, Image, Audio)
_WEB_RESPONSES = (
    ("werkzeug.wrappers", "Response"),
    ("django.http.response", "HttpResponseBase"),
    ("mcpgreen.schema.results.responses", "WebResult"),
)


def tool_result(value: Any, tool_name: str, structures_any_result: bool = False) -> Json:
    """Convert a tool's return value to a tools/call result.

    An object is also structured content. With `structures_any_result`, so is any other data.
    """
    kind = type(value)
    if (kind is str or kind is int) and not structures_any_result:
        return {"content": [{"type": "text", "text": str(value)}]}
    if isinstance(value, ToolResult):
        result: Json = {
            key: json_data(item) if key == "structuredContent" else to_jsonable(item)
            for key, item in value.raw.items()
        }
        content = result.get("content")
        if not content and result.get("structuredContent") is not None:
            # Many hosts show the model nothing but the content.
            content = [{"type": "text", "text": text_of(result["structuredContent"])}]
        return {**result, "content": content or []}
    if isinstance(value, (Content, *_BINARY)):
        return {"content": [block_of(value, tool_name)]}
    if is_web_response(value):
        return _result_of_response(_read(value, tool_name), tool_name, structures_any_result)
    if is_collection(value) and not isinstance(value, enum.Enum):
        value = items_of(value)
        if any(issubclass(each, Content) for each in {item.__class__ for item in value}):
            return {"content": [block_of(item, tool_name) for item in value]}
        if not structures_any_result:
            return {"content": [{"type": "text", "text": json_text(value)}]}
    data = json_data(dump_if_model(value))
    result = {"content": [{"type": "text", "text": text_of(data)}]}
    if type(data) is dict or structures_any_result:
        result["structuredContent"] = data
    return result


def dump_if_model(value: Any) -> Any:
    """Return the dump of a Pydantic object, which may be no dict. Any other value stays."""
    # One that is a collection too may yield content blocks.
    if is_dumped(type(value)) and not isinstance(value, (Collection, Iterator)):
        return simplify(value)
    return value


def is_object(value: Any) -> bool:
    """Whether `value` is a dict, or a dataclass or the like that goes out as one."""
    kind = type(value)
    if kind is dict or kind in JSON_SCALARS or kind is list:
        return kind is dict
    return type(simplifier_for(value)) is FieldReader and not (
        is_web_response(value) or is_collection(value)
    )


def is_web_response(value: Any) -> bool:
    """Whether `value` is a framework's response, or a WebResult."""
    return any(is_loaded_type(value, *where) for where in _WEB_RESPONSES)


def _result_of_response(
    response: ParsedResponse, tool_name: str, structures_any_result: bool
) -> Json:
    if response.is_error:
        return {**tool_result(response.body, tool_name), "isError": True}
    if not structures_any_result:
        return tool_result(response.add_headers_to(response.body), tool_name)
    # The tool's output schema has no place for the headers, so they get a block of their own.
    result = tool_result(response.body, tool_name, structures_any_result)
    headers = response.add_headers_to({})
    if headers:
        result["content"] = [*result["content"], block_of(text_of(headers), tool_name)]
    return result


def _read(response: Any, source: str) -> ParsedResponse:
    from mcpgreen.schema.results.framework_responses import read_response

    return read_response(response, source)


def error_text(response: Any) -> str:
    """Return the body of a response as the message of an error."""
    return _as_message(_read(response, "error").body)


def _as_message(body: Any) -> str:
    return "The request failed." if isinstance(body, Content) else text_of(to_jsonable(body))


def body_of(value: Any) -> Any:
    """Return a response's body, or raise ToolError if it failed. Other values stay as they are."""
    if not is_web_response(value):
        return value
    response = _read(value, "response")
    if response.is_error:
        raise ToolError(_as_message(response.body))
    return response.body


def resource_result(value: Any, uri: str, mime_type: str | None) -> Json:
    """Convert a resource's return value to a resources/read result."""
    if isinstance(value, ResourceResult):
        return to_jsonable(value)  # type: ignore[no-any-return]
    if value is None:
        raise ResourceNotFound(uri)
    if is_web_response(value):
        response = _read(value, "response")
        if response.status == 404:
            raise RpcError(RESOURCE_NOT_FOUND, _as_message(response.body))
        if response.is_error:
            raise ToolError(_as_message(response.body))
        body = (
            response.body.resource.blob
            if isinstance(response.body, EmbeddedResource)
            else response.body
        )
        return {"contents": [_contents(body, uri, mime_type or response.mime_type)]}
    parts = [value]
    if is_collection(value):
        items = items_of(value)
        parts = items if any(isinstance(item, _CONTENTS) for item in items) else [items]
    return {"contents": [_contents(part, uri, mime_type) for part in parts]}


def _contents(value: Any, uri: str, mime_type: str | None) -> Any:
    """Make one item of a resource's contents. `mime_type` is the one that it declared."""
    if isinstance(value, EmbeddedResource):
        value = value.resource
    if isinstance(value, ResourceContents):
        return to_jsonable(value)
    if isinstance(value, (Image, Audio)):
        return ResourceContents(uri, value.data, value.mime_type).raw
    if isinstance(value, _BINARY):
        return ResourceContents(uri, bytes(value), mime_type or "application/octet-stream").raw
    data = value.text if isinstance(value, Text) else to_jsonable(value)
    usual = "text/plain" if isinstance(data, str) else "application/json"
    return ResourceContents(uri, text_of(data), mime_type or usual).raw


def block_of(value: Any, source: str) -> Json:
    """Make one content block of any value. Bytes get the URI `blob://{source}`."""
    if isinstance(value, _BINARY):
        value = EmbeddedResource(f"blob://{source}", bytes(value), "application/octet-stream")
    data = to_jsonable(value)
    return data if isinstance(value, Content) else {"type": "text", "text": text_of(data)}


def message_json(turn: Any) -> Json:
    """Convert a Message or a dict of `role` and `content`. Any other value is a user's turn."""
    if isinstance(turn, dict) and turn.keys() == {"role", "content"}:
        content = turn["content"]
        is_block = isinstance(content, dict) and "type" in content
        block = to_jsonable(content) if is_block else block_of(content, "message")
        turn = Message(turn["role"], Content.from_wire(block, "content"))
    if isinstance(turn, Message):
        return to_jsonable(turn)  # type: ignore[no-any-return]
    return {"role": "user", "content": block_of(turn, "message")}


def text_of(data: Any) -> str:
    """Return a string as it is, and other plain data as JSON."""
    return data if type(data) is str else encode(data).decode()


def texts_of(values: Any) -> list[str]:
    """Return each item of a collection as text."""
    items = items_of(values)
    kinds = set(map(type, items))
    if kinds <= {str, int}:
        return list(map(str, items)) if int in kinds else items
    return [text_of(to_jsonable(item)) for item in items]
