"""A call of this process that is a task, or is about to be.

It starts *attached*: its request is still open, and its progress and questions go there. Then it is
stored, its request is answered with its id, and it is *detached*. For a client that has tasks that
is at once, and for any other after `task_wait`. From then on it stands in for the call's session
and route, and so is given the call's answer.

A task whose work is another system's job can be *let go*, and *taken over* by another process.

Any thread may call any method. Only `store`, `detach`, `ask`, `pause` and `on_handler_end` wait.
"""

from __future__ import annotations

import contextlib
import copy
import math
import time
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from mcpgreen.errors import RpcError
from mcpgreen.protocol.codec import Json, decode
from mcpgreen.protocol.messages import META_SERVER_INFO, drop_none, object_at, value_at
from mcpgreen.protocol.results import ToolResult
from mcpgreen.protocol.tasks import has_tasks
from mcpgreen.rpc.caller import Caller
from mcpgreen.rpc.route import Route
from mcpgreen.runtime import native
from mcpgreen.runtime.reactor import Timer
from mcpgreen.runtime.waiting import FOREVER, Event
from mcpgreen.server.core.call import Call, CallHooks
from mcpgreen.server.core.request import Request, RequestSession
from mcpgreen.server.core.scheduler import too_busy
from mcpgreen.server.core.shutdown import shutting_down
from mcpgreen.server.features.toolcall import ToolCall
from mcpgreen.server.questions.ask import TaskQuestions
from mcpgreen.server.store import ExpiringValue, StoreUnavailable
from mcpgreen.server.tasks import records

if TYPE_CHECKING:
    from mcpgreen.server.tasks.owner import TaskOwner

_RETRY_SECONDS = 1.0
_MAX_MESSAGE_LENGTH = 1000


class SentRequest(NamedTuple):
    """A tool's name and arguments before any hook saw them, on a server that has job runners."""

    params: Json


