"""Jobs that end when a test makes a file, so that no test depends on the clock."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from mcpgreen import Cancelled, Context, Principal, RpcError, Server, Settings, ToolError

server = Server("jobs", settings=Settings(task_wait=0.2, progress_interval=0.01))
if os.environ.get("LONG_HOLDS"):
    from mcpgreen.server.tasks import extension

    # So that only news ends a hold, however slow the machine.
    extension.MAX_HOLD_SECONDS = 600


@dataclass
class Total:
    rows: int


def wait_for(gate, ctx):
    Path(f"{gate}.began").touch()
    try:
        while not Path(gate).exists():
            time.sleep(0.01)
            ctx.check_cancelled()
    except Cancelled:
        Path(f"{gate}.stopped").touch()
        raise


def work(gate: str, ctx: Context):
    ctx.progress(1, 3, "reading")
    wait_for(gate, ctx)
    return "done"


server.tool(name="job", task=True)(work)
server.tool(name="strict", task="required")(work)
server.tool(name="threaded", task=True, thread=True)(work)
server.tool(name="limited", task=True, timeout=0.3)(work)
server.tool(name="guarded", task=True, scopes=["jobs"])(work)
server.tool(name="chosen", task=True, allow=lambda who: "chosen" in who.scopes)(work)
server.tool(name="plain")(work)


@server.tool(task=True, process=True)
def elsewhere(gate: str, ctx: Context):
    return work(gate, ctx)


@server.tool(process=True)
def elsewhere_later(gate: str, ctx: Context):
    ctx.become_task()
    return work(gate, ctx)


@server.tool(
    task=True, capture_output=True, max_result_bytes=200, annotations={"readOnlyHint": True}
)
def typed(gate: str, ctx: Context) -> Total:
    print("chatter " * 50)
    wait_for(gate, ctx)
    return Total(7)


@server.tool(task=True)
def stages(gate: str, ctx: Context):
    wait_for(gate, ctx)
    ctx.progress(2, 3, "writing")
    wait_for(f"{gate}2", ctx)
    return "done"


@server.tool(task=True)
def asks(gate: str, ctx: Context):
    wait_for(gate, ctx)
    return " ".join(name(ctx) for _ in range(2))


def name(ctx):
    answer = ctx.elicit("Name?", {"type": "object", "properties": {"name": {"type": "string"}}})
    return answer.content["name"] if answer.action == "accept" else answer.action


@server.tool
def later(gate: str, ctx: Context):
    given = name(ctx)
    ctx.become_task()
    wait_for(gate, ctx)
    return given


@server.tool(task=True)
def echo(word: str, seconds: float = 0):
    time.sleep(seconds)
    return word


@server.tool(task=True, capture_output=True)
def fails(how: str):
    print("so far")
    raise {"tool": ToolError("No rows."), "rpc": RpcError(4001, "Odd.", [1])}.get(
        how, KeyError(how)
    )


@server.tool
def pid():
    return os.getpid()


def verify(token):
    subject, *scopes = token.split(".")
    return Principal(subject, scopes=scopes)


app = server.wsgi_app(verify_token=verify)
