"""Gives each call its own `sys.stdout` and `sys.stderr`, which belong to the whole process.

Each is replaced by a proxy that looks up which call is writing. That call's text goes to the
target of its `contextlib.redirect_stdout`, or else to its captured output. All other text goes to
the real stream.

Each redirection puts a new proxy in place, with a higher number, and a proxy ignores the
redirections made after it. So, as in plain Python, a stream that was saved before a redirection
still leads where it did.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

from mcpgreen.runtime import callthreads, native
from mcpgreen.runtime.internals import calling_module
from mcpgreen.runtime.scope import CapturedOutput, Redirection, Scope, current_scope

# The module that writes our own reports.
_DIAGNOSTICS_MODULE = "mcpgreen.runtime.stuckoutput"
_proxy_numbers = itertools.count()
_install_lock = native.allocate_lock()


def replace_streams() -> None:
    """Put the proxies in place, unless they are there."""
    callthreads.track()
    for name in ("stdout", "stderr"):
        if not isinstance(getattr(sys, name), _StreamProxy):
            _install_proxy(name)


@cache
def make_redirections_local() -> None:
    """Have `redirect_stdout` and `redirect_stderr`, inside a call, apply to that call alone."""
    _make_local(contextlib.redirect_stdout, "stdout")
    _make_local(contextlib.redirect_stderr, "stderr")


def _make_local(redirect: Any, name: str) -> None:
    original_enter, original_exit = redirect.__enter__, redirect.__exit__

    def enter(manager: object) -> Any:
        call = _current_call()
        if call is None:
            return original_enter(manager)
        callthreads.track()
        target = vars(manager)["_new_target"]
        call.redirections += (Redirection(manager, name, _install_proxy(name), target),)
        return target

    def leave(manager: object, *exc_info: object) -> None:
        call = _current_call()
        if call is not None:
            for own in reversed(call.redirections):
                if own.manager is manager:
                    call.redirections = tuple(each for each in call.redirections if each is not own)
                    return
        original_exit(manager, *exc_info)

    redirect.__enter__, redirect.__exit__ = enter, leave


def _install_proxy(name: str) -> int:
    """Put a new proxy in place of a stream, and return its number."""
    with _install_lock:
        stream = getattr(sys, name)
        number = next(_proxy_numbers)
        real = stream.real if isinstance(stream, _StreamProxy) else stream
        setattr(sys, name, _StreamProxy(real, name, number))
    return number


def _current_call() -> Scope | None:
    if sys.is_finalizing():
        # Python flushes the streams last of all, when a patched program has no current thread.
        return None
    return current_scope.get() or callthreads.call_of_this_thread()


def _captured_output() -> CapturedOutput | None:
    call = _current_call()
    output = None if call is None else call.output
    return output if output is not None and output.is_open else None


class _StreamProxy:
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
        return _StreamProxy(found) if name == "buffer" else found

    def write(self, data: Any) -> Any:
        writer = calling_module()
        redirection = self._redirection()
        if redirection is not None and writer != _DIAGNOSTICS_MODULE:
            return len(data) if redirection.target is None else redirection.target.write(data)
        if isinstance(data, str) != bool(self._name):
            # click tells the two kinds of stream apart by this error.
            raise TypeError(f"write() cannot take {type(data).__name__} on this stream")
        output = _captured_output()
        # Logs and our own reports are for the operator, and may hold secrets.
        if output is None or writer.startswith(("logging", _DIAGNOSTICS_MODULE)):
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

    def _redirection(self) -> Redirection | None:
        """Return the innermost redirection of the writing call that applies to this proxy."""
        call = _current_call()
        redirections = () if call is None else call.redirections
        for each in redirections[::-1]:
            if each.stream_name == self._name and each.number <= self._number:
                return each
        return None