class RunningTask(CallHooks, TaskQuestions):
    """Make it with `begin` or `take_over`."""

    is_detached = False
    # After `take_over`: what the call was answered, if that came before it reached the job.
    refusal: str | None = None
    _follows_job = False
    # The record as `store` wrote it.
    _stored: Json | None = None

    def __init__(self, call: Call, owner: TaskOwner) -> None:
        self.id = records.new_id()
        # Held while the call is answered, so that it is not detached just then.
        self.lock = native.allocate_lock()
        self.record = records.new_record(call, node=owner.node)
        self._call, self._owner, self._service = call, owner, call.service.root
        self._asking = self._asked = 0
        self._answers: Json = {}
        self._answered, self._woken = Event(), Event()
        self._timer: Timer | None = None
        self._next_report_at = 0.0
        self._thread: contextlib.ExitStack | None = None
        # After `take_over`: set once the job is seen to be working, or the store has its end.
        self.is_up_to_date = Event()

    @classmethod
    def begin(cls, call: Call, owner: TaskOwner) -> RunningTask:
        """Give a running call its task. Call it on the call's own greenlet or thread."""
        task = cls(call, owner)
        task._join_call()
        task._leave_the_pool()
        return task

    @classmethod
    def take_over(cls, task_id: str, record: Json, asker: Call, owner: TaskOwner) -> RunningTask:
        """Make a job's call again, for the caller who asks about it, so that it passes the hooks.

        Returns the task that this process then has under that id. Raises RpcError if it is busy.
        """
        service, theirs = asker.service.root, asker.request
        # A record of an earlier release has only the tool's name.
        sent = record.get("request", {"name": record["tool"]})
        params = {**copy.deepcopy(sent), "_meta": theirs.meta}
        route = _Nowhere(theirs.route.caller)
        request = Request(theirs.session, route, theirs.peer, theirs.id, "tools/call", params)
        call = Call(service, request, service.registry.methods["tools/call"])
        task = cls(call, owner)
        task.id, task.record, task.is_detached = task_id, {**record, "node": owner.node}, True
        call.is_repeat = True
        task._join_call()
        request.session = _Receiver(task, request)
        admitted = owner.admit(task)
        if admitted is not task:
            return admitted
        if service.scheduler.closing or not service.scheduler.submit(call, skip_queue=True):
            owner.forget(task)
            raise too_busy()
        return task

    def _join_call(self) -> None:
        call = self._call
        call.set_state(RunningTask, self)
        call.set_state(TaskQuestions, self)
        call.response_lock = self.lock
        call.progress_listener = self.report_progress
        call.add_hooks(self)

    def abandon(self) -> None:
        """Undo `begin`, so that the call goes on as an ordinary one."""
        call = self._call
        self.on_handler_end(call)
        call.set_state(RunningTask, None)
        call.set_state(TaskQuestions, None)
        call.progress_listener = None

    def _leave_the_pool(self) -> None:
        # On a thread, a long task must not keep the pool from the requests that ask about it.
        if not self._service.reactor.green:
            # There may be `max_parked` tasks, and as many calls that wait for answers.
            most = 2 * self._service.settings.max_parked
            self._thread = contextlib.ExitStack()
            self._thread.enter_context(self._service.scheduler.pool.not_counting_this_thread(most))

    def note_job(self, job: Json) -> None:
        """Note the job that does the work, and what another process would need to follow it."""
        call = self._call
        with self.lock:
            self._follows_job = True
            if not call.is_repeat and not records.has_ended(self.record):
                sent = call.get_state(SentRequest)
                self.record = {**self.record, **drop_none(job=job, request=sent and sent.params)}
        if call.is_repeat:
            self._service.scheduler.release(call, goes_on=True)
        if self.is_detached:
            self._owner.save_soon(self)

    def store(self) -> None:
        """Count the task and write it, unless that is done. Raises RpcError if it cannot be."""
        if self._stored is not None:
            return
        self._owner.admit(self)
        record, ttl = self.record, self._service.settings.task_ttl
        try:
            self._owner.store.put(records.key_of(self.id), records.kept(record, ttl))
        except BaseException:
            self._owner.forget(self)
            raise
        self._stored = record

    def _discard(self) -> None:
        """Undo `store`, since nobody has been given the id."""
        if self._stored is not None:
            self._stored = None
            with contextlib.suppress(StoreUnavailable):
                self._owner.store.put(records.key_of(self.id), ExpiringValue(self.record, 0))
            self._owner.forget(self)

    def detach(self) -> None:
        """Store the task and give the client its id. Raises RpcError if it cannot be stored."""
        call, ttl = self._call, self._service.settings.task_ttl
        self.store()
        with self.lock:
            request, peer = call.request, call.request.peer
            is_in_time = call.is_pending and not (self._asking or call.cancelled)
            if is_in_time:
                # Before the client has the id, or its prompt cancellation would go unnoticed.
                self.is_detached = True
                if has_tasks(peer.revision, peer.capabilities):
                    call.send_response(
                        {**records.on_the_wire(self.id, self.record, ttl), "resultType": "task"}
                    )
                else:
                    # Only an error may lack what an output schema promises.
                    tool = ToolCall.of(call).tool
                    is_error = tool is not None and "outputSchema" in tool.listing
                    words = records.still_running(self.id, self.record, is_error)
                    call.send_response(words)
                call.redirect_response_to(_Receiver(self, request), _Nowhere(request.route.caller))
                self._stop_timer()
        if not is_in_time:
            self._discard()
            return
        self._service.scheduler.release(call, goes_on=True)
        if self.record is not self._stored:
            self._owner.save_soon(self)

    def detach_after(self, seconds: float) -> None:
        """Do `detach` later, unless the call ends first."""
        reactor = self._service.reactor
        with self.lock:
            if not (self.is_detached or self._call.has_ended):
                self._stop_timer()
                self._timer = reactor.call_later(
                    seconds, lambda: reactor.offload(self._try_to_detach)
                )

    def on_handler_end(self, call: Call) -> None:
        with self.lock:
            self._stop_timer()
        if self._thread is not None:
            self._thread.close()
        if not self.is_detached:
            self._discard()

    def report_progress(self, done: float | None, total: float | None, message: str | None) -> None:
        """Note a report. It is stored at most once in `progress_interval`."""
        if done is not None and not math.isfinite(done):
            return
        total = total if total is not None and math.isfinite(total) else None
        with self.lock:
            if records.has_ended(self.record):
                return
            words = message and message[:_MAX_MESSAGE_LENGTH]
            self.record = records.with_progress(self.record, done, total, words)
            if not self.is_detached or self._timer is not None:
                return
            if (wait := self._next_report_at - monotonic()) > 0:
                self._timer = self._service.reactor.call_later(wait, self._save_progress)
                return
        self._save_progress()

    @contextlib.contextmanager
    def asking(self) -> Iterator[bool]:
        with self.lock:
            self._asking += 1
        try:
            yield self.is_detached
        finally:
            with self.lock:
                self._asking -= 1
            self.detach_after(self._service.settings.task_wait)

    def ask(self, keys: Sequence[str | None], requests: list[Json]) -> list[Json | None]:
        with self.lock:
            # A key must never be used again, even for the same question.
            asked = {
                f"{key or 'question'}_{self._asked + n}": request
                for n, (key, request) in enumerate(zip(keys, requests), 1)
            }
            self._asked += len(asked)
            self._set_questions({**self.record.get("inputRequests", {}), **asked})
        deadline = monotonic() + (self._service.settings.elicitation_timeout or FOREVER)

        def is_over() -> bool:
            # No answer can reach a server that is closing.
            return self._service.scheduler.closing or all(key in self._answers for key in asked)

        try:
            self._owner.save_soon(self)
            while not is_over() and (left := deadline - monotonic()) > 0:
                self._call.wait_once(self._answered, left, is_over)
            if self._service.scheduler.closing and not self._answers.keys() >= asked.keys():
                self._call.stop(shutting_down())
                self._call.check()
        finally:
            with self.lock:
                others = self.record.get("inputRequests", {})
                self._set_questions({k: v for k, v in others.items() if k not in asked})
                answers = [self._answers.pop(key, None) for key in asked]
            self._owner.save_soon(self)
        return answers

    def pause(self, seconds: float) -> None:
        """Wait between two looks at the job. `wake` cuts that short."""
        self.is_up_to_date.set()
        scheduler = self._service.scheduler
        self._call.wait_once(self._woken, seconds, lambda: scheduler.closing and self.is_detached)
        self._woken.clear()

    def wake(self) -> None:
        """Have a handler that waits for an answer or a job look again."""
        self._woken.set()
        self._answered.wake()

    def end(self, frame: bytes | None) -> None:
        """Take the call's answer, or None if it was cancelled."""
        answer = decode(frame) if frame else {}
        words = _words_of(answer) if "error" in answer else ""
        is_shutdown = self._service.scheduler.closing and words.startswith(shutting_down().message)
        with self.lock:
            if self._call.is_repeat and not self._follows_job:
                # It is the hooks' answer, and says nothing of the job.
                self.refusal = _words_of(answer)
                self._let_go()
            elif is_shutdown and "job" in self.record:
                self._let_go()
            elif "error" in answer:
                error = answer["error"]
                if is_shutdown:
                    # Whoever reads this asks another process, and must not take it for a refusal.
                    error["message"] = records.OWNER_STOPPED
                self.record = records.failed(
                    self.record, error["message"], error["code"], error.get("data")
                )
            elif "result" in answer:
                self.record = records.ended(
                    self.record, "completed", result=_stored(answer["result"])
                )
            else:
                self.record = records.ended(self.record, "cancelled")
        self._owner.save_soon(self)

    def save(self) -> None:
        """Write the task, and act on what others have written: answers, or its end."""
        ttl = self._service.settings.task_ttl

        def merged(stored: Json | None) -> ExpiringValue | None:
            ours = self.record
            if stored is not None and records.has_ended(stored):
                return None
            given = (stored or {}).get("inputResponses", {})
            if answers := {k: v for k, v in given.items() if k in ours.get("inputRequests", ())}:
                ours = {**ours, "inputResponses": answers}
            return records.kept(ours, ttl)

        stored = self._owner.store.update(records.key_of(self.id), merged) or {}
        with self.lock:
            waiting = self.record.get("inputRequests", ())
            self._answers.update(
                {k: v for k, v in stored.get("inputResponses", {}).items() if k in waiting}
            )
            if records.has_ended(stored):
                self.record = stored
        self._answered.wake()
        if records.has_ended(stored) or "node" not in stored:
            self._owner.forget(self)
            self.is_up_to_date.set()
        # Another process that has not heard from this one fails the task, and must not stop it.
        was_a_guess = stored.get("statusMessage") == records.OWNER_SILENT
        if records.has_ended(stored) and self._call.is_pending and not was_a_guess:
            self._call.stop()

    def _let_go(self) -> None:
        """Leave the job for whichever process is next asked about it. The caller holds `lock`."""
        if not records.has_ended(self.record):
            self.record = drop_none(**{**self.record, "node": None, "inputRequests": None})

    def _set_questions(self, questions: Json) -> None:
        if not records.has_ended(self.record):
            self.record = {**self.record, "inputRequests": questions, "updatedAt": time.time()}

    def _try_to_detach(self) -> None:
        if self._call.is_pending and not (self._asking or self.is_detached):
            try:
                self.detach()
            except RpcError:
                # The client goes on waiting, as it would for any call.
                self.detach_after(_RETRY_SECONDS)

    def _save_progress(self) -> None:
        with self.lock:
            self._timer = None
            self._next_report_at = monotonic() + self._service.settings.progress_interval
        self._owner.save_soon(self)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None


