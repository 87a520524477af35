"""`mcpgreen call` and `read`, which each send one request and print its result."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from mcpgreen.cli.subcommands.commandline import CommandLine
from mcpgreen.cli.subcommands.output import show_content, show_json
from mcpgreen.cli.subcommands.terminal import Terminal
from mcpgreen.cli.usage import UsageError
from mcpgreen.errors import RpcError
from mcpgreen.protocol.codec import Json, decode
from mcpgreen.protocol.content import Audio, Content, EmbeddedResource, Image, ResourceLink, Text
from mcpgreen.protocol.messages import object_at
from mcpgreen.schema.arguments.coercion import coerce


def call(argv: list[str]) -> int:
    """Call a tool and print its text. The exit code is 1 for `isError`."""
    line = CommandLine(
        argv,
        "call",
        "TOOL [key=value ...]",
        "Call a tool. A value takes the type that the tool's schema gives it; key:=JSON is exact.",
        min_words=1,
        max_words=float("inf"),
    )
    name, *pairs = line.words
    for pair in pairs:
        if "=" not in pair:
            raise UsageError(f"{pair!r} is not like key=value.")
    terminal = Terminal()
    with line.client(**terminal.client_options()) as client:
        # The list is only for the types of the arguments, so the call can do without it.
        try:
            schemas = [tool.input_schema for tool in client.tools() if tool.name == name]
        except RpcError:
            schemas = []
        arguments = dict(_parse_argument(pair, schemas[0] if schemas else {}) for pair in pairs)
        try:
            result = client.call_tool(name, arguments, on_progress=terminal.show_progress)
        finally:
            terminal.clear_progress()
    if line.args.json:
        show_json(result.raw)
    elif not result.content and result.structured_content is not None:
        show_json(result.structured_content)
    else:
        for block in result.content:
            show_content(_block_as_text(block))
    return 1 if result.is_error else 0


def read(argv: list[str]) -> int:
    """Print a resource. Binary contents go to a pipe or a file, never to a terminal."""
    line = CommandLine(argv, "read", "URI", "Read a resource.", min_words=1, max_words=1)
    with line.client(**Terminal().client_options()) as client:
        result = client.read_resource(line.words[0])
    if line.args.json:
        show_json(result.raw)
        return 0
    for part in result.contents:
        if part.blob is None:
            show_content(part.text or "")
        elif sys.stdout.isatty():
            show_content(
                f"[{part.mime_type or 'binary'}, {len(part.blob)} bytes; redirect to save it]"
            )
        else:
            sys.stdout.flush()
            sys.stdout.buffer.write(part.blob)
    return 0


def _parse_argument(pair: str, schema: Json) -> tuple[str, Any]:
    """Read `key=value` or `key:=JSON`. With no type in `schema`, a value is JSON if it can be."""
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


def _block_as_text(block: Content) -> str:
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
