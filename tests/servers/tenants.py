"""Middleware and an extension that choose a tenant, in each of the ways that programs do."""

import decimal
import os
import sqlite3
import threading
from contextvars import ContextVar

import django
import flask
from django.conf import settings
from django.core.cache import cache
from django.utils import timezone, translation

from mcpgreen import Context, Extension, Server, current_context
from mcpgreen.contrib.flask import install

settings.configure(USE_TZ=True, TIME_ZONE="UTC")
django.setup()
server, inner = Server("tenants"), Server("inner")
install(server, flask.Flask("site"))
server.mount(inner, "in_")


class Request(threading.local):
    def __init__(self, first):
        self.notes = [first]


class Holder:
    __slots__ = ("variables",)


tenant, details = ContextVar("tenant", default=None), ContextVar("details")
local, request, deep = threading.local(), Request("new"), Holder()
deep.variables = {"tenant": ContextVar("deep", default=None)}
local.from_import = "kept"


def choose(name):
    tenant.set(name)
    deep.variables["tenant"].set(name)
    details.get()["tenant"] = local.tenant = flask.g.tenant = name
    translation.activate("de")
    timezone.activate("Asia/Tokyo")
    decimal.getcontext().prec = 7
    # What a hook opens for its own use is no reason to fail.
    cache.get("anything")
    flask.g.db = sqlite3.connect(":memory:")


def obey(hook):
    wanted = current_context().params.get("arguments", {}).get("set_by")
    if wanted == hook:
        choose("acme")
    elif wanted == f"{hook} with a lock":
        tenant.set(threading.Lock())
    elif wanted == f"{hook} in secret":
        ContextVar("secret").set("acme")


@server.around
def start():
    details.set({})
    yield
    vars(local).pop("tenant", None)
    if django.VERSION < (3,):
        # These too are thread-locals there.
        translation.deactivate()
        timezone.deactivate()


@server.middleware
def middleware(call, proceed):
    obey("middleware")
    return proceed()


class Wrap(Extension):
    def wrap(self, request, proceed):
        obey("wrap")
        return proceed()


server.add_extension(Wrap())


def look(set_by: str = ""):
    return [
        tenant.get(),
        deep.variables["tenant"].get(),
        details.get().get("tenant"),
        getattr(local, "tenant", None),
        flask.g.get("tenant"),
        translation.gettext("Yes"),
        timezone.get_current_timezone_name(),
        decimal.getcontext().prec,
    ]


def swap(ctx: Context):
    """Say what an earlier call has left, and leave the caller's name in its place."""
    found = [tenant.get(), getattr(local, "left", None), list(request.notes)]
    tenant.set(ctx.principal)
    local.left = ctx.principal
    request.notes.append(ctx.principal)
    return {"found": found, "import": getattr(local, "from_import", None), "pid": os.getpid()}


def who(ctx: Context):
    return getattr(ctx, "principal", "nobody")


def verify(token):
    class Local:
        subject = token

    return Local() if token == "odd" else token


for way in ("thread", "process"):
    for each in (look, swap, who):
        server.tool(each, name=f"{way}_{each.__name__}", **{way: True})
    inner.tool(look, name=f"{way}_look", **{way: True})
