"""Makes connections take turns, where each is served in a greenlet.

A greenlet yields only when it has to wait. One whose client always has more ready, as by
pipelining its requests, would never have to.
"""

from __future__ import annotations

from time import monotonic

from greenlet import getcurrent

from mcpgreen.runtime.internals import existing_hub
from mcpgreen.runtime.waiting import Event

_TURN_SECONDS = 0.005


class _Turn:
    """The id of the greenlet that was last seen to run, and when it must let others."""

    holder = 0
    ends_at = 0.0


_turn = _Turn()


def yield_if_turn_is_over() -> None:
    """Let the hub serve other connections, if only this one has been seen for a while."""
    current = getcurrent()
    if id(current) == _turn.holder:
        if monotonic() < _turn.ends_at:
            return
        if current.parent is not None and existing_hub() is not None:
            # After `sleep(0)` the hub may come straight back, without looking at any socket.
            Event().wait_once(0)
    _turn.holder = id(current)
    _turn.ends_at = monotonic() + _TURN_SECONDS
