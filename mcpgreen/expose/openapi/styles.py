"""Writes a parameter, or a form's field, in its `style` or in Swagger 2's `collectionFormat`.

The forms are those of the table in OpenAPI 3.2, which corrects earlier versions'. Where the table
has nothing, a value inside a list or an object is JSON, and a `deepObject` nests as in PHP.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, Callable, NamedTuple
from urllib.parse import quote

from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.values import as_text, invalid
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at
from mcpgreen.schema.portability.keywords import listed

# Makes a text safe for its place in a request.
Escape = Callable[[str], str]
# A name as the application will read it, and a value that has been escaped.
Pair = tuple[str, str]

# What stands between the items of a list that is not exploded, in the styles that suit any place.
_SEPARATORS = {
    **dict.fromkeys(("simple", "form", "csv", "multi"), ","),
    **dict.fromkeys(("spaceDelimited", "ssv"), " "),
    **dict.fromkeys(("pipeDelimited", "pipes"), "|"),
    **dict.fromkeys(("tabDelimited", "tsv"), "\t"),
}
_OWN_STYLES = {
    "path": ("label", "matrix"),
    "query": ("deepObject",),
    "cookie": ("cookie", "deepObject"),
}
# What `allowReserved` lets through. The rest would end the value, or mean something else there.
_RESERVED = {
    "path": ":@!$&'()*+,;=",
    "query": ":/?@!$'()*,=",
    "cookie": ":/?#[]@!$&'()*+,=",
}
_STRAY_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")
_MAX_NAME_LENGTH = 1000


class Style(NamedTuple):
    """How a value is written."""

    name: str
    # Whether each item of a list, or member of an object, stands by itself.
    explode: bool
    allows_reserved: bool = False
    # What stands between a list's items. Swagger 2 also has one for each list inside it.
    separators: tuple[str, ...] = (",",)

    def is_defined_in(self, location: str) -> bool:
        """Whether it says how to write a list or an object there."""
        return self.name in _SEPARATORS or self.name in _OWN_STYLES.get(location, ())

    def is_printable(self, text: str) -> bool:
        """Whether a text that it has written has no control character, but for its own tabs."""
        return (text.replace("\t", "") if "\t" in self.separators else text).isprintable()

    def escape_for(self, location: str, safe: str = "", charset: str = "utf-8") -> Escape:
        """Return the function that percent-encodes a text for a location, if that is done there."""
        if location == "header" or self.name == "cookie":
            return str
        if self.allows_reserved:
            safe += f"%{_RESERVED[location]}"
            return lambda text: quote(_STRAY_PERCENT.sub("%25", text), safe, charset)
        return lambda text: quote(text, safe, charset)


def style_of(raw: Json, location: str) -> Style:
    """Read the style of OpenAPI 3's Parameter Object or Encoding Object."""
    name = str(raw.get("style") or ("form" if location in ("query", "cookie") else "simple"))
    explode = bool(raw.get("explode", name in ("form", "cookie")))
    return Style(name, explode, raw.get("allowReserved") is True, (_SEPARATORS.get(name, ","),))


def collection_format_of(raw: Json) -> Style:
    """Read the style of Swagger 2's Parameter Object."""
    names = [str(raw.get("collectionFormat") or "csv")]
    while (raw := object_at(raw, "items")).get("type") == "array":
        names.append(str(raw.get("collectionFormat") or "csv"))
    separators = tuple(_SEPARATORS.get(name, ",") for name in names)
    return Style(names[0], names[0] == "multi", separators=separators)


class StyleWriter(NamedTuple):
    """Writes the argument that errors call `argument`. Its methods raise ToolError."""

    argument: str
    style: Style
    escape: Escape

    def text(self, value: Any) -> str:
        """Write a value for a header, or for a path in the simple style."""
        return self._join(self._parts(value), self.style.separators[0], value)

    def path_text(self, name: str, value: Any) -> str:
        """Write a value for a path."""
        if self.style.name == "matrix":
            pairs = ((self.escape(each), text) for each, text in self.pairs(name, value))
            parts = [f"{each}={text}" if text else each for each, text in pairs]
            return ";" + self._join(parts, ";", parts) if parts else ""
        if self.style.name == "label" and self.style.explode:
            return "." + self._join(self._parts(value), ".", value)
        return f".{self.text(value)}" if self.style.name == "label" else self.text(value)

    def pairs(self, name: str, value: Any, is_indexed: bool = False) -> Iterable[Pair]:
        """Write a value as the pairs of a query, a form or cookies.

        With `is_indexed`, every list in a `deepObject` is written as `name[0]`.
        """
        if self.style.name == "deepObject":
            return self._bracketed(name, value, is_indexed)
        if not self.style.explode:
            return [] if value == {} else [(name, self.text(value))]
        members = value if isinstance(value, dict) else {name: value}
        return (
            (key, self._item(item))
            for key, items in members.items()
            for item in listed(items)
            if item is not None
        )

    def names_members(self, value: Any) -> bool:
        """Whether the keys of `value` would be written as names of their own."""
        return isinstance(value, dict) and self.style.explode and self.style.name != "deepObject"

    def _parts(self, value: Any) -> list[str]:
        """Write a list's items, an object's keys and values, or any other value alone."""
        if not isinstance(value, dict):
            return [self._item(item) for item in listed(value)]
        members = [
            (self.escape(key), self._item(item)) for key, item in value.items() if item is not None
        ]
        if not self.style.explode:
            return [text for member in members for text in member]
        self._join([key for key, _ in members], "=", value)
        return [f"{key}={text}" for key, text in members]

    def _item(self, value: Any, depth: int = 1) -> str:
        if isinstance(value, list) and depth < len(self.style.separators):
            items = [self._item(item, depth + 1) for item in value]
            return self._join(items, self.style.separators[depth], value)
        return self.escape(as_text(value))

    def _join(self, parts: list[str], separator: str, value: Any) -> str:
        """Join a value's escaped `parts`. One that holds the separator would be read as two."""
        written = separator if separator in ",;.=" else self.escape(separator)
        if isinstance(value, (list, dict)) and any(written in part for part in parts):
            raise invalid(self.argument, f"{separator!r} separates its items, so none can hold one")
        return written.join(parts)

    def _bracketed(self, name: str, value: Any, is_indexed: bool) -> Iterator[Pair]:
        """Write nested values as PHP and Rails read them: `order[lines][0][item]`."""
        if len(name) > _MAX_NAME_LENGTH:
            raise ToolError(
                f"The name of the field {name:.60}... is over {_MAX_NAME_LENGTH} characters."
            )
        if isinstance(value, list) and (is_indexed or any(isinstance(v, dict) for v in value)):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            for key, item in value.items():
                yield from self._bracketed(f"{name}[{key}]", item, is_indexed)
        elif value is not None:
            yield from ((name, self._item(item)) for item in listed(value))


def query_of(pairs: Iterable[Pair], charset: str = "utf-8") -> str:
    """Write the pairs of a query, or of a form in that syntax."""
    return "&".join(f"{quote(name, '', charset)}={text}" for name, text in pairs)
