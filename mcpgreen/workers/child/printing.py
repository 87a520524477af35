"""`capture_output=True` in a worker, where it also catches what C code and child processes print.

Descriptors 1 and 2 point at a pipe to the server for the length of the call. Python's own streams
are captured as in the server, so that logs, and the threads of earlier calls, stay out of it.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from mcpgreen.protocol.codec import Json
from mcpgreen.rpc.pipes import private_copy
from mcpgreen.runtime import fork, native
from mcpgreen.server.core.call import Call
from mcpgreen.server.features.toolcall import Output, capture
from mcpgreen.server.stdio.streams import flush_standard_output


class PipedOutput(Output):
    """Sends what a call prints to the server, which adds it to the result."""

    is_whole_result = False

    def write(self, data: bytes) -> None:
        while data:
            data = data[native.write(1, data) :]

    def added_to(self, result: Json, is_whole_result: bool = False) -> Json:
        self.is_whole_result = is_whole_result
        return result


@contextlib.contextmanager
def printing_to(pipe: int, call: Call) -> Iterator[None]:
    """Send what is printed within this block down `pipe`, which is then closed."""
    flush_standard_output()
    saved = {fd: private_copy(fd) for fd in (1, 2)}
    generation = fork.generation
    files = list(filter(None, map(_raw_file, (sys.__stdout__, sys.__stderr__))))

    def write_past_the_pipe(data: bytes) -> int:
        # All that a forked child prints is the call's.
        return native.write(saved[2] if fork.generation == generation else 2, data)

    for file in files:
        file.write = write_past_the_pipe
    for fd in saved:
        os.dup2(pipe, fd)
    native.close(pipe)
    capture(call)
    output = call.output = PipedOutput()
    try:
        yield
    finally:
        output.is_open = False
        flush_standard_output()
        for fd, copy in saved.items():
            os.dup2(copy, fd)
        for file in files:
            del file.write
        for copy in saved.values():
            native.close(copy)


def _raw_file(stream: Any) -> Any:
    """Return the unbuffered file of a text stream, or None if there is no stream."""
    buffer = getattr(stream, "buffer", None)
    return getattr(buffer, "raw", buffer)
