"""The tools that take large arguments: on mcpgreen or, given the argument `mcp`, on that."""

import sys

from large_arguments import TOOLS, keyed
from row_schemas import SCHEMAS

if sys.argv[-1] == "mcp":
    from mcp.server.mcpserver import MCPServer

    rival = MCPServer("bench", log_level="WARNING")
    for function in TOOLS:
        rival.add_tool(function, structured_output=False)
    # It takes no schema, so it checks the same rows by their annotation.
    for name in SCHEMAS:
        rival.add_tool(keyed, name=name, structured_output=False)
    rival.run()
else:
    from mcpgreen import Server
    from mcpgreen.contrib.django import install

    server = Server("bench")
    install(server)
    for function in TOOLS:
        server.tool(function)
    for name, schema in SCHEMAS.items():
        server.tool(keyed, name=name, input_schema=schema)
