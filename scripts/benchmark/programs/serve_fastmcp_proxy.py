"""FastMCP's proxy, on one connection to the stdio server whose command is its arguments."""

import sys

import anyio
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def main():
    """Connect first, since otherwise the proxy opens a session for each request."""
    async with Client(StdioTransport(sys.argv[1], sys.argv[2:])) as upstream:
        await create_proxy(upstream).run_async(show_banner=False, log_level="WARNING")


anyio.run(main)
