"""The workload on mcpgreen, plus $EXTRA_TOOLS copies of `add`."""

import os

from workload import TOOLS, add

from mcpgreen import Server

server = Server("bench")
for function in TOOLS:
    server.tool(function)
for number in range(int(os.environ.get("EXTRA_TOOLS", 0))):
    server.tool(add, name=f"add_{number}")
