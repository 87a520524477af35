"""The kitchen as WSGI applications. A token is a name, and after a colon its scopes."""

import os
import time

from kitchen import server

from mcpgreen import Context, Principal, Resource, Tool


def verify(token):
    name, _, scopes = token.partition(":")
    if name == "bug":
        raise KeyError(token)
    if name == "nobody":
        return {}
    return Principal(name, (scopes or "cook").split(",")) if name in ("chef", "guest") else None


@server.tool
def principal(ctx: Context):
    return ctx.principal.subject


@server.tool
def whisper(to: str):
    server.log("info", f"for {to}", to=to)
    server.log("info", "for all")


@server.tool
def held(ctx: Context):
    """Count what the server holds for its clients."""
    service = ctx.call.service
    return {"listeners": service.listeners.count, "calls": len(service.scheduler.jobs()) - 1}


@server.tool
def tick(ctx: Context):
    ctx.log("info", "started")
    while True:
        time.sleep(0.01)
        ctx.check_cancelled()


@server.tool
def flood(ctx: Context):
    while True:
        ctx.log("info", "x" * 100_000)


@server.tool
def report_and_nap(ctx: Context):
    """Report this worker's pid as progress, and stay in flight for a while."""
    ctx.progress(os.getpid())
    time.sleep(3)
    return "rested"


def for_the_chef(definition):
    return lambda ctx: [definition] if ctx.principal and ctx.principal.subject == "chef" else []


server.tools.provider(for_the_chef(Tool.from_function(lambda: "42", name="safe")))
server.resources.provider(for_the_chef(Resource.from_function(lambda: "42", "note://safe")))

open_app = server.wsgi_app(keep_alive=0.2, io_timeout=1)
guarded = server.wsgi_app(
    verify_token=verify,
    required_scopes=["cook"],
    authorization_servers=["https://login.example.com"],
    allowed_hosts=["mcp.example.com"],
    allowed_origins=["https://app.example.com"],
)


def in_flask():
    from flask import Flask

    app = Flask(__name__)
    app.route("/")(lambda: "home")
    app.wsgi_app = guarded.mount(app.wsgi_app, "/api/mcp")
    return app


def in_django():
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import path

    routes = (path("", lambda request: HttpResponse("home")),)
    settings.configure(ROOT_URLCONF=routes, ALLOWED_HOSTS=["127.0.0.1"])
    return guarded.mount(get_wsgi_application(), "/api/mcp")
