"""JSON-RPC frames, the names that MCP reserves inside them, and reading their unchecked JSON.

A peer may send any JSON anywhere. `as_object`, `object_at`, `value_at` and `as_text` read it
without raising, and `parameter` raises the error that the peer should get.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Union

from mcpgreen.errors import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from mcpgreen.protocol.codec import Json, encode

RequestId = Union[int, str]

META_VERSION = "io.modelcontextprotocol/protocolVersion"
META_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
META_CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
META_SERVER_INFO = "io.modelcontextprotocol/serverInfo"
META_LOG_LEVEL = "io.modelcontextprotocol/logLevel"
META_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
# mcpgreen's own. A gateway names each request's caller with it, and our servers log that name.
META_CALLER = "mcpgreen/caller"
TRACE_KEYS = ("traceparent", "tracestate", "baggage")

KIND_NAMES: dict[type, str] = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "a boolean",
    list: "an array",
    dict: "an object",
    object: "a value",
}

# A kind is called what its list is on the wire. Two kinds are keyed by name, and two by URI.
NAMED_KINDS = ("tools", "prompts")
KINDS = (*NAMED_KINDS, "resources", "resourceTemplates")
# The lists that each have their own `list_changed` notification.
LIST_KINDS = ("tools", "resources", "prompts")

# Each MCP level, with its place on the scale of Python's `logging`.
LOG_LEVELS = {
    "debug": 10,
    "info": 20,
    "notice": 25,
    "warning": 30,
    "error": 40,
    "critical": 50,
    "alert": 60,
    "emergency": 70,
}


def severity(level: Any) -> int:
    """Return the rank of a log level, or raise ValueError."""
    if not isinstance(level, str) or level not in LOG_LEVELS:
        got = repr(level[:40]) if isinstance(level, str) else type(level).__name__
        raise ValueError(f"A log level is one of {', '.join(LOG_LEVELS)}; got {got}.")
    return LOG_LEVELS[level]


def is_id(value: Any) -> bool:
    """Whether `value` can be a request id or a progress token. A bool cannot."""
    return type(value) is int or type(value) is str


def drop_none(**fields: Any) -> Json:
    """Return the fields that are not None."""
    return {key: value for key, value in fields.items() if value is not None}


def as_object(value: Any) -> Json | None:
    """Return a peer's value if it is an object, and otherwise None.

    An empty array counts as an empty object, since PHP writes both as `[]`.
    """
    if type(value) is dict:
        return value
    return {} if value == [] else None


def object_at(parent: Json, key: str) -> Json:
    """Return `parent[key]` if it is an object, and otherwise an empty one."""
    value = parent.get(key)
    return value if type(value) is dict else {}


def required_in(schema: Json) -> list[str]:
    """Name the required properties of a peer's schema. Old ones mark each with `required: true`."""
    properties = object_at(schema, "properties")
    names = [name for name in properties if object_at(properties, name).get("required") is True]
    if type(schema.get("required")) is list:
        names += map(as_text, schema["required"])
    return names


def value_at(value: Any, path: tuple[str, ...]) -> Any:
    """Follow `path` into nested objects; None if it leads nowhere."""
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def as_text(value: Any) -> str:
    """Return `str(value)`, or a placeholder if a peer has nested the value too deeply for that."""
    try:
        return str(value)
    except RecursionError:
        return "a deeply nested value"


def as_list(given: str | Iterable[str]) -> list[str]:
    """Return one string, or several, as a list."""
    return [given] if isinstance(given, str) else list(given)


def redact_uri(uri: str) -> str:
    """Return a URI less its query, which holds arguments, and its user name and password."""
    scheme, slashes, rest = uri.partition("?")[0].partition("://")
    authority, slash, path = rest.partition("/")
    return scheme + slashes + authority.rpartition("@")[2] + slash + path


def parameter(params: Json, name: str, kind: type, default: Any = None) -> Any:
    """Return a parameter of the given kind, or raise RpcError. With no default, it is required."""
    value = params.get(name)
    if type(value) is kind:
        return value
    if value is None and default is not None:
        return default
    if kind is dict and as_object(value) is not None:
        return {}
    raise RpcError(INVALID_PARAMS, f"Invalid params: {name} must be {KIND_NAMES[kind]}.")


def request_frame(request_id: RequestId, method: str, params: Json | None) -> bytes:
    """Encode a request."""
    message: Json = {"jsonrpc": "2.0", "id": request_id, "method": method}
    if params is not None:
        message["params"] = params
    return encode(message)


def notification_frame(method: str, params: Json | None = None) -> bytes:
    """Encode a notification."""
    return encode(drop_none(jsonrpc="2.0", method=method, params=params))


def result_frame(request_id: RequestId, result: Json) -> bytes:
    """Encode a successful response."""
    return encode({"jsonrpc": "2.0", "id": request_id, "result": result})


def error_frame(request_id: RequestId | None, error: RpcError, null_id: bool = True) -> bytes:
    """Encode an error response. Without `null_id`, an unknown id is left out."""
    message: Json = {"jsonrpc": "2.0"}
    if request_id is not None or null_id:
        message["id"] = request_id
    message["error"] = drop_none(code=error.code, message=error.message, data=error.data)
    return encode(message)


def error_from_wire(error: Any) -> RpcError:
    """Read the `error` member of a response, however it is shaped."""
    if not isinstance(error, dict):
        error = {"message": error}
    code, message = error.get("code"), error.get("message")
    if not isinstance(message, str):
        message = "The peer gave no message."
    return RpcError(code if type(code) is int else INTERNAL_ERROR, message, error.get("data"))


def why_invalid_request(message: Json) -> str | None:
    """Say what makes a request or notification invalid, if anything does."""
    if message.get("jsonrpc") != "2.0":
        return '"jsonrpc" must be "2.0"'
    if type(message.get("method")) is not str:
        return '"method" must be a string'
    if type(message.get("id", 0)) not in (int, str):
        return '"id" must be a string or an integer'
    params = message.get("params", {})
    if type(params) is not dict and as_object(params) is None:
        return '"params" must be an object'
    return None
