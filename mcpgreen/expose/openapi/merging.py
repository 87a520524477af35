"""Joins all that a schema says of one value: its references, its allOf, and its unions."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple
from urllib.parse import unquote
from weakref import WeakKeyDictionary, proxy

from mcpgreen.expose.openapi.document import (
    UNREADABLE,
    Document,
    Unusable,
    is_a_reference,
    items_at,
)
from mcpgreen.expose.openapi.subtypes import MAX_SUBTYPES, Option, Subtypes, Tag
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at
from mcpgreen.runtime.diagnostics import report_once

_JOINING_KEYWORDS = {"$ref", "allOf", "oneOf", "anyOf", "discriminator", UNREADABLE}
_subtypes: WeakKeyDictionary[Document, Subtypes] = WeakKeyDictionary()


class Merged(NamedTuple):
    """A schema with no reference, allOf or union among its own keywords."""

    keywords: Json
    # The value must fit one option of each.
    unions: tuple[list[Option], ...] = ()
    # What a subtype's bases ask of it.
    tags: tuple[Tag, ...] = ()
    # The ids of the schemas that it is, and of all that went into it.
    names: frozenset[int] = frozenset()
    applied: frozenset[int] = frozenset()


class Surroundings(NamedTuple):
    """Where a schema stands, as the ids of others. Meeting one again would be going in a circle."""

    # Those of the values that hold its value.
    outer: frozenset[int] = frozenset()
    # Those that already describe its value, since it is an option of their union.
    applied: frozenset[int] = frozenset()


class SchemaMerger:
    """Merges the schemas of a document.

    `count` is given the size of each step of the work, and may raise to stop it.
    """

    def __init__(self, document: Document, count: Callable[[int], None]) -> None:
        self._document = document
        self._count = count
        if document not in _subtypes:
            _subtypes[document] = Subtypes(proxy(document))
        self._subtypes = _subtypes[document]

    def merge(self, node: Any, around: Surroundings, heirs: frozenset[int] = frozenset()) -> Merged:
        """Merge `node`. `heirs` are the ids of the schemas that it is being merged into."""
        self._count(len(node) + len(heirs) if isinstance(node, dict) else 0)
        if not isinstance(node, dict) or id(node) in around.applied:
            return Merged({})
        own_id = frozenset([id(node)])
        if not node.keys() & _JOINING_KEYWORDS:
            return Merged(node, names=own_id, applied=own_id)
        own = {key: value for key, value in node.items() if key not in _JOINING_KEYWORDS}
        unions, tags = self._unions_of(node, heirs)
        inherited = [*items_at(node, "allOf")]
        for union in [*unions]:
            options = [each for each in union if not _is_null(each.schema)]
            if len(options) == 1 and options[0].tag is None:
                # It is how generators say that a value may be null.
                unions.remove(union)
                inherited.append(options[0].schema)
                own.update({"nullable": True} if len(union) > 1 else {})
        parts = [self.merge(part, around, heirs | own_id) for part in inherited]
        if is_a_reference(node) or UNREADABLE in node:
            parts.insert(0, self._referred(node, around, heirs | own_id))
        # One part alone is how generators put a description beside a reference.
        names = own_id | parts[0].names if len(parts) == 1 else own_id
        parts.append(Merged(own, tuple(unions), tags, applied=own_id))
        return self._joined(parts)._replace(names=names)

    def members(self, node: Json, key: str) -> Json:
        """Return a schema's table of others, such as its `properties`, which may be a reference."""
        table = object_at(node, key)
        try:
            return self._document.resolve(table, lambda target: self._count(1))
        except Unusable as reason:
            _report_open(reason)
            return {}

    def _referred(self, node: Json, around: Surroundings, heirs: frozenset[int]) -> Merged:
        self._count(len(str(node.get("$ref"))))
        try:
            target = self._document.target_of(node)
        except Unusable as reason:
            _report_open(reason)
            return Merged({})
        is_a_circle = id(target) in around.outer or id(target) in heirs
        if is_a_circle and id(target) not in around.applied:
            if target.keys() == {"$ref"} and id(target) in heirs:
                return Merged({})
            name = unquote(node["$ref"].rpartition("/")[2])
            return Merged({"description": f"A {name} again, as above."})
        return self.merge(target, around, heirs)

    def _unions_of(
        self, node: Json, heirs: frozenset[int]
    ) -> tuple[list[list[Option]], tuple[Tag, ...]]:
        """Return a schema's own unions, and the tag for an heir that is one of its subtypes."""
        subtypes = self._subtypes.of(node) if "discriminator" in node else {}
        unions = []
        for schemas in filter(None, (items_at(node, "oneOf"), items_at(node, "anyOf"))):
            self._count(len(schemas))
            identities = [self._subtypes.identity(schema) for schema in schemas]
            # A subtype that inherits its base's union has already made the choice.
            if heirs.isdisjoint(identities):
                tags = [subtypes[each].tag if each in subtypes else None for each in identities]
                unions.append(list(map(Option, schemas, tags)))
        chosen = [subtypes[heir].tag for heir in heirs if heir in subtypes]
        if chosen:
            # Its own subtypes have other values.
            tag = chosen[0] if len(chosen) == 1 else None
            return unions, (tag._replace(is_certain=False),) if tag else ()
        if 0 < len(subtypes) <= MAX_SUBTYPES and not node.keys() & {"oneOf", "anyOf"}:
            unions.append(list(subtypes.values()))
        return unions, ()

    def _joined(self, parts: list[Merged]) -> Merged:
        """Join the parts of an allOf. Where they differ, the later is the more particular."""
        keywords: Json = {}
        properties: Json = {}
        required: list[Any] = []
        for part in parts:
            items = keywords.get("items")
            keywords.update(part.keywords)
            if isinstance(items, dict) and isinstance(part.keywords.get("items"), dict):
                keywords["items"] = _refined(items, part.keywords["items"])
            fields = self.members(part.keywords, "properties")
            for name, field in fields.items():
                properties[name] = (
                    _refined(properties[name], field) if name in properties else field
                )
            required += items_at(part.keywords, "required")
            self._count(len(part.keywords) + len(fields) + len(required) + len(part.applied))
        keywords.update({"properties": properties} if properties else {})
        keywords.update({"required": required} if required else {})
        return Merged(
            keywords,
            tuple(union for part in parts for union in part.unions),
            tuple(tag for part in parts for tag in part.tags),
            applied=frozenset().union(*(part.applied for part in parts)),
        )


def _refined(earlier: Any, later: Any) -> Any:
    """Join two schemas of one field. The later often adds only a description, or an enum."""
    if not isinstance(later, dict) or earlier is later:
        return earlier
    # One that is written out afresh is for sending, whatever the base says.
    afresh = [{"readOnly": False}] if later.keys() & {"type", "$ref"} else []
    return {"allOf": [earlier, *afresh, later]}


def _is_null(schema: Any) -> bool:
    return isinstance(schema, dict) and (
        schema.get("type") == "null" or schema.get("enum") == [None]
    )


def _report_open(reason: Unusable) -> None:
    report_once(f"Skipped a schema, so any value is offered in its place: {reason}.")
