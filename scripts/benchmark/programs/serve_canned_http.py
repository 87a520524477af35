"""An HTTP server that costs next to nothing, for timing clients. Its argument is the port.

It speaks 2025-11-25, and answers in JSON at /json and as an event stream at /events.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ROWS = {"result": [{"id": n, "name": f"Item {n}", "price": n / 4} for n in range(1000)]}
CALLS = {
    "small": {"content": [{"type": "text", "text": "3"}]},
    "rows": {"content": [{"type": "text", "text": json.dumps(ROWS)}], "structuredContent": ROWS},
    "large": {"content": [{"type": "text", "text": "x" * 5_000_000}]},
}
RESULTS = {
    **CALLS,
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "canned", "version": "1"},
    },
    "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in CALLS]},
}
OUTCOMES = {key: b'"result":' + json.dumps(value).encode() for key, value in RESULTS.items()}
NOT_FOUND = b'"error":{"code":-32601,"message":"Method not found"}'


class Handler(BaseHTTPRequestHandler):
    """Answers each POST in one write."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        """Give the canned answer for a tool or a method."""
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" not in message:
            self.wfile.write(b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")
            return
        key = message.get("params", {}).get("name", message["method"])
        request_id = json.dumps(message["id"]).encode()
        parts = [b'{"jsonrpc":"2.0","id":%b,' % request_id, OUTCOMES.get(key, NOT_FOUND), b"}"]
        if self.path == "/json":
            head = b"application/json\r\nContent-Length: %d\r\n\r\n" % sum(map(len, parts))
        else:
            parts = [b"event: message\ndata: ", *parts, b"\n\n"]
            head = b"text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
            parts = [b"%x\r\n" % sum(map(len, parts)), *parts, b"\r\n0\r\n\r\n"]
        # Not joined, which would copy a long answer.
        self.connection.sendmsg([b"HTTP/1.1 200 OK\r\nContent-Type: ", head, *parts])


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
