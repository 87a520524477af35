"""The CeleryRunner: queues a job, reads its state from the result backend, and revokes it.

Here a `task` is Celery's: the function. A `job` is one run of it.
"""

from __future__ import annotations

import contextlib
import math
import time
import uuid
import weakref
from collections.abc import Iterator
from typing import Any, Callable, TypeVar

from celery import states
from celery.app.task import Context as TaskRequest
from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend
from celery.exceptions import SecurityError, WorkerLostError
from kombu.exceptions import ContentDisallowed, DecodeError, EncodeError

from mcpgreen.contrib.celery.django_results import with_working_connections
from mcpgreen.errors import BUSY, ConfigError, RpcError, ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.scope import wait_safely
from mcpgreen.runtime.threadpool import ThreadPool
from mcpgreen.runtime.waiting import Event, Outcome
from mcpgreen.server.tasks.jobs import JobRunner, JobStatus

T = TypeVar("T")

_THREADS = 4
_TIMEOUT_SECONDS = 10.0
_JOIN_SECONDS = 2.0
_LOST = "The Celery worker that had this task has stopped. Part of the work may have been done."
_IGNORED = "The task has marked itself as ignored, and has no result."
_UNREADABLE = "Celery's record of the job cannot be read"
_SEE_THE_WORKER = (
    "A Celery job has raised an exception. For any such job, the place and the traceback are in "
    "the worker's log, under the job's id."
)
# The names under which tasks commonly give their progress to `update_state`.
_DONE_FIELDS = ("current", "done", "progress")
_MESSAGE_FIELDS = ("message", "description", "status")
_STATE_MESSAGES = {
    # `update_state` takes a `meta` alone.
    None: None,
    states.PENDING: None,
    states.STARTED: "Started",
    states.RETRY: "Waiting to try again",
}


class CeleryRunner(JobRunner):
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
        self._broker = _Executor("broker")
        self._backend = _Executor("result backend")

    def check_task(self, task: Any) -> None:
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

    def new_job(self, task: Any) -> Json:
        """Describe a job. Its id is not the MCP task's, since Celery shows it in many places."""
        return {
            "runner": self.name,
            "id": str(uuid.uuid4()),
            "task": task.name,
            "sentAt": time.time(),
            # The stored format has it, and the last release fails without it.
            "queue": None,
        }

    def enqueue(self, job: Json, task: Any, args: Any, kwargs: Json) -> None:
        """Put a job on the queue. Raises ToolError, which says whether it may have been queued."""
        options = {"task_id": job["id"], "retry": False}
        if self.app.conf.task_protocol == 1:
            options["ignore_result"] = False
        else:
            # The worker is to store the result, but we are not to subscribe to it, which would
            # fill a connection that nobody reads.
            options.update(ignore_result=True, headers={"ignore_result": False})
        may_be_sent = Event()
        deadline = time.monotonic() + _TIMEOUT_SECONDS

        def send(connection: Any) -> None:
            # In this order, so that nothing is sent after the caller was told that nothing was.
            may_be_sent.set()
            if time.monotonic() >= deadline:
                raise TimeoutError
            # Sent once: a second try after a lost answer could queue it twice.
            task.apply_async(args, kwargs, connection=connection, **options)

        try:
            self._with_broker(send)
        except RpcError:
            if may_be_sent.is_set:
                raise ToolError(
                    "Celery has not confirmed the job. It may have been queued, and may still run."
                ) from None
            raise ToolError("Celery cannot be reached. The job has not been queued.") from None

    def poll(self, job: Json) -> JobStatus:
        return self._backend.run(lambda: self._read_status(job), wait_safely)

    def cancel(self, job: Json) -> None:
        self._with_broker(
            lambda connection: self.app.control.revoke(job["id"], connection=connection)
        )

    def _read_status(self, job: Json) -> JobStatus:
        # A task may have a backend of its own. Its name is optional in the stored format.
        backend = self.app.tasks.get(job.get("task"), self.app).backend
        try:
            meta = with_working_connections(lambda: _task_meta(backend, job["id"]))
        except (DecodeError, ContentDisallowed) as cause:
            report_once(f"{_UNREADABLE}: {type(cause).__name__}. See result_accept_content.")
            return JobStatus("working", message=_UNREADABLE)
        state, value = meta["status"], meta.get("result")
        if state == states.SUCCESS:
            return JobStatus("completed", value=value)
        if state == states.REVOKED:
            return JobStatus("cancelled")
        if state == states.IGNORED:
            return JobStatus("failed", message=_IGNORED)
        if state != states.FAILURE:
            return _working_status(state, value)
        if isinstance(value, WorkerLostError):
            return JobStatus("failed", message=_LOST)
        report_once(_SEE_THE_WORKER)
        error = value if isinstance(value, Exception) else RuntimeError("The task has failed.")
        return JobStatus("completed", error=error)

    def _with_broker(self, action: Callable[[Any], object]) -> None:
        """Call `action` with a new connection. Pooled ones may be stale, or slow to fail."""

        def run() -> None:
            with self.app.connection_for_write() as connection:
                action(connection.ensure_connection(max_retries=0))

        # Not a safe point, since a cancellation must learn whether there is a job to revoke.
        self._broker.run(run, Event.wait)


