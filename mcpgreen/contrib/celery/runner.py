"""Sends a task to Celery, reads its state from the result backend, and revokes it."""

from __future__ import annotations

import math
import time
import uuid
from collections.abc import Iterator
from typing import Any, Callable

from celery import states
from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend
from celery.exceptions import WorkerLostError
from kombu.exceptions import ContentDisallowed, DecodeError, EncodeError

from mcpgreen.contrib.celery.census import Census
from mcpgreen.errors import BUSY, ConfigError, RpcError, ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.threads import ThreadPool
from mcpgreen.runtime.waiting import Outcome
from mcpgreen.server.tasks.runners import Job, Runner
from mcpgreen.stores.store import Store

_THREADS = 4
_PATIENCE_SECONDS = 10.0
_LOST = "The Celery worker that had this task has stopped. Part of the work may have been done."
_SEE_THE_WORKER = (
    "A Celery job has raised an exception. For any such job, the place and the traceback are in "
    "the worker's log, under the job's id."
)
# The names under which tasks commonly give their progress to `update_state`.
_DONE = ("current", "done", "progress")
_MESSAGE = ("message", "description", "status")


class CeleryRunner(Runner):
    """Celery keeps connections for each thread, so it is used from a few threads of its own."""

    def __init__(self, app: Any) -> None:
        if not hasattr(app, "send_task"):
            raise ConfigError(f"Expected a Celery app, not {type(app).__name__}.")
        if isinstance(app.backend, (DisabledBackend, RPCBackend)):
            raise ConfigError(
                "Serving Celery tasks needs a result backend that any process can read, such as "
                "Redis or a database. Set result_backend; rpc:// will not do."
            )
        if app.conf.task_always_eager:
            raise ConfigError("With task_always_eager, no Celery worker would run the tasks.")
        try:
            # This connects to nothing, and imports what the broker needs.
            with app.connection_for_write() as connection:
                connection.get_transport_cls()
        except ImportError as error:
            raise ConfigError(
                f"Celery's broker needs the module {error.name}. Install Celery's extra for the "
                'broker, such as "celery[redis]".'
            ) from None
        self.name = f"celery:{app.main or ''}"
        self.app = app
        self._threads = ThreadPool(_THREADS, "mcpgreen-celery")
        self._census = Census(app, self.name)

    def closing(self) -> Iterator[None]:
        """As a lifespan, stop watching the workers at the end."""
        try:
            yield
        finally:
            self._census.stop()

    def new_job(self, task: Any, args: Any, kwargs: Json) -> Json:
        """Describe a job. Its id is not the MCP task's, since Celery shows it in many places."""
        options = {name: getattr(task, name, None) for name in ("queue", "routing_key", "exchange")}
        chosen = {name: value for name, value in options.items() if value is not None}
        queue = self.app.amqp.router.route(chosen, task.name, args, kwargs, task).get("queue")
        job = {"runner": self.name, "id": str(uuid.uuid4()), "sentAt": time.time()}
        return {**job, "queue": getattr(queue, "name", None)}

    def start(self, job: Json, task: Any, args: Any, kwargs: Json, store: Store) -> None:
        """Put a job on the queue."""
        self._census.watch(store, job["queue"])

        options = {"task_id": job["id"], "retry": False}
        if self.app.conf.task_protocol == 1:
            options["ignore_result"] = False
        else:
            # The worker is to store the result, but we are not to subscribe to it, which would
            # fill a connection that nobody reads.
            options.update(ignore_result=True, headers={"ignore_result": False})

        def send(connection: Any) -> None:
            # Sent once: a second try after a lost answer could queue it twice.
            task.apply_async(args, kwargs, connection=connection, **options)

        try:
            self._with_the_broker(send)
        except RpcError:
            self._census.revoke(store, job["id"])
            raise ToolError(
                "Celery cannot be reached. The job has most likely not been queued."
            ) from None

    def look_at(self, job: Json, store: Store) -> Job:
        # Asked first, since a job that has just ended is with no worker either.
        is_lost = self._census.lacks(store, job)
        meta = self._run(lambda: self._meta_of(job["id"]))
        state, value = meta["status"], meta.get("result")
        if state == states.SUCCESS:
            return Job("completed", value=value)
        if state == states.REVOKED:
            return Job("cancelled")
        if state == states.FAILURE and not isinstance(value, WorkerLostError):
            report_once(_SEE_THE_WORKER)
            error = value if isinstance(value, Exception) else RuntimeError("The task has failed.")
            return Job("completed", error=error)
        if state in (states.FAILURE, states.IGNORED, states.REJECTED) or is_lost(state):
            self._census.revoke(store, job["id"])
            return Job("failed", value=_LOST)
        return Job("working", _progress(state, value))

    def cancel(self, job: Json, store: Store) -> None:
        self._census.revoke(store, job["id"])
        self._with_the_broker(lambda to: self.app.control.revoke(job["id"], connection=to))

    def _meta_of(self, job_id: str) -> Any:
        try:
            return self.app.backend.get_task_meta(job_id, cache=False)
        except (ValueError, KeyError, DecodeError, ContentDisallowed) as error:
            # As after `update_state(state="FAILURE")` with no exception. Asking again is no use.
            return {"status": states.FAILURE, "result": RuntimeError(f"Unreadable: {error!r}")}

    def _with_the_broker(self, job: Callable[[Any], Any]) -> None:
        """Do `job` on a new connection. Celery's pooled ones may be stale, and retry for long."""

        def run() -> None:
            with self.app.connection_for_write() as connection:
                job(connection.ensure_connection(max_retries=0))

        self._run(run)

    def _run(self, job: Callable[[], Any]) -> Any:
        """Wait a while for `job`, and raise RpcError if Celery cannot do it."""
        outcome: Outcome[Any] = Outcome()
        deadline = time.monotonic() + _PATIENCE_SECONDS

        def run() -> None:
            if time.monotonic() < deadline:
                outcome.capture(job)

        self._threads.submit(run)
        if outcome.ready.wait(_PATIENCE_SECONDS) and outcome.error is None:
            return outcome.value
        if isinstance(outcome.error, EncodeError):
            raise ToolError("Celery's serializer cannot carry these arguments.")
        # Its message may hold the broker's password.
        cause = type(outcome.error).__name__ if outcome.error else "no answer"
        report_once(f"Celery's broker or result backend cannot be used: {cause}.")
        raise RpcError(BUSY, "Celery cannot be reached. Try again later.")


def _progress(state: str, meta: Any) -> tuple[Any, Any, Any]:
    """Return how much is done, the total and a message, each of which may be None."""
    words = {states.PENDING: None, states.STARTED: "Started", states.RETRY: "Waiting to try again"}
    if state in words:
        return None, None, words[state]
    fields = meta if isinstance(meta, dict) else {}
    done = next(filter(_is_a_number, map(fields.get, _DONE)), None)
    total = fields["total"] if _is_a_number(fields.get("total")) else None
    message = next((each for each in map(fields.get, _MESSAGE) if isinstance(each, str)), "")
    if not message and done is None:
        # The name of the task's own state is then all that there is to tell.
        return None, total, str(state)
    return done, total, message[:1000] or None


def _is_a_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)
