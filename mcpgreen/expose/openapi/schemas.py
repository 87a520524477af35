"""Turns OpenAPI's schemas of what is sent into plain JSON Schema, with no references.

Generators write all sorts, so whatever cannot be understood is left open, and never refused.
"""

from __future__ import annotations

import contextlib
from typing import Any

from mcpgreen.expose.openapi.document import Document, Unusable, items_at
from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.messages import object_at
from mcpgreen.schema.validation.patterns import compile_pattern

# What a model gives for a file. It is recognised by identity, so it is never copied.
FILE: Json = {
    "type": "object",
    "description": "A file. Give either text or base64.",
    "properties": {name: {"type": "string"} for name in ("filename", "text", "base64", "type")},
}
_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
# Inlining can multiply a schema without bound, so deep parts are left open until it is this small.
_MAX_NODES = 1500
_DEPTHS = (8, 5, 3, 2, 1, 0)
# One operation's schemas may take this many bytes, and `_GROWTH` times the document's own size.
_BASE_BYTES = 100_000
_GROWTH = 4
_MAX_BYTES = 4 << 20
_COPIED_KEYWORDS = (
    *("description", "title", "format", "const", "enum", "default", "pattern", "type"),
    *_COUNTS,
    *_NUMBERS,
)


class _TooLarge(Exception):
    """An attempt to inline a schema has passed its limit of nodes or of bytes."""


class SchemaConverter:
    """Converts the schemas of one operation, which share a bound on their size and their work."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._bytes_left = min(_BASE_BYTES + _GROWTH * document.size, _MAX_BYTES)
        # This one counts the attempts that turn out too large as well.
        self._work_left = self._bytes_left * (len(_DEPTHS) + 1)

    def convert(self, schema: Any, has_files: bool = False) -> Json:
        """Return what may be sent for `schema`. With `has_files`, binary strings become FILE."""
        self._has_files = has_files
        for depth in _DEPTHS:
            # How many schemas this attempt has visited, and roughly the bytes that it has read.
            self._nodes = self._size = 0
            with contextlib.suppress(_TooLarge, RecursionError):
                converted = self._inline(schema, depth, ())
                self._bytes_left -= self._size
                return converted
        return {}

    def _count(self, size: int) -> None:
        self._size += size
        self._work_left -= size
        if self._size > self._bytes_left or self._work_left < 0 or self._nodes > _MAX_NODES:
            raise _TooLarge

    def _count_keys(self, node: Any) -> None:
        self._count(len(node) + len(encode(node.get("$ref"))) if isinstance(node, dict) else 0)

    def _inline(self, node: Any, depth: int, inside: tuple[str, ...]) -> Json:
        """Convert `node`, leaving open what is below `depth`. `inside` is the references above."""
        node, inside = self._merged(node, inside)
        self._count(len(encode({key: node[key] for key in _COPIED_KEYWORDS if key in node})))
        kinds = _types_of(node)
        is_binary = node.get("format") == "binary" or "contentMediaType" in node
        if node.get("type") == "file" or (self._has_files and is_binary):
            return FILE
        schema = _plain_keywords(node)
        if kinds:
            schema = {"type": kinds[0] if len(kinds) == 1 else kinds, **schema}
        if "array" in kinds:
            schema["items"] = self._inline(node.get("items"), depth - 1, inside) if depth else {}
        if "object" in kinds:
            schema.update(self._members(node, depth - 1, inside) if depth else {"properties": {}})
        options = items_at(node, "oneOf") or items_at(node, "anyOf")
        if options and depth:
            branches = [self._inline(option, depth - 1, inside) for option in options]
            if len(branches) == 1 and not kinds:
                schema = {**branches[0], **schema}
            elif all(branches):
                # Not oneOf: its branches nearly always overlap.
                schema["anyOf"] = [*branches, {"type": "null"}] if _is_nullable(node) else branches
        return schema

    def _merged(self, node: Any, inside: tuple[str, ...]) -> tuple[Json, tuple[str, ...]]:
        """Follow a reference, and join the parts of an allOf. Also returns the new `inside`."""
        self._nodes += 1
        self._count_keys(node)
        try:
            if isinstance(node, dict) and isinstance(node.get("$ref"), str):
                if node["$ref"] in inside:
                    name = node["$ref"].rpartition("/")[2]
                    return {"description": f"A {name} again, as above."}, inside
                inside = (*inside, node["$ref"])
            node = self._document.resolve(node, self._count_keys)
        except Unusable:
            return {}, inside
        if "allOf" not in node:
            return node, inside
        merged: Json = {}
        parts = [self._merged(part, inside) for part in items_at(node, "allOf")]
        for part in (*(part for part, _ in parts), node):
            properties = {**object_at(merged, "properties"), **object_at(part, "properties")}
            required = [*items_at(merged, "required"), *items_at(part, "required")]
            merged = {**merged, **part, "required": required}
            self._count(len(merged) + len(properties) + len(required))
            if properties:
                merged["properties"] = properties
        del merged["allOf"]
        # One part alone is how generators put a description beside a reference.
        return merged, parts[0][1] if len(parts) == 1 else inside

    def _members(self, node: Json, depth: int, inside: tuple[str, ...]) -> Json:
        """Convert an object's properties, less those that are read-only."""
        properties, required = {}, []
        self._count(len(encode(items_at(node, "required"))))
        needed = {name for name in items_at(node, "required") if isinstance(name, str)}
        for name, field in object_at(node, "properties").items():
            self._count(len(name))
            own = self._merged(field, inside)[0]
            if own.get("readOnly") is not True:
                properties[name] = self._inline(field, depth, inside)
                if name in needed or own.get("required") is True:
                    required.append(name)
        members: Json = {"properties": properties}
        if required:
            members["required"] = required
        others = object_at(node, "additionalProperties")
        if others:
            members["additionalProperties"] = self._inline(others, depth, inside) or True
        return members


