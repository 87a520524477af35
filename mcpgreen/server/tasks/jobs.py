"""Tasks whose work is a *job* of another system, such as a queue's workers.

A job is described by JSON, which is stored with its task. That has the name of its `runner`, an
`id`, the time `sentAt`, and whatever else the runner needs.

The tool's call waits for the job. So the job's value or exception leaves the tool as any function's
would, and passes the same hooks, once, before it is stored. A process that stops leaves its jobs
as orphans. The next process to be asked about one repeats the call (`RunningTask.take_over`), and
the tool then only polls.
"""

from __future__ import annotations

import contextlib
import time
from typing import Any, Literal, NamedTuple, NoReturn, Protocol

from mcpgreen.errors import INTERNAL_ERROR, Cancelled, RpcError, ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.waiting import FOREVER, Event
from mcpgreen.server.context import Context
from mcpgreen.server.core.shutdown import shutting_down
from mcpgreen.server.tasks import taskdata
from mcpgreen.server.tasks.running import RunningTask

# A job that someone waits for is polled this often, or less once this part of its age is more.
_QUICK_SECONDS, _LATENESS = 0.03, 0.003
# All such jobs of a process share this many polls.
_QUICK_POLLS_A_SECOND = 200


class _WatchedJobs(set["JobPoller"]):
    """The pollers of one running server that are in a short pause."""


class JobStatus(NamedTuple):
    """What a runner knows of a job. Any change in it counts as a sign of life."""

    # A job that has raised an exception is "completed". One that was lost has "failed".
    state: Literal["working", "completed", "failed", "cancelled"]
    done: float | None = None
    total: float | None = None
    # For the client: its progress while it is "working", or why it has "failed".
    message: str | None = None
    # While it is "working", a hash of all that is known of it.
    fingerprint: int = 0
    # What it returned or raised, once it is "completed".
    value: Any = None
    error: BaseException | None = None


class JobRunner(Protocol):
    """Reaches one system's jobs. Its methods run in a call, and may wait or raise RpcError."""

    name: str

    def poll(self, job: Json) -> JobStatus:
        """Return how a job stands now."""

    def cancel(self, job: Json) -> None:
        """Keep a job from running, or from going on."""


class JobPoller:
    """Polls one job until it ends. Use it on the call's own greenlet or thread."""

    def __init__(self, ctx: Context, runner: JobRunner, job: Json) -> None:
        self._ctx = ctx
        self._runner = runner
        self._job = job
        # None for an inline call, which never becomes a task.
        self._task = ctx.call.get_state(RunningTask)
        self._last_status: JobStatus | None = None
        self._has_given_up = False
        # On the wall clock, since the silence may have begun in another process.
        self._last_change: float = job["sentAt"]
        if self._task is not None and ctx.call.is_repeat:
            self._last_change = self._task.data["updatedAt"]

    @property
    def _is_detached(self) -> bool:
        return self._task is not None and self._task.is_detached

    def result(self) -> Any:
        """Return what the job returns, or raise what it raises."""
        call = self._ctx.call
        try:
            status = self._poll_until_ended()
        except Cancelled:
            # Only a caller stops a job. One who cancelled its task has told the runner already.
            runner_knows = self._task and self._is_detached and "job" in self._task.data
            if not (runner_knows or self._has_given_up or call.service.scheduler.closing):
                with self._ctx.shield(), contextlib.suppress(RpcError):
                    self._runner.cancel(self._job)
            raise
        if status.error is not None:
            # The traceback is in the log of whatever ran the job, under this id.
            call.name = f"{call.name} (job {self._job['id']})"
            raise status.error
        if status.state == "failed":
            if self._is_detached:
                raise RpcError(INTERNAL_ERROR, str(status.message))
            raise ToolError(f"The job has failed: {status.message}")
        if status.state == "cancelled":
            if self._is_detached:
                self._give_up(None)
            raise ToolError("The job was cancelled.")
        return status.value

    def _poll_until_ended(self) -> JobStatus:
        call = self._ctx.call
        began = time.monotonic()
        while True:
            call.check()
            if self._is_detached and call.service.scheduler.closing:
                self._give_up(shutting_down())
            try:
                status = self._runner.poll(self._job)
            except RpcError:
                # A runner that cannot be reached does not make the job silent.
                pass
            else:
                if status.state != "working":
                    return status
                self._pass_on_progress(status)
                self._check_for_silence()
            self._pause(time.monotonic() - began)

    def _pause(self, age: float) -> None:
        """Wait between two polls. Only a job that someone is waiting for is polled often."""
        call = self._ctx.call
        # A detached task can afford long pauses, since any request about it cuts one short.
        longest = 5.0 if self._is_detached else 0.5
        watched = call.service.root.ensure_state(_WatchedJobs)
        if self._task is None or self._task.is_watched:
            watched.add(self)
            shared = len(watched) / _QUICK_POLLS_A_SECOND
            longest = min(longest, max(_QUICK_SECONDS, age * _LATENESS, shared))
        seconds = taskdata.poll_interval(age, shortest=0.02, longest=longest)
        try:
            if self._task is None:
                call.wait(Event(), seconds)
            else:
                self._task.pause(seconds)
        finally:
            watched.discard(self)

    def _pass_on_progress(self, status: JobStatus) -> None:
        task = self._task
        progress = (status.done, status.total, status.message)
        if self._last_status is None and task is not None:
            # After a take-over, the task may have had this very report from another process.
            has_changed = not taskdata.has_progress(task.data, *progress)
        else:
            has_changed = status != self._last_status
        self._last_status = status
        if has_changed:
            self._last_change = time.time()
            if status.done is not None:
                self._ctx.progress(status.done, status.total, status.message)
            elif task is not None:
                task.report_progress(*progress)

    def _check_for_silence(self) -> None:
        limit = self._ctx.settings.job_silence or FOREVER
        if time.time() > self._last_change + limit:
            message = (
                f"Nothing has been heard of the job for {limit:g} s. Its outcome is unknown, and "
                "it may still run."
            )
            # Not raised, since middleware that tries again after an error would queue another.
            self._give_up(RpcError(INTERNAL_ERROR, message))

    def _give_up(self, error: RpcError | None) -> NoReturn:
        """End the call with this error, or as cancelled, and leave the job as it is."""
        self._has_given_up = True
        self._ctx.call.stop(error)
        raise Cancelled
