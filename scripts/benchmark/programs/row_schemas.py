"""One schema of an object with `rows`, as each of several SDKs would write it."""

_TYPES = {"id": "integer", "name": "string", "price": "number", "paid": "boolean"}
_FIELDS = {name: {"type": kind} for name, kind in _TYPES.items()}
_ROW = {"type": "object", "properties": _FIELDS, "required": list(_FIELDS)}
_PYDANTIC_ROW = {
    "title": "Row",
    "type": "object",
    "properties": {
        **{name: {"title": name.title(), **field} for name, field in _FIELDS.items()},
        "name": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None, "title": "Name"},
    },
    "required": ["id", "price", "paid"],
}
# zod bounds every integer.
_SAFE_INTEGER = {"type": "integer", "minimum": 1 - 2**53, "maximum": 2**53 - 1}
_ZOD_ROW = {**_ROW, "properties": {**_FIELDS, "id": _SAFE_INTEGER}, "additionalProperties": False}


def _rows_of(row, **keywords):
    rows = {"type": "array", "items": row}
    return {"type": "object", "properties": {"rows": rows}, "required": ["rows"], **keywords}


SCHEMAS = {
    "plain": _rows_of(_ROW),
    "ref": {**_rows_of({"$ref": "#/$defs/Row"}), "$defs": {"Row": _ROW}},
    "dialect": {**_rows_of(_ROW), "$schema": "https://json-schema.org/draft/2020-12/schema"},
    "pydantic": {
        **_rows_of({"$ref": "#/$defs/Row"}, title="Rows"),
        "$defs": {"Row": _PYDANTIC_ROW},
    },
    "zod": {
        **_rows_of({"$ref": "#/definitions/Row"}, additionalProperties=False),
        "definitions": {"Row": _ZOD_ROW},
        "$schema": "http://json-schema.org/draft-07/schema#",
    },
}
ROWS = [{"id": n, "name": f"Item {n}", "price": n + 0.5, "paid": n % 2 == 0} for n in range(1000)]
