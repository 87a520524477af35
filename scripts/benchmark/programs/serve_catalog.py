"""$TOOLS tools on mcpgreen, with the settings $PAGE_SIZE, $CACHE_TTL and $SEARCH_ABOVE.

They are the server's own, unless $MOUNT is `server` or `client`. With $GUARDED, each has `scopes`
and `allow`, which refuses those that update, and an extension hides those that create.
"""

import os
import sys
from pathlib import Path

from many_tools import AS_CLERK, described, look_up

from mcpgreen import Client, Extension, Server, Settings

COUNT = int(os.environ["TOOLS"])
MOUNT = os.environ.get("MOUNT")
IS_GUARDED = bool(os.environ.get("GUARDED"))


def is_clerk(ctx):
    """Admit the caller that the races name."""
    return ctx.principal.subject == "clerk"


def is_manager(ctx):
    """Refuse that caller."""
    return ctx.principal.subject == "manager"


def hide_creating(request, proceed):
    """Take the tools that create out of each list."""
    result = proceed()
    if request.method == "tools/list":
        result["tools"] = [tool for tool in result["tools"] if "create_" not in tool["name"]]
    return result


def add_tools(server):
    """Register the catalog."""
    for name, description in described(COUNT).items():
        allow = is_manager if name.startswith("update_") else is_clerk
        guards = {"scopes": ["read"], "allow": allow} if IS_GUARDED else {}
        hints = {"readOnlyHint": name.startswith(("list_", "get_"))}
        server.tool(look_up, name=name, description=description, annotations=hints, **guards)


settings = Settings(
    page_size=int(os.environ.get("PAGE_SIZE", 50)),
    cache_ttl=float(os.environ.get("CACHE_TTL") or 0),
    search_above=int(os.environ.get("SEARCH_ABOVE", 0)),
)
server = Server("bench", settings=settings)
if MOUNT == "client":
    serve = str(Path(sys.executable).with_name("mcpgreen-serve"))
    passed_on = {"TOOLS": str(COUNT), "PAGE_SIZE": str(settings.page_size)}
    passed_on |= {name: os.environ.get(name, "") for name in ("GUARDED", "CACHE_TTL")}
    upstream = Client.stdio(serve, [__file__, *AS_CLERK], env=passed_on)
    server.mount(upstream, **({"scopes": ["read"], "allow": is_clerk} if IS_GUARDED else {}))
elif MOUNT == "server":
    inner = Server("inner")
    add_tools(inner)
    server.mount(inner)
else:
    add_tools(server)
if IS_GUARDED:
    server.add_extension(Extension(wrap=hide_creating))
