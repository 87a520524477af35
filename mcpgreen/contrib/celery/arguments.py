"""Turns a call's arguments into those that a Celery task is sent."""

from __future__ import annotations

import contextlib
from typing import Any

from kombu.exceptions import EncodeError
from kombu.serialization import dumps

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.arguments.signature import Signature
from mcpgreen.schema.results.jsonable import to_jsonable


def values_to_send(signature: Signature, arguments: Json, serializer: str) -> Json:
    """Check a call's arguments, and return them by parameter as the serializer can carry them.

    Raises BadArguments.
    """
    values = dict(signature.bind(arguments))
    for name, value in values.items():
        if _can_carry(value, serializer):
            continue
        if name in arguments and not _survives_a_dump(value):
            # The worker makes the model again, and does so from what made this one.
            given = coerce({name: arguments[name]}, signature.schema, signature.schema)
            values[name] = given.get(name)
        else:
            values[name] = _serializable(value, serializer)
    return values


def _can_carry(value: Any, serializer: str) -> bool:
    with contextlib.suppress(EncodeError):
        dumps(value, serializer)
        return True
    return False


def _serializable(value: Any, serializer: str) -> Any:
    """Return a value as `delay` would send it or, where the serializer cannot, as plain JSON."""
    if _can_carry(value, serializer):
        return value
    if type(value) in (list, tuple):
        return [_serializable(item, serializer) for item in value]
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: _serializable(item, serializer) for key, item in value.items()}
    return to_jsonable(value)


def _survives_a_dump(value: Any) -> bool:
    """Whether each Pydantic model in a value can be made again from its own JSON.

    One with a `validation_alias`, a `SecretStr` or a validator that changes its value may not be.
    """
    if isinstance(value, (dict, list, tuple, set, frozenset)):
        return all(map(_survives_a_dump, value.values() if isinstance(value, dict) else value))
    if not hasattr(type(value), "model_validate"):
        return True
    # The model's own validators may raise anything for what they never expected.
    with contextlib.suppress(Exception):
        return bool(type(value).model_validate(to_jsonable(value)) == value)
    return False
