"""What a request can do about a task, whichever process runs it: read, answer and cancel."""

from __future__ import annotations

import re
from collections.abc import Mapping
from time import monotonic
from typing import Callable

from mcpgreen.errors import BUSY, INVALID_PARAMS, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.waiting import Event
from mcpgreen.server.context import Context, server_of
from mcpgreen.server.core.callerkeys import hashed
from mcpgreen.server.features.sources import Entry
from mcpgreen.server.store import EVERYONE, ExpiringValue, StoreUnavailable
from mcpgreen.server.tasks import records
from mcpgreen.server.tasks.owner import owner_of
from mcpgreen.server.tasks.runners import Runner
from mcpgreen.server.tasks.running import RunningTask

_ID = re.compile("[0-9a-f]{32}")
_POLL_SECONDS = (0.02, 0.5)
_RECOVERY_PAUSES = (0.02, 0.08, 0.4)
# How long a request waits for the first news of a job that it has had taken over.
_TAKE_OVER_SECONDS = 5.0


class UnknownTask(RpcError):
    """There is no such task, for this caller."""

    def __init__(self) -> None:
        super().__init__(INVALID_PARAMS, "No such task: it has expired, or is another caller's.")


class StoredTask:
    """One request's view of a task. Making it checks that the caller may have it."""

    def __init__(self, task_id: str, ctx: Context, runners: Mapping[str, Runner]) -> None:
        self.id, self._ctx, self._runners = task_id, ctx, runners
        self._service = ctx.call.service.root
        self._owner = owner_of(self._service)
        self.record = self._read()
        owner, identity = self.record["caller"], ctx.call.request.identity
        if owner != identity and owner != hashed(identity):
            raise UnknownTask
        if self.record.get("guarded"):
            # The caller's rights may have changed since the task began.
            if (tool := self._tool()) is None:
                raise UnknownTask
            if tool.access is not None:
                tool.access.require_scopes(ctx)

    def bring_up_to_date(self) -> Json:
        """Return the record, having looked whether its process has gone."""
        record, cluster = self.record, self._owner.cluster
        if records.has_ended(record):
            return record
        if "job" in record:
            self._see_that_job_is_followed()
        elif cluster is not None and cluster.is_dead(record["node"]):
            self._change(lambda record: records.failed(record, records.OWNER_SILENT))
        return self.record

    def wait(self, seconds: float, until: Callable[[Json], object]) -> Json:
        """Return the record once it has ended, or `until(record)` holds, or the time is up."""
        ctx, began, reported = self._ctx, monotonic(), None
        with ctx.waiting():
            while not (records.has_ended(record := self.bring_up_to_date()) or until(record)):
                if (progress := record.get("progress")) not in (None, reported):
                    reported = progress
                    ctx.progress(
                        progress["progress"], progress.get("total"), progress.get("message")
                    )
                if (left := began + seconds - monotonic()) <= 0:
                    break
                least, most = _POLL_SECONDS
                ctx.call.wait(Event(), min(max((monotonic() - began) / 5, least), most, left))
                self.record = self._read()
        return record

    def answer(self, responses: Json) -> None:
        """Give answers to its open questions. Others are ignored."""

        def answered(record: Json) -> Json:
            asked = records.open_questions(record)
            new = {k: v for k, v in responses.items() if k in asked and type(v) is dict}
            return {**record, "inputResponses": {**record.get("inputResponses", {}), **new}}

        self._change(answered)
        self._tell_owner()

    def cancel(self) -> None:
        """End it, unless it has ended. Its handler stops at its next safe point."""
        if "job" in self.record and not records.has_ended(self.record):
            runner, job = self._runner(), self.record["job"]
            if runner.look_at(job).status not in ("working", "cancelled"):
                return
            runner.cancel(job)
        self._change(lambda record: records.ended(record, "cancelled"))
        self._tell_owner()

    def _read(self) -> Json:
        if not _ID.fullmatch(self.id):
            raise UnknownTask
        return self._owner.store.get(records.key_of(self.id)) or self._recover()

    def _recover(self) -> Json:
        """Redis may have lost the task, so ask whichever process remembers it to write it again."""
        cluster = self._owner.cluster
        if cluster is None:
            raise UnknownTask
        cluster.send(EVERYONE, "task", task=self.id)
        for seconds in _RECOVERY_PAUSES:
            self._ctx.call.wait(Event(), seconds)
            if record := self._owner.store.get(records.key_of(self.id)):
                return record
        if cluster.is_recovering():
            raise StoreUnavailable("has lost its data, which is being written again")
        raise UnknownTask

    def _change(self, change: Callable[[Json], Json]) -> None:
        ttl = self._service.settings.task_ttl

        def changed(stored: Json | None) -> ExpiringValue | None:
            if not stored or records.has_ended(stored):
                return None
            return records.kept(change(stored), ttl)

        while (record := self._owner.store.update(records.key_of(self.id), changed)) is None:
            self._recover()
        self.record = record

    def _tell_owner(self) -> None:
        node, cluster = self.record.get("node"), self._owner.cluster
        if node == self._owner.node:
            self._owner.look_at(self.id)
        elif node is not None and cluster is not None:
            # An owner that cannot hear reads all of its tasks again when it can.
            cluster.send(node, "task", task=self.id)

    def _tool(self) -> Entry | None:
        ctx, service = self._ctx, self._service
        tools = server_of(service).tools
        return ctx.call.run_in_service(service, lambda: tools.find(self.record["tool"], ctx))

    def _runner(self) -> Runner:
        if (runner := self._runners.get(self.record["job"]["runner"])) is None:
            raise StoreUnavailable("has a task that this process was not set up for")
        return runner

    def _see_that_job_is_followed(self) -> None:
        """Have the job looked at now, and take it over if its process has gone."""
        node, cluster = self.record.get("node"), self._owner.cluster
        if self._owner.wake(self.id) or cluster is None:
            return
        if node not in (None, cluster.node):
            # To take over a job too soon costs only a second run of the hooks.
            is_heard = cluster.send(node, "job", task=self.id)
            if cluster.is_recovering() or (is_heard and not cluster.is_silent(node)):
                return
        # Raises if this process could not follow it.
        self._runner()
        task = RunningTask.take_over(self.id, self.record, self._ctx.call, self._owner)
        with self._ctx.waiting():
            self._ctx.call.wait(task.is_up_to_date, _TAKE_OVER_SECONDS)
        if task.refusal is not None:
            raise RpcError(
                BUSY,
                "The job has not been stopped, so do not start it again. Its result is held back "
                f"for now, since this server answers its call with: {task.refusal:.1000}",
            )
        self.record = self._read()
