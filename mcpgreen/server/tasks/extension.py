"""The tasks extension as clients and tools meet it.

`Tasks` has the `tasks/*` methods, and the two ways in which a call becomes a task: `adopt` and
`delegate`. `TaskTools` offers the same as tools, for hosts that lack the extension.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, Callable

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.protocol.messages import drop_none, parameter
from mcpgreen.protocol.results import ToolResult
from mcpgreen.protocol.tasks import (
    CANCEL_TOOL,
    MAX_HOLD_SECONDS,
    META_HOLD,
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
from mcpgreen.server.tasks import taskdata
from mcpgreen.server.tasks.jobs import JobPoller, JobRunner
from mcpgreen.server.tasks.manager import task_manager
from mcpgreen.server.tasks.running import OriginalRequest, RunningTask
from mcpgreen.server.tasks.stored import StoredTask, UnknownTask

TaskId = Annotated[str, "The id that the job's own tool gave."]


class Tasks(Extension):
    """A server has this once a tool may be a task, or another process may have made one."""

    identifier = TASKS
    is_declared = False

    def __init__(self) -> None:
        self.methods = {
            "tasks/get": JsonHandler(self._get),
            "tasks/update": JsonHandler(self._update),
            "tasks/cancel": JsonHandler(self._cancel),
        }
        self.runners: dict[str, JobRunner] = {}
        self.tools = TaskTools(self.runners)

    def declare(self, capabilities: Json) -> None:
        if self.is_declared:
            super().declare(capabilities)

    def add_runners(self, runners: Iterable[JobRunner], registry: Registry) -> None:
        """Let the tools of a server hand their work to these runners."""
        for runner in runners:
            if not self.runners:
                registry.before_call.append(_copy_request)
            self.runners[runner.name] = runner

    def adopt(self, ctx: Context) -> None:
        """Make a running call a task, unless it is one."""
        if ctx.call.get_state(RunningTask) is None:
            _give_client_the_id(ctx, RunningTask.begin(ctx.call, task_manager(ctx.call.service)))
            ctx.call.check()

    def delegate(
        self, ctx: Context, prepare: Callable[[], tuple[Json, Callable[[], object]]]
    ) -> Any:
        """Make a call a task, whose work is a job of one of the `runners`, and return its result.

        `prepare()` returns the job, and a function that queues it. The client is given the task's
        id only after that. A call that takes over a job from another process prepares nothing.
        """
        task = ctx.call.get_state(RunningTask)
        if task is not None and ctx.call.is_repeat:
            job = task.data["job"]
            task.set_job(job)
        else:
            job, enqueue = prepare()
            _start_job(ctx, job, enqueue)
        return JobPoller(ctx, self.runners[job["runner"]], job).result()

    def _find(self, params: Json, ctx: Context, hold: float = 0) -> StoredTask:
        if not ctx.revision.stateless:
            raise method_not_found(ctx.method)
        require_tasks(ctx.revision, ctx.client_capabilities)
        return StoredTask(parameter(params, "taskId", str), ctx, self.runners, hold)

    def _get(self, params: Json, ctx: Context) -> Json:
        asked = ctx.meta.get(META_HOLD)
        hold_ms = min(asked, MAX_HOLD_SECONDS * 1000) if type(asked) is int else 0
        task = self._find(params, ctx, max(hold_ms, 0) / 1000)
        task.check_process()
        return taskdata.to_wire(task.id, task.data, ctx.settings.task_ttl)

    def _update(self, params: Json, ctx: Context) -> Json:
        self._find(params, ctx).answer(parameter(params, "inputResponses", dict, {}))
        return {}

    def _cancel(self, params: Json, ctx: Context) -> Json:
        self._find(params, ctx).cancel()
        return {}


class TaskTools(Source):
    """`wait_for_task` and `cancel_task`. They can be called even where they are not listed."""

    is_listed = False

    def __init__(self, runners: Mapping[str, JobRunner]) -> None:
        self._runners = runners
        meta = {META_TASK_TOOL: True}
        self._tools = {
            WAIT_TOOL: Tool(
                self.wait_for_task,
                annotations={"readOnlyHint": True},
                max_result_bytes=0,
                meta=meta,
            ),
            CANCEL_TOOL: Tool(self.cancel_task, meta=meta),
        }
        for tool in self._tools.values():
            tool.pinned = True
            tool.in_frameworks = False
            tool.output_schema = None
            # The job was counted when it began, and it must always be possible to stop it.
            tool.counts_for_rates = False

    @property
    def kinds(self) -> Collection[str]:  # type: ignore[override]
        return ("tools",) if self.is_listed else ()

    def entries(self, kind: str, ctx: Context) -> Iterable[Entry]:
        if ctx.is_mounted:
            # The server that mounts this one has its own.
            return []
        return [tool for name, tool in self._tools.items() if name not in ctx.server.tools]

    def fallback(self, kind: str, key: str, ctx: Context) -> Entry | None:
        return self._tools.get(key) if kind == "tools" and not ctx.is_mounted else None

    def __str__(self) -> str:
        return "the tasks extension"

    def wait_for_task(self, task_id: TaskId, ctx: Context) -> Any:
        """Wait for a job that another tool said is still running, and give its result.

        If the job takes longer still, this says so. Call it again until it gives the result.
        """
        task = self._find(task_id, ctx)
        while asked := task.wait(ctx.settings.task_wait):
            questions = {key: Question(q["method"], q["params"], dict) for key, q in asked.items()}
            task.answer(ctx.ask(questions))
        if task.data["status"] == "completed":
            return ToolResult.wrap(task.data["result"])
        if task.data["status"] == "failed":
            raise ToolError(f"The job has failed: {task.data['error']['message']}")
        if task.data["status"] == "cancelled":
            raise ToolError("The job was cancelled.")
        return ToolResult.wrap(taskdata.still_running_result(task_id, task.data, is_error=False))

    def cancel_task(self, task_id: TaskId, ctx: Context) -> str:
        """Stop a job that another tool said is still running. What it has done stays done."""
        task = self._find(task_id, ctx)
        task.cancel()
        if task.data["status"] == "cancelled":
            return "The job is cancelled."
        return "The job had already ended. Call wait_for_task to see how."

    def _find(self, task_id: str, ctx: Context) -> StoredTask:
        try:
            return StoredTask(task_id.strip(), ctx, self._runners)
        except UnknownTask as error:
            raise ToolError(error.message) from None


def _copy_request(call: Call) -> None:
    """Copy a tool's name and arguments before any hook changes them, in case it has a job."""
    params = call.request.params
    if call.request.method == "tools/call":
        # What is nested too deeply could not be stored either.
        with contextlib.suppress(TypeError):
            original = drop_none(name=params.get("name"), arguments=params.get("arguments"))
            call.set_state(OriginalRequest, OriginalRequest(decode(encode(original))))


