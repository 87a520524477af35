"""Turns OpenAPI's schemas of what is sent into plain JSON Schema, with no references.

Generators write all sorts, so whatever cannot be understood is left open, and never refused.
"""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from mcpgreen.expose.openapi.document import Document, items_at
from mcpgreen.expose.openapi.keywords import (
    PLAIN_KEYWORDS,
    is_nullable,
    plain_keywords,
    types_of,
    values_of_types,
    with_default,
)
from mcpgreen.expose.openapi.merging import Merged, SchemaMerger, Surroundings
from mcpgreen.expose.openapi.subtypes import Option, Tag
from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.messages import object_at
from mcpgreen.schema.portability.keywords import listed, with_note

# What a model gives for a file. It is recognised by identity, so it is never copied.
FILE: Json = {
    "type": "object",
    "description": "A file. Give either text or base64.",
    "properties": {name: {"type": "string"} for name in ("filename", "text", "base64", "type")},
}
# Inlining can multiply a schema without bound, so deep parts are left open until it is this small.
_MAX_NODES = 750
# Merging may visit many schemas for each that it gives.
_MAX_STEPS = 10_000
# Each attempt has its depth, and says whether unions are kept.
_ATTEMPTS = (*((depth, True) for depth in (8, 5, 4, 3, 2, 1)), (1, False), (0, False))
# One operation's schemas may take this many bytes, and `_GROWTH` times the document's own size.
_BASE_BYTES = 100_000
_GROWTH = 4
_MAX_BYTES = 4 << 20


class _TooLarge(Exception):
    """An attempt to inline a schema has passed its limit of nodes or of bytes."""


class _Fields(NamedTuple):
    """The names of an object's properties so far: those that may be sent, and the read-only."""

    sent: frozenset[str] = frozenset()
    left_out: frozenset[str] = frozenset()


_NO_FIELDS = _Fields()


class SchemaConverter:
    """Converts the schemas of one operation, which share a bound on their size and their work."""

    def __init__(self, document: Document) -> None:
        self._merger = SchemaMerger(document, self._count)
        self._bytes_left = min(_BASE_BYTES + _GROWTH * document.size, _MAX_BYTES)
        # This one counts the attempts that turn out too large as well.
        self._work_left = self._bytes_left * (len(_ATTEMPTS) + 1)
        # By the JSON of what was read, since one long enum may be met many times.
        self._plain: dict[bytes, Json] = {}

    def convert(self, schema: Any, has_files: bool = False) -> Json:
        """Return what may be sent for `schema`. With `has_files`, binary strings become FILE."""
        self._has_files = has_files
        for depth, keeps_unions in _ATTEMPTS:
            self._keeps_unions = keeps_unions
            # Without an object's own fields, a model could send nothing.
            allowance = 1 if depth > 1 else 5
            self._nodes_left = _MAX_NODES * allowance
            self._steps_left = _MAX_STEPS * allowance
            # Roughly the bytes that this attempt has read.
            self._size = 0
            with contextlib.suppress(_TooLarge, RecursionError):
                converted = self._inline(schema, depth, Surroundings())
                self._bytes_left -= self._size
                return converted
        return {}

    def _count(self, size: int) -> None:
        self._size += size
        self._work_left -= size
        self._steps_left -= 1
        left = (self._bytes_left - self._size, self._work_left, self._nodes_left, self._steps_left)
        if min(left) < 0:
            raise _TooLarge

    def _inline(self, node: Any, depth: int, around: Surroundings) -> Json:
        """Convert `node`, leaving open what is below `depth`."""
        return self._converted(self._merger.merge(node, around), depth, around)

    def _converted(
        self, merged: Merged, depth: int, around: Surroundings, beside: _Fields = _NO_FIELDS
    ) -> Json:
        """Convert a merged schema. If it is an option of a union, `beside` is what stands there."""
        node = merged.keywords
        self._nodes_left -= 1
        kinds = types_of(node)
        read = encode([kinds, {key: node[key] for key in PLAIN_KEYWORDS if key in node}])
        self._count(len(read))
        if node.get("type") == "file" or (self._has_files and _is_binary(node)):
            return FILE
        if read not in self._plain:
            self._plain[read] = plain_keywords(node, kinds)
        schema = dict(self._plain[read])
        inside = Surroundings(around.outer | merged.names)
        if "array" in kinds:
            schema.update(self._items(node, depth - 1, inside) if depth else {"items": {}})
        if "object" in kinds and depth:
            members, beside = self._members(node, depth - 1, inside, beside)
            schema.update(members)
            if not merged.unions:
                schema = _without_stray_required(schema, beside.sent)
            for tag in merged.tags:
                self._count(len(encode(tag.values)))
                schema = _with_tag(schema, tag)
        elif "object" in kinds:
            schema["properties"] = {}
        if merged.unions and depth and self._keeps_unions:
            in_union = inside._replace(applied=around.applied | merged.applied)
            unions = [self._branches(union, depth, in_union, beside) for union in merged.unions]
            schema = _with_unions(schema, unions, is_nullable(node))
        return with_default(schema, node.get("default"))

    def _branches(
        self, union: list[Option], depth: int, around: Surroundings, beside: _Fields
    ) -> list[Json]:
        """Convert a union's options. Their fields are as deep as those beside the union."""
        branches = []
        for option in union:
            merged = self._merger.merge(option.schema, around)
            if option.tag:
                merged = merged._replace(tags=())
            branch = self._converted(merged, depth, around, beside)
            if option.tag:
                self._count(len(encode(option.tag.values)))
                branch = _with_tag(branch, option.tag)
            branches.append(branch)
        return branches

    def _items(self, node: Json, depth: int, around: Surroundings) -> Json:
        """Convert what an array holds."""
        rest = node.get("items")
        first = items_at(node, "prefixItems")
        if isinstance(rest, list) and len(rest) == 1:
            # In OpenAPI that is no tuple, but a slip for the schema itself.
            rest = rest[0]
        elif isinstance(rest, list):
            first, rest = rest, node.get("additionalItems")
        merged = self._merger.merge(rest, around)
        values = items_at(node, "enum")
        if values and not any(isinstance(value, list) for value in values):
            # Many documents put the values of the items beside the array.
            merged = merged._replace(keywords={"enum": values, **merged.keywords})
        converted: Json = {"items": self._converted(merged, depth, around)}
        if first:
            converted["prefixItems"] = [self._inline(item, depth, around) for item in first]
        return {**converted, "maxItems": len(first)} if rest is False else converted

    def _members(
        self, node: Json, depth: int, around: Surroundings, beside: _Fields
    ) -> tuple[Json, _Fields]:
        """Convert an object's properties. Also returns `beside`, with their names added."""
        self._count(
            len(encode(items_at(node, "required"))) + len(beside.sent) + len(beside.left_out)
        )
        required = [name for name in items_at(node, "required") if isinstance(name, str)]
        properties, left_out = {}, set(beside.left_out)
        for name, field in self._fields_of(node, around).items():
            self._count(len(name))
            merged = self._merger.merge(field, around)
            if field is False or merged.keywords.get("readOnly") is True:
                left_out.add(name)
                continue
            properties[name] = self._converted(merged, depth, around)
            if merged.keywords.get("required") is True:
                required.append(name)
        members: Json = {"properties": properties}
        others = node.get("additionalProperties", node.get("unevaluatedProperties"))
        required = [n for n in dict.fromkeys(required) if n in properties or n not in left_out]
        if required:
            members["required"] = required
        # Hosts cannot all read patterns, so the names that they match are any names.
        kinds_of_others = [*self._merger.members(node, "patternProperties").values()]
        kinds_of_others += [] if others in (None, False) else [others]
        if kinds_of_others:
            others = kinds_of_others[0] if len(kinds_of_others) == 1 else True
            members["additionalProperties"] = self._inline(others, depth, around) or True
        return members, _Fields(beside.sent.union(properties), frozenset(left_out))

    def _fields_of(self, node: Json, around: Surroundings) -> Json:
        """Return an object's properties, with those that it has only on some condition."""
        fields = dict(self._merger.members(node, "properties"))
        cases = [node[key] for key in ("then", "else") if key in node]
        for case in [*cases, *self._merger.members(node, "dependentSchemas").values()]:
            keywords = self._merger.merge(case, around).keywords
            self._count(len(object_at(keywords, "properties")))
            for name, field in self._merger.members(keywords, "properties").items():
                fields.setdefault(name, field)
        return fields


