"""A call and its Context inside a worker. What needs the client is passed to the server."""

from __future__ import annotations

import contextlib
import functools
import pickle
import time
from collections.abc import Mapping
from time import monotonic
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from mcpgreen.errors import ProtocolError, ToolError
from mcpgreen.runtime.scope import current_scope
from mcpgreen.runtime.waiting import Event
from mcpgreen.server.context import Context
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.request import Request
from mcpgreen.server.core.service import Service
from mcpgreen.workers.child.channel import Channel

if TYPE_CHECKING:
    from mcpgreen.server.questions.question import Question

T = TypeVar("T")

# The server thins progress out. Past this many reports in one interval, so does the worker.
_PROGRESS_BURST = 20
# A wait may miss a cancellation: it is for something else, or another thread read the pipe first.
_LONGEST_NAP = 0.05


class WorkerCall(Call):
    """The call of one command. The server cancels it by `number`, its place among commands."""

    can_keep_writes = False
    is_running = True
    _reports = 0
    _interval_ends = 0.0
    _held: tuple[Any, ...] | None = None

    def __init__(
        self,
        service: Service,
        request: Request,
        channel: Channel,
        number: int,
        shields: int,
        runs_to_its_end: bool,
        time_left: float,
        wants_progress: bool,
    ) -> None:
        super().__init__(service, request, service.registry.methods["tools/call"])
        self.set_state(Context, WorkerContext(self))
        self.is_progress_wanted = wants_progress
        # The attributes of its Context that have been fetched from the server.
        self.fetched: dict[str, Any] = {}
        self.channel = channel
        self._number = number
        self._shields = shields
        self.runs_to_its_end = runs_to_its_end
        self._late_at = monotonic() + time_left

    @property
    def cancelled(self) -> bool:  # type: ignore[override]
        return self.channel.is_cancelled(self._number)

    @property
    def shields(self) -> int:
        return self._shields

    @shields.setter
    def shields(self, count: int) -> None:
        # The server must know before the block begins, or it could kill the worker inside it.
        if self.is_running and self.channel.is_open:
            self.ask_server("shields", count)
        self._shields = count

    def is_success(self, result: Any) -> bool:
        # The server has the timer, and its cancellation may not have arrived yet.
        return super().is_success(result) and monotonic() < self._late_at

    def ask_server(self, *question: Any) -> Any:
        """Have the server do something for this call."""
        self.flush_progress()
        return self.channel.ask(self, *question)

    def notify(self, frame: bytes) -> None:
        self.check()
        self.flush_progress()
        self.channel.send(("notify", frame), self)

    def report_progress(self, done: float, total: float | None, message: str | None) -> None:
        if not self.is_progress_wanted:
            return
        if (now := monotonic()) >= self._interval_ends:
            self._interval_ends, self._reports = now + self.service.settings.progress_interval, 0
        self._reports += 1
        self._held = ("progress", done, total, message)
        if self._reports <= _PROGRESS_BURST:
            self.flush_progress()

    def flush_progress(self) -> None:
        """Send the report that was held back, if one was."""
        held, self._held = self._held, None
        if held is not None:
            self.channel.send(held, self)

    def wait_once(
        self, event: Event, timeout: float, unless: Callable[[], Any] | None = None
    ) -> None:
        super().wait_once(event, min(timeout, _LONGEST_NAP), unless)

    def sleep(self, seconds: float) -> float:
        """Sleep until cancelled, and return how much of `seconds` is left."""
        self.flush_progress()
        end = monotonic() + seconds
        while self.is_running and (left := end - monotonic()) > 0:
            if self.channel.is_cancelled(self._number, min(left, _LONGEST_NAP)):
                break
        self.check()
        return max(end - monotonic(), 0)


class WorkerContext(Context):
    """The Context that a tool gets in a worker."""

    __slots__ = ()
    call: WorkerCall

    @property
    def principal(self) -> Any:
        return self._fetch("principal")

    @property
    def is_remote(self) -> bool:
        return bool(self._fetch("is_remote"))

    @property
    def remote_address(self) -> str | None:
        address: str | None = self._fetch("remote_address")
        return address

    @property
    def headers(self) -> Mapping[str, str]:
        from mcpgreen.server.http.environ import Headers

        given: dict[str, str] = self._fetch("headers")
        return Headers.of(given) if given else given

    def become_task(self) -> None:
        self.call.check()
        self.call.ask_server("task")
        self.call.is_progress_wanted = True

    def waiting(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def _ask(self, questions: list[Question[Any]], keys: list[str | None]) -> list[Any]:
        self.call.check()
        asked = [(question.method, question.params) for question in questions]
        answers = self.call.ask_server("questions", asked, keys)
        try:
            return [question.read(answer) for question, answer in zip(questions, answers)]
        except ProtocolError as error:
            raise ToolError(f"The client's answer is malformed: {error}") from None

    def _fetch(self, name: str) -> Any:
        """Get an attribute from the server at first use. Copying takes time, and may fail."""
        fetched = self.call.fetched
        if name not in fetched:
            fetched[name] = pickle.loads(self.call.ask_server(name))
        return fetched[name]


@functools.cache
def make_sleep_a_safe_point() -> None:
    """Replace `time.sleep` with one that a cancellation cuts short, as a patched server does."""
    plain_sleep = time.sleep

    @functools.wraps(plain_sleep)
    def sleep(seconds: float, /) -> None:
        call = current_scope.get()
        if isinstance(call, WorkerCall) and seconds >= 0:
            seconds = call.sleep(seconds)
        plain_sleep(seconds)

    time.sleep = sleep  # type: ignore[assignment]
