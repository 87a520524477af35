"""The RunningTask: a call of this process that is a task, or is about to be one.

attached  Its request is still open, and its progress and questions go there. It may end so.
detached  It is stored, and its request has been answered with its id: at once for a client that
          has tasks, and after `task_wait` for any other. Its progress, its questions and its
          response now go to the store.
orphaned  Only with a job. This process has left it unfinished, with no `node`. The next process
          to be asked about it *takes it over*, as a task that begins detached.

Any thread may call any method. Only `insert`, `detach`, `sync`, `ask`, `pause` and
`on_handler_end` wait.
"""

from __future__ import annotations

import contextlib
import copy
import math
import secrets
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from mcpgreen.errors import RpcError
from mcpgreen.protocol.codec import Json, decode
from mcpgreen.protocol.messages import META_SERVER_INFO, drop_none, object_at
from mcpgreen.protocol.results import ToolResult
from mcpgreen.protocol.tasks import has_tasks
from mcpgreen.rpc.route import NullRoute
from mcpgreen.runtime import native
from mcpgreen.runtime.reactor import Timer
from mcpgreen.runtime.waiting import FOREVER, Event
from mcpgreen.server.core.call import Call, CallHooks
from mcpgreen.server.core.request import Request, RequestSession
from mcpgreen.server.core.scheduler import too_busy
from mcpgreen.server.core.shutdown import shutting_down
from mcpgreen.server.features.toolcall import ToolCall
from mcpgreen.server.questions.ask import TaskQuestions
from mcpgreen.server.settings import Settings
from mcpgreen.server.store import StoreUnavailable
from mcpgreen.server.tasks import taskdata

if TYPE_CHECKING:
    from mcpgreen.server.tasks.manager import TaskManager

_RETRY_SECONDS = 1.0
_MAX_MESSAGE_LENGTH = 1000


def threads_outside_pool(settings: Settings) -> int:
    """Count the tasks, the calls that wait for answers and the held polls that there may be."""
    return 2 * settings.max_parked + settings.max_threads


class OriginalRequest(NamedTuple):
    """A tool's name and arguments before any hook saw them, on a server that has job runners."""

    params: Json


