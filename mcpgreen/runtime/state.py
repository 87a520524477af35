"""The StateHolder: lets each feature keep its own typed object on a call, a service or a server.

The object's class is its key. So a feature needs no attribute on the holder, and the holder need
not know that the feature exists:

    class Stopwatch:
        started = 0.0

    call.ensure_state(Stopwatch).started = monotonic()
"""

from __future__ import annotations

from typing import Any, TypeVar

S = TypeVar("S")


class StateHolder:
    """Holds at most one object for each class. Any thread may call any method."""

    def __init__(self) -> None:
        self._states: dict[type, Any] = {}

    def get_state(self, kind: type[S]) -> S | None:
        """Return the object that is held for a class, or None."""
        return self._states.get(kind)

    def ensure_state(self, kind: type[S], *arguments: object) -> S:
        """Return the object that is held for a class, first making `kind(*arguments)` if need be.

        Two threads that race here may each make one, but both get the same.
        """
        state: S | None = self._states.get(kind)
        if state is None:
            state = self._states.setdefault(kind, kind(*arguments))
        return state

    def set_state(self, kind: type[S], state: S | None) -> None:
        """Hold `state`, which may be of a subclass, for a class. None removes what is held."""
        if state is None:
            self._states.pop(kind, None)
        else:
            self._states[kind] = state
