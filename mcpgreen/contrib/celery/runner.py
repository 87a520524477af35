"""Sends a task to Celery, reads its state from the result backend, and revokes it."""

from __future__ import annotations

import contextlib
import math
import time
import uuid
from collections.abc import Iterator
from typing import Any, Callable

from celery import states
from celery.app.task import Context as TaskRequest
from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend
from celery.exceptions import WorkerLostError
from kombu.exceptions import ContentDisallowed, DecodeError, EncodeError

from mcpgreen.errors import BUSY, ConfigError, RpcError, ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.scope import wait_safely
from mcpgreen.runtime.threads import ThreadPool
from mcpgreen.runtime.waiting import Event, Outcome
from mcpgreen.server.tasks.runners import Job, Runner

_THREADS = 4
_PATIENCE_SECONDS = 10.0
_JOIN_SECONDS = 2.0
_LOST = "The Celery worker that had this task has stopped. Part of the work may have been done."
_IGNORED = "The task has marked itself as ignored, and has no result."
_UNREADABLE = "Celery's record of the job cannot be read"
_SEE_THE_WORKER = (
    "A Celery job has raised an exception. For any such job, the place and the traceback are in "
    "the worker's log, under the job's id."
)
# The names under which tasks commonly give their progress to `update_state`.
_DONE = ("current", "done", "progress")
_MESSAGE = ("message", "description", "status")


class CeleryRunner(Runner):
    """Knows of a job only what its result backend says. No worker is asked."""

    def __init__(self, app: Any) -> None:
        if not hasattr(app, "send_task"):
            raise ConfigError(f"Expected a Celery app, not {type(app).__name__}.")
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
        self._broker, self._backend = _Threads("broker"), _Threads("result backend")

    def check(self, task: Any) -> None:
        """Raise ConfigError if Celery would store no result of this task for us to read."""
        backend = task.backend
        is_readable = hasattr(backend, "get_task_meta")
        if not is_readable or isinstance(backend, (DisabledBackend, RPCBackend)):
            raise ConfigError(
                f"Serving the task {task.name} needs a result backend that any process can read, "
                "such as Redis or a database. Set result_backend; rpc:// will not do."
            )
        if task.ignore_result and not can_ask_for_result(task):
            raise ConfigError(
                f"The task {task.name} has ignore_result, so its end might never be seen. Set "
                "ignore_result=False on it, or upgrade Celery."
            )

    def closing(self) -> Iterator[None]:
        """As a lifespan, wait at the end for the threads that use Celery."""
        try:
            yield
        finally:
            self._broker.join()
            self._backend.join()

    def new_job(self, task: Any) -> Json:
        """Describe a job. Its id is not the MCP task's, since Celery shows it in many places."""
        return {
            "runner": self.name,
            "id": str(uuid.uuid4()),
            "task": task.name,
            "sentAt": time.time(),
            # An earlier release that shares the store fails without it.
            "queue": None,
        }

    def start(self, job: Json, task: Any, args: Any, kwargs: Json) -> None:
        """Put a job on the queue."""
        options = {"task_id": job["id"], "retry": False}
        if self.app.conf.task_protocol == 1:
            options["ignore_result"] = False
        else:
            # The worker is to store the result, but we are not to subscribe to it, which would
            # fill a connection that nobody reads.
            options.update(ignore_result=True, headers={"ignore_result": False})
        may_be_sent, deadline = Event(), time.monotonic() + _PATIENCE_SECONDS

        def send(connection: Any) -> None:
            # In this order, so that nothing is sent after the caller was told that nothing was.
            may_be_sent.set()
            if time.monotonic() >= deadline:
                raise TimeoutError
            # Sent once: a second try after a lost answer could queue it twice.
            task.apply_async(args, kwargs, connection=connection, **options)

        try:
            self._with_the_broker(send)
        except RpcError:
            if may_be_sent.is_set:
                raise ToolError(
                    "Celery has not confirmed the job. It may have been queued, and may still run."
                ) from None
            raise ToolError("Celery cannot be reached. The job has not been queued.") from None

    def look_at(self, job: Json) -> Job:
        return self._backend.run(lambda: self._read(job), wait_safely)  # type: ignore[no-any-return]

    def cancel(self, job: Json) -> None:
        self._with_the_broker(lambda to: self.app.control.revoke(job["id"], connection=to))

    def _read(self, job: Json) -> Job:
        # A task may have a backend of its own. A record of an earlier release names no task.
        backend = self.app.tasks.get(job.get("task"), self.app).backend
        try:
            meta = _meta_of(backend, job["id"])
        except (DecodeError, ContentDisallowed) as cause:
            report_once(f"{_UNREADABLE}: {type(cause).__name__}. See result_accept_content.")
            return Job("working", (None, None, _UNREADABLE))
        state, value = meta["status"], meta.get("result")
        if state == states.SUCCESS:
            return Job("completed", value=value)
        if state == states.REVOKED:
            return Job("cancelled")
        if state == states.IGNORED:
            return Job("failed", value=_IGNORED)
        if state != states.FAILURE:
            return Job("working", _progress(state, value), hash((state, repr(value))))
        if isinstance(value, WorkerLostError):
            return Job("failed", value=_LOST)
        report_once(_SEE_THE_WORKER)
        error = value if isinstance(value, Exception) else RuntimeError("The task has failed.")
        return Job("completed", error=error)

    def _with_the_broker(self, job: Callable[[Any], Any]) -> None:
        """Do `job` on a new connection. Celery's pooled ones may be stale, and retry for long."""

        def run() -> None:
            with self.app.connection_for_write() as connection:
                job(connection.ensure_connection(max_retries=0))

        self._broker.run(run, Event.wait)


