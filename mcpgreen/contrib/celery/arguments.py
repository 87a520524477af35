"""Turns a call's arguments into those that a Celery task is sent."""

from __future__ import annotations

import contextlib
from typing import Any, get_type_hints

from kombu.exceptions import EncodeError
from kombu.serialization import dumps

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.arguments.signature import Signature
from mcpgreen.schema.callables import layers_of
from mcpgreen.schema.results.jsonable import to_jsonable


def values_to_send(signature: Signature, arguments: Json, task: Any) -> Json:
    """Check a call's arguments, and return them by parameter as the serializer can carry them.

    Raises BadArguments.
    """
    serializer = task.serializer
    values = dict(signature.bind(arguments))
    for name, value in values.items():
        if _can_carry(value, serializer):
            continue
        if name in arguments and _is_validated_again(task, name) and not _survives_a_dump(value):
            # The worker makes the model again, and does so from what made this one.
            given = coerce({name: arguments[name]}, signature.schema, signature.schema)
            values[name] = given.get(name)
        else:
            values[name] = _serializable(value, serializer)
    return values


def _is_validated_again(task: Any, parameter: str) -> bool:
    """Whether the worker makes a model of an argument. It does not for a list of models."""
    # All that `pydantic=True` leaves on a task is a wrapper, from this module of Celery's.
    modules = (getattr(each, "__globals__", {}).get("__name__") for each in layers_of(task.run))
    if "celery.app.base" not in modules:
        return False
    from celery.utils.annotations import get_optional_arg

    try:
        annotation = get_type_hints(task.run).get(parameter)
    except (AttributeError, NameError, TypeError):
        annotation = task.run.__annotations__.get(parameter)
    model = get_optional_arg(annotation) or annotation
    return isinstance(model, type) and hasattr(model, "model_validate")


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
    """Whether a Pydantic model can be made again from its own JSON.

    One with a `validation_alias`, a `SecretStr` or a validator that changes its value may not be.
    """
    # The model's own validators may raise anything for what they never expected.
    with contextlib.suppress(Exception):
        return bool(type(value).model_validate(to_jsonable(value)) == value)
    return False