class _Nowhere(Route):
    """The route of a call whose client is no longer waiting."""

    is_open = False

    def __init__(self, caller: Caller | None) -> None:
        self.caller = caller

    def send(self, frame: bytes) -> None:
        """A task has no way to send logs or other notifications."""


class _Receiver(RequestSession):
    """Stands in for a detached call's session, and gives the call's answer to its task."""

    def __init__(self, task: RunningTask, request: Request) -> None:
        self._session = request.session
        self.number = request.session.number
        self.key = request.session.key
        self._task = task

    def notify_unprompted(self, method: str, params: Json) -> None:
        self._session.notify_unprompted(method, params)

    def answer(self, request: Request, frame: bytes | None, error_code: int) -> None:
        self._task.end(frame)


def _words_of(answer: Json) -> str:
    """Return the text of a response, be it an error or a tool's result."""
    if "error" in answer:
        return str(answer["error"]["message"])
    return ToolResult.wrap({"content": [], **answer.get("result", {})}).text


def _stored(result: Json) -> Json:
    """Return a call's result, less what belongs to the response that it would have been."""
    if result.pop("resultType", None) == "input_required":
        # The call has ended by sending the user to a page. A task has no request to retry.
        visits = [value_at(each, ("params",)) for each in result["inputRequests"].values()]
        text = " ".join(
            f"{each['message']} Open {each['url']}, then call again." for each in visits
        )
        return {"content": [{"type": "text", "text": text}], "isError": True}
    meta = {k: v for k, v in object_at(result, "_meta").items() if k != META_SERVER_INFO}
    result.pop("_meta", None)
    return {**result, "_meta": meta} if meta else result
