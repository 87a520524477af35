"""Finds the schemas that a discriminator chooses among, and the values by which it does."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

from mcpgreen.expose.openapi.document import (
    MAX_REFERENCE_HOPS,
    Document,
    Unusable,
    is_a_reference,
    items_at,
)
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at

# A base with more than this is the root of a whole API's types, and is listed as itself.
MAX_SUBTYPES = 100
# In a subtype, its value. Swagger 2 has no other way to give one.
_VALUE_EXTENSIONS = ("x-discriminator-value", "x-ms-discriminator-value")


class Tag(NamedTuple):
    """What a discriminator's property holds in one subtype."""

    name: str
    values: list[Any]
    # Whether it can hold nothing else. By default it is the schema's name, but often it is not.
    is_certain: bool


class Option(NamedTuple):
    """One of the schemas that a value may fit."""

    schema: Any
    tag: Tag | None = None


class Subtypes:
    """Answers for one document, and remembers, since a base may have thousands of subtypes.

    A schema is known by its `identity`, however a reference to it is spelt.
    """

    def __init__(self, document: Document) -> None:
        self._document = document
        # By a base's id. The base is kept too, so that no other object can get that id.
        self._options: dict[int, tuple[Json, dict[int, Option]]] = {}

    def identity(self, node: Any) -> int:
        """Return the id of the object that `node` is, or is only another name for."""
        with contextlib.suppress(Unusable):
            for _ in range(MAX_REFERENCE_HOPS):
                if not is_a_reference(node) or "properties" in node:
                    break
                node = self._document.target_of(node)
        return id(node)

    def of(self, base: Json) -> dict[int, Option]:
        """Return, by identity, what the discriminator in a schema of the document chooses among."""
        if id(base) not in self._options:
            self._options[id(base)] = base, self._find(base)
        return self._options[id(base)][1]

    def _find(self, base: Json) -> dict[int, Option]:
        # In Swagger 2 it is only the property's name.
        discriminator = object_at(base, "discriminator") or {"propertyName": base["discriminator"]}
        name = discriminator.get("propertyName")
        if not (name and isinstance(name, str)):
            return {}
        options: dict[int, Option] = {}
        for value, target in object_at(discriminator, "mapping").items():
            schema = {"$ref": self._document.mapped_reference(str(target))}
            identity = self.identity(schema)
            if identity != id(schema):
                tag = options.setdefault(identity, Option(schema, Tag(name, [], True))).tag
                assert tag is not None
                tag.values.append(value)
        listed = items_at(base, "oneOf") or items_at(base, "anyOf")
        for identity in map(self.identity, listed) if listed or options else self._family(base):
            if identity in self._named and identity not in options:
                options[identity] = self._named_option(identity, name)
        return options

    def _named_option(self, identity: int, property_name: str) -> Option:
        name, schema = self._named[identity]
        values = [schema[key] for key in _VALUE_EXTENSIONS if isinstance(schema.get(key), str)]
        reference = {"$ref": self._document.schema_references[name]}
        return Option(reference, Tag(property_name, values[:1] or [name], bool(values)))

    def _family(self, base: Json) -> list[int]:
        """Return `base` and all that inherit from it, or nothing if none or too many do."""
        family, seen = [id(base)], {id(base)}
        for member in family:
            family += [child for child in self._children.get(member, ()) if child not in seen]
            seen.update(self._children.get(member, ()))
            if len(family) > MAX_SUBTYPES:
                return []
        return family if len(family) > 1 else []

    @cached_property
    def _named(self) -> dict[int, tuple[str, Json]]:
        """The document's named schemas, with their names, by identity."""
        named: dict[int, tuple[str, Json]] = {}
        for name, reference in self._document.schema_references.items():
            with contextlib.suppress(Unusable):
                schema = self._document.resolve({"$ref": reference}, lambda target: None)
                named.setdefault(self.identity({"$ref": reference}), (name, schema))
        return named

    @cached_property
    def _children(self) -> dict[int, list[int]]:
        """By a schema's identity, those of the named schemas whose allOf refers to it."""
        children = defaultdict(list)
        for identity, (_, schema) in self._named.items():
            for part in filter(is_a_reference, items_at(schema, "allOf")):
                children[self.identity(part)].append(identity)
        return children
