"""Sends a refresh token once, however many copies of a store hold it.

Overlapping requests each have their own copy of a session, and a caller may be interrupted before
it has saved an answer. Either would send a spent token again, for which an issuer may end the whole
sign-in. So the process remembers what each was exchanged for. Any thread may call `refresh_once`.
"""

from __future__ import annotations

import hashlib
from typing import Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.runtime import fork, native
from mcpgreen.runtime.background import in_background
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.runtime.waiting import Outcome

TOKEN_FIELDS = ("access_token", "refresh_token", "issued_at", "expires_at")
_MAX_REMEMBERED = 1000


class _Exchanges:
    """The outcome of each recent refresh, by a hash of the refresh token that it sent."""

    def __init__(self) -> None:
        self.after_fork()
        fork.release_in_child(self)

    def after_fork(self) -> None:
        """Forget the parent's exchanges, since those under way would never end in the child."""
        self.lock = native.allocate_lock()
        self.by_token: BoundedTable[bytes, Outcome[Json]] = BoundedTable(_MAX_REMEMBERED)


_exchanges = _Exchanges()


def refresh_once(grant: Json, refresh: Callable[[Json], None]) -> Json:
    """Return the new tokens for a grant's refresh token, which is sent only the first time.

    `refresh` sends it, and puts the new tokens in the copy of `grant` that it is given. It runs
    in the background, so that its answer is kept even if the caller is interrupted.
    """
    spent = grant["refresh_token"]
    key = hashlib.sha256(f"{grant['issuer']} {spent}".encode("utf-8", "replace")).digest()

    copy = dict(grant)

    def exchange() -> Json:
        try:
            refresh(copy)
        finally:
            if copy["refresh_token"] == spent:
                # It has failed, or this issuer's tokens can be used again.
                with _exchanges.lock:
                    _exchanges.by_token.pop(key)
        return {name: copy[name] for name in TOKEN_FIELDS if name in copy}

    with _exchanges.lock:
        outcome = _exchanges.by_token.get(key)
        if outcome is None:
            outcome = in_background(exchange)
            _exchanges.by_token.put(key, outcome)
    return outcome.get()
