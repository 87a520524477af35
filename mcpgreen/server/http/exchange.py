"""One HTTP response, filled by handlers and emptied by the WSGI server."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterator
from time import monotonic
from typing import Any, Callable

from mcpgreen.protocol import sse
from mcpgreen.rpc.route import Route
from mcpgreen.runtime import native
from mcpgreen.runtime.waiting import FOREVER, Event
from mcpgreen.server.http.auth import HttpCaller
from mcpgreen.server.http.environ import ClientSocket
from mcpgreen.server.http.refusal import Refusal

_CONGESTED_BYTES = 1 << 20
# Senders that cannot wait, such as broadcasts, may add this many frames before the stream is cut.
_MAX_FRAMES = 20_000
_MAX_BATCH_BYTES = 64 << 20
_HANG_UP_POLL_SECONDS = 0.25


class Exchange(Route):
    """Plain JSON if the one answer is all there is to say, and otherwise a stream of events."""

    # What the client accepts.
    may_be_json = may_stream = True

    def __init__(self, caller: HttpCaller, client_socket: ClientSocket, keep_alive: float) -> None:
        self.caller = caller
        self.room = Event()
        self.expected: float = 1
        self.error_code = 0
        self.on_close: Callable[[Exchange], Any] | None = None
        self._socket = client_socket
        self._keep_alive = keep_alive or FOREVER
        self._lock = native.allocate_lock()
        self._news = Event()
        self._frames: deque[bytes] = deque()
        self._queued_bytes = 0
        self._answered = 0
        self._has_more_than_answers = False
        self._chunks: Any = None

    @property
    def is_complete(self) -> bool:
        """Whether every request in the body has been concluded."""
        return self._answered >= self.expected

    def send_only_the_answer(self) -> None:
        """Never become a stream: drop notifications, and wait for the answer however long."""
        self._keep_alive, self.may_stream = FOREVER, False

    def send(self, frame: bytes) -> None:
        if not self.may_stream:
            return
        self._has_more_than_answers = True
        self._put(frame, 0)

    def answer(self, frame: bytes | None, error_code: int = 0) -> None:
        self.error_code = error_code
        self._put(frame, 1)

    def end(self) -> None:
        """Let a stream that waits for no answer finish."""
        self.expected = 0
        self._news.set()

    def lone_answer(self) -> bytes | None:
        """Wait for something to say. Returns it if it is the whole response."""
        # Most answers come too soon to be worth watching the socket for.
        if not self._news.wait(first := min(_HANG_UP_POLL_SECONDS, self._keep_alive)):
            self._wait(monotonic() + self._keep_alive - first)
        if self.expected == 1 and self.is_complete and not self._has_more_than_answers:
            return self._frames.popleft() if self._frames else None
        return None

    def every_answer(self) -> list[bytes]:
        """Wait for all that a stream would have carried, or raise Refusal if it is too much."""
        answers: list[bytes] = []
        size = 0
        while True:
            frames, is_last = self._take()
            answers += frames
            if (size := size + sum(map(len, frames))) > _MAX_BATCH_BYTES:
                raise Refusal(406, "These answers need a stream. Accept text/event-stream.")
            if is_last:
                return answers
            self._wait(monotonic() + FOREVER)

    def __iter__(self) -> Iterator[bytes]:
        chunks = self._stream()
        # Weak, so that it ends when dropped: after a reset, werkzeug may never call `close`.
        self._chunks = weakref.ref(chunks)
        return chunks

    def close(self) -> None:
        """Free what the response holds. The WSGI server calls this, however the response ends."""
        if self._chunks is not None and (chunks := self._chunks()) is not None:
            chunks.close()
        self._release()

    def _put(self, frame: bytes | None, answers: int) -> None:
        with self._lock:
            self._answered += answers
            if frame is not None and self.is_open:
                self._frames.append(frame)
                self._queued_bytes += len(frame)
                self.is_open = len(self._frames) < _MAX_FRAMES
                if self._queued_bytes > _CONGESTED_BYTES:
                    self.room.clear()
                    self.congested = True
        self._news.set()

    def _take(self) -> tuple[deque[bytes], bool]:
        """Return the frames that wait, and whether they are the last."""
        with self._lock:
            self._news.clear()
            frames, self._frames = self._frames, deque()
            self._queued_bytes, self.congested = 0, False
            is_last = self.is_complete or not self.is_open
        self.room.set()
        return frames, is_last

    def _release(self) -> None:
        with self._lock:
            self.is_open = self.congested = False
            self._frames.clear()
        self.room.set()
        on_close, self.on_close = self.on_close, None
        if on_close is not None:
            on_close(self)

    def _wait(self, deadline: float) -> None:
        """Wait for news, a hang-up or the deadline."""
        while not self._news.is_set and self.is_open and (left := deadline - monotonic()) > 0:
            watcher = self._socket.watch(self._news.wake)
            try:
                self._news.wait_once(min(left, _HANG_UP_POLL_SECONDS) if watcher is None else left)
            finally:
                if watcher is not None:
                    watcher.close()
            if not self._news.is_set and self._socket.has_closed():
                self.is_open = False

    def _stream(self) -> Iterator[bytes]:
        try:
            with self._socket.with_write_timeout():
                while True:
                    frames, is_last = self._take()
                    yield b"".join(map(sse.event, frames)) or sse.KEEP_ALIVE
                    if is_last:
                        return
                    self._wait(monotonic() + self._keep_alive)
        finally:
            self._release()
