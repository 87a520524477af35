"""What a server sends to a client, through to the records and to the commands that show them.

An input is a script. Each line has a method, a space, and a frame to send when that is asked for.
"""

from __future__ import annotations

import contextlib
import json
import logging
import math
from functools import partial
from typing import Any

import gevent

from fuzzing.seeds import FORM, HANDSHAKE, STATELESS, frame, notification, result
from mcpgreen import Client, MCPError
from mcpgreen.cli import main
from mcpgreen.cli.subcommands import terminal
from mcpgreen.cli.subcommands.commandline import CommandLine
from mcpgreen.client.client import _BuiltInTransport
from mcpgreen.client.transports.connection import Connection
from mcpgreen.protocol.record import Member, Record

TEXT = {"type": "text", "text": "t", "annotations": {"priority": 1}}
BLOCKS = [
    TEXT,
    {"type": "image", "data": "AAAA", "mimeType": "image/png"},
    {"type": "resource", "resource": {"uri": "a://b", "blob": "AAAA"}},
    {"type": "resource_link", "uri": "a://b", "name": "b", "size": 1},
]
INPUT = {
    "type": "object",
    "properties": {
        "n": {"type": "integer", "x-mcp-header": "N"},
        "rows": {
            "type": "array",
            "prefixItems": [{"type": "number"}],
            "items": {"$ref": "#/$defs/r"},
        },
        "either": {"anyOf": [{"$ref": "#/$defs/r"}, {"type": "object"}, {"type": "null"}]},
    },
    "required": ["n"],
    "$defs": {"r": {"type": "object", "properties": {"a": {"enum": [1, None]}}}},
}
OUTPUT = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "$id": "urn:out",
    "type": "object",
    "properties": {"n": {"type": "number", "multipleOf": 0.5}, "next": {"$ref": "#"}},
    "additionalProperties": False,
}
TOOL = {"name": "t", "description": "d", "inputSchema": INPUT}
CAPABILITIES = {"tools": {}, "prompts": {}, "resources": {"subscribe": True}, "completions": {}}
INFO = {"name": "s", "version": "1"}
QUESTIONS = [
    {"method": "elicitation/create", "params": {"message": "m", "requestedSchema": FORM}},
    {
        "method": "elicitation/create",
        "params": {"mode": "url", "message": "m", "url": "https://a.test/", "elicitationId": "e"},
    },
    {
        "method": "sampling/createMessage",
        "params": {"messages": [{"role": "user", "content": TEXT}], "maxTokens": 9},
    },
    {"method": "roots/list"},
]
NOTIFICATIONS = [
    notification("progress", progressToken="$ID", progress=1, total=2, message="m"),
    notification("message", level="error", logger="l", data={"a": 1}),
    notification("resources/updated", uri="a://b/c"),
    notification("elicitation/complete", elicitationId="e"),
    notification("cancelled", requestId="q0"),
    notification("tools/list_changed"),
]
OLD = {
    "initialize": [result(protocolVersion=HANDSHAKE, capabilities=CAPABILITIES, serverInfo=INFO)]
}
NEW = {
    "server/discover": [
        result(supportedVersions=[STATELESS], capabilities=CAPABILITIES, serverInfo=INFO)
    ]
}
DONE = result(content=[], structuredContent={"n": 1.5, "next": {}})
SCRIPTS = [
    {**OLD, "tools/list": [result(tools=[TOOL], nextCursor="2"), result(tools=[])]},
    {**NEW, "tools/list": [result(tools=[{"name": "t", "inputSchema": OUTPUT}], ttlMs=9)]},
    {**NEW, "tools/list": [result(tools=[TOOL])], "tools/call": [result(content=BLOCKS)]},
    {
        **OLD,
        "tools/list": [result(tools=[{"name": "t", "inputSchema": {}, "outputSchema": OUTPUT}])],
        "tools/call": [DONE],
    },
    {**OLD, "tools/call": [*NOTIFICATIONS, DONE]},
    {**OLD, "tools/call": [*(frame(id=f"q{n}", **q) for n, q in enumerate(QUESTIONS)), DONE]},
    {
        **NEW,
        "tools/call": [
            result(
                resultType="input_required", inputRequests={"q": QUESTIONS[0]}, requestState="s"
            ),
            DONE,
        ],
    },
    {
        "server/discover": [
            frame(id="$ID", error={"code": -32022, "data": {"supported": [HANDSHAKE]}})
        ],
        **OLD,
        "tools/call": [
            b"[%b]" % frame(id=None, error={"code": -32700, "message": "m"}),
            frame(id="$ID", error={"code": -32042, "data": {"elicitations": [QUESTIONS[1]]}}),
        ],
    },
    {
        "initialize": [
            frame(id="$ID", error={"code": -32602, "message": "Bad version", "data": [1]}),
            b"\x1b]0;title\x07\x1b[1mReady." + OLD["initialize"][0] + b"sent: " + DONE,
        ]
    },
    {
        **NEW,
        "resources/list": [result(resources=[{"uri": "a://b", "name": "b", "size": 1}])],
        "resources/templates/list": [
            result(resourceTemplates=[{"uriTemplate": "a://{b}", "name": "b"}])
        ],
        "prompts/list": [
            result(prompts=[{"name": "p", "arguments": [{"name": "a", "required": True}]}])
        ],
    },
    {
        **NEW,
        "resources/read": [
            result(contents=[{"uri": "a://b", "text": "t"}, BLOCKS[2]["resource"]], ttlMs=9)
        ],
        "prompts/get": [result(messages=[{"role": "user", "content": TEXT}], description="d")],
        "completion/complete": [result(completion={"values": ["a"], "total": 1, "hasMore": False})],
        "subscriptions/listen": [
            notification(
                "subscriptions/acknowledged",
                _meta={"io.modelcontextprotocol/subscriptionId": "$ID"},
                notifications={"resourceSubscriptions": ["a://b"]},
            )
        ],
    },
]
SEEDS = [
    b"\n".join(b"%b %b" % (method.encode(), each) for method in script for each in script[method])
    for script in SCRIPTS
]
ARGUMENTS = {"n": 7, "rows": ["1", {"a": None}], "either": {"a": "1"}}


