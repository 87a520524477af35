"""`feature_work.py` on the official Python SDK. $LARGE adds resources."""

import os
from typing import Annotated

import feature_work as work
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp_types import Completion
from pydantic import BaseModel

server = MCPServer("bench", log_level="WARNING")
work.add_resources(server, "LARGE" in os.environ)
server.prompt()(work.conversation)
server.prompt()(work.define)
server.add_tool(work.fail)


class Trip(BaseModel):
    """A form."""

    city: str
    seats: int = 1


async def where_to() -> Elicit[Trip]:
    """Make the question, in the way that serves both eras."""
    return Elicit("Where to?", Trip)


@server.tool(structured_output=False)
async def book(trip: Annotated[Trip, Resolve(where_to)]) -> str:
    """Ask the user a question."""
    return trip.city


@server.tool(structured_output=False)
async def chatter(ctx: Context) -> str:
    """Send 1,000 log messages."""
    for number in range(1000):
        await ctx.log("error", f"Step {number}")
    return "done"


@server.completion()
async def complete(ref, argument, context) -> Completion:
    """Match by prefix in any case, which the SDK leaves to its user."""
    prefix = argument.value.casefold()
    found = [word for word in work.WORDS if word.casefold().startswith(prefix)]
    return Completion(values=found[:100], total=len(found))


server.run()
