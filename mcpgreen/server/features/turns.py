"""Turns: calls of exposed code run one at a time, in the order in which they came.

Such code shares connections and globals as it did in its own program, and any two modules may share
them. So there is one turn for the whole process, whichever server or thread a call belongs to.
"""

from __future__ import annotations

from collections import OrderedDict
from functools import partial

from mcpgreen.errors import ToolError
from mcpgreen.runtime import fork, native
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.waiting import FOREVER, Event
from mcpgreen.server.context import Context
from mcpgreen.server.core.call import Call
from mcpgreen.server.features.toolcall import tool_name_of

_lock = native.allocate_lock()
# The first call has the turn. A call's event is set when it becomes the first.
_queue: OrderedDict[Call, Event] = OrderedDict()


def take_turn(ctx: Context) -> None:
    """Wait, as a safe point, for the turn. The call keeps it until its handler ends.

    Any thread may call this. Raises ToolError after `turn_timeout`.
    """
    call = ctx.call
    with _lock:
        # The call is there already if middleware is running the tool again.
        is_first = _queue.setdefault(call, Event())
        has_turn = next(iter(_queue)) is call
    call.add_cleanup(partial(_leave, call))
    if has_turn:
        return
    limit = ctx.settings.turn_timeout
    with ctx.waiting():
        call.without_timeout(partial(call.wait, is_first, limit or FOREVER))
    with _lock:
        holder = next(iter(_queue))
        if holder is call:
            return
        del _queue[call]
    report_once(
        f"Calls are failing as they wait for {tool_name_of(holder)}. Raise --turn-timeout or, "
        "if the code is safe to overlap, give --concurrent."
    )
    raise ToolError(
        f"This call has not started. It waited {limit:g} s for its turn, and "
        f"{tool_name_of(holder)} is still running. Try again later."
    )


def _leave(call: Call) -> None:
    """Take a call out of the queue, and wake the one that then has the turn."""
    with _lock:
        _queue.pop(call, None)
        following = next(iter(_queue.values()), None)
    if following is not None:
        following.set()


@fork.run_in_child
def _forget_parents_calls() -> None:
    global _lock
    _lock = native.allocate_lock()
    _queue.clear()
