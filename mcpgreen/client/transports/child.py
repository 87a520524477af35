"""The stdio transport: a server that runs as our child, and speaks on its standard streams."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from mcpgreen.client.transports.connection import Connection, Receiver
from mcpgreen.errors import ConnectionFailed
from mcpgreen.protocol.framing import LineSplitter
from mcpgreen.rpc.pipes import FrameWriter, PipeReader
from mcpgreen.rpc.process import Process, child_environment
from mcpgreen.runtime.diagnostics import server_output_limit
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.runtime.waiting import Event, Outcome

logger = logging.getLogger("mcpgreen")

_TAIL_BYTES = 2048
# More is kept than shown, so that a secret cut by the edge of the tail is still recognised.
_KEPT_BYTES = 16_384
_MAX_STDERR_LINE = 16_384
# A dying child closes its pipes a moment before its exit code can be read.
_EXIT_WAIT_SECONDS = 0.5
_LENGTH_HEADER = re.compile(rb"content-length: *(\d{1,12})\s*$", re.IGNORECASE)


class ChildCommand(NamedTuple):
    """How to start and stop a server."""

    argv: list[str]
    env: Mapping[str, str]
    inherit_env: bool
    cwd: str | None
    shutdown_grace: float


class _OutputSplitter(LineSplitter):
    """Also ends a line where a Content-Length header says, as some servers write no newline."""

    # The length that the last header announced.
    _announced = 0

    def feed(self, data: bytes) -> list[bytes]:
        lines = []
        for line in super().feed(data):
            if not line.endswith(b"\r"):
                self._announced = 0
            elif header := _LENGTH_HEADER.search(line, len(line) - 40):
                self._announced = int(header[1])
                # The frame before this header may have run into it.
                lines.append(line[: header.start()])
                line = header[0]
            lines.append(line)
        if self._announced and self._partial.tell() == self._announced:
            self._announced = 0
            lines += self.finish()
        return lines


class ChildConnection(Connection):
    """A connection to a child process, whose process group does not outlive it."""

    network_transport = "pipe"

    def __init__(self, name: str, reactor: Reactor, command: ChildCommand) -> None:
        super().__init__(name, reactor)
        # The signal that ended the child, if the end of its input did not.
        self.needed_signal: str | None = None
        self._command = command
        self._process: Process | None = None
        self._started: Outcome[None] = Outcome()
        self._is_starting = False
        self._logged: Event | None = None
        self._stderr_tail = b""
        self._stderr_lines = LineSplitter(_MAX_STDERR_LINE)
        self._stderr_limit = server_output_limit()

    @property
    def congested(self) -> bool:  # type: ignore[override]
        """Whether the child is behind with its reading."""
        return self._writer.congested

    def open(self, receiver: Receiver) -> None:
        super().open(receiver)
        self._lines = _OutputSplitter(receiver.max_frame_bytes)
        self.reactor.spawn(self._as_own_work(lambda: self._started.capture(self._start)))
        self._started.get()

    def send(self, frame: bytes) -> None:
        self._writer.send(frame)

    def failure(self, reason: str) -> ConnectionFailed:
        tail = self.redact(self._stderr_tail.decode("utf-8", "replace")).encode()[-_TAIL_BYTES:]
        exit_code = None if self._process is None else self._process.exit_code
        return ConnectionFailed(
            super().failure(reason).reason, exit_code, tail.decode("utf-8", "ignore")
        )

    def _secrets(self) -> Iterable[str]:
        return self._command.env.values()

    def _start(self) -> None:
        if self._closing.is_set:
            raise self.failure("was closed before it started")
        self._is_starting = True
        command = self._command
        try:
            process = Process(
                command.argv, child_environment(command.env, command.inherit_env), command.cwd
            )
        except OSError as error:
            path = error.filename or command.argv[0]
            raise self.failure(f"could not be started: {error.strerror}: {path}") from None
        except ValueError as error:
            raise self.failure(f"could not be started: {error}") from None
        os.set_blocking(process.stdin, False)
        self._writer = FrameWriter(self.reactor, process.stdin, self._on_hang_up)
        self.room = self._writer.room
        self._stdout = PipeReader(self.reactor, process.stdout, self._on_stdout)
        self._stderr = PipeReader(self.reactor, process.stderr, self._on_stderr)
        self._process = process
        process.on_exit(lambda: self._report_loss("exited"))

    def _on_stdout(self, data: bytes) -> None:
        lines = self._lines.feed(data) if data else self._lines.finish()
        for line in lines:
            self._receiver.receive(line, self)
        if not data:
            self._on_hang_up()

    def _on_stderr(self, data: bytes) -> None:
        self._stderr_tail = (self._stderr_tail + data)[-_KEPT_BYTES:]
        if not logger.isEnabledFor(logging.INFO):
            return
        lines = self._stderr_lines.feed(data) if data else self._stderr_lines.finish()
        if lines:
            # Log handlers may block. Until they are done, the pipe holds the child back.
            self._stderr.pause()
            self._logged = logged = Event()
            self.reactor.offload(lambda: self._log(lines, logged))

    def _log(self, lines: list[bytes], logged: Event) -> None:
        try:
            for line in lines:
                text = self.redact(line.decode("utf-8", "replace").rstrip())
                if text:
                    self._stderr_limit.log(logging.INFO, "%s: %s", self.name, text)
        finally:
            logged.set()
            self.reactor.call_soon(self._stderr.resume)

    def _on_hang_up(self) -> None:
        self.reactor.call_later(_EXIT_WAIT_SECONDS, lambda: self._report_loss("closed its pipes"))

    def _report_loss(self, reason: str) -> None:
        # The writer is closed in a forked child too.
        if self._closing.is_set or self._writer.closed:
            return
        self._stdout.drain()
        self._stderr.drain()
        self._lose(self.failure(reason))

    def _shut_down(self) -> None:
        if self._is_starting:
            self._started.ready.wait()
        if self._process is None:
            return
        self._writer.close()
        self.needed_signal = self._process.end(self._command.shutdown_grace)
        self._stderr.drain()
        self._stdout.close()
        self._stderr.close()
        if self._logged is not None:
            self._logged.wait(_EXIT_WAIT_SECONDS)
