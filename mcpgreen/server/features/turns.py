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


class _TurnQueue:
    """The call that has the turn, and those that wait for it. Any thread may use it."""

    def __init__(self) -> None:
        self.after_fork()
        fork.run_in_child(self.after_fork)

    def after_fork(self) -> None:
        """Start with no call, since those of the parent do not run here."""
        self._lock = native.allocate_lock()
        # The first call has the turn. A call's event is set when it becomes the first.
        self._queue: OrderedDict[Call, Event] = OrderedDict()

    def take(self, ctx: Context) -> None:
        """Wait, as a safe point, for the turn. The call keeps it until its handler ends."""
        call = ctx.call
        with self._lock:
            # The call is there already if middleware is running the tool again.
            is_first = self._queue.setdefault(call, Event())
            has_turn = next(iter(self._queue)) is call
        call.add_cleanup(partial(self._leave, call))
        if not has_turn:
            self._wait(ctx, is_first)

    def _wait(self, ctx: Context, is_first: Event) -> None:
        """Wait for the turn, or raise ToolError after `turn_timeout`."""
        call = ctx.call
        limit = ctx.settings.turn_timeout
        with ctx.waiting():
            call.without_timeout(partial(call.wait, is_first, limit or FOREVER))
        with self._lock:
            holder = next(iter(self._queue))
            if holder is call:
                return
            del self._queue[call]
        report_once(
            f"Calls are failing as they wait for {tool_name_of(holder)}. Raise --turn-timeout or, "
            "if the code is safe to overlap, give --concurrent."
        )
        raise ToolError(
            f"This call has not started. It waited {limit:g} s for its turn, and "
            f"{tool_name_of(holder)} is still running. Try again later."
        )

    def _leave(self, call: Call) -> None:
        """Take a call out of the queue, and wake the one that then has the turn."""
        with self._lock:
            self._queue.pop(call, None)
            following = next(iter(self._queue.values()), None)
        if following is not None:
            following.set()


take_turn = _TurnQueue().take
