"""A task as the store holds it, and as a client sees it. docs/redis-format.md lists its fields."""

from __future__ import annotations

import secrets
import time
from datetime import datetime, timezone
from typing import Any

from mcpgreen.errors import INTERNAL_ERROR
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import drop_none
from mcpgreen.protocol.tasks import ENDED, META_PROGRESS, META_TASK
from mcpgreen.server.auth.access import AccessChecks
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.callerkeys import hashed
from mcpgreen.server.features.toolcall import tool_name_of
from mcpgreen.server.store import ExpiringValue

# How long a task that nobody writes to is kept, beyond `task_ttl`. Its owner writes each hour.
_UNTOUCHED_SECONDS = 7 * 24 * 3600.0
_WHILE_WORKING = ("statusMessage", "progress", "inputRequests", "inputResponses", "request")
_POLL_SECONDS = (0.05, 2.0)
OWNER_SILENT = (
    "The process that ran this task has stopped answering. The outcome is unknown: all or part of "
    "the work may have been done, and it may still run."
)
OWNER_STOPPED = "The process that ran this task has stopped. Part of the work may have been done."


def new_id() -> str:
    """Make an id that cannot be guessed."""
    return secrets.token_hex(16)


def key_of(task_id: str) -> str:
    """Return where the store has a task."""
    return f"task:{task_id}"


def new_record(call: Call, node: str) -> Json:
    """Describe a task that a call is about to become."""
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


def has_ended(record: Json) -> bool:
    """Whether a task has its last status."""
    return record["status"] in ENDED


def ended(record: Json, status: str, **outcome: Any) -> Json:
    """Return the task with this final status, unless it has already ended."""
    if has_ended(record):
        return record
    rest = {name: value for name, value in record.items() if name not in _WHILE_WORKING}
    return {**rest, "status": status, "updatedAt": time.time(), **outcome}


def failed(record: Json, message: str, code: int = INTERNAL_ERROR, data: Any = None) -> Json:
    """Return a task that has failed."""
    error = drop_none(code=code, message=message, data=data)
    return ended(record, "failed", error=error, statusMessage=message)


def with_progress(record: Json, done: Any, total: Any, message: str | None) -> Json:
    """Return a task that has reported progress."""
    numbers = None if done is None else f"{done:g}" if total is None else f"{done:g} of {total:g}"
    rest = {name: value for name, value in record.items() if name != "progress"}
    progress = None if done is None else drop_none(progress=done, total=total, message=message)
    words = message or numbers
    return {**rest, **drop_none(progress=progress, statusMessage=words), "updatedAt": time.time()}


def has_progress(record: Json, done: Any, total: Any, message: str | None) -> bool:
    """Whether a task already says all that this report does."""
    reported = with_progress(record, done, total, message)
    return all(reported.get(name) == record.get(name) for name in ("progress", "statusMessage"))


def kept(record: Json, ttl: float) -> ExpiringValue:
    """Say how long to keep a task."""
    if has_ended(record):
        return ExpiringValue(record, ttl)
    return ExpiringValue(record, ttl + _UNTOUCHED_SECONDS, is_in_use=True)


def open_questions(record: Json) -> Json:
    """Return the questions that have no answer yet."""
    answered = record.get("inputResponses", {})
    return {k: v for k, v in record.get("inputRequests", {}).items() if k not in answered}


def on_the_wire(task_id: str, record: Json, ttl: float) -> Json:
    """Return a task as `tasks/get` gives it."""
    questions, result = open_questions(record), record.get("result")
    age = (record["updatedAt"] if has_ended(record) else time.time()) - record["createdAt"]
    least, most = _POLL_SECONDS
    return drop_none(
        taskId=task_id,
        status="input_required" if questions else record["status"],
        statusMessage=record.get("statusMessage"),
        createdAt=_timestamp(record["createdAt"]),
        lastUpdatedAt=_timestamp(record["updatedAt"]),
        ttlMs=int((max(age, 0) + ttl) * 1000),
        # A young task may well be a short one.
        pollIntervalMs=int(min(max(age / 5, least), most) * 1000),
        inputRequests=questions or None,
        result=result and {**result, "resultType": "complete"},
        error=record.get("error"),
        _meta={META_PROGRESS: record["progress"]} if "progress" in record else None,
    )


def still_running(task_id: str, record: Json, is_error: bool) -> Json:
    """Return the result that tells a model, whose host has no tasks, how to go on."""
    news = f" ({record['statusMessage']})" if "statusMessage" in record else ""
    text = (
        f"The job is still running{news}. It has not failed, so do not start it again. To get its "
        f'result, call wait_for_task with task_id "{task_id}". To stop it, call cancel_task.'
    )
    content = [{"type": "text", "text": text}]
    return drop_none(content=content, isError=is_error or None, _meta={META_TASK: task_id})


def _timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
