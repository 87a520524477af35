"""A server whose stderr nobody reads goes on answering, and exits when it is told to."""

import contextlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support import PATIENCE, SERVE, STATELESS, eventually, write
from tests.support.web import Browser
from tests.support.wire import stateless_meta, text

SOURCE = """
    import atexit
    import logging
    import pathlib
    import sys

    from mcpgreen import Server

    logging.getLogger("shop").addHandler(logging.StreamHandler())
    server = Server("noisy")

    def flood():
        for _ in range(2000):
            print("x" * 1000, file=sys.stderr)

    server.tool(flood)
    server.tool(flood, name="flood_on_thread", thread=True)
    server.tool(lambda: logging.getLogger("shop").error("x" * 2_000_000), name="log")
    server.tool(lambda: {}["é" * 50_000], name="crash")

    @server.lifespan
    def lifespan():
        if pathlib.Path("noisy_start").exists():
            flood()
        yield
        flood()
        pathlib.Path("cleaned").touch()

    atexit.register(flood)
    if __name__ == "__main__":
        server.run()
"""


@pytest.fixture
def start(stack, tmp_path):
    """Start a server in a group of its own. Hosts on Node give it a socket in place of a pipe."""
    write(tmp_path / "noisy.py", SOURCE)

    def start(*command, kind="pipe"):
        ends = os.pipe() if kind == "pipe" else [each.detach() for each in socket.socketpair()]
        process = subprocess.Popen(
            command,
            cwd=tmp_path,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=ends[1],
            start_new_session=True,
        )
        for fd in ends:
            stack.callback(os.close, fd)
        stack.enter_context(process)
        stack.callback(kill_group, process)
        process.our_end, process.its_end = ends
        return process

    return start


def kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def send_call(process, tool):
    params = {"name": tool, "_meta": stateless_meta()}
    message = {"jsonrpc": "2.0", "id": tool, "method": "tools/call", "params": params}
    process.stdin.write(json.dumps(message).encode() + b"\n")
    process.stdin.flush()


def is_full(process):
    return not select.select([], [process.its_end], [], 0)[1]


@pytest.mark.parametrize(
    ("command", "tool", "kind"),
    [
        ([*SERVE, "noisy.py"], "flood", "pipe"),
        ([*SERVE, "noisy.py"], "log", "socket"),
        ([*SERVE, "noisy.py"], "flood_on_thread", "pipe"),
        ([sys.executable, "noisy.py"], "flood", "socket"),
    ],
    ids=["print", "logging", "thread", "run"],
)
def test_sigterm_ends_a_server_that_is_stuck_writing(start, tmp_path, command, tool, kind):
    process = start(*command, kind=kind)
    send_call(process, tool)
    eventually(lambda: is_full(process))
    process.terminate()
    assert process.wait(PATIENCE) == 0
    assert (tmp_path / "cleaned").exists()


def test_sigterm_ends_a_start_that_is_stuck_writing(start, tmp_path):
    (tmp_path / "noisy_start").touch()
    process = start(*SERVE, "noisy.py")
    eventually(lambda: is_full(process))
    process.terminate()
    assert process.wait(PATIENCE) == 0


def test_our_own_lines_never_hold_up_a_call_and_their_loss_is_told(start, tmp_path):
    process = start(*SERVE, "noisy.py", "--http", "0", "--debug", "--access-log")
    heard = b""

    def hear(pattern):
        nonlocal heard
        if select.select([process.our_end], [], [], 0)[0]:
            heard += os.read(process.our_end, 1 << 20)
        return re.search(pattern, heard)

    port = eventually(lambda: hear(rb"127.0.0.1:(\d+)/"))[1]
    browser = Browser(SimpleNamespace(port=int(port)), STATELESS)
    for _ in range(20):
        assert "Internal error" in text(browser.call("crash").json())
    eventually(lambda: browser.post("server/discover") and hear(rb"\d+ messages were left out"))
    process.terminate()
    assert process.wait(PATIENCE) == 0
    assert (tmp_path / "cleaned").exists()
