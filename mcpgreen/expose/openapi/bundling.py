"""Makes one document of a local one and the files that its references name.

Only what describes a request is followed. In a large API, most files hold responses and samples.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections import deque
from copy import deepcopy
from functools import cache
from typing import Any, Callable, NamedTuple
from urllib.parse import quote, unquote

from mcpgreen.errors import ConfigError
from mcpgreen.expose.openapi.document import (
    MAX_REFERENCE_HOPS,
    UNREADABLE,
    Document,
    Unusable,
    is_a_reference,
    to_json_bytes,
)
from mcpgreen.expose.openapi.files import DocumentFiles
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at
from mcpgreen.schema.references import resolve_pointer

# The key, in the root, of the parts of other files.
_PARTS = "x-mcpgreen-parts"
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|[/\\]{2}")
# Below these keys nothing is read, or only what a reference leads to, or a `$ref` is plain data.
_NOT_FOLLOWED = {
    *("callbacks", "example", "examples", "externalDocs"),
    *("definitions", "$defs", "default", "const"),
}
# These hold objects by names of the author's choice, which may be any of the above.
_TABLES = ("additionalOperations", "content", "encoding", "properties", "patternProperties")
# An operation is called wrongly without one of these lists, and well enough without its words.
_NEEDED_LISTS = ("parameters", "servers", "consumes", "tags")
_WORDS = ("description", "summary", "title")


class _Part(NamedTuple):
    """A value in a file."""

    value: Any
    file: str
    # A JSON pointer, percent-encoded.
    pointer: str


def bundle(document: Document, path: str | None) -> Document:
    """Bring into `document` what it refers to, and return it. Raises ConfigError.

    `path` is its file. With none, a reference to another file is only marked as unreadable.
    """
    if document.refers_to_other_files:
        try:
            _Bundler(document, path).run()
        except Unusable as reason:
            raise ConfigError(f"Cannot read {document.label}: {reason}.") from None
        except RecursionError:
            raise ConfigError(f"{document.label} contains itself, or nests too deeply.") from None
        # Each file was checked for its depth, but one may now stand inside another.
        to_json_bytes(document.root, document.label)
    return document


class _Bundler:
    """Copies parts of files, with references that lead from the root to the other copies.

    A reference to an object stays one, since it may be in a circle. Any other is replaced.
    """

    def __init__(self, document: Document, path: str | None) -> None:
        self._document = document
        self._files = None if path is None else DocumentFiles(document, path)
        self._root_file = self._files.root_name if self._files else ""
        self._find = cache(self._look_for)
        # By the id of each object that is referred to, the reference to its copy.
        self._references: dict[int, str] = {}
        self._waiting: deque[_Part] = deque()
        # Each is an object of another file, under its name.
        self._parts: list[Json] = []
        # The ids of the values that are being copied in place of references.
        self._replacing: list[int] = []
        self._has_unlisted_subtypes = False

    def run(self) -> None:
        """Rewrite the document's root. Raises Unusable if its paths or servers cannot be read."""
        root = self._document.root
        members = {
            "paths": self._table(root.get("paths"), self._root_file),
            "x-ms-paths": self._table(root.get("x-ms-paths"), self._root_file),
            "servers": self._inlined(root.get("servers"), self._root_file),
            "info": {"title": self._optional("#/info/title")},
            _PARTS: self._parts,
        }
        schemes = self._optional("#/components/securitySchemes")
        copies = self._copy_waiting()
        if self._has_unlisted_subtypes:
            for reference in self._document.schema_references.values():
                self._copy({"$ref": reference}, self._root_file)
            copies += self._copy_waiting()
        # Only now, since until here each reference had to be as its own file wrote it.
        for original, copy in copies:
            original.clear()
            original.update(copy)
        root.update(members)
        root["components"] = {**object_at(root, "components"), "securitySchemes": schemes}

    def _copy_waiting(self) -> list[tuple[Json, Json]]:
        """Return each object that is referred to, with its copy."""
        copies = []
        while self._waiting:
            part = self._waiting.popleft()
            self._document.count_use(part.value)
            copy = self._copy(part.value, part.file)
            copies.append((part.value, copy if isinstance(copy, dict) else {}))
        return copies

    def _optional(self, reference: str) -> Any:
        """Copy a text or a table of the root, or return None if it cannot be read."""
        try:
            part = self._find(reference, self._root_file)
            return self._table(part.value, part.file)
        except Unusable:
            return None

    def _copy(self, node: Any, file: str) -> Any:
        """Copy any value of `file`. An object that has a part missing is marked UNREADABLE."""
        if isinstance(node, list):
            return [self._copy(item, file) for item in node]
        if not isinstance(node, dict):
            return node
        try:
            copy = {key: self._member(key, value, file) for key, value in node.items()}
            if is_a_reference(node):
                part = self._find(node["$ref"], file)
                if not isinstance(part.value, dict):
                    return self._inlined(node, file)
                copy["$ref"] = self._reference_to(part)
        except Unusable as reason:
            return {**node, UNREADABLE: str(reason)}
        is_a_union = "oneOf" in node or "anyOf" in node
        if "discriminator" in node and not is_a_union:
            self._has_unlisted_subtypes = True
        return copy

    def _member(self, key: str, value: Any, file: str) -> Any:
        """Copy the value of an object's `key`. Raises Unusable."""
        if key == "responses" and isinstance(value, dict):
            return {
                code: self._media_types(each, file)
                for code, each in value.items()
                if code[:1] == "2"
            }
        if key in _NOT_FOLLOWED or key.startswith("x-"):
            return value
        if key in _TABLES:
            return self._table(value, file)
        if key in _NEEDED_LISTS:
            return self._inlined(value, file)
        if key in _WORDS:
            try:
                return self._inlined(value, file)
            except Unusable:
                return None
        if key == "discriminator" and isinstance(value, dict):
            mapping = object_at(value, "mapping")
            return {**value, "mapping": {k: self._mapped(v, file) for k, v in mapping.items()}}
        return self._copy(value, file)

    def _media_types(self, response: Any, file: str) -> Json:
        """Copy no more of a response than what Accept is made of, if even that can be read."""
        with contextlib.suppress(Unusable):
            for _hop in range(MAX_REFERENCE_HOPS):
                if not is_a_reference(response):
                    break
                response, file, _ = self._find(response["$ref"], file)
        content = object_at(response, "content") if isinstance(response, dict) else {}
        return {"content": {media_type: {} for media_type in content}}

    def _mapped(self, target: Any, file: str) -> Any:
        """Copy what a discriminator maps a value to: a schema's name, or a reference."""
        reference = self._document.mapped_reference(str(target))
        copy = self._copy({"$ref": reference}, file if reference == target else self._root_file)
        return copy["$ref"] if is_a_reference(copy) and UNREADABLE not in copy else None

    def _table(self, node: Any, file: str) -> Any:
        """Copy objects by their names, from wherever the table is. Raises Unusable."""
        if not isinstance(node, dict):
            return node
        table = {name: self._copy(item, file) for name, item in node.items()}
        if is_a_reference(node):
            others = self._replaced(table.pop("$ref"), file, self._table)
            return {**others, **table} if isinstance(others, dict) else others
        return table

    def _inlined(self, node: Any, file: str) -> Any:
        """Copy a value, or the one that it refers to. Raises Unusable."""
        if not is_a_reference(node):
            return self._copy(node, file)
        return self._replaced(node["$ref"], file, self._inlined)

    def _replaced(self, reference: str, file: str, copy: Callable[[Any, str], Any]) -> Any:
        """Return a `copy` of what a reference leads to, to stand in its place. Raises Unusable."""
        part = self._find(reference, file)
        if id(part.value) in self._replacing or len(self._replacing) >= MAX_REFERENCE_HOPS:
            raise Unusable("its references go in a circle")
        self._document.count_use(part.value)
        self._replacing.append(id(part.value))
        try:
            # It must share nothing with the original, whose objects are rewritten in place.
            return copy(deepcopy(part.value), part.file)
        finally:
            self._replacing.pop()

    def _reference_to(self, part: _Part) -> str:
        """Return the reference by which the root will reach an object."""
        if id(part.value) not in self._references:
            reference = f"#{part.pointer}"
            if part.file != self._root_file:
                stem = os.path.splitext(os.path.basename(part.file))[0]
                name = (unquote(part.pointer).rpartition("/")[2] or stem).replace("~", "_")
                reference = f"#/{_PARTS}/{len(self._parts)}/{quote(name, errors='replace')}"
                self._parts.append({name: part.value})
            self._references[id(part.value)] = reference
            self._waiting.append(part)
        return self._references[id(part.value)]

    def _look_for(self, reference: str, file: str) -> _Part:
        """Return the part that `file` refers to. Raises Unusable."""
        address, _, pointer = reference.partition("#")
        try:
            if address and (self._files is None or _URL.match(address)):
                raise Unusable("outside the document")
            if self._files is None:
                part = _Part(self._document.root, file, "")
            else:
                file = self._files.name_of(address, file) if address else file
                part = _Part(self._files.content_of(file), file, "")
            if pointer[:1] not in ("", "/"):
                raise Unusable("which is not a JSON pointer")
        except Unusable as reason:
            raise Unusable(f"it refers to {reference:.100}, {reason}") from None
        for step in pointer.split("/")[1:] if pointer != "/" else ():
            # A table on the way, such as `schemas`, may be in a file of its own.
            for _ in range(MAX_REFERENCE_HOPS):
                value = resolve_pointer(part.value, f"/{step}")
                if value is not None or not is_a_reference(part.value):
                    break
                part = self._find(part.value["$ref"], part.file)
            if value is None:
                raise Unusable(f"it refers to {reference:.100}, which is not there")
            part = _Part(value, part.file, f"{part.pointer}/{step}")
        return part