def _without_stray_required(schema: Json, fields: frozenset[str]) -> Json:
    """Move to the description each required name that is not among an object's `fields`.

    It is most often a misspelling, or a field that is gone, so a host must not insist on it.
    """
    required = schema.get("required", ())
    strays = [name for name in required if name not in fields]
    if not (strays and fields) or "additionalProperties" in schema:
        return schema
    kept = {**schema, "required": [name for name in required if name in fields]}
    if not kept["required"]:
        del kept["required"]
    return with_note(kept, f"the API's document also requires {', '.join(strays)}")


def _is_binary(node: Json) -> bool:
    is_raw = "contentMediaType" in node and "contentEncoding" not in node
    return is_raw or "binary" in (node.get("format"), node.get("contentEncoding"))


def _with_unions(schema: Json, unions: list[list[Json]], takes_null: bool) -> Json:
    """Return `schema` with each union that says something, as anyOf: a oneOf's often overlap."""
    null = [{"type": "null"}] if takes_null else []
    kept = [
        {"anyOf": union + [n for n in null if n not in union]} for union in unions if any(union)
    ]
    if not kept:
        return schema
    return {**schema, **kept[0], **({"allOf": kept[1:]} if kept[1:] else {})}


def _with_tag(schema: Json, tag: Tag) -> Json:
    """Return an object's schema, with what its discriminator's property must hold."""
    if schema is FILE or "object" not in listed(schema.get("type", "object")):
        return schema
    fields = schema.get("properties", {})
    field = fields.get(tag.name, {})
    values = values_of_types(tag.values, listed(field.get("type", [])))
    if "enum" in field:
        allowed = set(map(repr, field["enum"]))
        values = [value for value in values if repr(value) in allowed]
    if not values or (field.get("enum") == values and not tag.is_certain):
        return schema
    if tag.is_certain:
        field = {**field, "enum": values}
        if field.get("default") not in values:
            field.pop("default", None)
        # Even if it has a default, since the API reads it to learn whose defaults apply.
        required = dict.fromkeys([*schema.get("required", ()), tag.name])
        schema = {**schema, "required": list(required)}
    else:
        field = with_note(field, f"for this kind of object, {encode(values[0]).decode()}")
    return {"type": "object", **schema, "properties": {**fields, tag.name: field}}
