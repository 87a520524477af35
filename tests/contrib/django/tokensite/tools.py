import threading

from mcpgreen import Context, Server

server = Server("tokens")


@server.tool
def whoami(ctx: Context):
    return " ".join([ctx.principal.username or "nameless", *sorted(ctx.scopes)])


server.tool(whoami, name="in_a_worker", process=True)
server.tool(whoami, name="guarded", scopes=["write"], allow=lambda ctx: ctx.principal.is_active)


@server.tool
def from_a_thread(ctx: Context):
    found = []
    thread = threading.Thread(target=lambda: found.append(whoami(ctx)))
    thread.start()
    thread.join()
    return found[0]


@server.tool
def leave(ctx: Context):
    type(ctx.principal).objects.filter(pk=ctx.principal.pk).update(is_active=False)
