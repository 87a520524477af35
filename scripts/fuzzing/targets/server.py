"""The lines that a client sends to a server, in both eras."""

from __future__ import annotations

import re
from typing import Any

import gevent

from fuzzing.seeds import HANDSHAKE, frame, notification
from fuzzing.served import META, check_frame, initialize, request, server
from mcpgreen.protocol.framing import LineSplitter
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.reactor import choose_reactor
from mcpgreen.server.inprocess import InProcessSession

OPENING = [initialize(HANDSHAKE), frame(method="notifications/initialized")]
FILLED = {"action": "accept", "content": {"n": "3", "day": "2026-01-31", "some": ["b"]}}
SAID = {"role": "assistant", "content": [{"type": "text", "text": "t"}], "model": "m"}
URI = "doc://files/7/a/b%20c?tags=x&tags=y&n=1.5"
FULL_META = {
    **META,
    "io.modelcontextprotocol/logLevel": "info",
    "io.modelcontextprotocol/clientInfo": {"name": "c", "version": "1"},
    "progressToken": 1,
    "traceparent": "00-a-b-01",
}
COMMAND = {"words": ["a", "--hidden"], "n": -1, "pair": ["b", "c"], "v": 2}
SEEDS = [
    [
        initialize("2025-03-26"),
        OPENING[1],
        b"[%b,%b]" % (request("logging/setLevel", level="debug"), request("ping", "a")),
        frame(id=9, error={"code": 1, "message": "m"}),
    ],
    [*OPENING, request("tools/call", name="ask"), frame(id=1, result=FILLED)],
    [
        *OPENING,
        request("tools/call", name="ask", arguments={"what": "model"}),
        frame(id=1, result=SAID),
        request("tools/call", 2, name="ask", arguments={"what": "roots"}),
        frame(id=2, result={"roots": [{"uri": "file:///a", "name": "a"}]}),
        notification("cancelled", requestId=2, reason="r"),
    ],
    [
        *OPENING,
        request("resources/subscribe", uri=URI),
        request("resources/read", 2, uri="DOC://X/./caf%c3%a9"),
        request("resources/unsubscribe", 3, uri=URI),
    ],
    [request("server/discover", _meta=META), request("resources/read", 2, uri=URI, _meta=META)],
    [request("tools/list", cursor="tools:2", _meta=META)],
    [request("tools/call", name="add", arguments={"a": 1, "tenant": "t"}, _meta=FULL_META)],
    [request("tools/call", name="add", arguments='{"a": "1"}', _meta=META)],
    [request("tools/call", name="command", arguments=COMMAND, _meta=META)],
    [request("prompts/get", name="greet", arguments={"name": "n", "times": "2"}, _meta=META)],
    [
        request(
            "completion/complete",
            ref={"type": "ref/prompt", "name": "greet"},
            argument={"name": "loud", "value": "t"},
            context={"arguments": {"name": "n"}},
            _meta=META,
        )
    ],
    [
        request(
            "subscriptions/listen",
            notifications={"toolsListChanged": True, "resourceSubscriptions": [URI]},
            _meta=META,
        )
    ],
    *(
        [
            request("tools/call", name=name, _meta=META),
            request(
                "tools/call",
                2,
                name=name,
                requestState="$STATE",
                inputResponses={"form": FILLED},
                _meta=META,
            ),
        ]
        for name in ("ask", "replay")
    ),
]


class Replies(Route):
    """Checks each frame, and counts the answers that are still owed."""

    owed = 0
    state = b""

    def send(self, frame: bytes) -> None:
        check_frame(frame)
        if found := re.search(rb'"requestState":"([^"]+)', frame):
            self.state = found[1]

    def answer(self, frame: bytes | None, error_code: int = 0) -> None:
        self.owed -= 1
        super().answer(frame)


class CountingSession(InProcessSession):
    """Adds to what its route is owed."""

    def receive_message(self, message: Any, route: Any) -> int:
        count = super().receive_message(message, route)
        route.owed += count
        return count

    def on_unreadable(self, frame: bytes, route: Any) -> None:
        route.owed += 1
        super().on_unreadable(frame, route)

    def receive_batch(self, messages: list[Any], route: Any) -> int:
        route.owed += not (messages and self.accepts_batches)
        return super().receive_batch(messages, route)


def frames(data: bytes) -> None:
    """Each request is concluded exactly once, and none with an internal error."""
    replies = Replies()
    session = CountingSession(server.registry, choose_reactor(), replies, None, False)
    try:
        for line in LineSplitter(50_000).feed(data + b"\n")[:100]:
            session.receive(line.replace(b"$STATE", replies.state, 1), replies)
            gevent.sleep(0)
            gevent.sleep(0)
    finally:
        session.end()
        session.shut_down()
    assert replies.owed == 0, replies.owed


CHECKS = {frames: [b"\n".join(lines) for lines in SEEDS]}
