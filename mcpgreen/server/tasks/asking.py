"""What a request can do about a task, whichever process runs it: read, answer and cancel."""

from __future__ import annotations

import re
from collections.abc import Mapping
from time import monotonic
from typing import Callable

from mcpgreen.errors import INVALID_PARAMS, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.waiting import Event, Outcome
from mcpgreen.server.core.failures import answer_error, shown_as
from mcpgreen.server.core.request import Request
from mcpgreen.server.core.service import Service
from mcpgreen.server.features.context import Context
from mcpgreen.server.features.sources import Entry
from mcpgreen.server.features.tools import result_of
from mcpgreen.server.principal import hashed
from mcpgreen.server.tasks import records
from mcpgreen.server.tasks.owner import owner_of
from mcpgreen.server.tasks.runners import Job, Runner
from mcpgreen.stores.store import Kept, StoreUnavailable

_ID = re.compile("[0-9a-f]{32}")
_POLL_SECONDS = (0.02, 0.5)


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
        """Return the record, having looked whether its job has ended or its process has died."""
        record, cluster = self.record, self._owner.cluster
        if records.has_ended(record):
            return record
        if "job" in record:
            self._take(self._runner().look_at(record["job"], self._owner.store))
        elif cluster is not None and cluster.is_dead(record["node"]):
            self._change(lambda record: records.failed(record, records.OWNER_STOPPED))
            self._tell_owner()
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
        if "job" in self.record and not records.has_ended(self.bring_up_to_date()):
            self._runner().cancel(self.record["job"], self._owner.store)
        self._change(lambda record: records.ended(record, "cancelled"))
        self._tell_owner()

    def _read(self) -> Json:
        record = _ID.fullmatch(self.id) and self._owner.store.get(records.key_of(self.id))
        if not record:
            raise UnknownTask
        return record

    def _change(self, change: Callable[[Json], Json]) -> None:
        ttl = self._service.settings.task_ttl

        def changed(stored: Json | None) -> Kept | None:
            if not stored or records.has_ended(stored):
                return None
            return records.kept(change(stored), ttl)

        if (record := self._owner.store.update(records.key_of(self.id), changed)) is None:
            raise UnknownTask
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
        found: Entry | None = ctx.call.inside(
            service, lambda: service.registry.server.tools.find(self.record["tool"], ctx)
        )
        return found

    def _runner(self) -> Runner:
        if (runner := self._runners.get(self.record["job"]["runner"])) is None:
            raise StoreUnavailable("has a task that this process was not set up for")
        return runner

    def _take(self, job: Job) -> None:
        """Store what a runner says of the task's job."""
        if job.status == "completed":
            outcome = self._outcome_of(job)
            if isinstance(outcome, RpcError):
                self._change(
                    lambda r: records.failed(r, outcome.message, outcome.code, outcome.data)
                )
            else:
                self._change(lambda record: records.ended(record, "completed", result=outcome))
        elif job.status == "failed":
            self._change(lambda record: records.failed(record, job.value))
        elif job.status == "cancelled":
            self._change(lambda record: records.ended(record, "cancelled"))
        else:
            news = records.with_progress(self.record, *job.progress)
            if any(
                news.get(name) != self.record.get(name) for name in ("progress", "statusMessage")
            ):
                self._change(lambda record: records.with_progress(record, *job.progress))

    def _outcome_of(self, job: Job) -> Json | RpcError:
        """Convert what a job returned or raised, as if its tool had done so here."""
        name, call, error = self.record["tool"], self._ctx.call, job.error
        service = _service_named(self.record.get("server"), self._service) or self._service
        if error is None:
            try:
                return result_of(job.value, Entry({"name": name}), service)
            except Exception as unsendable:
                error = unsendable
        # The traceback is in the log of whatever ran the job, under this id.
        ours, label = call.request, f"tools/call {name} (job {self.record['job'].get('id')})"
        request = Request(
            ours.session, ours.route, ours.peer, ours.id, "tools/call", {"name": name}
        )
        outcome: Outcome[Json | RpcError] = Outcome()
        shown = shown_as(error, request, service, label)
        answer_error(shown, request, service, label, outcome.settle)
        return outcome.get()


def _service_named(name: str | None, service: Service) -> Service | None:
    """Find the innermost server of this name, whose limits and `user_errors` apply to a job."""
    for registry in service.registry.mounted:
        if (found := _service_named(name, service.mounted(registry))) is not None:
            return found
    return service if service.registry.server.name == name else None
