"""`mcpgreen call`."""

from __future__ import annotations

import contextlib
from typing import Any

from mcpgreen.cli.reach import CommandLine
from mcpgreen.cli.terminal import Terminal, show, show_json
from mcpgreen.cli.usage import UsageError
from mcpgreen.errors import RpcError
from mcpgreen.protocol.codec import Json, decode
from mcpgreen.protocol.content import Audio, Content, EmbeddedResource, Image, ResourceLink, Text
from mcpgreen.protocol.messages import object_at
from mcpgreen.schema.arguments.coercion import coerce


def main(argv: list[str]) -> int:
    """Call a tool and print its text. The exit code is 1 for `isError`."""
    line = CommandLine(
        "call",
        "TOOL [key=value ...]",
        "Call a tool. A value takes the type that the tool's schema gives it; key:=JSON is exact.",
    )
    args = line.parse(argv, least=1, most=float("inf"))
    name, *pairs = line.words
    if bad := next((pair for pair in pairs if "=" not in pair), None):
        raise UsageError(f"{bad!r} is not like key=value.")
    terminal = Terminal()
    with line.client(**terminal.callbacks()) as client:
        schema: Json = {}
        # The list is only for the types of the arguments.
        with contextlib.suppress(RpcError):
            schema = next((tool.input_schema for tool in client.tools() if tool.name == name), {})
        arguments = dict(_argument(pair, schema) for pair in pairs)
        try:
            result = client.call_tool(name, arguments, on_progress=terminal.show_progress)
        finally:
            terminal.clear_progress()
    if args.json:
        show_json(result.raw)
    elif not result.content and result.structured_content is not None:
        show_json(result.structured_content)
    else:
        for block in result.content:
            show(_text_of(block))
    return int(result.is_error)


def _argument(pair: str, schema: Json) -> tuple[str, Any]:
    key, _, text = pair.partition("=")
    field = object_at(object_at(schema, "properties"), key)
    if not key.endswith(":") and field.keys() & {"type", "anyOf", "oneOf", "$ref"}:
        # A peer's schema may be wrong in any way. The value is then read as if it had none.
        with contextlib.suppress(Exception):
            return key, coerce(text, field, schema)
    try:
        return key.removesuffix(":"), decode(text.encode("utf-8", "surrogateescape"))
    except ValueError:
        if key.endswith(":"):
            raise UsageError(f"The value of {key}= is not JSON.") from None
        return key, text


def _text_of(block: Content) -> str:
    if isinstance(block, Text):
        return block.text
    if isinstance(block, (Image, Audio)):
        return f"[{block.mime_type}, {len(block.data)} bytes; --json gives the data]"
    if isinstance(block, ResourceLink):
        return f"[link: {block.uri}]"
    if isinstance(block, EmbeddedResource):
        resource = block.resource
        return resource.text or f"[{resource.uri}, {len(resource.blob or b'')} bytes]"
    return f"[{block.type}; --json shows it]"
