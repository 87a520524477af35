"""Times a blocking client against the bare server. Arguments: a library, then the command."""

import json
import statistics
import sys
import time

CALLS = 2000
library, command, *args = sys.argv[1:]
started = time.perf_counter()


def measure(add):
    """Print the time from import to the first answer, and the median of later calls."""
    assert add(1, 2) == "3"
    first, times = time.perf_counter() - started, []
    for number in range(CALLS):
        before = time.perf_counter()
        text = add(number, 1)
        times.append(time.perf_counter() - before)
        assert text == str(number + 1)
    print(json.dumps({"first": first, "call": statistics.median(times)}))


if library == "mcpgreen":
    from mcpgreen import Client

    with Client.stdio(command, args) as client:
        measure(lambda a, b: client.call_tool("add", {"a": a, "b": b}).content[0].text)
else:
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, StdioServerParameters

    session = Client(StdioServerParameters(command=command, args=args))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(session) as client:
        measure(lambda a, b: portal.call(client.call_tool, "add", {"a": a, "b": b}).content[0].text)
