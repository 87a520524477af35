"""Finds the part of a schema, or of any JSON document, that a `$ref` names. Nothing is fetched.

The `referencing` package does this for jsonschema. It is not used here, since a server that has
only to coerce an argument would then have to import it.
"""

from __future__ import annotations

import re
from typing import Any

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.validation.validator import subschemas

_INDEX = re.compile("[0-9]{1,9}")


def resolve_pointer(document: Any, pointer: str) -> Any:
    """Return the part of `document` at a JSON pointer, or None if there is none.

    `pointer` is percent-encoded, as in a URI, and may start with its `#`: `#/paths/~1pets/get`.
    """
    from urllib.parse import unquote

    node = document
    for step in unquote(pointer).split("/")[1:]:
        if isinstance(node, dict):
            node = node.get(step.replace("~1", "/").replace("~0", "~"))
        elif isinstance(node, list) and _INDEX.fullmatch(step) and int(step) < len(node):
            node = node[int(step)]
        else:
            return None
    return node


def resolve_reference(root: Json, reference: str) -> Any:
    """Return the part of `root` that a `$ref` names by pointer, `$id` or `$anchor`, or None."""
    from urllib.parse import urljoin

    address, _, fragment = reference.partition("#")
    resource: Json | None = root
    if address:
        base = str(root.get("$id", ""))
        by_id = {urljoin(base, str(s["$id"])): s for s in subschemas(root) if "$id" in s}
        resource = by_id.get(urljoin(base, address))
    if fragment and not fragment.startswith("/"):
        anchored = [each for each in subschemas(resource) if each.get("$anchor") == fragment]
        return anchored[0] if len(anchored) == 1 else None
    return resolve_pointer(resource, fragment)
