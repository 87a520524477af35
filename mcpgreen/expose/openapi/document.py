"""A Swagger 2 or OpenAPI 3 document, and where its references lead."""

from __future__ import annotations

import json
import re
from functools import cache, partial
from typing import Any, Callable

from mcpgreen.errors import ConfigError
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.protocol.messages import object_at
from mcpgreen.schema.references import resolve_pointer
from mcpgreen.schema.results.jsonable import to_jsonable

_MAX_REFERENCE_HOPS = 32
# In a path, or in a server's URL. The group is its name.
VARIABLE = re.compile(r"\{([^{}/]+)\}")


class Unusable(Exception):
    """A part of a document cannot be understood. The message says why."""


class Document:
    """A parsed document. Raises ConfigError if `root` is not one.

    `label` is what errors call it, and `url` is where it came from, if it was fetched.
    """

    def __init__(self, root: Any, label: str = "The document", url: str = "") -> None:
        try:
            # orjson may write only what `decode` has read, and then refuses very deep arrays.
            # It also replaces lone surrogates, which no URL could carry.
            data = encode(decode(json.dumps(to_jsonable(root)).encode()))
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{label} is not JSON data: {error}") from None
        self.root: Json = decode(data)
        if not isinstance(self.root, dict) or not self.root.keys() & {"openapi", "swagger"}:
            raise ConfigError(f'{label} is no OpenAPI document: it lacks "openapi" or "swagger".')
        self.title = str(object_at(self.root, "info").get("title") or "")
        self.url = url
        self.size = len(data)
        self.label = label
        # Such as "2.0" or "3.1".
        self.version = str(self.root.get("openapi") or "2.0")[:3]
        self._target_of = cache(partial(resolve_pointer, self.root))
        self._repeated_bytes = 0

    def resolve(self, node: Any, count: Callable[[Any], None] | None = None) -> Json:
        """Return the object that `node` is or refers to. Raises Unusable; never fetches.

        `count` is given each object that a reference leads to, and may raise to stop the work. By
        default it is `count_use`, which is for what is read once, at the start.
        """
        for _ in range(_MAX_REFERENCE_HOPS):
            if not isinstance(node, dict):
                raise Unusable("a part of it is not an object")
            reference = node.get("$ref")
            if not isinstance(reference, str):
                return node
            if not reference.startswith("#/"):
                raise Unusable(f"it refers to {reference:.100}, outside the document")
            target = self._target_of(reference)
            if target is None:
                raise Unusable(f"it refers to {reference:.100}, which is not there")
            (count or self.count_use)(target)
            siblings = {key: value for key, value in node.items() if key != "$ref"}
            node = {**target, **siblings} if siblings and isinstance(target, dict) else target
        raise Unusable("its references go in a circle")

    def count_use(self, part: Any) -> None:
        """Count one more reading of a shared part. Raises ConfigError past the limit."""
        self._repeated_bytes += len(encode(part))
        check_repetition(self._repeated_bytes, self.size, self.label, "references")


def check_repetition(repeated_bytes: int, size: int, label: str, what: str) -> None:
    """Raise ConfigError if `what`, such as "aliases", repeat too much of a document of `size`."""
    if repeated_bytes > (16 << 20) + 10 * size:
        raise ConfigError(
            f"{label} has {what} that repeat over 16 MiB, and ten times its own size."
        )


def items_at(parent: Json, key: str) -> list[Any]:
    """Return `parent[key]` if it is an array, and otherwise an empty one."""
    value = parent.get(key)
    return value if isinstance(value, list) else []