class _Threads:
    """Celery keeps connections for each thread, so it is used from a few threads of its own."""

    def __init__(self, peer: str) -> None:
        self._peer = peer
        self._pool = ThreadPool(_THREADS, "mcpgreen-celery")
        # Whether every thread is held by a peer that does not answer. It bounds the backlog.
        self._is_stuck = False

    def run(self, job: Callable[[], Any], wait: Callable[[Event, float], bool]) -> Any:
        """Wait a while for `job`, and raise RpcError if Celery cannot do it."""
        outcome: Outcome[Any] = Outcome()
        has_begun, deadline = Event(), time.monotonic() + _PATIENCE_SECONDS

        def run() -> None:
            has_begun.set()
            if time.monotonic() < deadline:
                outcome.capture(job)

        if not self._is_stuck:
            self._pool.submit(run)
            if wait(outcome.ready, _PATIENCE_SECONDS) and outcome.error is None:
                return outcome.value
            if not has_begun.is_set:
                self._is_stuck = True
                has_begun.when_set(lambda: setattr(self, "_is_stuck", False))
        if isinstance(outcome.error, EncodeError):
            raise ToolError("Celery's serializer cannot carry these arguments.")
        # Its message may hold the broker's password.
        cause = type(outcome.error).__name__ if outcome.error else "no answer"
        report_once(f"Celery's {self._peer} cannot be used: {cause}.")
        raise RpcError(BUSY, "Celery cannot be reached. Try again later.")

    def join(self) -> None:
        """End the threads. A later `run` starts others."""
        pool, self._pool = self._pool, ThreadPool(_THREADS, "mcpgreen-celery")
        pool.join(_JOIN_SECONDS)


def can_ask_for_result(task: Any) -> bool:
    """Whether a message can have a result stored despite `ignore_result`, even after a retry."""
    if task.app.conf.task_protocol == 1:
        return False
    request = TaskRequest(args=(), kwargs={}, ignore_result=False)
    return task.signature_from_request(request).options.get("ignore_result") is False


def _meta_of(backend: Any, job_id: str) -> Any:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return backend.get_task_meta(job_id, cache=False)
    # After `update_state(state="RETRY")` or "FAILURE", what Celery takes for an exception is none.
    # A copy that leaves it as it is can still read the state. `copy.copy` would connect anew.
    lenient = object.__new__(type(backend))
    vars(lenient).update(vars(backend), exception_to_python=lambda value: value)
    return lenient.get_task_meta(job_id, cache=False)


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
