"""Keeps a request's JSON as it was sent, since a handler may change the lists that it is given."""

from __future__ import annotations

from typing import Any

from orjson import Fragment

from mcpgreen.protocol.codec import encode

_IMMUTABLE = frozenset({str, int, float, bool, type(None)})


def snapshot(value: Any) -> Any:
    """Return what `encode` will always write as it would write `value` now.

    An object of scalars shares its strings, however long. Raises TypeError if the value is nested
    too deeply.
    """
    is_flat = type(value) is dict and _IMMUTABLE.issuperset(map(type, value.values()))
    # `encode` may refuse other keys, which must be known now.
    if is_flat and all(map(str.isascii, value)):
        return value.copy()
    # A copy, since the encoder's own buffer takes 4 KiB however little is in it.
    return value if type(value) in _IMMUTABLE else Fragment(bytes(memoryview(encode(value))))
