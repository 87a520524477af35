"""Advice for a model whose call failed, perhaps because it had to guess an argument's type.

The advice is made from the arguments alone. The exception's own message may hold a secret.
"""

from __future__ import annotations

from typing import Any

from mcpgreen.protocol.codec import Json, decode

_JSON_NAMES = {
    str: "a string",
    int: "a number",
    float: "a number",
    bool: "a boolean",
    list: "an array",
    dict: "an object",
}
_ATTRIBUTE = "mcpgreen_advice"
_OPENING = "The tool failed, perhaps on the type of an argument"


def attach_advice(error: Exception, arguments: Json, schema: Json) -> None:
    """Store advice on `error`, if an argument that `schema` leaves untyped may have caused it."""
    untyped = {}
    for name, field in schema.get("properties", {}).items():
        is_untyped = isinstance(field, dict) and field.keys() <= {"default", "description"}
        if is_untyped and name in arguments:
            untyped[name] = arguments[name]
    is_type_error = isinstance(error, (TypeError, AttributeError))
    quoted = []
    for name, value in untyped.items():
        meant = _type_in_quotes(value)
        if meant and (is_type_error or value.lstrip()[0] in "[{"):
            quoted.append(
                f"'{name}' is a string that spells {meant}: "
                "if you meant that, send it without quotes."
            )
    if quoted:
        vars(error)[_ATTRIBUTE] = f"{_OPENING}. {' '.join(quoted)}"
    elif untyped and is_type_error:
        given = [f"'{n}' is {_JSON_NAMES.get(type(v), 'null')}" for n, v in untyped.items()]
        vars(error)[_ATTRIBUTE] = f"{_OPENING}: {', '.join(given)}. Check its description."


def advice_on(error: BaseException) -> str | None:
    """Return the advice that `attach_advice` stored on `error`, if any."""
    return vars(error).get(_ATTRIBUTE)


def _type_in_quotes(value: Any) -> str | None:
    """If `value` is a string that holds the JSON of another type, name that type."""
    try:
        meant = decode(value.encode()) if type(value) is str else ""
    except ValueError:
        return None
    return None if type(meant) is str else _JSON_NAMES.get(type(meant))
