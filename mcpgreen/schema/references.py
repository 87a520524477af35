"""Finds the part of a schema, or of any JSON document, that a JSON pointer names.

The `referencing` package does this for jsonschema. It is not used here, since a server that has
only to coerce an argument would then have to import it.
"""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import unquote

_INDEX = re.compile("[0-9]{1,9}")


def resolve_pointer(document: Any, pointer: str) -> Any:
    """Return the part of `document` at a JSON pointer, or None if there is none.

    `pointer` is percent-encoded, as in a URI, and may start with its `#`: `#/paths/~1pets/get`.
    """
    node = document
    for step in unquote(pointer).split("/")[1:]:
        if isinstance(node, dict):
            node = node.get(step.replace("~1", "/").replace("~0", "~"))
        elif isinstance(node, list) and _INDEX.fullmatch(step) and int(step) < len(node):
            node = node[int(step)]
        else:
            return None
    return node
