"""Writes the JSON of a list or a dict without first making a plain copy of all of it."""

from __future__ import annotations

from typing import Any

import orjson

from mcpgreen.protocol.codec import encode
from mcpgreen.schema.encoders import current_encoders
from mcpgreen.schema.results.plain import LONG_LIST, simplify, to_plain, with_text_keys
from mcpgreen.schema.validation.validator import Validator

_ONLY_PLAIN = (
    orjson.OPT_PASSTHROUGH_DATACLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
    | orjson.OPT_PASSTHROUGH_SUBCLASS
)
# A value is wrapped in this many lists, so that orjson (254 levels) refuses what is past MAX_DEPTH.
_NESTING = 64
# Fewer than the allocations that start the garbage collector.
_ROWS_AT_ONCE = 512


def json_text(value: list[Any] | dict[Any, Any]) -> str:
    """Return what `encode(to_plain(value))` gives, as text."""
    if not any(current_encoders.get()) and (text := _if_already_plain(value)) is not None:
        return text
    if isinstance(value, list):
        return encode(_to_encode(value, 0), default=str).decode()
    members = {name: _to_encode(item, 1) for name, item in with_text_keys(value).items()}
    return encode(members, default=str).decode()


def checked_text(value: Any, output: Validator) -> tuple[str, bool]:
    """Return the JSON of a dict or a dataclass, and whether the fast check finds that it fits.

    A long list is converted, checked and written in parts, so its plain copy never exists whole.
    """
    members, depth = (with_text_keys(value), 1) if type(value) is dict else (simplify(value), 2)
    written, unchecked, fits = {}, {}, True
    for name, item in members.items():
        is_long = type(item) is list and len(item) > _ROWS_AT_ONCE
        if not (is_long and (accepts := output.check_of_parts(name))):
            written[name] = unchecked[name] = to_plain(item, depth)
            continue
        parts = []
        for start in range(0, len(item), _ROWS_AT_ONCE):
            rows = to_plain(item[start : start + _ROWS_AT_ONCE], depth)
            fits = fits and accepts(rows)
            parts.append(encode(rows)[1:-1])
        written[name], unchecked[name] = orjson.Fragment(b"[%b]" % b",".join(parts)), []
    return encode(written).decode(), fits and output.accepts(unchecked)


def _if_already_plain(value: Any) -> str | None:
    """Return orjson's text for `value`, or None if it holds anything that we write differently."""
    for _ in range(_NESTING):
        value = [value]
    try:
        data = orjson.dumps(value, option=_ONLY_PLAIN)
    except orjson.JSONEncodeError:
        return None
    # Only a Fragment can hold a newline, which would end the frame.
    return None if b"\n" in data else str(memoryview(data)[_NESTING:-_NESTING], "utf-8")


def _to_encode(value: Any, depth: int) -> Any:
    if type(value) is not list or len(value) < LONG_LIST:
        return to_plain(value, depth)
    from mcpgreen.schema.results.columns import plain_items

    return plain_items(value, depth + 1, only_to_encode=True)
