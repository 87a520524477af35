"""The client that the official conformance suite runs. It uses the public API only.

Whatever the scenario, it uses everything that the server offers. With `--pinned` it speaks only the
revision under test, and otherwise finds the revision out as any client does.
"""

import json
import os
import sys
import urllib.request
from urllib.parse import urlsplit

from mcpgreen import (
    Client,
    ClientCredentials,
    ElicitAnswer,
    EnterpriseExchange,
    JwtBearer,
    OAuth,
    RpcError,
)

SAMPLES = {"string": "text", "integer": 2, "number": 3, "boolean": True, "object": {}, "array": []}


def sample(schema, root):
    if schema.get("$ref", "").startswith("#/$defs/"):
        schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    return SAMPLES.get(schema.get("type"))


def required_values(schema):
    fields = schema.get("properties", {})
    return {name: sample(fields[name], schema) for name in schema.get("required", ())}


def call_of(tool, tools):
    """A tool that takes a `schema` is given another tool's, just as the client has it."""
    arguments = required_values(tool.input_schema)
    if "schema" in arguments:
        arguments["schema"] = next(other.input_schema for other in tools if other is not tool)
    return {"name": tool.name, "arguments": arguments}


def browse(url):
    """The suite's sign-in page asks nothing, and redirects to where the client listens."""
    urllib.request.urlopen(url, timeout=20).close()


def issuer_of(url):
    """The suite hands over secrets, but not whom they are for. A real program is told that."""
    parts = urlsplit(url)
    place = f"{parts.scheme}://{parts.netloc}/.well-known/oauth-protected-resource{parts.path}"
    with urllib.request.urlopen(place, timeout=20) as response:
        return json.load(response)["authorization_servers"][0]


def way_to_sign_in(context, url):
    """Go by the credentials that the suite has handed over."""
    client = {name: context.get(name) for name in ("client_id", "client_secret")}
    if context.keys() & {"client_secret", "private_key_pem", "valid_jwt", "idp_id_token"}:
        client["issuer"] = issuer_of(url)
    if "idp_id_token" in context:
        provider = {name: context[name] for name in ("idp_issuer", "idp_client_id")}
        return EnterpriseExchange(context["idp_id_token"], **provider, **client)
    if "valid_jwt" in context:
        return JwtBearer(context["valid_jwt"], **client)
    if "client-credentials" in context.get("name", ""):
        return ClientCredentials(private_key=context.get("private_key_pem"), **client)
    document = "https://conformance-test.local/client-metadata.json"
    return OAuth(client_metadata_url=document, store={}, on_authorize=browse, **client)


def main(url, is_pinned):
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT") or "{}")
    client = Client.http(
        url,
        auth=way_to_sign_in(context, url),
        protocol_versions=os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"] if is_pinned else None,
        roots=[],
        on_sample=lambda request: "Sampled.",
        on_elicit=lambda request: ElicitAnswer.accept(required_values(request.schema)),
    )
    with client:
        offered = client.server_capabilities
        if "tools" in offered:
            tools = client.tools()
            calls = [call_of(tool, tools) for tool in tools]
            for call in context.get("toolCalls", calls):
                try:
                    client.call_tool(call["name"], call["arguments"])
                except RpcError as error:
                    # One of the suite's servers lists a tool, and has no tools/call.
                    if error.code != -32601:
                        raise
        for resource in client.resources() if "resources" in offered else ():
            client.read_resource(resource.uri)
        for prompt in client.prompts() if "prompts" in offered else ():
            client.get_prompt(prompt.name)


if __name__ == "__main__":
    main(sys.argv[-1], "--pinned" in sys.argv)
