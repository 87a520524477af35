"""Gives each call its own `sys.stdout` and `sys.stderr`, which belong to the whole process.

Each is replaced by a stand-in that looks up which call is writing. That call's text goes to the
target of its `contextlib.redirect_stdout`, or else to its captured output. All other text goes to
the real stream.

Each redirection puts a new stand-in in place, with a higher number, and a stand-in ignores the
redirections made after it. So, as in plain Python, a stream that was saved before a redirection
still leads where it did.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from mcpgreen.runtime import native, started
from mcpgreen.runtime.internals import calling_module
from mcpgreen.runtime.scope import Scope, current_scope

_OUR_REPORTS = "mcpgreen.runtime.diagnostics"
_numbers = itertools.count()
_replacing = native.allocate_lock()


class _Redirection(NamedTuple):
    manager: Any
    name: str
    number: int
    target: Any


def replace_streams() -> None:
    """Put the stand-ins in place, unless they are there."""
    started.track()
    for name in ("stdout", "stderr"):
        if not isinstance(getattr(sys, name), _Stream):
            _replace(name)


@cache
def make_redirections_local() -> None:
    """Have `redirect_stdout` and `redirect_stderr`, inside a call, apply to that call alone."""
    _make_local(contextlib.redirect_stdout, "stdout")
    _make_local(contextlib.redirect_stderr, "stderr")


def _make_local(redirect: Any, name: str) -> None:
    plain_enter, plain_exit = redirect.__enter__, redirect.__exit__

    def enter(manager: Any) -> Any:
        call = _current_call()
        if call is None:
            return plain_enter(manager)
        started.track()
        target = vars(manager)["_new_target"]
        call.redirections += (_Redirection(manager, name, _replace(name), target),)
        return target

    def leave(manager: Any, *exception: Any) -> None:
        call = _current_call()
        made = () if call is None else call.redirections
        own = [each for each in made if each.manager is manager]
        if call is None or not own:
            plain_exit(manager, *exception)
        else:
            call.redirections = tuple(each for each in made if each is not own[-1])

    redirect.__enter__, redirect.__exit__ = enter, leave


def _replace(name: str) -> int:
    """Put a new stand-in in place of a stream, and return its number."""
    with _replacing:
        stream, number = getattr(sys, name), next(_numbers)
        real = stream.real if isinstance(stream, _Stream) else stream
        setattr(sys, name, _Stream(real, name, number))
    return number


def _current_call() -> Scope | None:
    return current_scope.get() or started.call_of_this_thread()


def _captured_output() -> Any:
    call = _current_call()
    output = None if call is None else call.output
    return output if output is not None and output.is_open else None


class _Stream:
    """Stands in for a text stream or, if it has no `name`, for its buffer."""

    def __init__(self, real: Any, name: str = "", number: int = 0) -> None:
        self.real = real
        self._name = name
        self._number = number

    def __getattr__(self, name: str) -> Any:
        redirection = self._redirection()
        if redirection is not None:
            return getattr(redirection.target, name)
        found = getattr(self.real, name)
        return _Stream(found) if name == "buffer" else found

    def write(self, data: Any) -> Any:
        writer, redirection = calling_module(), self._redirection()
        if redirection is not None and writer != _OUR_REPORTS:
            return len(data) if redirection.target is None else redirection.target.write(data)
        if isinstance(data, str) != bool(self._name):
            # click tells the two kinds of stream apart by this error.
            raise TypeError(f"write() cannot take {type(data).__name__} on this stream")
        output = _captured_output()
        # Logs and our own reports are for the operator, and may hold secrets.
        if output is None or writer.startswith(("logging", _OUR_REPORTS)):
            return len(data) if self.real is None else self.real.write(data)
        output.write(data.encode("utf-8", "replace") if isinstance(data, str) else bytes(data))
        return len(data)

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        redirection = self._redirection()
        stream = self.real if redirection is None else redirection.target
        # Code that assigns to `sys.stdout` itself can leave a closed file in a stream's place.
        if stream is not None and not (_captured_output() and getattr(stream, "closed", False)):
            stream.flush()

    def isatty(self) -> bool:
        # A model has no use for colours.
        return self._redirection() is None and _captured_output() is None and self.real.isatty()

    def _redirection(self) -> _Redirection | None:
        call = _current_call()
        if call is None:
            return None
        redirections: tuple[_Redirection, ...] = call.redirections
        mine = [
            each for each in redirections if each.name == self._name and each.number <= self._number
        ]
        return mine[-1] if mine else None
