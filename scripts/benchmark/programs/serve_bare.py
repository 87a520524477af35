"""The floor: read a line, call the function, write a line. It checks nothing."""

import importlib
import json
import sys

workload = importlib.import_module(sys.argv[1] if sys.argv[1:] else "workload")
CAPABILITIES = {"tools": {}}
SCHEMA = {"type": "object"}

for line in sys.stdin.buffer:
    message = json.loads(line)
    if "id" not in message:
        continue
    method, params = message["method"], message.get("params", {})
    reply = {"jsonrpc": "2.0", "id": message["id"], "result": {}}
    if method == "tools/call":
        text = str(getattr(workload, params["name"])(**params["arguments"]))
        reply["result"] = {"content": [{"type": "text", "text": text}]}
    elif method == "initialize":
        reply["result"] = {
            "protocolVersion": params["protocolVersion"],
            "capabilities": CAPABILITIES,
            "serverInfo": {"name": "bare", "version": "1"},
        }
    elif method == "tools/list":
        reply["result"] = {"tools": [{"name": "add", "inputSchema": SCHEMA}]}
    elif method == "server/discover":
        del reply["result"]
        reply["error"] = {"code": -32601, "message": "Method not found"}
    sys.stdout.buffer.write(json.dumps(reply).encode() + b"\n")
    sys.stdout.buffer.flush()
