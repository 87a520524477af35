"""The site, with every way in at /mcp."""

import contextlib
import io
import sys
import time

from django.core.wsgi import get_wsgi_application

site = get_wsgi_application()

from clinic import jobs, tenants  # noqa: E402
from mcpgreen import Client, Context, Server, Settings, Tool  # noqa: E402
from mcpgreen.contrib import celery, django  # noqa: E402
from mcpgreen.server.records.accesslog import log_access  # noqa: E402

# So few that the users must take turns with each.
limits = {"max_threads": 2, "max_processes": 1, "max_db_connections": 2}
server, annex = Server("clinic", settings=Settings(search_above=5, **limits)), Server("annex")
django.install(server)
django.expose_api(server)
django.expose_admin(server)
django.expose_pages(server, "/admin/*", allow_writes=True)
django.expose_commands(server, ["report"], allow=lambda ctx: ctx.principal.is_staff)
celery.expose(server, jobs.app, ["export"], allow=lambda ctx: ctx.principal.is_staff)
server.on_call(log_access)
server.mount(annex, "annex_")
upstream = Client.stdio(sys.executable, ["-m", "mcpgreen", "serve", "clinic.upstream"])
server.mount(upstream, "up_", shared=True)


def visit(ctx: Context):
    """Say what earlier calls have left, and leave the caller's marker everywhere."""
    found, marker = tenants.kept(), tenants.marker_of(ctx.principal)
    tenants.keep(marker)
    ctx.progress(1, 2, marker)
    ctx.log("error", marker)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        print(marker)
        time.sleep(0.01)
    print(printed.getvalue())
    return {"found": found, "now": tenants.kept()}


def fail(ctx: Context):
    tenants.keep(marker := tenants.marker_of(ctx.principal))
    raise KeyError(marker)


for name, option in {"in_a_greenlet": {}, "on_a_thread": {"thread": True}}.items():
    server.tool(visit, name=name, capture_output=True, **option)
    annex.tool(visit, name=name, capture_output=True, **option)
server.tool(visit, name="in_a_worker", capture_output=True, process=True)
server.tool(visit, name="as_a_task", capture_output=True, task=True)
server.tool(fail)


@server.tool
def announce(ctx: Context):
    server.log("error", marker := tenants.marker_of(ctx.principal), to=ctx.principal)
    return marker


@server.tools.provider
def personal(ctx):
    marker = tenants.marker_of(ctx.principal)
    return [Tool.from_function(lambda: marker, name="personal", description=f"Diary of {marker}")]


app = server.wsgi_app(verify_token=django.verifier()).mount(site, "/mcp")
