"""Two tools on a server that takes 8 MB at once. Run as a program with a port, it is `mcp`'s."""

import sys

from workload import add

LIMIT = 8_000_000


def length(text: str) -> int:
    """Count characters."""
    return len(text)


if __name__ == "__main__":
    import uvicorn
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("bench", log_level="WARNING")
    for function in (add, length):
        server.add_tool(function, structured_output=False)
    app = server.streamable_http_app(json_response=True, max_request_body_size=LIMIT)
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning", timeout_keep_alive=60)
else:
    from mcpgreen import Server, Settings

    server = Server("bench", settings=Settings(max_frame_bytes=LIMIT))
    for function in (add, length):
        server.tool(function)
