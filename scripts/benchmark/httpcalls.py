"""Single calls over HTTP beside `mcp`'s, at each end, and the in-process clients."""

from __future__ import annotations

import contextlib
import subprocess
import sys
from functools import partial

from benchmark import contestants, httpload
from benchmark.comparison import Comparison, Samples, compare

# By tool: its name in a row, the length of its text, and how many calls make a spell.
_ANSWERS = {
    "small": ("a small result", 1, 15),
    "rows": ("1,000 rows", 48_852, 3),
    "large": ("5 MB", 5_000_000, 1),
}
_FORMS = {"json": "in JSON", "events": "as an event"}
_LONG_TEXT = "x" * 5_000_000

COMPARISONS = {
    **{
        f"client {tool} {form}": Comparison(
            f"Client over HTTP: {what} {how}", "mcp", 1 if tool == "large" else 0.5
        )
        for tool, (what, _, _) in _ANSWERS.items()
        for form, how in _FORMS.items()
    },
    "client connect": Comparison("Client over HTTP: connect, call and close", "mcp", 0.5),
    "client in process": Comparison("A call through the in-process client", "mcp", 0.5),
    "session call": Comparison("A call in an HTTP session of 2025-11-25", "mcp", 0.5),
    "session argument": Comparison("The same, with a 5 MB argument", "mcp", 1),
}


def clients() -> Samples:
    """Race the blocking clients, each in an unpatched program, against a server of canned answers.

    `mcp`'s goes through anyio's blocking portal. In process, each calls its own library's server.
    """
    program = contestants.program("call_as_told.py")
    canned = [sys.executable, contestants.program("serve_canned_http.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(httpload.listening(canned, {}))
        httpload.connect(port).close()
        both = [
            stack.enter_context(subprocess.Popen([python, program, library], **pipes))
            for python, library in ((sys.executable, "mcpgreen"), (contestants.MCP_PYTHON, "mcp"))
        ]

        def race(measure: str, line: str, length: int, calls: int) -> Samples:
            return compare(measure, *(partial(_told, each, line, length) for each in both), calls)

        site = f"http://127.0.0.1:{port}"
        for tool, (_, length, calls) in _ANSWERS.items():
            for form in _FORMS:
                yield from race(f"client {tool} {form}", f"{site}/{form} {tool}", length, calls)
        yield from race("client connect", f"{site}/json connect", 1, 2)
        yield from race("client in process", "memory small", 1, 30)


def sessions() -> Samples:
    """Make one call at a time in a session of each server, on a raw socket."""
    program = contestants.program("serve_long_arguments.py")
    ours = [sys.executable, "-m", "mcpgreen", "serve", program, "--http"]
    with contextlib.ExitStack() as stack:
        both = [
            stack.enter_context(httpload.session(command))
            for command in (ours, [contestants.MCP_PYTHON, program])
        ]
        small = (partial(each.call, "add", "3", a=1, b=2) for each in both)
        yield from compare("session call", *small, calls=20)
        large = (partial(each.call, "length", "5000000", text=_LONG_TEXT) for each in both)
        yield from compare("session argument", *large, calls=1)


def _told(client: subprocess.Popen, line: str, length: int) -> float:
    print(line, file=client.stdin, flush=True)
    seconds, characters = client.stdout.readline().split()
    assert int(characters) == length, characters
    return float(seconds)


RACES = {"http-clients": clients, "http-sessions": sessions}
