"""Carries an exception to the other process, with its type, message, causes and traceback.

Many exceptions do not survive `pickle`, such as one whose `__init__` takes other arguments than it
passes on. So each goes in pieces, and any piece that cannot be copied is left out.
"""

from __future__ import annotations

import contextlib
import inspect
import io
import pickle
import sys
import traceback
import types
from typing import Any, NamedTuple

from mcpgreen.workers.references import MAIN

_MAX_CAUSES = 8
_MAX_FRAMES = 200
_GET_FRAME = compile("frame = current()", "", "exec")


class _Pieces(NamedTuple):
    """An exception, taken apart. Each pickle is None if it could not be made."""

    name: str
    module: str
    text: str
    whole: bytes | None
    # Its class, and then the bases of that.
    classes: list[bytes | None]
    attributes: dict[str, bytes | None]
    # For each frame, its module, file, function and line.
    frames: list[tuple[str, str, str, int]]
    cause: bytes | None
    cause_is_explicit: bool


def pack_exception(error: BaseException, depth: int = 0) -> bytes:
    """Describe `error` and its causes, for `unpack_exception`. This never fails."""
    kind = type(error)
    text = ""
    with contextlib.suppress(Exception):
        text = str(error)
    cause = error.__cause__
    if cause is None and not error.__suppress_context__:
        cause = error.__context__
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
        trace = types.TracebackType(trace, _make_frame(module, file, function), -1, line or 0)
    return error.with_traceback(trace)


def _rebuild(pieces: _Pieces) -> BaseException:
    """Return the closest likeness of an exception that still has its message."""
    with contextlib.suppress(Exception):
        error: BaseException = _load(pieces.whole)
        if type(error).__name__ == pieces.name and str(error) == pieces.text:
            return error
    with contextlib.suppress(Exception):
        error = _instantiate(_load(pieces.classes[0]), pieces)
        if str(error) == pieces.text:
            return error
    # Make a class of the same name, from the nearest one that this process has.
    names = {"__module__": pieces.module, "__str__": lambda _: pieces.text}
    for pickled in pieces.classes:
        with contextlib.suppress(Exception):
            return _instantiate(type(pieces.name, (_load(pickled),), names), pieces)
    return BaseException(pieces.text)


def _instantiate(kind: type[BaseException], pieces: _Pieces) -> BaseException:
    """Make an instance without calling its `__init__`, and give it the attributes."""
    error = kind.__new__(kind)
    for name, packed in pieces.attributes.items():
        with contextlib.suppress(Exception):
            object.__setattr__(error, name, _load(packed))
    return error


def _make_frame(module: str, file: str, function: str) -> types.FrameType:
    """Only running code can make a frame, so run one line under the names wanted."""
    names: dict[str, Any] = {"__name__": module, "current": inspect.currentframe}
    exec(_GET_FRAME.replace(co_filename=file, co_name=function), names)
    return names.pop("frame")  # type: ignore[no-any-return]


class _NonImportingUnpickler(pickle.Unpickler):
    """Finds only loaded classes. A tool may import a library just to keep it out of the server."""

    def find_class(self, module: str, name: str) -> Any:
        if module == MAIN:
            module = "__main__"
        if module not in sys.modules:
            raise ImportError(module)
        return super().find_class(module, name)


def _load(pickled: bytes | None) -> Any:
    return _NonImportingUnpickler(io.BytesIO(pickled or b"")).load()


def _dump(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:
        return None
