"""Times a client on `serve_canned.py`. It takes a library, and reads the names of jobs."""

import base64
import contextlib
import sys
import time
from functools import partial
from pathlib import Path

from feature_work import BYTES, TEXT

SERVER = [str(Path(__file__).with_name("serve_canned.py"))]
EXPECTED = {"tools": 3000, "text": TEXT, "blob": BYTES, "progress": 1000}


def our_jobs(stack):
    """Connect with mcpgreen, and return the jobs by name."""
    from mcpgreen import Client

    client = stack.enter_context(Client.stdio(sys.executable, SERVER))

    def progress():
        reports = []
        client.call_tool("add_0", {"a": 1}, on_progress=lambda *report: reports.append(report))
        return len(reports)

    return {
        "tools": lambda: len(client.tools(refresh=True)),
        "text": lambda: client.read_resource("shop://text").contents[0].text,
        "blob": lambda: client.read_resource("shop://blob").contents[0].blob,
        "progress": progress,
    }


def their_jobs(stack):
    """Connect with `mcp`, through anyio's blocking portal, and return the jobs by name."""
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, StdioServerParameters

    portal = stack.enter_context(start_blocking_portal())
    session = Client(StdioServerParameters(command=sys.executable, args=SERVER))
    client = stack.enter_context(portal.wrap_async_context_manager(session))

    def read(uri):
        return portal.call(client.read_resource, uri).contents[0]

    def progress():
        reports = []

        async def note(*report):
            reports.append(report)

        portal.call(partial(client.call_tool, "add_0", {"a": 1}, progress_callback=note))
        return len(reports)

    return {
        "tools": lambda: len(portal.call(client.list_tools).tools),
        "text": lambda: read("shop://text").text,
        "blob": lambda: base64.b64decode(read("shop://blob").blob),
        "progress": progress,
    }


with contextlib.ExitStack() as stack:
    jobs = (our_jobs if sys.argv[1] == "mcpgreen" else their_jobs)(stack)
    for name in map(str.strip, sys.stdin):
        before = time.perf_counter()
        value = jobs[name]()
        took = time.perf_counter() - before
        assert value == EXPECTED[name]
        print(took, flush=True)
