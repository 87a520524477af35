"""The keys that we add to a document that we make or complete, for what OpenAPI cannot say."""

from __future__ import annotations

from mcpgreen.protocol.codec import Json

# In an operation: nobody wrote it as an API. Its GET may change something, and may give a page.
UNDOCUMENTED = "x-mcpgreen-undocumented"
# In a GET operation: it seems to change something, so it is treated as a write.
WRITES = "x-mcpgreen-writes"
# In an operation: the caller may choose how its body is sent. The value is the default.
BODY_AS = "x-mcpgreen-body-as"
# In a path's parameter: it may hold slashes.
TAKES_SLASHES = "x-mcpgreen-takes-slashes"
# In a path's parameter: a whole number must be written as `2.0`.
NEEDS_DECIMAL_POINT = "x-mcpgreen-needs-decimal-point"

EXTRA_QUERY: Json = {
    "name": "_query",
    "in": "query",
    "description": "Further query parameters, by name, that the view reads but does not declare.",
    "schema": {"type": "object", "additionalProperties": {}},
}


def any_body(default: str) -> Json:
    """Return the members of an operation that takes any body, by default as "json" or "form"."""
    description = (
        'The fields that the view reads. In a form, a file is {"filename": ..., "text": ...} or '
        'has "base64", and a checkbox that is off is left out.'
    )
    content = {"application/json": {"schema": {"description": description}}}
    return {"requestBody": {"content": content}, BODY_AS: default}
