"""Keeps responses that only wait from taking all of a WSGI server's threads.

A listening stream holds a thread for as long as its client stays. So does a handshake-era call
that has asked a question, and the answer needs another thread to come in on. Streams get a share
of the threads, and the two together never get the last one. A request that is only held,
for a moment, may have what they leave of the streams' share.

Any thread may call any method.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from mcpgreen.errors import ToolError
from mcpgreen.rpc.route import Route
from mcpgreen.runtime import fork, native
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.waiting import FOREVER
from mcpgreen.server.http.wsgi import HttpError
from mcpgreen.server.http.wsgi_servers import WsgiServer


class _WaitingResponses:
    """The responses that wait. A process has one record, since its applications share threads."""

    def __init__(self) -> None:
        self.after_fork()
        fork.release_in_child(self)

    def after_fork(self) -> None:
        self.lock = native.allocate_lock()
        self.streams: set[Route] = set()
        # How many questions are open on each response that has any.
        self.questions: dict[Route, int] = {}
        self.holds = 0


_waiting = _WaitingResponses()


class Capacity:
    """Admits the streams and questions of one application."""

    def __init__(self) -> None:
        # The application sets these two at the process's first request, which shows the server.
        self.wsgi_server = WsgiServer()
        # The application's own limit, in place of the WSGI server's share.
        self.max_streams: int | None = None

    def admit_stream(self, stream: Route, in_place_of: Route | None = None) -> None:
        """Count a listening stream until `release_stream`, or raise HttpError."""
        server = self.wsgi_server
        with _waiting.lock:
            has_room = len(_waiting.streams) < self._share() and self._leaves_a_thread()
            if has_room or in_place_of in _waiting.streams:
                self.release_stream(in_place_of)
                _waiting.streams.add(stream)
                return
        reason = "This worker has no room for another listening stream."
        if self.max_streams is None and (server.max_requests == 1 or not server.max_streams):
            reason = (
                "This worker serves one request at a time, so it cannot hold a stream open. "
                "Use gevent or gthread workers."
            )
        elif self.max_streams is None:
            # More threads do not help where we cannot count them.
            remedy = "Set" if server.max_requests == FOREVER else "Give it more threads, or set"
            report_once(f"{reason} {remedy} max_streams in wsgi_app().")
        raise HttpError(405, reason, {"Allow": "POST"})

    def release_stream(self, stream: Route | None) -> None:
        """Stop counting a stream, if it is counted."""
        _waiting.streams.discard(stream)

    @contextlib.contextmanager
    def waiting_for_answer(self, response: Route) -> Iterator[None]:
        """Count a response while a question is open on it, or raise ToolError."""
        with _waiting.lock:
            if response not in _waiting.questions and not self._leaves_a_thread():
                raise ToolError(
                    "The server cannot ask a question now: it would have no thread free to "
                    "receive the answer. Try again later, or give its WSGI server more threads."
                )
            _waiting.questions[response] = _waiting.questions.get(response, 0) + 1
        try:
            yield
        finally:
            with _waiting.lock:
                still_open = _waiting.questions.pop(response, 1) - 1
                if still_open:
                    _waiting.questions[response] = still_open

    @contextlib.contextmanager
    def holding(self) -> Iterator[bool]:
        """Count a held request for the block. Gives whether the streams' share has room for it."""
        with _waiting.lock:
            _waiting.holds += 1
            waiting = len(_waiting.streams) + len(_waiting.questions) + _waiting.holds
        try:
            yield waiting <= self._share() and waiting < self.wsgi_server.max_requests
        finally:
            with _waiting.lock:
                _waiting.holds -= 1

    def _share(self) -> float:
        return self.wsgi_server.max_streams if self.max_streams is None else self.max_streams

    def _leaves_a_thread(self) -> bool:
        """Whether a thread would be free if one more response were to wait."""
        return len(_waiting.streams) + len(_waiting.questions) + 1 < self.wsgi_server.max_requests
