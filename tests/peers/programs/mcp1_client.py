"""Lists and calls tools with mcp 1. The arguments are a URL or a command."""

import json
import sys

import anyio
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client


async def main(server, *args):
    if "://" in server:
        transport = streamable_http_client(server)
    else:
        transport = stdio_client(StdioServerParameters(command=server, args=list(args)))
    async with transport as streams, ClientSession(*streams[:2]) as session:
        report = {
            "version": (await session.initialize()).protocolVersion,
            "tool": (await session.list_tools()).tools[0].name,
            "sum": (await session.call_tool("add", {"a": 2, "b": 3})).content[0].text,
            "object": (await session.call_tool("point", {"x": 1})).structuredContent,
        }
    print(json.dumps(report))


anyio.run(main, *sys.argv[1:])
