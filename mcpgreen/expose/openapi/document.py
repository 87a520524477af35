"""A Swagger 2 or OpenAPI 3 document, and where its references lead."""

from __future__ import annotations

import json
import re
from functools import cache, cached_property, partial
from typing import Any, Callable
from urllib.parse import quote

from mcpgreen.errors import ConfigError
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.protocol.messages import object_at
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.schema.references import resolve_pointer
from mcpgreen.schema.results.jsonable import to_jsonable

MAX_REFERENCE_HOPS = 32
MAX_DEPTH = 256
# What a value counts for besides its text, since a short one takes memory and time too.
VALUE_BYTES = 8
# In an object that needs another file, which could not be read, this key holds the reason.
UNREADABLE = "x-mcpgreen-unreadable"
_NO_NAME = re.compile(r"[/#]|\.(json|ya?ml)$")
# In a path, or in a server's URL. The group is its name.
VARIABLE = re.compile(r"\{([^{}/]+)\}")


class Unusable(Exception):
    """A part of a document cannot be understood. The message says why."""


class Document:
    """A parsed document. Raises ConfigError if `root` is not one.

    `label` is what errors call it, and `url` is where it came from, if it was fetched.
    """

    def __init__(self, root: Any, label: str = "The document", url: str = "") -> None:
        data = to_json_bytes(root, label)
        self.root: Json = decode(data)
        if not isinstance(self.root, dict) or not self.root.keys() & {"openapi", "swagger"}:
            raise ConfigError(f'{label} is no OpenAPI document: it lacks "openapi" or "swagger".')
        self.url = url
        self.size = len(data)
        self.refers_to_other_files = re.search(rb'"\$ref":"[^#]', data) is not None
        self.label = label
        # Such as "2.0" or "3.1".
        self.version = str(self.root.get("openapi") or "2.0")[:3]
        self._at_pointer = cache(partial(resolve_pointer, self.root))
        self._repeated_bytes = 0

    @property
    def title(self) -> str:
        """The API's name, or nothing."""
        return str(object_at(self.root, "info").get("title") or "")

    @cached_property
    def schema_references(self) -> dict[str, str]:
        """The reference to each of its named schemas, by name."""
        return {
            name: f"{table}/{quote(name.replace('~', '~0').replace('/', '~1'))}"
            for table in ("#/definitions", "#/components/schemas")
            if isinstance(schemas := resolve_pointer(self.root, table), dict)
            for name in schemas
        }

    def mapped_reference(self, target: str) -> str:
        """Return the reference for a value in a discriminator's mapping, which may be a name."""
        if target in self.schema_references:
            return self.schema_references[target]
        return target if _NO_NAME.search(target) else f"#/components/schemas/{target}"

    def resolve(self, node: Any, count: Callable[[Any], None] | None = None) -> Json:
        """Return the object that `node` is or refers to. Raises Unusable; never fetches.

        `count` is given each object that a reference leads to, and may raise to stop the work. By
        default it is `count_use`, which is for what is read once, at the start.
        """
        for _ in range(MAX_REFERENCE_HOPS):
            if not isinstance(node, dict):
                raise Unusable("a part of it is not an object")
            if not (is_a_reference(node) or UNREADABLE in node):
                return node
            target = self.target_of(node)
            (count or self.count_use)(target)
            siblings = {key: value for key, value in node.items() if key != "$ref"}
            node = {**target, **siblings} if siblings and isinstance(target, dict) else target
        raise Unusable("its references go in a circle")

    def target_of(self, node: Json) -> Any:
        """Return what an object's own `$ref` leads to. Raises Unusable."""
        if UNREADABLE in node:
            raise Unusable(str(node[UNREADABLE]))
        reference = node["$ref"]
        if not reference.startswith("#"):
            raise Unusable(f"it refers to {reference:.100}, outside the document")
        target = self._at_pointer(reference) if reference.startswith("#/") else None
        if target is None:
            raise Unusable(f"it refers to {reference:.100}, which is not there")
        return target

    def count_use(self, part: Any) -> None:
        """Count one more reading of a shared part. Raises ConfigError past the limit."""
        self._repeated_bytes += len(encode(part))
        check_repetition(self._repeated_bytes, self.size, self.label, "references")


def to_json_bytes(value: Any, label: str) -> bytes:
    """Return data as compact JSON, which `decode` can read. Raises ConfigError."""
    try:
        # orjson may write only what `decode` has read, and then refuses very deep arrays.
        # It also replaces lone surrogates, which no URL could carry.
        return encode(decode(json.dumps(to_jsonable(value)).encode()))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{label} is not JSON data: {error}") from None


def is_a_reference(node: Any) -> bool:
    """Whether a value is an object with a `$ref`, as against a table with a member of that name."""
    return isinstance(node, dict) and isinstance(node.get("$ref"), str)


def report_repeated_key(key: str, label: str) -> None:
    """Tell the operator if a key that an object has twice has cost an operation."""
    if key.startswith("/") or key in ("get", "post", "put", "patch", "delete", "paths"):
        what = key if key.startswith("/") else f"a '{key}'"
        report_once(f"Skipped {what:.200}: {label} has it twice, and only the last counts.")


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
