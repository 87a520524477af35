"""$TOOLS tools on the official Python SDK."""

import os

from many_tools import described, look_up
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("bench", log_level="WARNING")
for name, description in described(int(os.environ["TOOLS"])).items():
    hints = ToolAnnotations(readOnlyHint=name.startswith(("list_", "get_")))
    server.add_tool(
        look_up, name=name, description=description, annotations=hints, structured_output=False
    )
server.run()
