"""One HTTP response. Handlers fill it, from any thread, and the WSGI server's request empties it.

The request waits for the first frame. If that is its only answer, the response is plain JSON.
Otherwise the Exchange itself is the WSGI body, and streams each frame as an event.
"""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterator
from functools import partial
from time import monotonic
from typing import Callable

from mcpgreen.protocol.framing import SSE_KEEP_ALIVE, sse_event
from mcpgreen.rpc.route import Route
from mcpgreen.runtime import native
from mcpgreen.runtime.waiting import FOREVER, Event
from mcpgreen.server.http.bearer import HttpCaller
from mcpgreen.server.http.sockets import ClientSocket
from mcpgreen.server.http.timeouts import IoTimeout
from mcpgreen.server.http.wsgi import HttpError, accepts, read_request_body

_CONGESTED_BYTES = 1 << 20
# Senders that cannot wait, such as broadcasts, may add this many frames before the stream is cut.
_MAX_FRAMES = 20_000
_MAX_BATCH_BYTES = 64 << 20
_HANG_UP_POLL_SECONDS = 0.25


class Exchange(Route):
    """The route back to the sender of one HTTP request.

    `keep_alive` and `io_timeout` are those of `WsgiApp`.
    """

    def __init__(self, caller: HttpCaller, keep_alive: float, io_timeout: IoTimeout) -> None:
        self.caller: HttpCaller = caller
        self.room = Event()
        self.socket = ClientSocket(caller.environ)
        accept = caller.environ.get("HTTP_ACCEPT", "")
        self.may_be_json = accepts(accept, "application/json")
        # If not, notifications are dropped, and the answer is waited for however long it takes.
        self.may_stream = accepts(accept, "text/event-stream")
        # How many answers complete the response.
        self.expected: float = 1
        # The code of the last answer, if that was an error.
        self.error_code = 0
        # Each is called once, as the response closes. None is if it was a single answer.
        self.on_close: list[Callable[[Exchange], None]] = []
        self._keep_alive = keep_alive or FOREVER
        self._io_timeout = io_timeout
        self._lock = native.allocate_lock()
        self._changed = Event()
        self._frames: deque[bytes] = deque()
        self._queued_bytes = 0
        self._answered = 0
        self._has_more_than_answers = False

    @property
    def is_complete(self) -> bool:
        """Whether every request in the body has been answered or cancelled."""
        return self._answered >= self.expected

    def read_body(self, limit: int) -> bytes:
        """Read the request's body within the timeout and `limit` bytes, or raise HttpError."""
        read = partial(read_request_body, self.caller.environ, limit)
        return self.socket.read_within(self._io_timeout, read)

    def send(self, frame: bytes) -> None:
        if self.may_stream:
            self._has_more_than_answers = True
            self._put(frame, is_answer=False)

    def answer(self, frame: bytes | None, error_code: int = 0) -> None:
        self.error_code = error_code
        self._put(frame, is_answer=True)

    def end(self) -> None:
        """Let a stream that waits for no answer finish."""
        self.expected = 0
        self._changed.set()

    def wait_for_only_answer(self) -> bytes | None:
        """Wait for a frame or the first keep-alive. Returns the frame if it is all there is."""
        timeout = self._keep_alive if self.may_stream else FOREVER
        # Most answers come too soon to be worth watching the socket for.
        unwatched = min(_HANG_UP_POLL_SECONDS, timeout)
        if not self._changed.wait(unwatched):
            self._wait(timeout - unwatched)
        if self.expected == 1 and self.is_complete and not self._has_more_than_answers:
            return self._frames.popleft() if self._frames else None
        return None

    def wait_for_all_answers(self) -> list[bytes]:
        """Return all that a stream would have carried, or raise HttpError if that is too much."""
        answers: list[bytes] = []
        size = 0
        for frames in self._batches(FOREVER):
            answers += frames
            size += sum(map(len, frames))
            if size > _MAX_BATCH_BYTES:
                raise HttpError(406, "These answers need a stream. Accept text/event-stream.")
        return answers

    def __iter__(self) -> Iterator[bytes]:
        try:
            for frames in self._batches(self._keep_alive):
                yield b"".join(map(sse_event, frames)) or SSE_KEEP_ALIVE
        finally:
            # After a reset, werkzeug may only drop this iterator, and never call `close`.
            self.close()

    def close(self) -> None:
        """Free what the response holds. The WSGI server calls this, however the response ends."""
        with self._lock:
            self.is_open = self.congested = False
            self._frames.clear()
            callbacks, self.on_close = self.on_close, []
        self.room.set()
        for callback in callbacks:
            callback(self)

    def _put(self, frame: bytes | None, is_answer: bool) -> None:
        with self._lock:
            if is_answer:
                self._answered += 1
            if frame is not None and self.is_open:
                self._frames.append(frame)
                self._queued_bytes += len(frame)
                self.is_open = len(self._frames) < _MAX_FRAMES
                if self._queued_bytes > _CONGESTED_BYTES:
                    self.room.clear()
                    self.congested = True
        self._changed.set()

    def _batches(self, longest_wait: float) -> Iterator[deque[bytes]]:
        """Yield the frames that have gathered, or none after a wait, until the response ends."""
        while True:
            with self._lock:
                self._changed.clear()
                frames, self._frames = self._frames, deque()
                self._queued_bytes = 0
                self.congested = False
                is_last = self.is_complete or not self.is_open
            self.room.set()
            yield frames
            if is_last:
                return
            self._wait(longest_wait)

    def _wait(self, seconds: float) -> None:
        """Wait that long for a frame, the end of the stream, or a hang-up."""
        deadline = monotonic() + seconds
        while seconds > 0 and self.is_open and not self._changed.is_set:
            watcher = self.socket.watch(self._changed.wake)
            if watcher is None:
                self._changed.wait_once(min(seconds, _HANG_UP_POLL_SECONDS))
            else:
                with contextlib.closing(watcher):
                    self._changed.wait_once(seconds)
            if not self._changed.is_set and self.socket.has_closed():
                self.is_open = False
            seconds = deadline - monotonic()
