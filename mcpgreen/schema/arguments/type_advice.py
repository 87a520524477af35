"""Advice for a model whose call failed, perhaps because it had to guess an argument's type.

The advice is made from the arguments alone. The exception's own message may hold a secret.
"""

from __future__ import annotations

from mcpgreen.protocol.codec import Json

_JSON_NAMES = {
    str: "a string",
    int: "a number",
    float: "a number",
    bool: "a boolean",
    list: "an array",
    dict: "an object",
}
_ATTRIBUTE = "mcpgreen_advice"


def attach_advice(error: Exception, arguments: Json, schema: Json) -> None:
    """Store advice on `error`, if an argument that `schema` leaves untyped may have caused it."""
    given = []
    for name, field in schema.get("properties", {}).items():
        is_untyped = isinstance(field, dict) and field.keys() <= {"default", "description"}
        if is_untyped and name in arguments:
            given.append(f"'{name}' is {_JSON_NAMES.get(type(arguments[name]), 'null')}")
    if given and isinstance(error, (TypeError, AttributeError)):
        vars(error)[_ATTRIBUTE] = (
            f"The tool failed, perhaps on the type of an argument: {', '.join(given)}. "
            "Check its description, and send a number, an array or an object without quotes."
        )


def advice_on(error: BaseException) -> str | None:
    """Return the advice that `attach_advice` stored on `error`, if any."""
    return vars(error).get(_ATTRIBUTE)
