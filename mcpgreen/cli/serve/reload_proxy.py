"""Keeps a stdio host connected while `--reload` replaces the server.

The proxy passes lines both ways, and remembers the requests that set a session up, to replay them
to each new server. The host does not see the responses to those, but is told that the lists have
changed.

One thread reads the host, and one reads each server. `_lock` guards the tables and the writes to
the host. `_input_lock` holds the host's lines back during a replay.
"""

from __future__ import annotations

import contextlib
import os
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
from mcpgreen.runtime.boundedtable import BoundedTable

_MAX_LINE_BYTES = 256 << 20
_MAX_PENDING = 20_000
_REPLAYED_ID_PREFIX = "mcpgreen-reload"
# An error would end the connection or the listening, so these wait for a server that works.
_METHODS_THAT_WAIT = ("initialize", "server/discover", "subscriptions/listen")
_RESTARTED = "The server has restarted, since its code changed. The call may have run in part."
_STOPPED = "The server is not running. Its stderr says why. It starts again when a file is saved."


class ReloadProxy:
    """Joins this process's stdin and stdout to one server after another.

    Only the main thread calls `attach` and `detach`.
    """

    def __init__(self) -> None:
        self.input_has_ended = False
        self._lock = threading.Lock()
        self._input_lock = threading.Lock()
        self._host_reader = threading.Thread(target=self._read_host, daemon=True)
        # The stdin of the current server, if there is one.
        self._server: IO[bytes] | None = None
        # True while there is no server and none is on its way.
        self._is_down = False
        # The messages to replay, by method or by the URI subscribed to.
        self._setup: dict[str, Json] = {}
        # The host's requests that have no response yet, by id.
        self._host_requests: dict[Any, Json] = {}
        # The ids of those that are a `subscriptions/listen`, and have been acknowledged.
        self._acknowledged: set[Any] = set()
        # The ids of the server's requests that have no response yet.
        self._server_requests: BoundedTable[Any, bool] = BoundedTable(_MAX_PENDING)

    def attach(self, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        """Replay the session to the new server with these pipes, then pass it the host's lines."""
        with self._input_lock:
            with self._lock:
                self._server = stdin
                self._is_down = False
                # A host may send `initialized` before `initialize` has succeeded and is kept.
                setup = sorted(self._setup.values(), key=lambda m: m["method"] != "initialize")
                replay = [*setup, *self._host_requests.values()]
            threading.Thread(target=self._read_server, args=(stdin, stdout), daemon=True).start()
            _write_to_server(stdin, b"".join(encode(message) + b"\n" for message in replay))
            if self.input_has_ended:
                _close(stdin)
        if self._host_reader.ident is None:
            self._host_reader.start()

    def detach(self) -> None:
        """Stop listening to the server, and fail the requests that it has not answered."""
        with self._lock:
            self._server = None
            self._is_down = False
            self._fail_pending(_RESTARTED)

    def _read_host(self) -> None:
        # A copy, since a daemon thread that is inside `sys.stdin` makes the exit fail.
        for line, messages in _read_lines(open(os.dup(0), "rb")):  # noqa: SIM115
            with self._input_lock:
                with self._lock:
                    server = self._server
                    forward = [self._track_host_message(message) for message in messages]
                    if self._is_down:
                        self._fail_pending(_STOPPED)
                # A line that holds no message is passed on too, for the server to refuse.
                if server is not None and (any(forward) or not messages):
                    _write_to_server(server, line)
        with self._input_lock:
            self.input_has_ended = True
            server = self._server
            if server is not None:
                _close(server)

    def _track_host_message(self, message: Json) -> bool:
        """Update the tables, and return whether the server should get the message."""
        method = message.get("method")
        request_id = message.get("id")
        if method is None and is_id(request_id):
            # The response may be for a server that has gone.
            return bool(self._server_requests.pop(request_id))
        if method == "notifications/initialized":
            self._setup[method] = message
        elif method == "notifications/cancelled":
            cancelled_id = object_at(message, "params").get("requestId")
            if is_id(cancelled_id):
                self._pop_host_request(cancelled_id)
        elif is_id(request_id) and len(self._host_requests) < _MAX_PENDING:
            self._host_requests[request_id] = message
        return True

    def _read_server(self, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        """Pass one server's lines to the host, or drop them once that server is detached."""
        for line, messages in _read_lines(stdout):
            with self._lock:
                if self._server is stdin:
                    forward = [self._track_server_message(message) for message in messages]
                    if all(forward):
                        _write_to_host(line)
        with self._lock:
            if self._server is stdin:
                self._server = None
                self._is_down = True
                self._fail_pending(_STOPPED)

    def _track_server_message(self, message: Json) -> bool:
        """Update the tables, and return whether the host should get the message."""
        method = message.get("method")
        request_id = message.get("id")
        if method == "notifications/subscriptions/acknowledged":
            return self._track_acknowledgement(object_at(message, "params"))
        if method is not None and is_id(request_id):
            self._server_requests.put(request_id, True)
        elif str(request_id).startswith(_REPLAYED_ID_PREFIX):
            capabilities = object_at(object_at(message, "result"), "capabilities")
            _notify_lists_changed([kind for kind in LIST_KINDS if kind in capabilities], None)
            return False
        elif is_id(request_id):
            request = self._pop_host_request(request_id)
            if request is not None and "result" in message:
                self._remember_setup(request)
        return True

    def _track_acknowledgement(self, params: Json) -> bool:
        """Let a subscription's first acknowledgement pass. A later one comes from a new server."""
        meta = object_at(params, "_meta")
        request_id = meta.get(META_SUBSCRIPTION)
        if request_id in self._acknowledged:
            subscribed = object_at(params, "notifications")
            kinds = [kind for kind in LIST_KINDS if subscribed.get(f"{kind}ListChanged")]
            _notify_lists_changed(kinds, {"_meta": meta})
            return False
        if request_id in self._host_requests:
            self._acknowledged.add(request_id)
        return True

    def _pop_host_request(self, request_id: Any) -> Json | None:
        self._acknowledged.discard(request_id)
        return self._host_requests.pop(request_id, None)

    def _remember_setup(self, request: Json) -> None:
        """Keep a request that has succeeded, if a new server will need it too."""
        method = request["method"]
        uri = str(object_at(request, "params").get("uri"))
        if method == "resources/unsubscribe":
            self._setup.pop(uri, None)
        elif method in ("initialize", "logging/setLevel", "resources/subscribe"):
            key = uri if method == "resources/subscribe" else method
            self._setup[key] = {**request, "id": f"{_REPLAYED_ID_PREFIX} {key}"}

    def _fail_pending(self, reason: str) -> None:
        """Answer the host's pending requests, and cancel the server's. The caller holds `_lock`."""
        for request_id, request in list(self._host_requests.items()):
            if request["method"] not in _METHODS_THAT_WAIT:
                self._pop_host_request(request_id)
                if request["method"] == "ping":
                    _write_to_host(result_frame(request_id, {}))
                else:
                    _write_to_host(error_frame(request_id, RpcError(INTERNAL_ERROR, reason)))
        for request_id, _ in self._server_requests.items():
            self._server_requests.pop(request_id)
            _write_to_host(notification_frame("notifications/cancelled", {"requestId": request_id}))


def _read_lines(stream: IO[bytes]) -> Iterator[tuple[bytes, list[Json]]]:
    """Yield each line with the messages in it: one, several for a batch, or none if it is bad."""
    with stream:
        while line := stream.readline(_MAX_LINE_BYTES):
            try:
                value = decode(line)
            except ValueError:
                value = []
            batch = value if type(value) is list else [value]
            yield line, [message for message in batch if type(message) is dict]


def _notify_lists_changed(kinds: list[str], params: Json | None) -> None:
    for kind in kinds:
        _write_to_host(notification_frame(f"notifications/{kind}/list_changed", params))


def _write_to_host(frame: bytes) -> None:
    # Not `sys.stdout`, since a daemon thread that is inside it makes the exit fail. An error means
    # that the host has gone, and then its input ends too.
    with contextlib.suppress(OSError), open(1, "wb", closefd=False) as stdout:
        stdout.write(frame if frame.endswith(b"\n") else frame + b"\n")


def _write_to_server(stdin: IO[bytes], data: bytes) -> None:
    # If the server has gone, the thread that reads it fails the requests.
    with contextlib.suppress(OSError, ValueError):
        stdin.write(data)
        stdin.flush()


def _close(stdin: IO[bytes]) -> None:
    with contextlib.suppress(OSError):
        stdin.close()
