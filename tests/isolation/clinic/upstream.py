"""A server that both users reach through one connection. It remembers nothing."""

import time

from mcpgreen import Context, Server

server = Server("upstream")


@server.tool
def echo(text: str, ctx: Context):
    ctx.log("error", text)
    ctx.progress(1, 2, text)
    time.sleep(0.01)
    return text


@server.tool
def confirm(text: str, ctx: Context):
    return ctx.elicit(text, {"again": str}).content["again"]