def _is_nullable(node: Json) -> bool:
    return node.get("nullable") is True or node.get("x-nullable") is True


def _types_of(node: Json) -> list[str]:
    given = items_at(node, "type") or [node.get("type")]
    kinds = [kind for kind in _TYPES if kind in [str(each).lower() for each in given]]
    if not kinds and ("properties" in node or "items" in node):
        kinds = ["object" if "properties" in node else "array"]
    return [*kinds, "null"] if kinds and "null" not in kinds and _is_nullable(node) else kinds


def _plain_keywords(node: Json) -> Json:
    """Keep the keywords that hold no schema and tell a model something, if they are sound."""
    kept: Json = {}
    description = node.get("description") or node.get("title")
    if description:
        kept["description"] = str(description).strip()
    if isinstance(node.get("format"), str):
        kept["format"] = node["format"]
    options = [node["const"]] if "const" in node else items_at(node, "enum")
    if options:
        kept["enum"] = [*options, None] if _is_nullable(node) and None not in options else options
    if node.get("default") is not None:
        kept["default"] = node["default"]
    kept.update({k: node[k] for k in _COUNTS if type(node.get(k)) is int and node[k] >= 0})
    kept.update({k: node[k] for k in _NUMBERS if type(node.get(k)) in (int, float)})
    # Before OpenAPI 3.1, `exclusiveMinimum` is a boolean that changes what `minimum` means.
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if node.get(exclusive) is True and bound in kept:
            kept[exclusive] = kept.pop(bound)
    if _is_a_pattern(node.get("pattern")):
        kept["pattern"] = node["pattern"]
    return kept


def _is_a_pattern(pattern: Any) -> bool:
    """Whether a value is a regular expression that compiles."""
    try:
        # A set inside a set only warns, and means something else in other dialects.
        return (
            isinstance(pattern, str) and "[[" not in pattern and callable(compile_pattern(pattern))
        )
    except ValueError:
        return False
