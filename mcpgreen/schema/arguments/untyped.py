"""What to tell a model whose call failed, perhaps because it had to guess an argument's type."""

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


def attach_advice(error: Exception, arguments: Json, schema: Json) -> None:
    """Store advice in an attribute of `error`, if an untyped argument may have caused it."""
    if advice := _advice(error, arguments, schema):
        vars(error)[_ATTRIBUTE] = advice


def advice_on(error: BaseException) -> str | None:
    """Return what `attach_advice` stored, if anything."""
    return vars(error).get(_ATTRIBUTE)


def _advice(error: Exception, arguments: Json, schema: Json) -> str | None:
    """Name the untyped arguments that may have caused `error`. Its message is never used."""
    untyped = {
        name: arguments[name]
        for name, field in schema.get("properties", {}).items()
        if name in arguments
        and isinstance(field, dict)
        and field.keys() <= {"default", "description"}
    }
    quoted = [
        f"'{name}' is a string that spells {meant}: if you meant that, send it without quotes."
        for name, value in untyped.items()
        if (meant := _spelt_by(value))
        and (isinstance(error, (TypeError, AttributeError)) or value.lstrip()[0] in "[{")
    ]
    if quoted:
        return f"The tool failed, perhaps on the type of an argument. {' '.join(quoted)}"
    if not untyped or not isinstance(error, (TypeError, AttributeError)):
        return None
    given = ", ".join(f"'{n}' is {_JSON_NAMES.get(type(v), 'null')}" for n, v in untyped.items())
    return f"The tool failed, perhaps on the type of an argument: {given}. Check its description."


def _spelt_by(value: Any) -> str | None:
    try:
        meant = decode(value.encode()) if type(value) is str else ""
    except ValueError:
        return None
    return None if type(meant) is str else _JSON_NAMES.get(type(meant))
