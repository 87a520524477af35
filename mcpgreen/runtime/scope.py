"""Cancellation that stops a handler only where stopping is safe.

An exception thrown into a database driver would leave a half-read connection for the next caller.
So cancelling only marks the call's `Scope`, and `Cancelled` is raised at the next safe point: a
`check`, or a wait that goes through the scope. While `shields` is above zero, none raises. Code
beneath a handler, such as a client that it uses, finds the scope in `current_scope`.

Any thread may call `mark_cancelled` and `must_stop`. The rest is for the code that the call runs.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING, Any, Callable, NamedTuple, Protocol

from greenlet import greenlet as Greenlet

from mcpgreen.errors import Cancelled
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime import fork
from mcpgreen.runtime.reactor import leave_inherited_hub
from mcpgreen.runtime.state import StateHolder
from mcpgreen.runtime.waiting import FOREVER, Event

if TYPE_CHECKING:
    from subprocess import Popen

    from mcpgreen.runtime.hookvariables import Variable


class CapturedOutput(Protocol):
    """Where a call's prints go, while `is_open`, if they are captured."""

    is_open: bool

    def write(self, data: bytes) -> None:
        """Keep `data`. Any thread may call it."""

    def added_to(self, result: dict[str, Any], is_whole_result: bool = False) -> dict[str, Any]:
        """Return a tool's result with the output before its content, or in place of it."""


class Redirection(NamedTuple):
    """One use of `redirect_stdout` or `redirect_stderr` that a call is inside."""

    manager: object
    stream_name: str
    # The number of the first proxy that obeys it.
    number: int
    target: Any


class Scope(StateHolder):
    """The running call, as far as code beneath a handler needs to know it."""

    cancelled = False
    shields = 0
    # Where its prints go, if they are captured.
    output: CapturedOutput | None = None
    # The uses of `contextlib.redirect_stdout` and `redirect_stderr` that it is inside.
    redirections: tuple[Redirection, ...] = ()
    # The child processes that it has started on a thread, and still holds.
    children: Iterable[Popen[Any]] = ()
    # The greenlet that runs its handler, while one does.
    greenlet: Greenlet | None = None
    # Whether it runs in the thread of an in-process client's caller, whatever its options say.
    is_inline = False
    # Whether the next call is sure to run in this process, where it could commit for this one.
    can_keep_writes = True
    # A sentence for the client, should the call fail.
    error_note = ""
    # The variables that its middleware and extensions have set. See `hookvariables.py`.
    hook_variables: set[Variable] | None = None
    _awaited: list[Event] | None = None

    @property
    def caller_key(self) -> str | None:
        """What stands for its caller, whose calls alone may share a thread or a connection."""
        return None

    @property
    def label(self) -> str:
        """What to call this in a message to the operator."""
        return "a call"

    @property
    def has_ended(self) -> bool:
        """Whether its handler, once begun, has finished."""
        return False

    def trace_context(self) -> dict[str, str]:
        """Return the trace fields that a nested request should carry."""
        return {}

    def is_success(self, result: Json) -> bool:
        """Whether a handler's result is no error, and is still wanted."""
        return not self.cancelled

    def must_stop(self) -> bool:
        """Whether the next safe point will raise."""
        return self.cancelled and not self.shields

    def check(self) -> None:
        """Raise Cancelled if the call is cancelled and not shielded. This is a safe point."""
        if self.cancelled and not self.shields:
            raise Cancelled

    def mark_cancelled(self) -> None:
        """Cancel, from any thread, and wake whatever waits at a safe point."""
        self.cancelled = True
        for event in tuple(self._awaited or ()):
            event.wake()

    def wait_once(
        self, event: Event, timeout: float, unless: Callable[[], Any] | None = None
    ) -> None:
        """Like `event.wait_once`, but a cancellation ends it and raises Cancelled."""
        awaited = vars(self).setdefault("_awaited", [])
        awaited.append(event)
        try:
            event.wait_once(timeout, lambda: self.must_stop() or (unless is not None and unless()))
        finally:
            awaited.remove(event)
        self.check()

    def wait(self, event: Event, timeout: float = FOREVER) -> bool:
        """Like `event.wait`, but a cancellation ends it and raises Cancelled."""
        deadline = monotonic() + timeout
        self.check()
        while not event.is_set and timeout > 0:
            self.wait_once(event, timeout)
            timeout = deadline - monotonic()
        return event.is_set


current_scope: ContextVar[Scope | None] = ContextVar("mcpgreen.scope", default=None)


@fork.run_in_child
def _leave_call() -> None:
    """A handler's forked child is no part of the call, and must not run the other calls."""
    if current_scope.get() is not None:
        current_scope.set(None)
        leave_inherited_hub()


@contextlib.contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    """Give a context variable a value for the length of the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def wait_safely(event: Event, timeout: float = FOREVER) -> bool:
    """Wait for `event`, as a safe point if this is inside a handler."""
    scope = current_scope.get()
    return event.wait(timeout) if scope is None else scope.wait(event, timeout)


def is_sleep_a_safe_point() -> bool:
    """Whether `make_sleep_a_safe_point` has run."""
    return bool(make_sleep_a_safe_point.cache_info().currsize)


@cache
def make_sleep_a_safe_point() -> None:
    """Replace `time.sleep`, after patching, with one that a cancellation cuts short."""
    plain_sleep = time.sleep

    def sleep(seconds: float) -> None:
        scope = current_scope.get()
        if scope is None:
            plain_sleep(seconds)
        elif seconds > 0:
            scope.wait(Event(), float(seconds))
        else:
            plain_sleep(seconds)
            scope.check()

    time.sleep = sleep  # type: ignore[assignment]
