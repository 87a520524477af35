"""Times one large reply to our client. Arguments: its size in bytes, then the server's command."""

import json
import re
import resource
import sys
import time
from pathlib import Path

from mcpgreen import Client


def peak_megabytes():
    """Return the most memory that this process has held."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux, ru_maxrss starts from the parent's.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


size, command, *args = sys.argv[1:]
with Client.stdio(command, args) as client:
    at_rest, started = peak_megabytes(), time.perf_counter()
    assert len(client.call_tool("fill", {"size": int(size)}).text) == int(size)
    print(json.dumps({"time": time.perf_counter() - started, "memory": peak_megabytes() - at_rest}))
