"""Writes the JSON text of a list or a dict without first making a JSON copy of all of it.

This is only for speed and memory: the text is what `encode(to_jsonable(value))` would give.
"""

from __future__ import annotations

import contextlib
from typing import Any

import orjson

from mcpgreen.protocol.codec import MANY_ENDS, decode, encode
from mcpgreen.schema.encoders import current_encoders, may_encode_what_orjson_writes
from mcpgreen.schema.results.jsonable import (
    LONG_DICT,
    LONG_LIST,
    simplify,
    to_jsonable,
    with_models_dumped,
    with_text_keys,
)
from mcpgreen.schema.validation.validator import Validator

# With these, orjson refuses the types that it would write differently from us.
_ONLY_PLAIN = (
    orjson.OPT_PASSTHROUGH_DATACLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
    | orjson.OPT_PASSTHROUGH_SUBCLASS
)
# A value is wrapped in this many dicts, so that orjson (254 levels) refuses what is past MAX_DEPTH.
# Not in lists, which orjson can close past the end of its buffer.
_NESTING = 64
_OPENING_BYTES = _NESTING * len('{"":')
# Fewer than the allocations that start the garbage collector.
_ROWS_AT_ONCE = 512


def json_data(value: Any) -> Any:
    """Return `to_jsonable(value)`. orjson copies what is nearly JSON already, of any shape."""
    data = _if_already_plain(value) if type(value) in (dict, list) else None
    text = b"" if data is None else bytes(data)
    # `decode` would take very deep arrays for a peer's, which are never sent on.
    if text and MANY_ENDS not in text:
        with contextlib.suppress(ValueError):
            return decode(text)
    return to_jsonable(value)


def json_text(value: list[Any] | dict[Any, Any]) -> str:
    """Return the JSON of a list or a dict, or raise Unencodable."""
    if isinstance(value, list):
        value = with_models_dumped(value)
    data = _if_already_plain(value)
    if data is not None:
        return str(data, "utf-8")
    if isinstance(value, list):
        return encode(_to_encode(value, 0), default=str).decode()
    if len(value) >= LONG_DICT:
        return encode(to_jsonable(value)).decode()
    members = {name: _to_encode(item, 1) for name, item in with_text_keys(value).items()}
    return encode(members, default=str).decode()


def json_text_and_validity(value: Any, output: Validator) -> tuple[str, bool]:
    """Return the JSON of a dict or a dataclass, and whether the fast check finds that it fits.

    A long list is converted, checked and written in slices, so its copy never exists whole.
    """
    data = _if_already_plain(value) if type(value) is dict else None
    if data is not None:
        return str(data, "utf-8"), output.accepts(value)
    if type(value) is dict and len(value) >= LONG_DICT:
        converted = to_jsonable(value)
        return encode(converted).decode(), output.accepts(converted)
    members = with_text_keys(value) if type(value) is dict else simplify(value)
    # As `to_jsonable` counts, for which simplifying is a level too.
    depth = 1 if type(value) is dict else 2
    to_write = {}
    to_check = {}
    fits = True
    for name, item in members.items():
        is_long = type(item) is list and len(item) > _ROWS_AT_ONCE
        accepts = output.slice_check(name) if is_long else None
        if accepts is None:
            to_write[name] = to_check[name] = to_jsonable(item, depth)
            continue
        slices = []
        for start in range(0, len(item), _ROWS_AT_ONCE):
            rows = with_models_dumped(item[start : start + _ROWS_AT_ONCE])
            data = _if_already_plain(rows)
            if data is None or not accepts(rows):
                rows = to_jsonable(rows, depth)
                data = memoryview(encode(rows))
                fits = fits and accepts(rows)
            slices.append(data[1:-1])
        to_write[name] = orjson.Fragment(b"[%b]" % b",".join(slices))
        to_check[name] = []
    return encode(to_write).decode(), fits and output.accepts(to_check)


def _if_already_plain(value: Any) -> memoryview | None:
    """Return orjson's JSON of `value`, or None if it holds anything that we write differently."""
    if may_encode_what_orjson_writes(current_encoders.get()):
        return None
    for _ in range(_NESTING):
        value = {"": value}
    try:
        data = orjson.dumps(value, option=_ONLY_PLAIN)
    except orjson.JSONEncodeError:
        return None
    # Only a Fragment can hold a newline, which would end the frame.
    return None if b"\n" in data else memoryview(data)[_OPENING_BYTES:-_NESTING]


def _to_encode(value: Any, depth: int) -> Any:
    """Convert `value` only as far as `encode(..., default=str)` needs."""
    if type(value) is not list or len(value) < LONG_LIST:
        return to_jsonable(value, depth)
    from mcpgreen.schema.results.columns import jsonable_items

    return jsonable_items(with_models_dumped(value), depth + 1, only_to_encode=True)
