"""What `contrib/`, `expose/` and `mounts/` may do with a running call, besides use its Context."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mcpgreen.runtime.databases.ledger import current_ledger, ledger_of
from mcpgreen.schema.encoders import with_encoders
from mcpgreen.schema.results.jsonable import to_jsonable
from mcpgreen.server.context import Context, current_context, server_of
from mcpgreen.server.features.toolcall import ToolCall

if TYPE_CHECKING:
    from mcpgreen.server.tasks.extension import Tasks


def as_json(value: Any) -> Any:
    """Return a value as plain data, converted as the running call's result would be."""
    return with_encoders(current_context().call.service.encoders, to_jsonable, value)


def expect_commits() -> None:
    """Fail the running call if its uncommitted writes are dropped, as by a framework's teardown."""
    ledger = current_ledger()
    if ledger is not None:
        ledger.expect_commits()


def result_limit(ctx: Context) -> int:
    """Return the most bytes that the running tool's result may have, or 0 if it has no limit."""
    return ToolCall.of(ctx.call).result_limit


def before_long_wait(ctx: Context) -> None:
    """Free the database connections that a call can do without, since it may wait for hours."""
    if not ctx.call.is_inline:
        ledger_of(ctx.call).give_back_reads()
    for framework in ctx.call.service.frameworks():
        framework.before_long_wait()


def detach_task_now(ctx: Context) -> None:
    """Make the call a task, and give the client its id without waiting for `task_wait`."""
    from mcpgreen.server.tasks.running import RunningTask

    ctx.become_task()
    task = ctx.call.get_state(RunningTask)
    if task is not None:
        task.detach_after(0)


def tasks_of(ctx: Context) -> Tasks:
    """Return the tasks extension of the server that the client is calling."""
    return server_of(ctx.call.service.root).internals.use_tasks()
