"""Describes a tool in few enough words for a model to read."""

from __future__ import annotations

from typing import Any

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.messages import drop_none, object_at, required_in

# The most that a description may take on the wire, where each quote is escaped.
_MOST_BYTES = 19_000
# How many characters of a description, values of an enum, and levels of nesting to keep.
_DETAILS = (
    (2000, 200, 20),
    (200, 40, 6),
    (100, 20, 4),
    (60, 12, 3),
    (0, 8, 2),
    (0, 0, 1),
    (0, 0, 0),
)
_FAMILIES = "Each of these arguments can also be given with one of these suffixes, as in {}."
_SHORTENED = "This is shortened. For all of one argument, give its name as `argument`."


def describe(listing: Json, argument: str | None) -> str:
    """Return JSON text of a tool's description and arguments, or of only one argument."""
    schema, families = object_at(listing, "inputSchema"), None
    properties = object_at(schema, "properties")
    if argument is None:
        properties, families = _folded(properties, set(required_in(schema)))
    else:
        schema, properties = {}, {argument: _argument(properties, argument)}
    for detail in _DETAILS:
        shown = {name: _shortened(field, *detail) for name, field in properties.items()}
        described = drop_none(
            name=listing["name"],
            description=str(listing.get("description") or "")[: max(detail[0] * 4, 800)] or None,
            annotations=listing.get("annotations"),
            inputSchema=_shortened({**schema, "properties": {}}, *detail) | {"properties": shown},
            families=families,
            note=None if shown == properties else _SHORTENED,
        )
        if len(encode(text := encode(described).decode())) <= _MOST_BYTES:
            return text
    names = ", ".join(properties).encode()[: _MOST_BYTES // 2].decode(errors="ignore")
    return encode({"name": listing["name"], "arguments": names, "note": _SHORTENED}).decode()


def _argument(properties: Json, path: str) -> Any:
    """Find an argument, or a field of one, such as `body.site`."""
    if path in properties:
        return properties[path]
    name, _, rest = path.partition(".")
    inner = [object_at(properties, name)]
    for each in inner:
        if rest and object_at(each, "properties"):
            return _argument(each["properties"], rest)
        choices = each["anyOf"] if isinstance(each.get("anyOf"), list) else ()
        inner += [b for b in (each.get("items"), *choices) if isinstance(b, dict)]
    raise ToolError(f"There is no argument {path!r:.100}.")


def _folded(properties: Json, required: set[str]) -> tuple[Json, list[Json] | None]:
    """Take out `name__ic`, `name__n` and their like, and list them once for all such names."""
    suffixes: dict[str, list[str]] = {}
    for name in properties:
        base, _, suffix = name.rpartition("__")
        if base in properties and name not in required:
            own = object_at(properties, name).get("type")
            differs = own != object_at(properties, base).get("type") and isinstance(own, str)
            suffixes.setdefault(base, []).append(f"__{suffix}" + f" ({own})" * differs)
    if sum(map(len, suffixes.values())) < 2:
        return properties, None
    groups: dict[tuple[str, ...], list[str]] = {}
    for base, own_suffixes in suffixes.items():
        groups.setdefault(tuple(own_suffixes), []).append(base)
    folded = {base + each.partition(" ")[0] for base in suffixes for each in suffixes[base]}
    families: list[Json] = [{"arguments": v, "suffixes": list(k)} for k, v in groups.items()]
    families[0] = {"note": _FAMILIES.format(min(folded)), **families[0]}
    return {name: field for name, field in properties.items() if name not in folded}, families


def _shortened(schema: Any, characters: int, values: int, depth: int) -> Any:
    if not isinstance(schema, dict):
        return schema

    def inner(each: Any, levels: int = 0) -> Any:
        return _shortened(each, characters, values, depth - levels)

    short = dict(schema)
    if len(words := str(short.get("description", ""))) > characters:
        short["description"] = words[:characters] + "..."
        if not characters:
            del short["description"]
    if isinstance(short.get("enum"), list) and len(short["enum"]) > values:
        short["examples"] = short.pop("enum")[:values]
    for keyword in ("properties", "$defs"):
        if fields := object_at(short, keyword):
            short[keyword] = {name: inner(each, 1) for name, each in fields.items() if depth > 0}
    for keyword in short.keys() & {"items", "additionalProperties"}:
        short[keyword] = inner(short[keyword])
    for keyword in short.keys() & {"anyOf", "oneOf", "allOf"}:
        if isinstance(short[keyword], list):
            short[keyword] = list(map(inner, short[keyword]))
    return short
