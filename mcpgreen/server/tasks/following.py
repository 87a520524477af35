"""Waits, inside a tool's call, for a job that another system runs.

The job's value or exception leaves the tool as any function's would, so it passes the same hooks,
once, before it is stored. A process that stops lets go of its jobs. The next process to be asked
about one makes the same call again (`RunningTask.take_over`), in which the tool queues nothing.
"""

from __future__ import annotations

import contextlib
import time
from time import monotonic
from typing import Any, NoReturn

from mcpgreen.errors import INTERNAL_ERROR, Cancelled, RpcError, ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.waiting import FOREVER, Event
from mcpgreen.server.context import Context
from mcpgreen.server.core.shutdown import shutting_down
from mcpgreen.server.tasks import records
from mcpgreen.server.tasks.runners import Job, Runner
from mcpgreen.server.tasks.running import RunningTask

_LEAST_PAUSE_SECONDS = 0.02
# The most between two looks. A request about a task has its job looked at at once.
_PAUSE_FOR_A_CALL_SECONDS, _PAUSE_FOR_A_TASK_SECONDS = 0.5, 5.0


class Follower:
    """Follows one job. Make it on the call's own greenlet or thread."""

    def __init__(self, ctx: Context, runner: Runner, job: Json) -> None:
        self._ctx, self._call, self._runner, self._job = ctx, ctx.call, runner, job
        self._task = ctx.call.get_state(RunningTask)
        self._began = monotonic()
        self._last_seen: Job | None = None
        self._has_given_up = False
        # On the wall clock, since the silence may have begun in another process.
        self._heard_at: float = job["sentAt"]
        if self._task is not None and self._call.is_repeat:
            self._heard_at = self._task.record["updatedAt"]

    @property
    def _is_a_task(self) -> bool:
        return self._task is not None and self._task.is_detached

    def result(self) -> Any:
        """Return what the job returns, or raise what it raises."""
        call = self._call
        try:
            job = self._wait_for_its_end()
        except Cancelled:
            # Only a caller stops a job. One who found it in the task has told the runner already.
            was_found = self._task and self._task.is_detached and "job" in self._task.record
            if not (was_found or self._has_given_up or call.service.scheduler.closing):
                with self._ctx.shield(), contextlib.suppress(RpcError):
                    self._runner.cancel(self._job)
            raise
        if job.error is not None:
            # The traceback is in the log of whatever ran the job, under this id.
            call.name = f"{call.name} (job {self._job['id']})"
            raise job.error
        if job.status == "failed":
            raise self._failure(job.value)
        if job.status == "cancelled":
            if self._is_a_task:
                self._stop(None)
            raise ToolError("The job was cancelled.")
        return job.value

    def _wait_for_its_end(self) -> Job:
        call = self._call
        while True:
            call.check()
            if self._is_a_task and call.service.scheduler.closing:
                self._stop(shutting_down())
            try:
                job = self._runner.look_at(self._job)
            except RpcError:
                # A runner that cannot be reached says nothing of the job, not even silence.
                self._pause()
                continue
            if job.status != "working":
                return job
            self._note(job)
            self._pause()

    def _note(self, job: Job) -> None:
        """Pass on the news of a job that is working, or give up on one that has none."""
        task = self._task
        if self._last_seen is not None:
            is_news = job != self._last_seen
        else:
            is_news = task is None or not records.has_progress(task.record, *job.progress)
        self._last_seen = job
        if is_news:
            self._heard_at = time.time()
            done, total, message = job.progress
            if done is not None:
                self._ctx.progress(done, total, message)
            elif task is not None:
                task.report_progress(None, total, message)
        limit = self._ctx.settings.job_silence or FOREVER
        if time.time() > self._heard_at + limit:
            words = (
                f"Nothing has been heard of the job for {limit:g} s. Its outcome is unknown, and "
                "it may still run."
            )
            # Not raised, since middleware that tries again after an error would queue another.
            self._stop(RpcError(INTERNAL_ERROR, words))

    def _pause(self) -> None:
        most = _PAUSE_FOR_A_TASK_SECONDS if self._is_a_task else _PAUSE_FOR_A_CALL_SECONDS
        seconds = min(max((monotonic() - self._began) / 5, _LEAST_PAUSE_SECONDS), most)
        if self._task is None:
            self._call.wait(Event(), seconds)
        else:
            self._task.pause(seconds)

    def _failure(self, words: str) -> Exception:
        if self._is_a_task:
            return RpcError(INTERNAL_ERROR, words)
        return ToolError(f"The job has failed: {words}")

    def _stop(self, error: RpcError | None) -> NoReturn:
        self._has_given_up = True
        self._call.stop(error)
        raise Cancelled
