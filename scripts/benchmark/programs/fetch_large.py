"""Times one large reply to our client. Arguments: its size in bytes, then the server's command."""

import json
import resource
import sys
import time

from mcpgreen import Client


def peak_megabytes():
    """Return the most memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


size, command, *args = sys.argv[1:]
with Client.stdio(command, args) as client:
    at_rest, started = peak_megabytes(), time.perf_counter()
    assert len(client.call_tool("fill", {"size": int(size)}).text) == int(size)
    print(json.dumps({"time": time.perf_counter() - started, "memory": peak_megabytes() - at_rest}))
