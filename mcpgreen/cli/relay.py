"""Keeps a stdio host connected while `--reload` replaces the server.

It passes lines both ways, and remembers the requests that set a session up, to replay them to each
new server. The host does not see the answers to those, but is told that the lists have changed.

One thread reads the host, and one reads each server. `_lock` guards the tables and the host's
output. `_input_lock` holds the host's lines back during a replay.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import threading
from collections.abc import Iterator
from typing import IO, Any

from mcpgreen.errors import INTERNAL_ERROR, RpcError
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.protocol.messages import (
    LIST_KINDS,
    META_SUBSCRIPTION,
    error_frame,
    is_id,
    notification_frame,
    object_at,
    result_frame,
)
from mcpgreen.runtime.table import BoundedTable

_LONGEST_LINE = 256 << 20
_MAX_REMEMBERED = 20_000
# Begins the id of each replayed request.
_REPLAYED = "mcpgreen-reload"
# An error would end the connection or the listening, so these wait for a server that works.
_CAN_WAIT = ("initialize", "server/discover", "subscriptions/listen")
_RESTARTED = "The server has restarted, since its code changed. The call may have run in part."
_STOPPED = "The server is not running. Its stderr says why. It starts again when a file is saved."


class Relay:
    """Only the main thread calls `attach` and `detach`."""

    def __init__(self) -> None:
        self.input_has_ended = False
        self._lock, self._input_lock = threading.Lock(), threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        # True while there is no server and none is on its way.
        self._is_down = False
        self._reader: threading.Thread | None = None
        # What to replay, by method or by the URI subscribed to.
        self._setup: dict[Any, Json] = {}
        # The host's open requests by id, and the ids of those that listen and were acknowledged.
        self._unanswered: dict[Any, Json] = {}
        self._agreed: set[Any] = set()
        # The ids of the server's own open requests.
        self._asked: BoundedTable[Any, bool] = BoundedTable(_MAX_REMEMBERED)

    def attach(self, child: subprocess.Popen[bytes]) -> None:
        """Bring a new server to where the last was, and pass the host's lines to it."""
        with self._input_lock:
            with self._lock:
                self._child, self._is_down = child, False
                again = [*self._setup.values(), *self._unanswered.values()]
            threading.Thread(target=self._read_server, args=(child,), daemon=True).start()
            _send(child, b"".join(encode(message) + b"\n" for message in again))
            if self.input_has_ended:
                _close(child)
        if self._reader is None:
            self._reader = threading.Thread(target=self._read_host, daemon=True)
            self._reader.start()

    def detach(self) -> None:
        """Stop hearing the server, and fail what it has not answered."""
        with self._lock:
            self._child, self._is_down = None, False
            self._fail_all(_RESTARTED)

    def _read_host(self) -> None:
        # A copy, since a daemon thread that is inside `sys.stdin` makes the exit fail.
        for line, messages in _lines(open(os.dup(0), "rb")):  # noqa: SIM115
            with self._input_lock:
                with self._lock:
                    child = self._child
                    is_wanted = [self._note_from_host(message) for message in messages]
                    if self._is_down:
                        self._fail_all(_STOPPED)
                if child is not None and (any(is_wanted) or not messages):
                    _send(child, line)
        with self._input_lock:
            self.input_has_ended = True
            if (child := self._child) is not None:
                _close(child)

    def _note_from_host(self, message: Json) -> bool:
        """Update the tables, and return whether the server should get the message."""
        method, request_id = message.get("method"), message.get("id")
        if method is None and is_id(request_id):
            # It may answer a server that has gone.
            return bool(self._asked.pop(request_id))
        if method == "notifications/initialized":
            self._setup[method] = message
        elif method == "notifications/cancelled":
            if is_id(cancelled := object_at(message, "params").get("requestId")):
                self._forget(cancelled)
        elif is_id(request_id) and len(self._unanswered) < _MAX_REMEMBERED:
            self._unanswered[request_id] = message
        return True

    def _read_server(self, child: subprocess.Popen[bytes]) -> None:
        assert child.stdout is not None
        for line, messages in _lines(child.stdout):
            with self._lock:
                is_current = self._child is child
                is_wanted = [is_current and self._note_from_server(each) for each in messages]
                if is_current and all(is_wanted):
                    _write(line)
        with self._lock:
            if self._child is child:
                self._child, self._is_down = None, True
                self._fail_all(_STOPPED)

    def _note_from_server(self, message: Json) -> bool:
        """Update the tables, and return whether the host should get the message."""
        method, request_id = message.get("method"), message.get("id")
        if method == "notifications/subscriptions/acknowledged":
            return self._note_agreement(object_at(message, "params"))
        if method is not None and is_id(request_id):
            self._asked.put(request_id, True)
        elif str(request_id).startswith(_REPLAYED):
            declared = object_at(object_at(message, "result"), "capabilities")
            _announce([kind for kind in LIST_KINDS if kind in declared], None)
            return False
        elif is_id(request_id):
            request = self._forget(request_id)
            if request is not None and "result" in message:
                self._remember(request)
        return True

    def _note_agreement(self, params: Json) -> bool:
        """Let the first acknowledgement pass. A later one means that the server has restarted."""
        meta, agreed = object_at(params, "_meta"), object_at(params, "notifications")
        request_id = meta.get(META_SUBSCRIPTION)
        if request_id in self._agreed:
            kinds = [kind for kind in LIST_KINDS if agreed.get(f"{kind}ListChanged")]
            _announce(kinds, {"_meta": meta})
            return False
        if request_id in self._unanswered:
            self._agreed.add(request_id)
        return True

    def _forget(self, request_id: Any) -> Json | None:
        self._agreed.discard(request_id)
        return self._unanswered.pop(request_id, None)

    def _remember(self, request: Json) -> None:
        method, uri = request["method"], str(object_at(request, "params").get("uri"))
        if method == "resources/unsubscribe":
            self._setup.pop(uri, None)
        elif method in ("initialize", "logging/setLevel", "resources/subscribe"):
            key = uri if method == "resources/subscribe" else method
            self._setup[key] = {**request, "id": f"{_REPLAYED} {key}"}
            # A host may say that it is ready before it has the answer.
            if method == "initialize":
                self._setup = {key: self._setup[key], **self._setup}

    def _fail_all(self, reason: str) -> None:
        for request_id, request in list(self._unanswered.items()):
            if request["method"] not in _CAN_WAIT:
                self._forget(request_id)
                is_ping = request["method"] == "ping"
                error = RpcError(INTERNAL_ERROR, reason)
                _write(result_frame(request_id, {}) if is_ping else error_frame(request_id, error))
        for request_id, _ in self._asked.items():
            self._asked.pop(request_id)
            _write(notification_frame("notifications/cancelled", {"requestId": request_id}))


def _lines(stream: IO[bytes]) -> Iterator[tuple[bytes, list[Json]]]:
    with stream:
        while line := stream.readline(_LONGEST_LINE):
            try:
                value = decode(line)
            except ValueError:
                value = []
            batch = value if type(value) is list else [value]
            yield line, [each for each in batch if type(each) is dict]


def _announce(kinds: list[str], params: Json | None) -> None:
    for kind in kinds:
        _write(notification_frame(f"notifications/{kind}/list_changed", params))


def _write(frame: bytes) -> None:
    unwritten = memoryview(frame if frame.endswith(b"\n") else frame + b"\n")
    # If the host has gone, its input ends too.
    with contextlib.suppress(OSError):
        while unwritten:
            unwritten = unwritten[os.write(1, unwritten) :]


def _send(child: subprocess.Popen[bytes], data: bytes) -> None:
    assert child.stdin is not None
    with contextlib.suppress(OSError, ValueError):
        child.stdin.write(data)
        child.stdin.flush()


def _close(child: subprocess.Popen[bytes]) -> None:
    assert child.stdin is not None
    with contextlib.suppress(OSError):
        child.stdin.close()
