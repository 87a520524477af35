"""The states of a session, the methods that each allows, and what those methods name."""

from __future__ import annotations

IDLE = "idle"
HANDSHAKE = "handshake"
AVAILABLE = "available"
# Not a state of a session: each stateless request stands alone.
STATELESS = "stateless"

# fmt: off
ALLOWED_IN = {
    "initialize":               {IDLE, HANDSHAKE},
    "ping":                     {HANDSHAKE, AVAILABLE},
    "logging/setLevel":         {HANDSHAKE, AVAILABLE},
    "resources/subscribe":      {AVAILABLE},
    "resources/unsubscribe":    {AVAILABLE},
    "tools/list":               {AVAILABLE, STATELESS},
    "tools/call":               {AVAILABLE, STATELESS},
    "resources/list":           {AVAILABLE, STATELESS},
    "resources/templates/list": {AVAILABLE, STATELESS},
    "resources/read":           {AVAILABLE, STATELESS},
    "prompts/list":             {AVAILABLE, STATELESS},
    "prompts/get":              {AVAILABLE, STATELESS},
    "completion/complete":      {AVAILABLE, STATELESS},
    "server/discover":          {STATELESS},
    "subscriptions/listen":     {STATELESS},
}
# fmt: on
ANY_OTHER_METHOD = {AVAILABLE, STATELESS}

# The `data` of the error for a request that comes too early.
TOO_EARLY_DATA = {
    IDLE: {"missing": ["initialize", "notifications/initialized"]},
    HANDSHAKE: {"missing": ["notifications/initialized"]},
}

# The requests that name a target, and the parameter that holds it. Only these may ask questions.
TARGET_PARAMETER = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
# Over HTTP, the parameter that the Mcp-Name header repeats.
NAME_HEADER_PARAMETER = {
    **TARGET_PARAMETER,
    **dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId"),
}


def exists_in_era(method: str, stateless: bool) -> bool:
    """Whether the era has such a method at all, in any state."""
    states = ALLOWED_IN.get(method, ANY_OTHER_METHOD)
    return STATELESS in states if stateless else states != {STATELESS}
