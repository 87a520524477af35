"""Carries an exception to the other process, with its type, message, causes and traceback.

Many exceptions do not survive `pickle`, such as one whose `__init__` takes other arguments than it
passes on. So each goes in pieces, and any piece that cannot make the journey is left behind.
"""

from __future__ import annotations

import contextlib
import inspect
import pickle
import traceback
import types
from typing import Any, NamedTuple

from mcpgreen.workers.references import dumps, loads_without_importing

_MAX_CAUSES = 8
_MAX_FRAMES = 200
_GET_FRAME = compile("frame = current()", "", "exec")


class _Pieces(NamedTuple):
    name: str
    module: str
    text: str
    whole: bytes | None
    classes: list[bytes | None]
    attributes: dict[str, bytes | None]
    # For each frame, its module, file, function and line.
    frames: list[tuple[str, str, str, int]]
    cause: bytes | None
    cause_is_explicit: bool


def pack_exception(error: BaseException, depth: int = 0) -> bytes:
    """Describe `error`. This never fails."""
    kind, text = type(error), ""
    with contextlib.suppress(Exception):
        text = str(error)
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    frames = [
        (str(frame.f_globals.get("__name__")), frame.f_code.co_filename, frame.f_code.co_name, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    pieces = _Pieces(
        kind.__name__,
        kind.__module__,
        text,
        _dump(error),
        [_dump(each) for each in kind.__mro__ if issubclass(each, BaseException)],
        {name: _dump(value) for name, value in {"args": error.args, **vars(error)}.items()},
        frames[-_MAX_FRAMES:],
        None if cause is None or depth >= _MAX_CAUSES else pack_exception(cause, depth + 1),
        error.__cause__ is not None,
    )
    return pickle.dumps(pieces)


def unpack_exception(packed: bytes) -> BaseException:
    """Make the exception again or, if its class cannot be had, one that passes for it."""
    pieces: _Pieces = pickle.loads(packed)
    error = _rebuild(pieces)
    if pieces.cause is not None:
        link = "__cause__" if pieces.cause_is_explicit else "__context__"
        object.__setattr__(error, link, unpack_exception(pieces.cause))
    trace = None
    for module, file, function, line in reversed(pieces.frames):
        trace = types.TracebackType(trace, _frame(module, file, function), -1, line or 0)
    return error.with_traceback(trace)


def _rebuild(pieces: _Pieces) -> BaseException:
    with contextlib.suppress(Exception):
        error: BaseException = _load(pieces.whole)
        if type(error).__name__ == pieces.name and str(error) == pieces.text:
            return error
    for index, packed in enumerate(pieces.classes):
        with contextlib.suppress(Exception):
            kind = _load(packed)
            with contextlib.suppress(Exception):
                if not index and str(error := _fill(kind, pieces)) == pieces.text:
                    return error
            names = {"__module__": pieces.module, "__str__": lambda _: pieces.text}
            return _fill(type(pieces.name, (kind,), names), pieces)
    return BaseException(pieces.text)


def _fill(kind: Any, pieces: _Pieces) -> BaseException:
    error: BaseException = kind.__new__(kind)
    for name, packed in pieces.attributes.items():
        with contextlib.suppress(Exception):
            object.__setattr__(error, name, _load(packed))
    return error


def _frame(module: str, file: str, function: str) -> types.FrameType:
    """Only running code can make a frame, so run one line under the names wanted."""
    names: dict[str, Any] = {"__name__": module, "current": inspect.currentframe}
    exec(_GET_FRAME.replace(co_filename=file, co_name=function), names)
    return names.pop("frame")  # type: ignore[no-any-return]


def _load(packed: bytes | None) -> Any:
    # A tool may import a library inside itself just to keep it out of the server.
    return loads_without_importing(packed or b"")


def _dump(value: Any) -> bytes | None:
    try:
        return dumps(value)
    except Exception:
        return None
