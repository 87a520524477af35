"""`feature_work.py` on mcpgreen, and tools that have an option each. $LARGE adds resources."""

import os
from dataclasses import dataclass

import feature_work as work
from workload import add

from mcpgreen import Context, Server, Settings

server = Server("bench", settings=Settings(completion_rate=0))
work.add_resources(server, "LARGE" in os.environ)
server.prompt(work.conversation)
server.prompt(work.define, complete={"word": work.WORDS})
server.tool(work.fail)
server.tool(add)
server.tool(add, name="add_with_limits", timeout=30, rate_limit="999999999/hour")
server.tool(add, name="add_on_a_thread", thread=True)


@dataclass
class Trip:
    """A form."""

    city: str
    seats: int = 1


@dataclass
class Customer:
    """A row."""

    id: int
    name: str


CUSTOMERS = [Customer(n, f"Customer {n}") for n in range(1000)]


@server.tool
def book(ctx: Context) -> str:
    """Ask the user a question."""
    return ctx.elicit("Where to?", Trip).value.city


@server.tool
def chatter(ctx: Context) -> str:
    """Send 1,000 log messages."""
    for number in range(1000):
        ctx.log("error", f"Step {number}")
    return "done"


def customers() -> dict:
    """Return 1,000 rows."""
    return {"rows": CUSTOMERS}


for function in (customers, work.log_file):
    server.tool(function)
    server.tool(function, name=f"{function.__name__}_in_a_worker", process=True)