class RunningTask(CallHooks, TaskQuestions):
    """The task of one call, which holds it as state. Make it with `begin` or `take_over`."""

    is_detached = False
    # After `take_over`: the text of the call's response, if that came before it reached the job.
    refusal: str | None = None
    # Whether the store had its end or a question, when it was last written.
    has_stored_news = False
    _has_reached_job = False
    # The nodes that wait for its next news, and when the last of their waits will be over.
    _watchers: frozenset[str] = frozenset()
    _watched_until = 0.0
    # The data as `insert` wrote it.
    _inserted: Json | None = None
    # While attached, the timer that will detach it. Afterwards, the one that will store progress.
    _timer: Timer | None = None
    _next_progress_at = 0.0
    # Holds `not_counting_this_thread` open, if the call runs on a thread.
    _outside_pool: contextlib.ExitStack | None = None
    # How many `while_asking` blocks are open, and how many questions the task has ever asked.
    _open_asks = _questions_asked = 0

    def __init__(self, call: Call, manager: TaskManager, task_id: str, data: Json) -> None:
        self.id = task_id
        # It is replaced, and never changed.
        self.data = data
        # After `take_over`: set once the job has been polled, or the store has the task's end.
        self.caught_up = Event()
        self._call = call
        self._manager = manager
        self._service = call.service.root
        self._answers: Json = {}
        self._answered = Event()
        self._woken = Event()
        # The call holds it while it responds, so that it is not detached just then.
        self._lock = call.response_lock = native.allocate_lock()
        call.set_state(RunningTask, self)
        call.set_state(TaskQuestions, self)
        call.progress_listener = self.report_progress
        call.add_hooks(self)

    # Beginning

    @classmethod
    def begin(cls, call: Call, manager: TaskManager) -> RunningTask:
        """Give a running call an attached task. Call it on the call's own greenlet or thread."""
        task = cls(call, manager, secrets.token_hex(16), taskdata.for_call(call, manager.node))
        service = call.service
        if not service.reactor.is_cooperative:
            # A long task must not keep the pool's threads from the requests that ask about it.
            limit = threads_outside_pool(service.settings)
            task._outside_pool = contextlib.ExitStack()
            task._outside_pool.enter_context(service.scheduler.pool.not_counting_this_thread(limit))
        return task

    @classmethod
    def take_over(cls, task_id: str, data: Json, asker: Call, manager: TaskManager) -> RunningTask:
        """Repeat a job's call, as the caller of `asker`, so that its result passes the hooks.

        Returns the task that this process then has under that id. Raises RpcError if it is busy.
        """
        service = asker.service.root
        asked = asker.request
        # `request` is optional in the stored format.
        original = data.get("request", {"name": data["tool"]})
        params = {**copy.deepcopy(original), "_meta": asked.meta}
        route = NullRoute(asked.caller)
        request = Request(asked.session, route, asked.peer, asked.id, "tools/call", params)
        call = Call(service, request, service.registry.methods["tools/call"])
        call.is_repeat = True
        task = cls(call, manager, task_id, {**data, "node": manager.node})
        task.is_detached = True
        request.session = _TaskSession(task, asked.session)
        added = manager.add(task)
        if added is not task:
            return added
        if service.scheduler.closing or not service.scheduler.submit(call, skip_queue=True):
            manager.remove(task)
            raise too_busy()
        return task

    def abandon(self) -> None:
        """Undo `begin`, so that the call goes on as an ordinary one."""
        self.on_handler_end(self._call)
        self._call.set_state(RunningTask, None)
        self._call.set_state(TaskQuestions, None)
        self._call.progress_listener = None

    def _set_fields(self, **fields: object) -> None:
        """Change the data, unless the task has ended. None removes a field. Hold `_lock`."""
        if not taskdata.has_ended(self.data):
            self.data = drop_none(**{**self.data, **fields})

    # Detaching

    def insert(self) -> None:
        """Count the task and store it, unless that is done. Raises RpcError if it cannot be."""
        if self._inserted is not None:
            return
        self._manager.add(self)
        data = self.data
        try:
            self._manager.put(self.id, data)
        except BaseException:
            self._manager.remove(self)
            raise
        self._inserted = data

    def _delete(self) -> None:
        """Undo `insert`, since nobody has been given the id."""
        if self._inserted is not None:
            self._inserted = None
            with contextlib.suppress(StoreUnavailable):
                self._manager.put(self.id, self.data, seconds=0)
            self._manager.remove(self)

    def detach(self) -> None:
        """Store the task and give the client its id. Raises RpcError if it cannot be stored.

        It stays attached if the call has been answered meanwhile, or is asking a question.
        """
        call = self._call
        self.insert()
        with self._lock:
            is_in_time = call.is_pending and not (self._open_asks or call.cancelled)
            if is_in_time:
                # Before the client has the id, or its prompt cancellation would go unnoticed.
                self.is_detached = True
                request = call.request
                call.send_response(self._response_with_id())
                session = _TaskSession(self, request.session)
                call.redirect_response_to(session, NullRoute(request.caller))
                self._stop_timer()
        if not is_in_time:
            self._delete()
            return
        self._service.scheduler.release(call, goes_on=True)
        if self.data is not self._inserted:
            self._manager.sync_soon(self)

    def detach_after(self, seconds: float) -> None:
        """Do `detach` later, unless the call ends first."""
        reactor = self._service.reactor
        with self._lock:
            if not (self.is_detached or self._call.has_ended):
                self._stop_timer()
                self._timer = reactor.call_later(
                    seconds, lambda: reactor.offload(self._try_to_detach)
                )

    def _try_to_detach(self) -> None:
        if self._call.is_pending and not (self._open_asks or self.is_detached):
            try:
                self.detach()
            except RpcError:
                # The client goes on waiting, as it would for any call.
                self.detach_after(_RETRY_SECONDS)

    def _response_with_id(self) -> Json:
        peer = self._call.request.peer
        if has_tasks(peer.revision, peer.capabilities):
            ttl = self._service.settings.task_ttl
            return {**taskdata.to_wire(self.id, self.data, ttl), "resultType": "task"}
        # Only an error may lack what an output schema promises.
        tool = self._call.ensure_state(ToolCall).tool
        is_error = tool is not None and "outputSchema" in tool.listing
        return taskdata.still_running_result(self.id, self.data, is_error)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    # Progress and questions

    def report_progress(self, done: float | None, total: float | None, message: str | None) -> None:
        """Put progress in the task. It is stored at most once in `progress_interval`."""
        if done is not None and not math.isfinite(done):
            return
        if total is not None and not math.isfinite(total):
            total = None
        with self._lock:
            if taskdata.has_ended(self.data):
                return
            shortened = message and message[:_MAX_MESSAGE_LENGTH]
            self.data = taskdata.with_progress(self.data, done, total, shortened)
            if not self.is_detached or self._timer is not None:
                return
            delay = self._next_progress_at - time.monotonic()
            if delay > 0:
                self._timer = self._service.reactor.call_later(delay, self._store_progress)
                return
        self._store_progress()

    def _store_progress(self) -> None:
        with self._lock:
            self._timer = None
            self._next_progress_at = time.monotonic() + self._service.settings.progress_interval
        self._manager.sync_soon(self)

    @contextlib.contextmanager
    def while_asking(self) -> Iterator[bool]:
        # A question that has gone with the open request needs that request to stay open.
        with self._lock:
            self._open_asks += 1
        try:
            yield self.is_detached
        finally:
            with self._lock:
                self._open_asks -= 1
            self.detach_after(self._service.settings.task_wait)

    def ask(self, keys: Sequence[str | None], requests: list[Json]) -> list[Json | None]:
        scheduler = self._service.scheduler
        asked: Json = {}
        with self._lock:
            for key, request in zip(keys, requests):
                # A key must never be used again, even for the same question.
                self._questions_asked += 1
                asked[f"{key or 'question'}_{self._questions_asked}"] = request
            self._set_fields(
                inputRequests={**self.data.get("inputRequests", {}), **asked}, updatedAt=time.time()
            )
        deadline = time.monotonic() + (self._service.settings.elicitation_timeout or FOREVER)

        def is_over() -> bool:
            # No answer can reach a server that is closing.
            return scheduler.closing or all(key in self._answers for key in asked)

        try:
            self._manager.sync_soon(self)
            while not is_over() and time.monotonic() < deadline:
                self._call.wait_once(self._answered, deadline - time.monotonic(), is_over)
            if scheduler.closing and not all(key in self._answers for key in asked):
                self._call.stop(shutting_down())
                self._call.check()
        finally:
            with self._lock:
                questions = self.data.get("inputRequests", {})
                others = {k: v for k, v in questions.items() if k not in asked}
                self._set_fields(inputRequests=others, updatedAt=time.time())
                answers = [self._answers.pop(key, None) for key in asked]
            self._manager.sync_soon(self)
        return answers

    # Those who wait for it

    @property
    def is_watched(self) -> bool:
        """Whether a request is waiting for it, or lately was."""
        return not self.is_detached or time.monotonic() < self._watched_until

    def add_watcher(self, node: str) -> None:
        """Tell a node when the store next has the task's end or a question."""
        with self._lock:
            self._watchers |= {node}
            was_watched = self.is_watched
            self._watched_until = time.monotonic() + taskdata.LONGEST_POLL_SECONDS
        if not was_watched:
            self._woken.set()

    # Its job, if it has one

    def set_job(self, job: Json) -> None:
        """Note the job that does the work, and what another process would need to take it over."""
        call = self._call
        with self._lock:
            self._has_reached_job = True
            if not call.is_repeat:
                original = call.get_state(OriginalRequest)
                self._set_fields(job=job, request=original.params if original else None)
        if call.is_repeat:
            self._service.scheduler.release(call, goes_on=True)
        if self.is_detached:
            self._manager.sync_soon(self)

    def pause(self, seconds: float) -> None:
        """Wait between two polls of the job. `wake` cuts that short."""
        self.caught_up.set()
        scheduler = self._service.scheduler
        self._call.wait_once(self._woken, seconds, lambda: scheduler.closing and self.is_detached)
        self._woken.clear()

    def wake(self) -> None:
        """Have a handler that waits for an answer or a job look again."""
        self._woken.set()
        self._answered.wake()

    # Ending

    def end(self, response: Json) -> None:
        """End the task with its call's JSON-RPC response, which is `{}` if that was cancelled."""
        error = response.get("error", {})
        is_closing = self._service.scheduler.closing
        is_shutdown = is_closing and error.get("message", "").startswith(shutting_down().message)
        with self._lock:
            if self._call.is_repeat and not self._has_reached_job:
                # The hooks gave this response, and it says nothing of the job.
                self.refusal = _text_of(response)
            if self.refusal is not None or (is_shutdown and "job" in self.data):
                # The job goes on, as an orphan.
                self._set_fields(node=None, inputRequests=None)
            elif error:
                # Whoever reads of a shutdown asks another process, which is not refusing them.
                message = taskdata.NODE_STOPPED if is_shutdown else error["message"]
                self.data = taskdata.failed(self.data, message, error["code"], error.get("data"))
            elif "result" in response:
                result = _result_to_store(response["result"])
                self.data = taskdata.ended(self.data, "completed", result=result)
            else:
                self.data = taskdata.ended(self.data, "cancelled")
        self._manager.sync_soon(self)

    def on_handler_end(self, call: Call) -> None:
        with self._lock:
            self._stop_timer()
        if self._outside_pool is not None:
            self._outside_pool.close()
        if not self.is_detached:
            self._delete()

    def sync(self) -> None:
        """Store the task, and act on what requests have stored: answers, or its end."""

        def keeping_answers(stored: Json) -> Json:
            data = self.data
            answers = _answers_for(data, stored)
            return {**data, "inputResponses": answers} if answers else data

        stored = self._manager.update(self.id, keeping_answers)
        has_ended = taskdata.has_ended(stored)
        with self._lock:
            self._answers.update(_answers_for(self.data, stored))
            if has_ended:
                self.data = stored
            self.has_stored_news = taskdata.has_news(stored)
            watchers: frozenset[str] = frozenset()
            if self.has_stored_news:
                watchers, self._watchers = self._watchers, watchers
        self._answered.wake()
        if has_ended or "node" not in stored:
            self._manager.remove(self)
            self.caught_up.set()
        self._manager.announce(self.id, watchers)
        # Another process that has not heard from this one fails the task, and must not stop it.
        was_presumed_dead = stored.get("statusMessage") == taskdata.NODE_SILENT
        if has_ended and self._call.is_pending and not was_presumed_dead:
            self._call.stop()


