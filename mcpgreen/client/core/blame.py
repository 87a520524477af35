"""Works out which requests to fail for errors that name no request.

A frame that is too long is thrown away unread, so nobody learns its id: the server answers with a
null id, or the client's own reader reports it. The request should not have to time out.

If the error states a limit, the request whose frame was longer than that is the one. Otherwise each
request in flight when the error came is a suspect, and is cleared by being answered. Once there are
as many errors as suspects, they all fail. A request is never failed on a guess between several.

Any thread may call any method, and none waits.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Mapping
from itertools import islice

from mcpgreen.client.core.outgoing import Outgoing
from mcpgreen.errors import MCPError, RpcError
from mcpgreen.runtime import native

_STATED_LIMIT = re.compile(r"exceeds (\d{1,18}) bytes")
_SIZES_REMEMBERED = 1024

Verdicts = list[tuple[int, MCPError]]


class Blame:
    """The errors of one session that have not found their request yet."""

    def __init__(self, awaited: Mapping[int, Outgoing]) -> None:
        self._awaited = awaited
        self._lock = native.allocate_lock()
        # Each unplaced error, with the id of its newest suspect. Suspects outnumber these errors.
        self.unplaced: Verdicts = []
        # The sizes of recent frames that can cause an error, though nothing waits for an answer.
        self.unawaited_sizes: deque[int] = deque(maxlen=_SIZES_REMEMBERED)

    def add(self, error: MCPError) -> Verdicts:
        """Take an error. Returns the ids of the requests to fail now, each with its error."""
        stated = _STATED_LIMIT.search(error.message) if isinstance(error, RpcError) else None
        with self._lock:
            suspects = [r for r in list(self._awaited.values()) if not r.is_standing]
            if stated:
                limit = int(stated[1])
                for request in suspects:
                    if request.frame_bytes > limit:
                        return [(request.id, error)]
                for size in list(self.unawaited_sizes):
                    if size > limit:
                        self.unawaited_sizes.remove(size)
                        return []
            self.unplaced.append((max((request.id for request in suspects), default=0), error))
        return self.review()

    def review(self) -> Verdicts:
        """Return the requests to fail, now that there may be fewer suspects."""
        with self._lock:
            requests = filter(None, map(self._awaited.get, sorted(self._awaited)))
            suspects = (request.id for request in requests if not request.is_standing)
            oldest = list(islice(suspects, len(self.unplaced) + 1))
            # The suspects of an error include those of every earlier one.
            for count in range(len(self.unplaced), 0, -1):
                newest = self.unplaced[count - 1][0]
                if len(oldest) <= count or oldest[count] > newest:
                    errors = [error for _, error in self.unplaced[:count]]
                    del self.unplaced[:count]
                    return [pair for pair in zip(oldest, errors) if pair[0] <= newest]
        return []

    def note_cancelled(self, request: Outgoing) -> None:
        """A cancelled suspect will never be cleared, so let it take one error with it."""
        self.unawaited_sizes.append(request.frame_bytes)
        if self.unplaced and not request.is_standing:
            with self._lock:
                for entry in self.unplaced:
                    if request.id <= entry[0]:
                        self.unplaced.remove(entry)
                        return
