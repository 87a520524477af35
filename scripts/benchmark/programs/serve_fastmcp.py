"""The workload on FastMCP."""

from fastmcp import FastMCP
from workload import TOOLS

server = FastMCP("bench")
for function in TOOLS:
    server.tool(function, output_schema=None)
server.run(show_banner=False, log_level="WARNING")