class _TaskSession(RequestSession):
    """The session of a detached call, which gives the call's response to its task."""

    def __init__(self, task: RunningTask, original: RequestSession) -> None:
        self._task = task
        self._original = original
        self.number = original.number
        self.key = original.key

    def notify_unprompted(self, method: str, params: Json) -> None:
        self._original.notify_unprompted(method, params)

    def answer(self, request: Request, frame: bytes | None, error_code: int) -> None:
        self._task.end(decode(frame) if frame else {})


def _answers_for(data: Json, stored: Json) -> Json:
    """Return the stored answers to the questions that a task is still asking."""
    questions = data.get("inputRequests", {})
    return {k: v for k, v in stored.get("inputResponses", {}).items() if k in questions}


def _text_of(response: Json) -> str:
    """Return the text of a JSON-RPC response, be it an error or a tool's result."""
    if "error" in response:
        return str(response["error"]["message"])
    return ToolResult.wrap({"content": [], **response.get("result", {})}).text


def _result_to_store(result: Json) -> Json:
    """Return a call's result, less what belongs to the response that it would have been."""
    if result.pop("resultType", None) == "input_required":
        # The call has ended by sending the user to a page. A task has no request to retry.
        pages = [each["params"] for each in result["inputRequests"].values()]
        text = " ".join(f"{page['message']} Open {page['url']}, then call again." for page in pages)
        return {"content": [{"type": "text", "text": text}], "isError": True}
    meta = {k: v for k, v in object_at(result, "_meta").items() if k != META_SERVER_INFO}
    result.pop("_meta", None)
    return {**result, "_meta": meta} if meta else result
