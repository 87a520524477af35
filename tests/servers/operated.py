"""A server for the tests of operating one. $GATE is the file that `hold` waits for."""

import os
import time

from mcpgreen import Context, Principal, Server

server = Server("operated")
server.tool(name="free")(lambda password="": "free")
server.tool(name="scarce", rate_limit="3/hour")(lambda: "scarce")
server.resource("app://page", name="page")(lambda: "page")


@server.tool
def hold():
    open(os.environ["GATE"] + ".began", "w").close()
    while not os.path.exists(os.environ["GATE"]):
        time.sleep(0.01)
    return "held"


@server.tool
def trace(ctx: Context):
    return ctx.trace_context.get("traceparent")


@server.tool
def baggage(ctx: Context):
    return ctx.trace_context.get("baggage", "none")


def verify(token):
    if token == "nameless":
        return object()
    return Principal(token) if token != "wrong" else None


app = server.wsgi_app(verify_token=verify, health_path="/healthz")
