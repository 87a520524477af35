"""The functions given to `server.encoder`, and the error for a value that has no JSON form.

A result is converted inside `with_encoders`, so the code that converts it need not pass them on.
"""

from __future__ import annotations

from abc import ABCMeta
from contextvars import ContextVar
from enum import EnumMeta
from typing import Any, Callable, TypeVar, get_args, get_origin

from mcpgreen.protocol.record import Record

T = TypeVar("T")
Encoder = Callable[[Any], Any]
# The table of one server, and then those of the servers that it is mounted on.
Encoders = tuple[dict[type, Encoder], ...]

JSON_TYPES = (str, int, float, bool, type(None), dict, list, tuple)
DUPLICATE_KEYS = 'Two keys of a mapping are the same in JSON, as 1 and "1" are.'
# Set only while a result is converted, so that a client inside a tool is not affected.
current_encoders: ContextVar[Encoders] = ContextVar("mcpgreen.encoders", default=())


class Unencodable(TypeError):
    """A value has no JSON form. The message names its type and nothing of its contents."""


def check_encoder(kind: Any, fn: Any) -> None:
    """Raise TypeError unless `fn` can be the encoder of `kind`."""
    if not isinstance(kind, type) or not callable(fn):
        raise TypeError("An encoder is a class and a function: server.encoder(Money, str).")
    if kind is object or kind in JSON_TYPES or issubclass(kind, Record):
        raise TypeError(f"{kind.__name__} cannot have an encoder. Name one of your own classes.")


def encoder_for(kind: type, encoders: Encoders) -> Encoder | None:
    """Return the nearest server's encoder for a class, or for its nearest base."""
    if kind in JSON_TYPES:
        return None
    for table in encoders:
        # The second part finds abstract classes, which need not be among the bases.
        for base in (*kind.__mro__, *table):
            if base in table and issubclass(kind, base):
                return table[base]
    return None


def may_encode_what_orjson_writes(encoders: Encoders) -> bool:
    """Whether an encoder may be for an Enum, a UUID or a Fragment, which orjson writes unasked."""
    kinds = [kind for table in encoders for kind in table]
    for kind in kinds:
        # An abstract class can claim any other, and any class can be mixed into an Enum.
        if isinstance(kind, (ABCMeta, EnumMeta)) or kind.__module__ in ("uuid", "orjson"):
            return True
        kinds += type.__subclasses__(kind)
    return False


def may_be_encoded(hint: Any, encoders: Encoders) -> bool:
    """Whether a value with this annotation might itself be converted by an encoder."""
    kind = get_origin(hint) or hint
    if getattr(kind, "_name", None) == "Literal":
        return any(may_be_encoded(type(option), encoders) for option in get_args(hint))
    if not isinstance(kind, type) or kind in JSON_TYPES:
        return False
    return encoder_for(kind, encoders) is not None or any(
        kind in subclass.__mro__ for table in encoders for subclass in table
    )


def with_encoders(encoders: Encoders, convert: Callable[..., T], *args: Any) -> T:
    """Return `convert(*args)`, during which `to_jsonable` uses `encoders`."""
    token = current_encoders.set(encoders)
    try:
        return convert(*args)
    finally:
        current_encoders.reset(token)
