"""Answers from JSON that is written beforehand, so that only the client's work is timed."""

import base64
import json
import sys

from feature_work import BYTES, TEXT

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
TOOLS = [{"name": f"add_{n}", "description": "Add.", "inputSchema": SCHEMA} for n in range(3000)]
# By the URI or else the method.
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}, "resources": {}},
        "serverInfo": {"name": "canned", "version": "1"},
    },
    "ping": {},
    "tools/list": {"tools": TOOLS},
    "tools/call": {"content": []},
    "shop://text": {"contents": [{"uri": "shop://text", "text": TEXT}]},
    "shop://blob": {"contents": [{"uri": "shop://blob", "blob": base64.b64encode(BYTES).decode()}]},
}
ANSWERS = {key: b'"result":' + json.dumps(result).encode() for key, result in RESULTS.items()}
UNKNOWN = b'"error":{"code":-32601,"message":"Method not found"}'
PROGRESS = (
    b'{"jsonrpc":"2.0","method":"notifications/progress",'
    b'"params":{"progressToken":%b,"progress":%d}}\n'
)

output = sys.stdout.buffer
for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" not in request:
        continue
    params = request.get("params", {})
    if request["method"] == "tools/call":
        token = json.dumps(params["_meta"]["progressToken"]).encode()
        output.write(b"".join(PROGRESS % (token, done) for done in range(1, 1001)))
    answer = ANSWERS.get(params.get("uri", request["method"]), UNKNOWN)
    start = b'{"jsonrpc":"2.0","id":%b,' % json.dumps(request["id"]).encode()
    output.writelines([start, answer, b"}\n"])
    output.flush()
