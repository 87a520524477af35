"""What the races with tasks or a Redis call."""

import time

from workload import add, nap

from mcpgreen import Server

server = Server("bench")
server.tool(add)
server.tool(add, name="add_as_task", task=True)
server.tool(nap, task=True)


@server.tool(task=True)
def wait() -> None:
    """Outlast the race."""
    time.sleep(3600)


@server.tool
def announce() -> str:
    """Broadcast to the other processes."""
    server.resource_updated("bench://stock")
    return "told"
