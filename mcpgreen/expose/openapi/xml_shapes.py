"""Reads what a document's schemas say of XML: which values are elements, and by what names."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import unquote

from mcpgreen.expose.openapi.document import Document, Unusable, items_at
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at


class Shape(NamedTuple):
    """A schema, with its reference followed and its `allOf` joined. Its own parts are schemas."""

    # Its XML Object.
    xml: Json
    # The name of the component that it refers to, if it does.
    component: str
    properties: Json
    other_properties: Any
    first_items: list[Any]
    other_items: Any
    # The branches of its `oneOf` or `anyOf`.
    options: list[Any]

    @property
    def name(self) -> str:
        """The name that its XML Object gives it, if any."""
        return str(self.xml.get("name") or "")

    def node_type(self, value: Any) -> str:
        """Return what a value becomes: "element", "attribute", "text", "cdata" or "none"."""
        if self.xml.get("nodeType"):
            return str(self.xml["nodeType"])
        if self.xml.get("attribute") is True:
            return "attribute"
        return "none" if isinstance(value, list) and not self.xml.get("wrapped") else "element"

    def item(self, index: int) -> Any:
        """Return the schema of a list's item."""
        return self.first_items[index] if index < len(self.first_items) else self.other_items

    def over(self, other: Shape) -> Shape:
        """Return the shape of a value that has both. Where they differ, this one counts."""
        return Shape(
            {**other.xml, **self.xml},
            self.component or other.component,
            {**other.properties, **self.properties},
            self.other_properties or other.other_properties,
            self.first_items or other.first_items,
            self.other_items or other.other_items,
            self.options or other.options,
        )


_OPEN = Shape({}, "", {}, None, [], None, [])
# Of `allOf` inside `allOf`.
_MAX_DEPTH = 50


class Shapes:
    """The shapes of one document's schemas. What cannot be understood is left open."""

    def __init__(self, document: Document) -> None:
        self._document = document
        # By the id of each schema, which is kept so that no other takes that id.
        self._known: dict[int, tuple[Any, Shape]] = {}
        # These two are by the ids of shapes, so that each item of a list costs only its own size.
        self._joined: dict[tuple[int, int], Shape] = {}
        self._places: dict[int, dict[str, int]] = {}

    def of(self, schema: Any, value: Any = None) -> Shape:
        """Return a schema's shape, joined with the branch that has the most of an object's keys."""
        shape = self._read(schema)
        if not shape.options:
            return shape
        keys = value.keys() if isinstance(value, dict) else set()

        def fit(option: Shape) -> tuple[bool, int]:
            is_a_list = bool(option.other_items or option.first_items)
            return is_a_list == isinstance(value, list), len(option.properties.keys() & keys)

        best = max(map(self._read, shape.options), key=fit)
        if (id(shape), id(best)) not in self._joined:
            self._joined[id(shape), id(best)] = shape.over(best)
        return self._joined[id(shape), id(best)]

    def in_order(self, shape: Shape, keys: Iterable[str]) -> list[str]:
        """Sort an object's keys as its shape has them. Those that it lacks come last."""
        if id(shape) not in self._places:
            self._places[id(shape)] = {key: place for place, key in enumerate(shape.properties)}
        places = self._places[id(shape)]
        return sorted(keys, key=lambda key: places.get(key, len(places)))

    def _read(self, schema: Any, depth: int = 0) -> Shape:
        if depth > _MAX_DEPTH:
            return _OPEN
        if id(schema) not in self._known:
            # A schema may be a part of itself.
            self._known[id(schema)] = (schema, _OPEN)
            self._known[id(schema)] = (schema, self._join_parts(schema, depth))
        return self._known[id(schema)][1]

    def _join_parts(self, schema: Any, depth: int) -> Shape:
        try:
            node = self._document.resolve(schema, lambda part: None)
        except Unusable:
            return _OPEN
        place, _, name = str(schema.get("$ref", "")).rpartition("/")
        joined = _OPEN
        for part in items_at(node, "allOf"):
            joined = self._read(part, depth + 1).over(joined)
        own = Shape(
            object_at(node, "xml"),
            "" if place.endswith("/properties") else unquote(name),
            object_at(node, "properties"),
            node.get("additionalProperties"),
            items_at(node, "prefixItems"),
            node.get("items"),
            items_at(node, "oneOf") or items_at(node, "anyOf"),
        )
        return own.over(joined)
