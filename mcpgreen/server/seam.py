"""The private names of the server that `contrib/`, `expose/` and `mounts/` may use.

All else that they take from the server is public. Before you add a name, see whether a public one
would do: whatever is here cannot change without them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mcpgreen.runtime.databases.ledger import current_ledger
from mcpgreen.schema.encoders import with_encoders
from mcpgreen.schema.results.jsonable import to_jsonable
from mcpgreen.server.auth.access import Access, require_write_scope
from mcpgreen.server.auth.principal import Credential, NamedCaller, scopes_of, split_principal
from mcpgreen.server.auth.users import (
    NO_ACTIVE_USER,
    UserFrom,
    is_superuser,
    require_all_rights,
    user_and_token,
)
from mcpgreen.server.auth.verifiers import Verifier
from mcpgreen.server.context import Context, current_context, server_of
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.registry import Registry
from mcpgreen.server.features.resources import Resources
from mcpgreen.server.features.sources import (
    MODEL_RESULT_BYTES,
    Clash,
    ForwardedEntry,
    resource_at,
    template_for,
)
from mcpgreen.server.features.toolcall import ToolCall

if TYPE_CHECKING:
    from mcpgreen.server.tasks.extension import Tasks

__all__ = [  # noqa: RUF022
    # Guards
    "Access",
    "require_write_scope",
    # Who is calling
    "Credential",
    "NamedCaller",
    "Verifier",
    "authorization_of",
    "scopes_of",
    "split_principal",
    # A site's users
    "NO_ACTIVE_USER",
    "UserFrom",
    "is_superuser",
    "require_all_rights",
    "user_and_token",
    # The running call
    "Call",
    "MODEL_RESULT_BYTES",
    "as_json",
    "expect_commits",
    "result_limit",
    # Tasks
    "detach_task_now",
    "tasks_of",
    # Another server's entries
    "Clash",
    "ForwardedEntry",
    "Registry",
    "Resources",
    "resource_at",
    "template_for",
]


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
    return ctx.call.ensure_state(ToolCall).result_limit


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


def authorization_of(ctx: Context) -> str:
    """Return the caller's Authorization header, which a mounted server's `ctx.headers` lacks."""
    caller = ctx.call.request.caller
    return "" if caller is None else caller.headers.get("Authorization", "")
