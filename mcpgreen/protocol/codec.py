"""Converts JSON to bytes and back, for the whole package.

orjson does the work, and what it cannot do exactly takes a slower path. However deeply a value is
nested, `decode` raises only ValueError and `encode` only TypeError, never RecursionError.
"""

from __future__ import annotations

import math
from typing import Any, Callable

import orjson

from mcpgreen.protocol.allocator import HUGE_FRAME_BYTES, expect_huge_frames

Json = dict[str, Any]

BOM = b"\xef\xbb\xbf"
_SPACES = b" \t\r\n"
# Makes each digit a zero and each space a bracket, so that a long run of either can be found.
_OUTLINE = bytes.maketrans(b"123456789" + _SPACES, b"000000000]]]]")
# orjson can write past its buffer when it closes about 34 arrays in a row (CVE-2026-120506). What a
# peer sends may be encoded again, so a longer run than this is ended by a DeepArray.
MAX_ARRAYS_ENDING_TOGETHER = 24
MANY_ENDS = b"]" * (MAX_ARRAYS_ENDING_TOGETHER + 1)
# orjson silently reads an integer past 64 bits as a float. Such an integer has 19 digits or more.
_LONG_NUMBER = b"0" * 19
# A long frame is often a few long strings, whose values are sooner looked at than its bytes.
_LONG_FRAME = 16_384
_BYTES_PER_VALUE = 1024


class DeepArray(tuple[Any, ...]):
    """An array that was received inside too many others. It can be read, but not encoded."""


def decode(frame: bytes, lenient: bool = False) -> Any:
    """Parse one JSON text, or raise ValueError. `lenient` admits NaN and bad UTF-8."""
    if len(frame) > HUGE_FRAME_BYTES:
        expect_huge_frames()
    try:
        value = orjson.loads(frame)
    except orjson.JSONDecodeError:
        pass
    else:
        if len(frame) > _LONG_FRAME and _is_ordinary(value, len(frame) // _BYTES_PER_VALUE):
            return value
        outline = frame.translate(_OUTLINE)
        if outline.find(_LONG_NUMBER) < 0:
            if outline.find(MANY_ENDS) >= 0:
                mark_deep_arrays(frame, value)
            return value
        del value, outline
    import json

    text = frame.decode("utf-8-sig", "replace" if lenient else "strict")
    number = None if lenient else _parse_finite
    try:
        value = json.loads(text, parse_constant=number, parse_float=number)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    mark_deep_arrays(frame, value)
    return value


def decode_object(text: bytes, lenient: bool = False) -> Json | None:
    """Do as `decode`, but return None for any text that is not a JSON object."""
    try:
        value = decode(text, lenient)
    except ValueError:
        return None
    return value if type(value) is dict else None


def encode(value: Any, default: Callable[[Any], Any] | None = None) -> bytes:
    """Serialise plain data, or raise TypeError. NaN becomes null and a lone surrogate U+FFFD."""
    try:
        data = orjson.dumps(value, default)
    except orjson.JSONEncodeError:
        try:
            data = orjson.dumps(_sanitize(value), default)
        except RecursionError:
            raise TypeError("The value contains itself, or is nested too deeply.") from None
    if len(data) > HUGE_FRAME_BYTES:
        expect_huge_frames()
    return data


def encoded_size(value: Any) -> float:
    """Return the bytes that a peer's value takes: infinity if it is nested too deeply to encode."""
    try:
        return len(encode(value))
    except TypeError:
        return math.inf


def sanitize_text(text: str) -> str:
    """Replace each lone surrogate with U+FFFD, so that the text can be encoded as UTF-8."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _is_ordinary(value: Any, most_values: int) -> bool:
    """Whether `value` has few values, few arrays in arrays, and no float that may be an integer."""
    values = [value]
    arrays_in_arrays = 0
    for each in values:
        if type(each) in (dict, list):
            if len(values) + len(each) > most_values:
                return False
            values += each.values() if type(each) is dict else each
            if type(each) is list and each and type(each[-1]) is list:
                arrays_in_arrays += 1
        elif type(each) is float and abs(each) >= 2**63:
            return False
    return arrays_in_arrays < MAX_ARRAYS_ENDING_TOGETHER


def mark_deep_arrays(frame: bytes, value: Any) -> bool:
    """Make a DeepArray of each array in `value` that too many others end with. Says if any."""
    if MANY_ENDS not in frame.translate(None, _SPACES):
        return False
    # The brackets may be in a string. Each value has the number of arrays that end right after it.
    values = [(value, 0)]
    for each, ends in values:
        if type(each) is dict:
            values += ((item, 0) for item in each.values())
        elif type(each) is list and each:
            if ends + 1 == MAX_ARRAYS_ENDING_TOGETHER and type(each[-1]) is list:
                each[-1] = DeepArray(each[-1])
            values += ((item, 0) for item in each[:-1])
            values.append((each[-1], ends + 1))
        elif type(each) is DeepArray:
            values += ((item, 0) for item in each)
    return any(type(each) is DeepArray for each, _ in values)


def _parse_finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError("not a finite number")
    return number


def _sanitize(value: Any) -> Any:
    """Copy `value`, rewriting what orjson refuses: lone surrogates, huge integers and lazy keys."""
    if isinstance(value, str):
        return sanitize_text(value)
    if type(value) is int and value.bit_length() > 63:
        return orjson.Fragment(str(value))
    if isinstance(value, dict):
        members = {_sanitize(_as_key(key)): _sanitize(item) for key, item in value.items()}
        if len(members) < len(value):
            raise TypeError("Two keys of a dict differ only in lone surrogates.")
        return members
    if type(value) is DeepArray:
        raise TypeError("The value is nested too deeply.")
    if isinstance(value, (list, tuple)):
        return [_sanitize(item) for item in value]
    return value


def _as_key(key: Any) -> Any:
    """Convert a key that equals its own text, such as a lazy translation, to a real string."""
    return key if isinstance(key, str) or key != str(key) else str(key)
