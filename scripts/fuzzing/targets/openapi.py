"""OpenAPI documents, through to their tools, a search, each request and the reading of its answer.

Every request goes to a WSGI application in this process, whatever server a document names.
"""

from __future__ import annotations

import contextlib
import random
import re
from pathlib import Path
from typing import Any

import gevent

from fuzzing import faults
from fuzzing.seeds import HANDSHAKE, line
from mcpgreen import Client, ConfigError, RpcError, Server, Settings
from mcpgreen.expose.openapi.results import ApplicationFailed
from mcpgreen.schema.results.jsonable import Unencodable
from mcpgreen.schema.validation.validator import check_schema

SECRET = "hunter2-hunter2"
ITEM = {"$ref": "#/components/schemas/Item"}
PARAMETERS = [
    {"name": "id", "in": "path", "style": "matrix", "explode": True, "schema": {"type": "string"}},
    {"name": "tags", "in": "query", "style": "pipeDelimited", "schema": {"items": {"enum": [1]}}},
    {"name": "where", "in": "query", "schema": {"type": "object"}},
    {"name": "where__deep", "in": "query", "style": "deepObject", "schema": {}},
    {"name": "where__json", "in": "query", "content": {"application/json": {"schema": {}}}},
    {"name": "X-Trace", "in": "header", "description": "d", "schema": {"pattern": "^[a-f]+$"}},
    {"name": "theme", "in": "cookie", "schema": {"type": ["integer", "null"], "minimum": 0}},
]
SCHEMA = {
    "allOf": [{"required": ["name"]}, {"properties": {"name": {"type": "string", "maxLength": 9}}}],
    "properties": {
        "parts": {"type": "array", "items": ITEM, "nullable": True, "xml": {"wrapped": True}},
        "file": {"type": "string", "format": "binary"},
        "size": {
            "oneOf": [{"type": "number", "maximum": 9, "exclusiveMaximum": True}, {"const": 1}]
        },
        "id": {"readOnly": True, "default": 1},
    },
    "additionalProperties": {"type": "string"},
}
PART = {"contentType": "text/xml, image/*", "headers": {"X-Id": {"schema": {"const": 1}}}}
FORM = {"schema": ITEM, "encoding": {"parts": {"style": "deepObject"}, "size": PART}}
WHOLE_QUERY = {
    "name": "where",
    "in": "querystring",
    "content": {"application/x-www-form-urlencoded": FORM},
}
READS = {
    "openapi": "3.1.0",
    "info": {"title": "Shop"},
    "servers": [{"url": "https://{host}/v1", "variables": {"host": {"default": "api.test"}}}],
    "security": [{"key": []}],
    "paths": {
        "/items/{id}": {"get": {"operationId": "read", "tags": ["a"], "parameters": PARAMETERS}},
        "/items/{a}-{b}-{c}.csv?all=1&n={n}#x": {"get": {"summary": "Export", "deprecated": True}},
        "/old/{id}": {"$ref": "#/paths/~1items~1%7Bid%7D"},
    },
}
WRITES = {
    "openapi": "3.0.3",
    "paths": {
        "/items": {
            "post": {"requestBody": {"required": True, "content": {"application/json": FORM}}},
            "put": {"requestBody": {"content": {"multipart/form-data": FORM}}},
            "patch": {"requestBody": {"content": {"application/x-www-form-urlencoded": FORM}}},
            "query": {
                "servers": [{"url": "/v2"}],
                "requestBody": {"content": {"application/xml; charset=latin-1": FORM}},
            },
            "additionalOperations": {"COPY": {"parameters": [WHOLE_QUERY]}},
        }
    },
    "components": {"schemas": {"Item": SCHEMA}, "securitySchemes": {"key": {"in": "header"}}},
}
SWAGGER = {
    "swagger": "2.0",
    "host": "api.test",
    "basePath": "/v1",
    "schemes": ["http"],
    "consumes": ["text/plain; charset=utf-8"],
    "paths": {
        "/items/{id}": {
            "parameters": [
                {"name": "tags", "in": "query", "collectionFormat": "multi", "items": {}}
            ],
            "post": {"parameters": [{"name": "file", "in": "formData", "type": "file"}]},
            "put": {"parameters": [{"name": "b", "in": "body", "schema": {"type": "string"}}]},
        }
    },
}
YAML = b"""%YAML 1.1
---
openapi: "3.0.0"
info: {title: !!str Shop, version: 2026-01-31, x: [!!bool yes, !!int 0x1f, !!float 1:30, ~]}
x-shared: &id
  name: id
  x: [!!binary AAAA, !!timestamp 2026-01-31, !!set {a}, !!omap [a: 1], .inf]
paths:
  /items/{id}:
    get:
      description: >
        Folded
      parameters:
        - <<: *id
          in: path
          schema: {enum: [on, off, 010], properties: {200: {}, true: {}}}
"""
FILE = {"filename": "a.txt", "base64": "AAAA", "type": "text/plain"}
BODY = {"name": "n", "parts": [{"name": "m", "size": 1.0}], "size": None}
ARGUMENTS = {"id": "1-2-3", "tags": [1, "b"], "theme": 1.0, "body": {**BODY, "file": FILE}}
ARGUMENTS |= dict.fromkeys(("a", "b", "c", "n", "X-Trace"), "a")
ARGUMENTS |= {f"where{end}": {"k": [1, None], "l": {"m": True}} for end in ("", "__deep", "__json")}
CALLS = [
    (
        "read",
        {**{each["name"]: ARGUMENTS[each["name"]] for each in PARAMETERS}, "_select": ["a.b"]},
    ),
    ("get_old_id", {"id": "1"}),
    ("by_id", {"id": "1-2-3.tsv"}),
    ("post_items", {"body": BODY}),
    ("post_items", {"body": line(BODY).decode()}),
    ("put_items", {"body": {**BODY, "file": FILE, "other": {"filename": "b", "text": "t"}}}),
    ("patch_items", {"body": BODY}),
    ("query_items", {"body": BODY}),
    ("copy_items", {"where": BODY}),
    ("find_tools", {"query": "get rid of all the Items' parts by ID", "limit": 3}),
    ("describe_tool", {"name": "post_items", "argument": "body.parts.name"}),
    ("run_tool", {"name": "read", "arguments": {"id": 1}}),
]
PAGE = {"count": 1, "rows": [{"a": {"b": 1, "c": [2]}, "d": 3}]}
ANSWERS = [
    b"200\napplication/json\n" + line(PAGE),
    b"400\napplication/problem+json\n" + line({"detail": SECRET}),
    b"404\ntext/html; charset=iso-8859-1\n<title>No</title><h1 id=a>A &amp; <b>B</b></h1><p>c</p>",
    b"200\ntext/csv; charset*=utf-8''utf-16; x=\"y\"\na,b",
    b"302\nimage/png\n\x89PNG",
]
answer = [ANSWERS[0]]


