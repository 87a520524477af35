"""Serves 50 tools that each take and return a Pydantic model. The argument `mcp` uses that SDK."""

import sys

from pydantic import create_model


def make_tool(number):
    """Make a tool with a model of its own."""
    model = create_model(f"Order{number}", id=(int, ...), name=(str, ...), tags=(list[str], []))

    def save(order: model) -> model:
        """Save an order."""
        return order

    save.__name__ = f"save_{number}"
    return save


if "mcp" in sys.argv:
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("bench", log_level="WARNING")
else:
    from mcpgreen import Server

    server = Server("bench")
for number in range(50):
    server.tool()(make_tool(number))
if "mcp" in sys.argv:
    server.run()
