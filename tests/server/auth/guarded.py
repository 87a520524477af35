"""A server with the same four entries behind a guard in each place where one can stand."""

import sys
from types import SimpleNamespace

from mcpgreen import (
    Client,
    Context,
    Principal,
    Prompt,
    Resource,
    ResourceTemplate,
    RpcError,
    Server,
    Settings,
    Tool,
)

PLACES = ["own", "provided", "inner", "mounted", "twice", "client"]


def verify(token):
    name, _, scopes = token.partition(":")
    return Principal(name, scopes.split(","))


def is_boss(ctx):
    return ctx.principal.subject == "boss"


GUARD = {"scopes": ["read", "write"], "allow": is_boss}


def done():
    return "done"


def item(name):
    return "done"


def entries(place, **guard):
    named, reads = {"name": place, **guard}, {"readOnlyHint": True}
    complete = {"name": ["done"]}
    return {
        "tools": Tool.from_function(done, annotations=reads, description="Count stock", **named),
        "prompts": Prompt.from_function(item, complete=complete, **named),
        "resources": Resource.from_function(done, f"doc://{place}/café", **named),
        "resource_templates": ResourceTemplate.from_function(
            item, f"doc://{place}/items/{{name}}", complete=complete, **named
        ),
    }


def offering(place, settings=None, **guard):
    server = Server(place, settings=settings)
    for kind, entry in entries(place, **guard).items():
        getattr(server, kind).add(entry)
    return server


def in_between():
    middle = Server("middle")
    middle.mount(offering("twice", scopes=["write"]), allow=is_boss)
    return middle


def in_a_worker(ctx: Context):
    return f"{ctx.principal.subject} {sorted(ctx.scopes)} {ctx.is_remote}"


def imitate():
    raise RpcError(-31001, "Not ours.", {"requiredScopes": ["theirs"]})


server = offering("own", Settings(page_size=2, completion_rate=0, cache_scope="public"), **GUARD)
for kind, entry in entries("open").items():
    getattr(server, kind).add(entry)
for kind, entry in entries("provided", **GUARD).items():
    getattr(server, kind).provider(lambda ctx, entry=entry: [entry])
server.mount(offering("inner", **GUARD))
server.mount(offering("mounted"), **GUARD)
server.mount(in_between(), scopes=["read"])
server.mount(
    Client.in_process(offering("client", Settings(completion_rate=0))), shared=True, **GUARD
)

server.tool(in_a_worker, process=True, **GUARD)
server.expose(
    SimpleNamespace(exposed=done), ["exposed"], scopes=iter(GUARD["scopes"]), allow=is_boss
)
server.app("ui://page", name="page", **GUARD)(lambda: "<p>done</p>")
server.method("shop/count", **GUARD)(lambda params, ctx: {"count": "done"})
server.tool(done, name="scoped", scopes="read write")
server.tool(imitate)
server.mount(
    Client.in_process(offering("theirs", scopes=["theirs"]), principal="gateway"),
    "up_",
    shared=True,
)

if __name__ == "__main__":
    server.run(principal=verify(sys.argv[1]))
