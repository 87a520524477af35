"""A task's data: the JSON that the store holds, whose fields docs/redis-format.md lists.

No function changes the dict that it is given, so other threads may read one without a lock.
"""

from __future__ import annotations

import time
from datetime import datetime, timezone
from typing import Any

from mcpgreen.errors import INTERNAL_ERROR
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import drop_none
from mcpgreen.protocol.tasks import ENDED, META_HOLD, META_PROGRESS, META_TASK
from mcpgreen.runtime.callerkeys import hashed
from mcpgreen.server.auth.access import AccessChecks
from mcpgreen.server.core.call import Call
from mcpgreen.server.features.toolcall import tool_name_of

LONGEST_POLL_SECONDS = 2.0
_WHILE_WORKING = ("statusMessage", "progress", "inputRequests", "inputResponses", "request")
# Other processes recognise this text in the store, so it must not change.
NODE_SILENT = (
    "The process that ran this task has stopped answering. The outcome is unknown: all or part of "
    "the work may have been done, and it may still run."
)
NODE_STOPPED = "The process that ran this task has stopped. Part of the work may have been done."


def for_call(call: Call, node: str) -> Json:
    """Return the data of the task that a call is about to become."""
    now = time.time()
    return drop_none(
        status="working",
        tool=tool_name_of(call),
        # An identity may be a token, as a REST framework `Token`'s is.
        caller=hashed(call.request.identity),
        guarded=True if call.get_state(AccessChecks) else None,
        createdAt=now,
        updatedAt=now,
        node=node,
    )


def has_ended(task: Json) -> bool:
    """Whether a task has its final status."""
    return task["status"] in ENDED


def ended(task: Json, status: str, **outcome: object) -> Json:
    """Return the task with this final status, unless it has already ended."""
    if has_ended(task):
        return task
    lasting = {name: value for name, value in task.items() if name not in _WHILE_WORKING}
    return {**lasting, "status": status, "updatedAt": time.time(), **outcome}


def failed(task: Json, message: str, code: int = INTERNAL_ERROR, data: Any = None) -> Json:
    """Return the task as failed with this JSON-RPC error, unless it has already ended."""
    error = drop_none(code=code, message=message, data=data)
    return ended(task, "failed", error=error, statusMessage=message)


def with_progress(task: Json, done: float | None, total: float | None, message: str | None) -> Json:
    """Return the task with a new report of progress. A report with no `done` has only words."""
    updated = {**task, "updatedAt": time.time()}
    if done is None:
        updated.pop("progress", None)
    else:
        updated["progress"] = drop_none(progress=done, total=total, message=message)
        updated["statusMessage"] = f"{done:g}" if total is None else f"{done:g} of {total:g}"
    if message:
        updated["statusMessage"] = message
    return updated


def has_progress(task: Json, done: float | None, total: float | None, message: str | None) -> bool:
    """Whether a task already says all that this report of progress does."""
    reported = with_progress(task, done, total, message)
    return all(reported.get(name) == task.get(name) for name in ("progress", "statusMessage"))


def open_questions(task: Json) -> Json:
    """Return a task's questions that have no answer yet, by key."""
    answered = task.get("inputResponses", {})
    return {k: v for k, v in task.get("inputRequests", {}).items() if k not in answered}


def has_news(task: Json) -> bool:
    """Whether a task has ended or is asking, so that its client should not wait to hear of it."""
    return has_ended(task) or bool(open_questions(task))


def poll_interval(age: float, shortest: float, longest: float) -> float:
    """Return the seconds until work of this age is next polled. Young work may well be short."""
    return min(max(age / 5, shortest), longest)


def to_wire(task_id: str, task: Json, ttl: float) -> Json:
    """Return a task as `tasks/get` gives it."""
    questions = open_questions(task)
    result = task.get("result")
    age = (task["updatedAt"] if has_ended(task) else time.time()) - task["createdAt"]
    meta: Json = {META_HOLD: True}
    if "progress" in task:
        meta[META_PROGRESS] = task["progress"]
    return drop_none(
        taskId=task_id,
        status="input_required" if questions else task["status"],
        statusMessage=task.get("statusMessage"),
        createdAt=_timestamp(task["createdAt"]),
        lastUpdatedAt=_timestamp(task["updatedAt"]),
        ttlMs=int((max(age, 0) + ttl) * 1000),
        pollIntervalMs=int(poll_interval(age, shortest=0.05, longest=LONGEST_POLL_SECONDS) * 1000),
        inputRequests=questions or None,
        result=result and {**result, "resultType": "complete"},
        error=task.get("error"),
        _meta=None if has_ended(task) else meta,
    )


def still_running_result(task_id: str, task: Json, is_error: bool) -> Json:
    """Return the tool result that tells a model, whose host has no tasks, how to go on."""
    status = f" ({task['statusMessage']})" if "statusMessage" in task else ""
    text = (
        f"The job is still running{status}. It has not failed, so do not start it again. To get "
        f'its result, call wait_for_task with task_id "{task_id}". To stop it, call cancel_task.'
    )
    content = [{"type": "text", "text": text}]
    return drop_none(content=content, isError=is_error or None, _meta={META_TASK: task_id})


def _timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
