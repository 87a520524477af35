"""The server that these tests run several of. $DEPOT_FOLDER is where they watch and release it."""

import os
import sys
import time
import uuid
from pathlib import Path

from mcpgreen import Client, Context, Principal, Server, Settings
from mcpgreen.server.cluster import node
from mcpgreen.server.tasks import extension

# So that only news ends a held poll, however slow the machine.
extension.MAX_HOLD_SECONDS = 600
if "DEPOT_HEARTBEAT" in os.environ:
    node._HEARTBEAT_SECONDS = float(os.environ["DEPOT_HEARTBEAT"])
server = Server(os.environ.get("DEPOT_NAME", "depot"), settings=Settings(progress_interval=0))
FOLDER = Path(os.environ.get("DEPOT_FOLDER", "."))

annex = Server("annex")
annex.resource("annex://shelf", name="shelf")(lambda: "full")
server.mount(annex)
if "DEPOT_UPSTREAM" in os.environ:
    server.mount(Client.http(os.environ["DEPOT_UPSTREAM"]), "up_")


@server.resource("depot://stock")
def stock():
    return "12"


@server.tool
def pid():
    return os.getpid()


@server.tool
def chatter(ctx: Context):
    for level in ("info", "error"):
        ctx.log(level, level)
    return "said"


@server.tool
def order(ctx: Context, size: int = 1):
    dishes = [ctx.elicit(f"Course {n}?", {"dish": str}).content["dish"] for n in range(3)]
    ctx.progress(1, 1)
    return " ".join(dishes) * size


@server.tool
def pay(ctx: Context, visit: str):
    return ctx.elicit_url("Pay.", "https://pay.example.com/7", elicitation_id=visit).action


@server.tool
def hold(ctx: Context, name: str, asks: bool = False):
    """Note each run in NAME.runs, wait for NAME.go, and leave NAME.ended."""
    dish = ctx.elicit("Which?", {"dish": str}).content["dish"] if asks else name
    with (FOLDER / f"{name}.runs").open("a") as runs:
        runs.write("x")
    try:
        ctx.progress(1, 2, "holding")
        while not (FOLDER / f"{name}.go").exists():
            time.sleep(0.01)
            ctx.check_cancelled()
        return dish
    finally:
        (FOLDER / f"{name}.ended").touch()


def announce(what: str, subject: str = "", to: str = ""):
    if what == "resource":
        teller = annex if subject.startswith("annex") else server
        teller.resource_updated(subject, to=Principal(to) if to else None)
    elif what == "log":
        server.log("error", subject, to=Principal(to) if to else None)
    elif what == "visit":
        server.elicitation_complete(subject)
    else:
        server.tools.changed()
    return "told"


def verify(token):
    return Principal(str(uuid.UUID(token[3:])) if token.startswith("sk_") else token)


server.tool(name="job", task=True)(hold)
server.tool(announce)
server.tool(name="announce_on_a_thread", thread=True)(announce)
server.tool(name="announce_in_a_worker", process=True)(announce)


def make_app():
    return server.wsgi_app(verify_token=verify)


def make_started_app():
    app = make_app()
    app.start()
    return app


if __name__ == "__main__":
    announce(*sys.argv[1:])
