"""Serves Celery tasks as tools. Celery's own workers run them.

A call of such a tool queues a job, and becomes an MCP task that polls for the job's result.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Callable

from mcpgreen.contrib.celery.arguments import values_to_send
from mcpgreen.contrib.celery.runner import CeleryRunner, join_threads_on_exit
from mcpgreen.errors import ConfigError
from mcpgreen.expose.commands.command import PrivilegedTools
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import as_list
from mcpgreen.runtime.versions import require_version
from mcpgreen.server.context import Context
from mcpgreen.server.features.sources import Entry, Invocation
from mcpgreen.server.features.tools import Tool
from mcpgreen.server.seam import UserFrom, is_superuser, tasks_of
from mcpgreen.server.tasks.jobs import JobRunner

if TYPE_CHECKING:
    from mcpgreen.app import Server

__all__ = ["expose"]


def expose(
    server: Server,
    app: Any,
    names: Iterable[str],
    *,
    allow: Callable[[Context], Any] | None = None,
    scopes: Iterable[str] | None = None,
    user_from: UserFrom | None = None,
) -> list[str]:
    """Serve these tasks of a Celery `app`, and return the tools' names. Raises ConfigError.

    A name is a task's whole name, or its last part. Over HTTP the tools are for superusers, or
    for those whom `allow(ctx)` admits, with these `scopes`.
    """
    require_version("celery")
    new = CeleryRunner(app)
    known = server.internals.use_tasks(declares=False, lists_tools=False).runners
    runner = _require_same_app(known.get(new.name, new), app)
    app.loader.import_default_modules()
    tools = [_make_tool(runner, _find_task(app, name), name, scopes) for name in as_list(names)]
    if not tools:
        raise ConfigError("Name the Celery tasks to serve.")
    if runner is new:
        server.lifespan(join_threads_on_exit)
    server.internals.use_tasks(runners=[runner])
    allow = allow or functools.partial(is_superuser, user_from=user_from)
    server.add_source(PrivilegedTools("the Celery tasks", tools, allow))
    return [tool.name for tool in tools]


def _require_same_app(runner: JobRunner, app: Any) -> CeleryRunner:
    """Return a runner, or raise ConfigError if it is that of another app with the same name.

    A stored job knows its app only by name, and another app's backend would know nothing of it.
    """
    if not isinstance(runner, CeleryRunner) or runner.app is not app:
        raise ConfigError(f"Two Celery apps are called {app.main!r}. Give each its own name.")
    return runner


def _find_task(app: Any, name: str) -> Any:
    """Return the task with this whole name or last part. Raises ConfigError unless there is one."""
    known = [each for each in app.tasks if not each.startswith("celery.")]
    found = [name] if name in known else [each for each in known if each.endswith(f".{name}")]
    if len(found) > 1:
        raise ConfigError(f"{name} may be {' or '.join(sorted(found))}. Give the whole name.")
    if not found:
        listed = ", ".join(sorted(known)) or "none"
        raise ConfigError(f"The Celery app has no task {name!r}. It has: {listed:.500}.")
    return app.tasks[found[0]]


def _make_tool(runner: CeleryRunner, task: Any, name: str, scopes: Iterable[str] | None) -> Entry:
    runner.check_task(task)

    # `run` is bound already if the task takes itself, so its signature is the caller's.
    @functools.wraps(task.run)
    def arguments_of(*args: Any, **kwargs: Any) -> Any:
        return args, kwargs

    try:
        # This tool is never served. It gives the schema, and checks and converts the arguments.
        validator = Tool(arguments_of, name=name, scopes=scopes)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"Cannot serve the task {task.name}: {error}") from None
    if validator.signature.context_names:
        raise ConfigError(f"The task {task.name} takes a Context, which Celery cannot carry.")

    def run(invocation: Invocation) -> Any:
        ctx = invocation.context
        tasks = tasks_of(ctx)
        # A server that this one is mounted on may have another app of the same name.
        _require_same_app(tasks.runners[runner.name], runner.app)
        # `allow` or middleware may have used a database.
        ctx.call.before_long_wait()

        def prepare() -> tuple[Json, Callable[[], None]]:
            values = values_to_send(validator.signature, invocation.arguments, task)
            args, kwargs = validator.signature.call(values, ctx)
            job = runner.new_job(task)
            return job, functools.partial(runner.enqueue, job, task, args, kwargs)

        return tasks.delegate(ctx, prepare)

    # What comes back has been through Celery's serializer, and need not fit the annotation.
    tool = Entry({k: v for k, v in validator.listing.items() if k != "outputSchema"}, run)
    tool.access = validator.access
    tool.in_frameworks = False
    tool.polls_a_job = True
    return tool
