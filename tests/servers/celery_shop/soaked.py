"""The server of `scripts/soak --tasks`."""

import time

import shop

from mcpgreen import Context, Server
from mcpgreen.contrib import celery

server = Server("soaked")
celery.expose(server, shop.app, ["work"], allow=lambda ctx: True)


@server.tool(task=True)
def sleep(mark: str, seconds: float, ctx: Context):
    shop.note(mark)
    ctx.progress(0, 1)
    time.sleep(seconds)
    return mark


@server.tool(task=True)
def ask(mark: str, seconds: float, ctx: Context):
    shop.note(mark)
    time.sleep(seconds)
    return ctx.elicit(mark, {"mark": str}).content["mark"]
