"""A bare server whose tools give the same rows, each under another output schema."""

import sys

import orjson
from row_schemas import ROWS, SCHEMAS

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "bare", "version": "1"},
    },
    "tools/list": {
        "tools": [
            {"name": name, "inputSchema": {"type": "object"}, "outputSchema": schema}
            for name, schema in SCHEMAS.items()
        ]
    },
    "tools/call": orjson.Fragment(
        orjson.dumps({"content": [], "structuredContent": {"rows": ROWS}})
    ),
}

for line in sys.stdin.buffer:
    message = orjson.loads(line)
    if "id" not in message:
        continue
    reply = {"jsonrpc": "2.0", "id": message["id"]}
    if message["method"] in RESULTS:
        reply["result"] = RESULTS[message["method"]]
    else:
        reply["error"] = {"code": -32601, "message": "Method not found"}
    sys.stdout.buffer.write(orjson.dumps(reply) + b"\n")
    sys.stdout.buffer.flush()
