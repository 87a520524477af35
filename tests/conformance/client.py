"""The client that the official conformance suite runs. It uses the public API only.

Whatever the scenario, it uses everything that the server offers.
"""

import json
import os
import sys

from mcpgreen import Client, ElicitAnswer

SAMPLES = {"string": "text", "integer": 2, "number": 3, "boolean": True, "object": {}, "array": []}


def required_values(schema):
    fields = schema.get("properties", {})
    return {name: SAMPLES.get(fields[name].get("type")) for name in schema.get("required", ())}


def main(url):
    version = os.environ.get("MCP_CONFORMANCE_PROTOCOL_VERSION")
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT") or "{}")
    client = Client.http(
        url,
        protocol_versions=[version] if version and version >= "2026" else None,
        roots=[],
        on_sample=lambda request: "Sampled.",
        on_elicit=lambda request: ElicitAnswer.accept(required_values(request.schema)),
    )
    with client:
        offered = client.server_capabilities
        if "tools" in offered:
            calls = [
                {"name": tool.name, "arguments": required_values(tool.input_schema)}
                for tool in client.tools()
                if "$ref" not in json.dumps(tool.input_schema)
            ]
            for call in context.get("toolCalls", calls):
                client.call_tool(call["name"], call["arguments"])
        for resource in client.resources() if "resources" in offered else ():
            client.read_resource(resource.uri)
        for prompt in client.prompts() if "prompts" in offered else ():
            client.get_prompt(prompt.name)


if __name__ == "__main__":
    main(sys.argv[-1])
