"""The tasks extension's methods, and the two tools that stand in for them."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable
from typing import Annotated, Any, Callable

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.protocol.messages import drop_none, parameter
from mcpgreen.protocol.results import ToolResult
from mcpgreen.protocol.tasks import (
    CANCEL_TOOL,
    META_TASK_TOOL,
    TASKS,
    WAIT_TOOL,
    has_tasks,
    require_tasks,
)
from mcpgreen.rpc.extension import Extension
from mcpgreen.runtime.background import in_background
from mcpgreen.runtime.waiting import Event
from mcpgreen.server.auth.access import AccessChecks
from mcpgreen.server.context import Context
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.registry import Registry
from mcpgreen.server.core.request import method_not_found
from mcpgreen.server.features.extensions import JsonHandler
from mcpgreen.server.features.sources import Entry, Source
from mcpgreen.server.features.tools import Tool
from mcpgreen.server.questions.question import Question
from mcpgreen.server.tasks import records
from mcpgreen.server.tasks.asking import StoredTask, UnknownTask
from mcpgreen.server.tasks.following import Follower
from mcpgreen.server.tasks.owner import owner_of
from mcpgreen.server.tasks.runners import Runner
from mcpgreen.server.tasks.running import RunningTask, SentRequest

TaskId = Annotated[str, "The id that the job's own tool gave."]


class Tasks(Extension):
    """A server has it once a tool may be a task, or another process may have made one."""

    identifier = TASKS
    is_declared = False

    def __init__(self) -> None:
        self.methods = {
            "tasks/get": JsonHandler(self._get),
            "tasks/update": JsonHandler(self._update),
            "tasks/cancel": JsonHandler(self._cancel),
        }
        self.runners: dict[str, Runner] = {}
        self.tools = TaskTools(self)

    def declare(self, capabilities: Json) -> None:
        if self.is_declared:
            super().declare(capabilities)

    def add_runners(self, runners: Iterable[Runner], registry: Registry) -> None:
        """Let the tools of a server hand their work to these runners."""
        for runner in runners:
            if not self.runners:
                registry.before_call.append(_note_request)
            self.runners[runner.name] = runner

    def adopt(self, ctx: Context) -> None:
        """Make a running call a task, unless it is one."""
        if ctx.call.get_state(RunningTask) is None:
            _hand_over(ctx, RunningTask.begin(ctx.call, owner_of(ctx.call.service)))
            ctx.call.check()

    def delegate(self, ctx: Context, prepare: Callable[[], tuple[Json, Callable[[], Any]]]) -> Any:
        """Make a call a task, whose work is a job of one of the `runners`, and return its result.

        `prepare()` returns the job, and a function that queues it. The client is given the task's
        id only after that. A call that takes over a job from another process prepares nothing.
        """
        call = ctx.call
        task = call.get_state(RunningTask)
        if task is not None and call.is_repeat:
            job = task.record["job"]
            task.note_job(job)
            return Follower(ctx, self.runners[job["runner"]], job).result()
        job, start = prepare()
        if ctx.is_remote:
            # So that whoever asks about the task is let in as they would be now.
            call.ensure_state(AccessChecks)
        call.check()
        if call.is_inline:
            start()
        elif task is not None:
            task.note_job(job)
            start()
        else:
            _hand_over(ctx, _begin_job(ctx, job, start))
        return Follower(ctx, self.runners[job["runner"]], job).result()

    def _found(self, params: Json, ctx: Context) -> StoredTask:
        if not ctx.revision.stateless:
            raise method_not_found(ctx.method)
        require_tasks(ctx.revision, ctx.client_capabilities)
        return StoredTask(parameter(params, "taskId", str), ctx, self.runners)

    def _get(self, params: Json, ctx: Context) -> Json:
        task = self._found(params, ctx)
        return records.on_the_wire(task.id, task.bring_up_to_date(), ctx.settings.task_ttl)

    def _update(self, params: Json, ctx: Context) -> Json:
        self._found(params, ctx).answer(parameter(params, "inputResponses", dict, {}))
        return {}

    def _cancel(self, params: Json, ctx: Context) -> Json:
        self._found(params, ctx).cancel()
        return {}


class TaskTools(Source):
    """`wait_for_task` and `cancel_task`. They can be called even where they are not listed."""

    is_listed = False

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        meta, reads = {META_TASK_TOOL: True}, {"readOnlyHint": True}
        waiting = Tool(self.wait_for_task, annotations=reads, max_result_bytes=0, meta=meta)
        self._tools = {WAIT_TOOL: waiting, CANCEL_TOOL: Tool(self.cancel_task, meta=meta)}
        for tool in self._tools.values():
            tool.pinned, tool.in_frameworks, tool.output_schema = True, False, None
            # The job was counted when it began, and it must always be possible to stop it.
            tool.counts_for_rates = False

    @property
    def kinds(self) -> Collection[str]:  # type: ignore[override]
        return ("tools",) if self.is_listed else ()

    def entries(self, kind: str, ctx: Context) -> Iterable[Entry]:
        # The server that mounts this one has its own.
        names = () if ctx.is_mounted else self._tools.keys() - ctx.server.tools.keys()
        return [tool for name, tool in self._tools.items() if name in names]

    def fallback(self, kind: str, key: str, ctx: Context) -> Entry | None:
        return self._tools.get(key) if kind == "tools" and not ctx.is_mounted else None

    def __str__(self) -> str:
        return "the tasks extension"

    def wait_for_task(self, task_id: TaskId, ctx: Context) -> Any:
        """Wait for a job that another tool said is still running, and give its result.

        If the job takes longer still, this says so. Call it again until it gives the result.
        """
        task = self._found(task_id, ctx)
        record = task.wait(ctx.settings.task_wait, records.open_questions)
        while asked := records.open_questions(record):
            questions = {key: Question(q["method"], q["params"], dict) for key, q in asked.items()}
            task.answer(ctx.ask(questions))
            record = task.wait(ctx.settings.task_wait, records.open_questions)
        return _as_a_result(task_id, record)

    def cancel_task(self, task_id: TaskId, ctx: Context) -> str:
        """Stop a job that another tool said is still running. What it has done stays done."""
        task = self._found(task_id, ctx)
        task.cancel()
        if task.record["status"] == "cancelled":
            return "The job is cancelled."
        return "The job had already ended. Call wait_for_task to see how."

    def _found(self, task_id: str, ctx: Context) -> StoredTask:
        try:
            return StoredTask(task_id.strip(), ctx, self._tasks.runners)
        except UnknownTask as error:
            raise ToolError(error.message) from None


def _note_request(call: Call) -> None:
    """Copy a tool's name and arguments before any hook changes them, in case it has a job."""
    params = call.request.params
    if call.request.method == "tools/call":
        # What is nested too deeply could not be stored either.
        with contextlib.suppress(TypeError):
            sent = drop_none(name=params.get("name"), arguments=params.get("arguments"))
            call.set_state(SentRequest, SentRequest(decode(encode(sent))))


