"""The names used by the tasks extension, SEP-2663."""

from __future__ import annotations

from mcpgreen.errors import CapabilityError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at
from mcpgreen.protocol.revisions import Revision

TASKS = "io.modelcontextprotocol/tasks"
ENDED = ("completed", "failed", "cancelled")
# That of the extension, and that of 2025-11-25.
STATUS_NOTIFICATIONS = ("notifications/tasks", "notifications/tasks/status")
# mcpgreen's own. In a task, its last progress report; in a result, the id of its task.
META_PROGRESS = "mcpgreen/progress"
META_TASK = "mcpgreen/taskId"
# In a task, the server's offer to hold a `tasks/get` until the task ends or asks a question. In
# that request, for how many milliseconds at most.
META_HOLD = "mcpgreen/hold"
MAX_HOLD_SECONDS = 2.0
# The tools that stand in for the extension, where a client lacks it.
WAIT_TOOL, CANCEL_TOOL = "wait_for_task", "cancel_task"
# In their listings, so that a gateway can offer its own instead.
META_TASK_TOOL = "mcpgreen/taskTool"


def has_tasks(revision: Revision, capabilities: Json) -> bool:
    """Whether one end has declared the extension, in a revision that has it."""
    return revision.stateless and object_at(capabilities, "extensions").get(TASKS) is not None


def require_tasks(revision: Revision, capabilities: Json) -> None:
    """Raise CapabilityError unless the client has declared the extension."""
    if not has_tasks(revision, capabilities):
        raise CapabilityError(
            f"This needs a client with the tasks extension, {TASKS}, of MCP 2026-07-28.",
            {"extensions": {TASKS: {}}},
        )
