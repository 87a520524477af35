"""JSON to bytes and back. orjson does the work; what it cannot do exactly takes a slower path."""

from __future__ import annotations

import math
from typing import Any, Callable

import orjson

Json = dict[str, Any]

BOM = b"\xef\xbb\xbf"
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
# orjson silently reads an integer past 64 bits as a float. Such an integer has 19 digits or more.
_LONG_NUMBER = b"0" * 19


def decode(frame: bytes, lenient: bool = False) -> Any:
    """Parse one JSON text, or raise ValueError. `lenient` admits NaN and bad UTF-8."""
    if frame.translate(_DIGITS_TO_ZERO).find(_LONG_NUMBER) < 0:
        try:
            return orjson.loads(frame)
        except orjson.JSONDecodeError:
            pass
    return _decode_exactly(frame, lenient)


def encode(value: Any, default: Callable[[Any], Any] | None = None) -> bytes:
    """Serialise plain data. NaN becomes null and a lone surrogate U+FFFD."""
    try:
        return orjson.dumps(value, default)
    except orjson.JSONEncodeError:
        return orjson.dumps(_mend(value), default)


def encoded_size(value: Any) -> float:
    """Return the bytes that a peer's value takes: infinity if it is nested too deeply to encode."""
    try:
        return len(encode(value))
    except (TypeError, RecursionError):
        return math.inf


def _decode_exactly(frame: bytes, lenient: bool) -> Any:
    import json

    text = frame.decode("utf-8-sig", "replace" if lenient else "strict")
    try:
        if lenient:
            return json.loads(text)
        return json.loads(text, parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError("not a finite number")
    return number


def _mend(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if type(value) is int and value.bit_length() > 63:
        return orjson.Fragment(str(value))
    if isinstance(value, dict):
        members = {_mend(_as_key(key)): _mend(item) for key, item in value.items()}
        if len(members) < len(value):
            raise TypeError("Two keys of a dict differ only in lone surrogates.")
        return members
    if isinstance(value, (list, tuple)):
        return [_mend(item) for item in value]
    return value


def _as_key(key: Any) -> Any:
    """Convert a key that equals its own text, such as a lazy translation, to a real string."""
    return key if isinstance(key, str) or key != str(key) else str(key)