class Scripted(Connection):
    """Plays a method's frames until the request is answered. One left unanswered fails at once."""

    def __init__(self, name: str, reactor: Any, script: bytes) -> None:
        super().__init__(name, reactor)
        self._script: dict[bytes, list[bytes]] = {}
        # As over HTTP, which has the client read a tool's schema for headers.
        self.per_request = script.startswith(b"server/discover")
        for each in script.split(b"\n")[:50]:
            method, _, text = each.partition(b" ")
            self._script.setdefault(method, []).append(text)

    def request(self, request_id: Any, frame: bytes, headers: dict[str, str] | None) -> None:
        assert all(text.replace("\t", "").isprintable() for text in (headers or {}).values())
        session = self._receiver
        request = session.awaited[request_id]
        frames = self._script.get(request.method.encode(), [])
        while frames and session.is_awaited(request_id):
            session.receive(frames.pop(0).replace(b'"$ID"', b"%d" % request_id), self)
            gevent.sleep(0)
        if session.is_awaited(request_id) and not request.is_open_stream:
            session.receive(b'{"id":%d,"error":{"code":-32601}}' % request_id, self)

    def send(self, frame: bytes) -> None:
        assert b"\n" not in frame


def client_of(script: bytes, **options: Any) -> Client:
    """Make a client of a script."""
    connect = partial(Scripted, script=script)
    return Client(
        _BuiltInTransport("fuzz", connect), reconnect=False, max_rounds=2, timeout=1, **options
    )


def look_at(value: Any) -> None:
    """Read every attribute of a record, and of the records inside it."""
    if isinstance(value, list):
        for item in value:
            if isinstance(item, Record):
                look_at(item)
    elif isinstance(value, Record):
        for name in dir(type(value)):
            if isinstance(getattr(type(value), name), (Member, property)):
                with contextlib.suppress(MCPError):
                    look_at(getattr(value, name))


def on_progress(done: float, total: float | None, message: str | None) -> None:
    """Hold a report to the types that the callback is promised."""
    assert math.isfinite(done) and (total is None or math.isfinite(total))
    assert message is None or type(message) is str


USES = {
    b"tools/list": Client.tools,
    b"tools/call": lambda client: client.call_tool("t", ARGUMENTS, on_progress=on_progress),
    b"resources/list": Client.resources,
    b"resources/templates/list": Client.resource_templates,
    b"prompts/list": Client.prompts,
    b"resources/read": lambda client: client.read_resource("a://b"),
    b"prompts/get": lambda client: client.get_prompt("p"),
    b"completion/complete": lambda client: client.complete("p", "a"),
    b"subscriptions/listen": lambda client: client.subscribe("a://b", str),
}
PAIRS = [f"{name}={json.dumps(value)}" for name, value in ARGUMENTS.items()]
COMMANDS = {
    b"/list": [["list"], ["check"]],
    b"tools/call": [["call", "t", *PAIRS]],
    b"resources/read": [["read", "a://b"]],
}


def library(script: bytes) -> None:
    """Only MCPError escapes from a client or its records, and no callback of ours fails."""
    # Nobody types "y", so no browser is opened.
    typed = iter(["7", "", "n", "2026-01-31", "7", "7", "", ""] * 2)

    def type_a_line(prompt: str) -> str:
        if (text := next(typed, None)) is None:
            raise EOFError
        return text

    terminal._read, person = type_a_line, terminal.Terminal()
    client = client_of(
        script,
        on_elicit=person._ask_form,
        on_elicit_url=person._ask_url,
        on_sample=lambda request: look_at(request) or "said",
        on_log=look_at,
        roots=["/"],
        validate_results=len(script) % 2 == 0 or None,
    )
    with contextlib.suppress(MCPError), client:
        look_at(client.server_info)
        for method, use in USES.items():
            if method in script:
                with contextlib.suppress(MCPError):
                    look_at(use(client))


def commands(script: bytes) -> None:
    """`mcpgreen list`, `check`, `call` and `read` end with an exit code, and no traceback."""
    CommandLine.client = lambda self, as_a_host=False: client_of(script)
    flags = ["--json"] * (len(script) % 4 == 0)
    log = logging.getLogger("mcpgreen")
    handlers = list(log.handlers)
    for word, runs in COMMANDS.items():
        for command, *words in runs if word in script else ():
            assert main.main([command, "scripted://", *words, *flags]) in (0, 1)
    # A command adds handlers for the life of its process.
    log.handlers[:] = handlers


CHECKS = {library: SEEDS, commands: [SEEDS[index] for index in (0, 1, 2, 3, 9, 10)]}