class _Executor:
    """A few threads that use Celery's broker or backend. Celery keeps connections for each."""

    def __init__(self, peer: str) -> None:
        self._peer = peer
        self._pool = ThreadPool(_THREADS, "mcpgreen-celery")
        # Whether every thread is held by a peer that does not answer. It bounds the backlog.
        self._is_stuck = False
        _executors.add(self)

    def run(self, action: Callable[[], T], wait: Callable[[Event, float], bool]) -> T:
        """Run `action` on a thread, and `wait` for it. Raises RpcError if it fails or is slow."""
        outcome: Outcome[T] = Outcome()
        has_begun = Event()
        deadline = time.monotonic() + _TIMEOUT_SECONDS

        def run() -> None:
            has_begun.set()
            if time.monotonic() < deadline:
                outcome.capture(action)

        if not self._is_stuck:
            self._pool.submit(run)
            if wait(outcome.ready, _TIMEOUT_SECONDS) and outcome.error is None:
                return outcome.get()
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


_executors: weakref.WeakSet[_Executor] = weakref.WeakSet()


def join_threads_on_exit() -> Iterator[None]:
    """A lifespan that ends by waiting for the threads that use Celery.

    It is no method of the runner, which could not be copied to the worker of a `process=True` tool.
    """
    try:
        yield
    finally:
        for executor in list(_executors):
            executor.join()


def can_ask_for_result(task: Any) -> bool:
    """Whether a message can have a result stored despite `ignore_result`, even after a retry."""
    if task.app.conf.task_protocol == 1:
        return False
    request = TaskRequest(args=(), kwargs={}, ignore_result=False)
    return task.signature_from_request(request).options.get("ignore_result") is False


def _task_meta(backend: Any, job_id: str) -> Any:
    """Return what a result backend has stored for a job."""
    with contextlib.suppress(AttributeError, KeyError, SecurityError, TypeError, ValueError):
        return backend.get_task_meta(job_id, cache=False)
    # After `update_state(state="RETRY")` or "FAILURE", what Celery takes for an exception is none.
    # A copy that leaves it as it is can still read the state. `copy.copy` would connect anew.
    lenient = object.__new__(type(backend))
    vars(lenient).update(vars(backend), exception_to_python=lambda value: value)
    return lenient.get_task_meta(job_id, cache=False)


def _working_status(state: str | None, meta: Any) -> JobStatus:
    """Return the status of a job that has not ended, from what it gave to `update_state`."""
    fingerprint = hash((state, repr(meta)))
    # A retry's `meta` stands in for its exception, whose words are private.
    fields = meta if isinstance(meta, dict) and state != states.RETRY else {}
    counts = [fields[name] for name in _DONE_FIELDS if _is_number(fields.get(name))]
    texts = [fields[name] for name in _MESSAGE_FIELDS if isinstance(fields.get(name), str)]
    total = fields["total"] if _is_number(fields.get("total")) else None
    message = texts[0][:1000] if texts else None
    if not counts:
        # With no message either, the name of the task's own state is all that there is to tell.
        message = message or _STATE_MESSAGES.get(state, str(state))
        return JobStatus("working", None, total, message, fingerprint)
    return JobStatus("working", counts[0], total, message or None, fingerprint)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)
