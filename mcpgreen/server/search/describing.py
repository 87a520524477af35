"""Writes the result of `describe_tool`: a tool's listing, cut down until a model can read it."""

from __future__ import annotations

from typing import Any, NamedTuple

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.messages import drop_none, object_at, required_in


class _Limits(NamedTuple):
    """How much of a schema to keep."""

    description_length: int
    enum_values: int
    depth: int


# The most that the result may take on the wire, where each quote is escaped.
_MAX_BYTES = 19_000
# Each is tried in turn, until the result fits.
_LIMITS = (
    _Limits(2000, 200, 20),
    _Limits(200, 40, 6),
    _Limits(100, 20, 4),
    _Limits(60, 12, 3),
    _Limits(0, 8, 2),
    _Limits(0, 0, 1),
    _Limits(0, 0, 0),
)
_FAMILIES_NOTE = "Each of these arguments can also be given with one of these suffixes, as in {}."
_SHORTENED_NOTE = "This is shortened. For all of one argument, give its name as `argument`."


def describe(listing: Json, argument: str | None) -> str:
    """Return JSON text of a tool's description and arguments, or of only one argument.

    Raises ToolError if there is no such argument.
    """
    schema = object_at(listing, "inputSchema")
    if argument is None:
        properties, families = _fold_suffixes(schema)
    else:
        properties = {argument: _find_argument(object_at(schema, "properties"), argument)}
        schema, families = {}, None
    description = str(listing.get("description") or "")
    for limits in _LIMITS:
        shown = {name: _shorten(field, limits) for name, field in properties.items()}
        described = drop_none(
            name=listing["name"],
            description=description[: max(limits.description_length * 4, 800)] or None,
            annotations=listing.get("annotations"),
            inputSchema=_shorten({**schema, "properties": {}}, limits) | {"properties": shown},
            families=families,
            note=None if shown == properties else _SHORTENED_NOTE,
        )
        text = encode(described).decode()
        if len(encode(text)) <= _MAX_BYTES:
            return text
    names = ", ".join(properties).encode()[: _MAX_BYTES // 2].decode(errors="ignore")
    return encode({"name": listing["name"], "arguments": names, "note": _SHORTENED_NOTE}).decode()


def _find_argument(properties: Json, path: str) -> Any:
    """Return the schema of an argument, or of a field of one, such as `body.site`."""
    if path in properties:
        return properties[path]
    name, _, rest = path.partition(".")
    # The fields may be those of an array's items, or of a union's member. The list grows as we go.
    candidates = [object_at(properties, name)]
    for schema in candidates:
        if rest and object_at(schema, "properties"):
            return _find_argument(schema["properties"], rest)
        members = schema["anyOf"] if isinstance(schema.get("anyOf"), list) else ()
        candidates += [each for each in (schema.get("items"), *members) if isinstance(each, dict)]
    raise ToolError(f"There is no argument {path!r:.100}.")


def _fold_suffixes(schema: Json) -> tuple[Json, list[Json] | None]:
    """Take filters such as `name__ic` and `name__n` out of a schema's properties.

    Returns the other properties, and the *families*: each is some arguments, and the suffixes that
    all of them take.
    """
    properties = object_at(schema, "properties")
    required = set(required_in(schema))
    suffixes: dict[str, list[str]] = {}
    folded = set()
    for name in properties:
        base, _, suffix = name.rpartition("__")
        if base and base in properties and name not in required:
            kind = object_at(properties, name).get("type")
            differs = isinstance(kind, str) and kind != object_at(properties, base).get("type")
            suffixes.setdefault(base, []).append(
                f"__{suffix} ({kind})" if differs else f"__{suffix}"
            )
            folded.add(name)
    if len(folded) < 2:
        return properties, None
    groups: dict[tuple[str, ...], list[str]] = {}
    for base, its_suffixes in suffixes.items():
        groups.setdefault(tuple(its_suffixes), []).append(base)
    families: list[Json] = [
        {"arguments": bases, "suffixes": list(shared)} for shared, bases in groups.items()
    ]
    families[0] = {"note": _FAMILIES_NOTE.format(min(folded)), **families[0]}
    return {name: field for name, field in properties.items() if name not in folded}, families


def _shorten(schema: Any, limits: _Limits, depth: int = 0) -> Any:
    """Return a copy of a schema, which lies `depth` objects deep, cut to the limits."""
    if not isinstance(schema, dict):
        return schema
    short = dict(schema)
    description = str(short.get("description", ""))
    if len(description) > limits.description_length:
        short["description"] = description[: limits.description_length] + "..."
        if not limits.description_length:
            del short["description"]
    if isinstance(short.get("enum"), list) and len(short["enum"]) > limits.enum_values:
        short["examples"] = short.pop("enum")[: limits.enum_values]
    for keyword, child in short.items():
        if keyword in ("properties", "$defs") and isinstance(child, dict):
            kept = child if depth < limits.depth else {}
            short[keyword] = {name: _shorten(kept[name], limits, depth + 1) for name in kept}
        elif keyword in ("items", "additionalProperties"):
            short[keyword] = _shorten(child, limits, depth)
        elif keyword in ("anyOf", "oneOf", "allOf") and isinstance(child, list):
            short[keyword] = [_shorten(member, limits, depth) for member in child]
    return short
