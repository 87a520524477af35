"""The seam for tasks whose work is done by another system, such as a queue's workers."""

from __future__ import annotations

from typing import Any, NamedTuple

from mcpgreen.protocol.codec import Json


class Job(NamedTuple):
    """What a runner knows of a job. `status` is "working", or how it has ended."""

    status: str
    # While it works, its progress: done, total and a message, of which any may be None.
    progress: tuple[Any, Any, Any] = (None, None, None)
    # If "completed", what it returned or raised. If "failed", a message for the client.
    # If "working", anything that changes whenever the job gives a sign of life.
    value: Any = None
    error: BaseException | None = None


class Runner:
    """Its methods run in a call's greenlet or thread. They may wait, and raise RpcError.

    A job is described by JSON, which has the runner's name as `runner`, and an `id`.
    """

    name: str

    def look_at(self, job: Json) -> Job:
        """Say how a job stands."""
        raise NotImplementedError

    def cancel(self, job: Json) -> None:
        """Keep a job from running, or from going on."""
        raise NotImplementedError
