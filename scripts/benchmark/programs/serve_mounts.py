"""The same two tools: served plainly, through middleware, and through each kind of mount."""

import sys
from pathlib import Path

from real_work import dataclass_rows
from workload import add

from mcpgreen import Client, Server


def make_server() -> Server:
    """Make a server with both tools."""
    made = Server("bench")
    made.tool(add)
    made.tool(dataclass_rows)
    return made


def gateway_to(upstream) -> Server:
    """Make a server that has only what it mounts."""
    gateway = Server("gateway")
    gateway.mount(upstream)
    return gateway


plain = make_server()
with_middleware = make_server()
with_middleware.middleware(lambda call, proceed: proceed())
mounted_server = gateway_to(make_server())
_SERVE = str(Path(sys.executable).with_name("mcpgreen-serve"))
mounted_client = gateway_to(Client.stdio(_SERVE, [f"{__file__}:plain"]))