def _begin_job(ctx: Context, job: Json, start: Callable[[], Any]) -> RunningTask:
    task = RunningTask.begin(ctx.call, owner_of(ctx.call.service))
    try:
        task.note_job(job)
        # First, so that a client that is refused a task knows that nothing was queued.
        task.store()
        start()
    except BaseException:
        task.abandon()
        raise
    return task


def _hand_over(ctx: Context, task: RunningTask) -> None:
    """Give the client the task's id: at once, or after `task_wait` if it has no tasks."""
    call = ctx.call
    if not has_tasks(ctx.revision, ctx.client_capabilities):
        task.detach_after(ctx.settings.task_wait)
        return
    if call.service.reactor.green and owner_of(call.service).store.is_shared:
        # Redis's client needs a deep stack, which this greenlet would keep for the task's life.
        in_background(task.detach).get()
    else:
        task.detach()
    # Over HTTP another greenlet writes the answer. Let it run now, as the handler may not.
    Event().wait(0.001)


def _as_a_result(task_id: str, record: Json) -> ToolResult:
    if record["status"] == "completed":
        return ToolResult.wrap(record["result"])
    if record["status"] == "failed":
        raise ToolError(f"The job has failed: {record['error']['message']}")
    if record["status"] == "cancelled":
        raise ToolError("The job was cancelled.")
    return ToolResult.wrap(records.still_running(task_id, record, is_error=False))