def application(environ: dict[str, Any], start_response: Any) -> list[bytes]:
    """Require a request that could be sent over HTTP as it is, and give the current answer."""
    headers = [value for name, value in environ.items() if name.startswith(("HTTP_", "CONTENT_"))]
    faults.require(all(text.isascii() and text.isprintable() for text in headers), "Bad header")
    faults.require(re.fullmatch(r"[!-\"$-~]*", environ["QUERY_STRING"]), "Bad query")
    faults.require(environ["HTTP_AUTHORIZATION"] == SECRET, "The operator's header was replaced")
    status, kind, body = [*answer[0].split(b"\n", 2), b"", b""][:3]
    status = status if re.fullmatch(rb"[2-5]\d\d", status) else b"200"
    start_response(status.decode(), [("Content-Type", kind.decode("latin-1"))])
    return [body]


def client_of(source: Any, **settings: Any) -> Client:
    """Serve a document."""
    server = Server.from_openapi(
        source,
        app=application,
        allow_writes=True,
        headers={"Authorization": SECRET},
        settings=Settings(**settings),
    )
    # The first is for a 5xx, and the second for an answer that is nested too deeply.
    expected = (ApplicationFailed, Unencodable)
    server.on_error(lambda error: isinstance(error, expected) or faults.found.append(error))
    return Client.in_process(
        server, inline=True, validate_results=False, protocol_versions=[HANDSHAKE]
    )


def document(data: bytes) -> None:
    """A document is refused with ConfigError, or gives tools with valid schemas that can run."""
    # A name with no extension, so that either syntax is tried.
    (path := Path("document").absolute()).write_bytes(data)
    try:
        client = client_of(path, search_above=1 if len(data) % 2 else 1000)
    except ConfigError:
        return
    with client:
        tools = client.tools()
        if tools and tools[0].name == "find_tools":
            found = client.call_tool("find_tools", {"query": "list items", "limit": 2})
            for tool in (found.structured_content or {}).get("tools", ()):
                client.call_tool("describe_tool", {"name": tool["name"]})
            return
        for tool in random.Random(data).sample(tools, min(len(tools), 1)):
            check_schema(tool.input_schema, "The schema")
        for tool in tools[:5]:
            names = tool.input_schema["properties"].keys() & ARGUMENTS.keys()
            client.call_tool(tool.name, {name: ARGUMENTS[name] for name in names})


def call(data: bytes) -> None:
    """Any arguments give a result or a refusal."""
    # As a frame, since the client would refuse some. Inline, it has run when `send` returns.
    frame = b'{"jsonrpc":"2.0","id":"x","method":"tools/call","params":%b}' % data
    shop.connector.connected().connection.send(frame)
    gevent.sleep(0)


def response(data: bytes) -> None:
    """Any answer of the application gives a result, and a refusal shows no secret."""
    answer[0] = data
    try:
        with contextlib.suppress(RpcError):
            result = shop.call_tool("read", {"id": 1, "_select": "a.b, count"})
            assert not (result.is_error and SECRET in result.text)
    finally:
        answer[0] = ANSWERS[0]


PATHS = {**READS["paths"], **WRITES["paths"], "/items/{id}/": {"get": {"operationId": "by_id"}}}
shop = client_of({**WRITES, "paths": PATHS}, search_above=1)

CHECKS = {
    document: [line(READS), line(WRITES), line(SWAGGER), YAML],
    call: [line({"name": name, "arguments": arguments}) for name, arguments in CALLS],
    response: ANSWERS,
}
