"""The tools of `returned_values.py` on the official Python SDK."""

from mcp.server.mcpserver import Image, MCPServer
from returned_values import IMAGE, TOOLS, long_text

server = MCPServer("bench", log_level="WARNING")
for function in TOOLS:
    # Otherwise it would send the text twice, which we do not.
    server.add_tool(function, structured_output=False if function is long_text else None)


@server.tool()
def image() -> Image:
    """Return a picture of 5 MB."""
    return Image(data=IMAGE, format="png")


server.run()
