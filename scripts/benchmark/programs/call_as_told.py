"""Times one call of a blocking client for each line of input. Its argument is the library.

A line has a URL, or `memory` for a server in this process, and a tool, or `connect`. The reply has
the seconds that it took, and the length of the result's text.
"""

import contextlib
import sys
from functools import cache
from time import perf_counter

stack = contextlib.ExitStack()


def small() -> int:
    """Return a number."""
    return 3


if sys.argv[1] == "mcpgreen":
    from mcpgreen import Client, Server

    server = Server("bench")
    server.tool(small)

    @contextlib.contextmanager
    def connect(url):
        """Give what calls a tool by its name."""
        with Client.in_process(server) if url == "memory" else Client.http(url) as client:
            yield client.call_tool

else:
    from anyio.from_thread import start_blocking_portal
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("bench", log_level="WARNING")
    server.add_tool(small, structured_output=False)
    portal = stack.enter_context(start_blocking_portal())

    @contextlib.contextmanager
    def connect(url):
        """Give what calls a tool by its name."""
        # By default it refuses an event of more than 1 MiB.
        to = server if url == "memory" else streamable_http_client(url, max_sse_event_size=None)
        with portal.wrap_async_context_manager(Client(to)) as client:
            yield lambda tool: portal.call(client.call_tool, tool)


@cache
def connected(url):
    """Connect once to each URL."""
    return stack.enter_context(connect(url))


with stack:
    for line in sys.stdin:
        url, tool = line.split()
        before = perf_counter()
        if tool == "connect":
            with connect(url) as call:
                result = call("small")
        else:
            result = connected(url)(tool)
        print(perf_counter() - before, len(result.content[0].text), flush=True)
