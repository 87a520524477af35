"""A server that the depot mounts over HTTP."""

from mcpgreen import Server

server = Server("upstream")


@server.resource("up://news")
def news():
    return "none"


@server.tool
def touch():
    server.resource_updated("up://news")
