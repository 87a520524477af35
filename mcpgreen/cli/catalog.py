"""Makes a server that lists only its search tools read all that lies behind them."""

from __future__ import annotations

from typing import Any

from mcpgreen.client.client import Client

_SEARCH_TOOLS = ("find_tools", "describe_tool", "run_tool")


def wait_for_the_catalog(client: Client, names: list[Any]) -> None:
    """Search once, if the listed `names` show our search. Raises what the search does.

    A large API is listed before its document is ready, and so before it is known what is lost.
    """
    if all(name in names for name in _SEARCH_TOOLS):
        client.call_tool("find_tools", {"query": "list"}).raise_for_error()