def _start_job(ctx: Context, job: Json, enqueue: Callable[[], object]) -> None:
    """Queue a job, and make the call its task, unless the call is inline."""
    call = ctx.call
    if ctx.is_remote:
        # This marks the task as guarded, so each request about it checks the caller again.
        call.ensure_state(AccessChecks)
    call.check()
    task = call.get_state(RunningTask)
    if task is not None:
        task.set_job(job)
        enqueue()
    elif call.is_inline:
        enqueue()
    else:
        task = RunningTask.begin(call, task_manager(call.service))
        try:
            task.set_job(job)
            # First, so that a client that is refused a task knows that nothing was queued.
            task.insert()
            enqueue()
        except BaseException:
            task.abandon()
            raise
        _give_client_the_id(ctx, task)


def _give_client_the_id(ctx: Context, task: RunningTask) -> None:
    """Detach a task: at once, or after `task_wait` if the client has no tasks."""
    if not has_tasks(ctx.revision, ctx.client_capabilities):
        task.detach_after(ctx.settings.task_wait)
        return
    service = ctx.call.service
    if service.reactor.is_cooperative and task_manager(service).store.is_shared:
        # Redis's client needs a deep stack, which this greenlet would keep for the task's life.
        in_background(task.detach).get()
    else:
        task.detach()
    # The hub, or another greenlet or thread, may be the one to write the response. Let it run now,
    # as the handler may not.
    caller = ctx.call.request.caller
    if service.reactor.is_cooperative:
        Event().wait_once(0)
    elif caller is not None and caller.is_http:
        Event().wait(0.001)
