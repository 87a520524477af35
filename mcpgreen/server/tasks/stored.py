"""The StoredTask: what a request can do about a task, whichever process runs it.

A request changes only the stored data, and then tells the task's process to read that. It is also
a request that finds out when that process has died, and fails the task or takes over its job.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from time import monotonic
from typing import Callable

from mcpgreen.errors import BUSY, INVALID_PARAMS, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.callerkeys import hashed
from mcpgreen.runtime.waiting import Event
from mcpgreen.server.context import Context, server_of
from mcpgreen.server.holds import Holds
from mcpgreen.server.store import EVERYONE, StoreUnavailable, WriteRefused
from mcpgreen.server.tasks import taskdata
from mcpgreen.server.tasks.jobs import JobRunner
from mcpgreen.server.tasks.manager import task_manager
from mcpgreen.server.tasks.running import RunningTask, threads_outside_pool

_TASK_ID = re.compile("[0-9a-f]{32}")
_RECOVERY_PAUSES = (0.02, 0.08, 0.4)
_SHORTEST_PAUSE = 0.02
# How long a request waits for the first poll of a job that it has taken over.
_TAKE_OVER_SECONDS = 5.0


class UnknownTask(RpcError):
    """There is no such task, for this caller."""

    def __init__(self) -> None:
        super().__init__(INVALID_PARAMS, "No such task: it has expired, or is another caller's.")


class StoredTask:
    """One request's view of a task. Making it raises UnknownTask unless the caller may have it.

    Making it waits up to `hold` seconds for the task to end or ask, if the server has room.
    """

    def __init__(
        self, task_id: str, ctx: Context, runners: Mapping[str, JobRunner], hold: float = 0
    ) -> None:
        if not _TASK_ID.fullmatch(task_id):
            raise UnknownTask
        self.id = task_id
        self._ctx = ctx
        self._runners = runners
        self._manager = task_manager(ctx.call.service)
        # A request that will wait need not ask the store first.
        recalled = self._manager.recall(task_id) if hold > 0 else None
        self.data = recalled or self._read()
        identity = ctx.call.request.identity
        if self.data["caller"] not in (hashed(identity), identity):
            raise UnknownTask
        if hold > 0:
            # Before the tool's guards, which may take a connection to a database, and keep it.
            self._hold(hold)
        if self.data is recalled and not taskdata.has_ended(self.data):
            self.data = self._read()
        if self.data.get("guarded"):
            # The caller's rights may have changed since the task began.
            root = ctx.call.service.root
            tools = server_of(root).tools
            tool = ctx.call.run_in_service(root, lambda: tools.find(self.data["tool"], ctx))
            if tool is None:
                raise UnknownTask
            if tool.access is not None:
                tool.access.require_scopes(ctx)

    def check_process(self) -> None:
        """If the task's process has gone, fail the task, or take over its job if it has one."""
        if taskdata.has_ended(self.data):
            return
        cluster = self._manager.cluster
        if "job" in self.data:
            if not self._wake_poller():
                self._take_over()
        elif cluster is not None and cluster.is_dead(self.data["node"]):
            # A store that is full can still say how the task last stood.
            with contextlib.suppress(WriteRefused):
                self._update(lambda data: taskdata.failed(data, taskdata.NODE_SILENT))

    def wait(self, seconds: float) -> Json:
        """Pass on progress until the task ends or asks, or time is up. Returns its questions."""
        ctx = self._ctx
        began = monotonic()
        reported = None
        with ctx.waiting():
            while True:
                self.check_process()
                questions = taskdata.open_questions(self.data)
                if questions or taskdata.has_ended(self.data):
                    return questions
                if self.data.get("progress", reported) != reported:
                    reported = self.data["progress"]
                    ctx.progress(
                        reported["progress"], reported.get("total"), reported.get("message")
                    )
                waited = monotonic() - began
                if waited >= seconds:
                    return {}
                pause = taskdata.poll_interval(waited, _SHORTEST_PAUSE, longest=0.5)
                self._wait_for_news(min(pause, seconds - waited))

    def answer(self, responses: Json) -> None:
        """Store the answers to the task's open questions. Any other is ignored."""

        def with_answers(data: Json) -> Json:
            questions = taskdata.open_questions(data)
            new = {k: v for k, v in responses.items() if k in questions and type(v) is dict}
            return {**data, "inputResponses": {**data.get("inputResponses", {}), **new}}

        self._update(with_answers)
        self._notify_process()

    def cancel(self) -> None:
        """End the task, unless it has ended. Its handler stops at its next safe point."""
        if "job" in self.data and not taskdata.has_ended(self.data):
            runner = self._runner()
            if runner.poll(self.data["job"]).state in ("completed", "failed"):
                return
            runner.cancel(self.data["job"])
        self._update(lambda data: taskdata.ended(data, "cancelled"))
        self._notify_process()

    def _hold(self, seconds: float) -> None:
        call = self._ctx.call
        service = call.service.root
        if taskdata.has_news(self.data) or call.is_inline:
            return
        settings, scheduler = service.settings, service.scheduler
        limit = settings.max_tasks if service.reactor.is_cooperative else settings.max_threads
        with service.ensure_state(Holds).admit(limit) as is_admitted:
            if is_admitted and not scheduler.closing:
                # It must keep no call waiting, for a place, a connection or a thread.
                call.before_long_wait()
                scheduler.release(call, goes_on=True)
                with scheduler.pool.not_counting_this_thread(threads_outside_pool(settings)):
                    self._wait_for_news(seconds)

    def _wait_for_news(self, seconds: float) -> None:
        """Wait until the task ends or asks, or time is up, and read it again."""
        manager, node = self._manager, self.data.get("node")
        with manager.watchers.listen(self.id) as news:
            if node == manager.node:
                manager.watch(self.id, node)
            elif node is not None and manager.cluster is not None:
                manager.cluster.post(node, "watch", task=self.id)
            self._ctx.call.wait(news, seconds)
        recalled = manager.recall(self.id)
        self.data = recalled if recalled and taskdata.has_ended(recalled) else self._read()
        if news.is_set and not taskdata.has_news(self.data):
            # The store may have lost the news. Whoever waits again must not spin meanwhile.
            self._ctx.call.wait(Event(), _SHORTEST_PAUSE)

    def _read(self) -> Json:
        return self._manager.get(self.id) or self._recover()

    def _recover(self) -> Json:
        """Redis may have lost the task, so ask whichever process remembers it to write it again."""
        cluster = self._manager.cluster
        if cluster is not None:
            cluster.send(EVERYONE, "task", task=self.id)
            for seconds in _RECOVERY_PAUSES:
                self._ctx.call.wait(Event(), seconds)
                data = self._manager.get(self.id)
                if data:
                    return data
            if cluster.is_recovering():
                raise StoreUnavailable("has lost its data, which is being written again")
        raise UnknownTask

    def _update(self, change: Callable[[Json], Json]) -> None:
        while True:
            self.data = self._manager.update(self.id, lambda data: change(data) if data else {})
            if self.data:
                return
            self._recover()

    def _notify_process(self) -> None:
        """Have the task's process read what this request has stored."""
        node = self.data.get("node")
        if node == self._manager.node:
            self._manager.sync_by_id(self.id)
        elif node is not None and self._manager.cluster is not None:
            # A process that misses this syncs all of its tasks when it reconnects.
            self._manager.cluster.send(node, "task", task=self.id)

    def _runner(self) -> JobRunner:
        runner = self._runners.get(self.data["job"]["runner"])
        if runner is None:
            raise StoreUnavailable("has a task that this process was not set up for")
        return runner

    def _wake_poller(self) -> bool:
        """Have the task's job polled now. Returns False if no process seems to be polling it."""
        cluster = self._manager.cluster
        if self._manager.wake(self.id) or cluster is None:
            return True
        node = self.data.get("node")
        if node is None or node == cluster.node:
            return False
        # Less proof than `is_dead` asks, since to take over too soon only runs the hooks again.
        was_heard = cluster.send(node, "job", task=self.id)
        return cluster.is_recovering() or (was_heard and not cluster.is_silent(node))

    def _take_over(self) -> None:
        # This raises if the job could not be polled here.
        self._runner()
        task = RunningTask.take_over(self.id, self.data, self._ctx.call, self._manager)
        with self._ctx.waiting():
            self._ctx.call.wait(task.caught_up, _TAKE_OVER_SECONDS)
        if task.refusal is not None:
            raise RpcError(
                BUSY,
                "The job has not been stopped, so do not start it again. Its result is held back "
                f"for now, since this server answers its call with: {task.refusal:.1000}",
            )
        self.data = self._read()
