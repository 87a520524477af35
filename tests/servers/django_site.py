"""A Django site in one file: its settings, with two databases, and its server."""

# ruff: noqa: E402
import io
import os

import django
import gevent
from django.conf import settings

import mcpgreen.contrib.django
from mcpgreen import Context, Server, Tool, ToolError

SQLITE = {"ENGINE": "django.db.backends.sqlite3", "ATOMIC_REQUESTS": True}
PAGES = {"403.html": "No: {{ exception }}", "hello.html": "Hello, {{ name }}."}
LOADERS = [("django.template.loaders.locmem.Loader", PAGES)]
settings.configure(
    DATABASES={
        "default": {**SQLITE, "NAME": "default.db"},
        "second": {**SQLITE, "NAME": "second.db"},
        "loose": {**SQLITE, "NAME": "loose.db", "ATOMIC_REQUESTS": False},
    },
    INSTALLED_APPS=[
        "django.contrib.contenttypes",
        "django.contrib.auth",
        *os.environ.get("MORE_APPS", "").split(),
    ],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "OPTIONS": {"loaders": LOADERS},
        }
    ],
)
django.setup()

from django import http, shortcuts
from django.contrib.auth.models import Group
from django.core import exceptions
from django.db import connections, transaction
from django.db.backends.signals import connection_created
from django.template.response import SimpleTemplateResponse
from rest_framework import exceptions as rest
from rest_framework.renderers import JSONRenderer
from rest_framework.response import Response

# A worker process imports this file again, and finds the tables made.
for alias in [each for each in connections if not os.path.exists(f"{each}.db")]:
    with connections[alias].schema_editor() as editor:
        editor.create_model(Group)
        editor.execute(
            "CREATE TABLE child (id REFERENCES auth_group DEFERRABLE INITIALLY DEFERRED)"
        )
connections.close_all()
opened, files = [], []
connection_created.connect(lambda connection, **_: opened.append(connection.alias), weak=False)

server, inner = Server("site"), Server("inner")
server.user_errors(OverflowError)
mcpgreen.contrib.django.install(server)


def throw(error):
    raise error


def a_file(data, name):
    files.append(io.BytesIO(data))
    response = http.FileResponse(files[-1], filename=name)
    response["Content-Encoding"] = None
    return response


class Redacting(JSONRenderer):
    def render(self, data, *_):
        return super().render({"shown": data["shown"]})


def rendered():
    response = Response({"shown": 1, "secret": 2})
    response.accepted_renderer, response.accepted_media_type = Redacting(), "application/json"
    response.renderer_context = {}
    return response.render()


def break_the_commit():
    connections["second"].cursor().execute("INSERT INTO child VALUES (999999)")


def wait_for_cancellation(ctx):
    ctx.log("error", "written")
    while not ctx.cancelled:
        # Unlike time.sleep this is no safe point, so the function returns as if all were well.
        gevent.sleep(0.01)


ENDINGS = {
    "fine": lambda: "ok",
    "crash": lambda: throw(RuntimeError("secret")),
    "tool_error": lambda: throw(ToolError("No.")),
    "user_error": lambda: throw(OverflowError("Too many.")),
    "unencodable": lambda: object(),
    "commit": break_the_commit,
    "invalid": lambda: throw(exceptions.ValidationError(["Too big.", "Odd."])),
    "invalid_field": lambda: Group(name="").full_clean(validate_unique=False),
    "get": lambda: Group.objects.get(name="secret"),
    "get_with_message": lambda: throw(Group.DoesNotExist("secret")),
    "get_or_404": lambda: shortcuts.get_object_or_404(Group, name="secret"),
    "404": lambda: throw(http.Http404("secret")),
    "403": lambda: throw(exceptions.PermissionDenied("Managers only.")),
    "400": lambda: throw(getattr(exceptions, "BadRequest", exceptions.DisallowedHost)("secret")),
    "suspicious": lambda: throw(exceptions.SuspiciousFileOperation("secret")),
    "many": lambda: throw(Group.MultipleObjectsReturned("secret")),
    "rest_invalid": lambda: throw(rest.ValidationError({"age": ["Too low."]})),
    "rest_throttled": lambda: throw(rest.Throttled(5)),
    "rest_500": lambda: throw(rest.APIException("secret")),
    "error_response": lambda: http.JsonResponse({"error": "No."}, status=409),
    "empty_error": lambda: http.HttpResponseForbidden(),
    "redirect": lambda: http.HttpResponseRedirect("/login/"),
    "rest_response": lambda: Response({"n": 1}),
    "rest_rendered": rendered,
    "rest_refusal": lambda: Response({"detail": "No."}, status=400),
    "template": lambda: SimpleTemplateResponse("hello.html", {"name": "Ann"}),
    "stream": lambda: http.StreamingHttpResponse(f"{n}," for n in range(3)),
    "endless": lambda: http.StreamingHttpResponse(iter(lambda: b"x" * 65536, None)),
    "csv": lambda: a_file(b"a,b", "rows.csv"),
    "png": lambda: a_file(b"\x89PNG", "chart.png"),
    "pdf": lambda: a_file(b"%PDF", "report.pdf"),
}


def write(name: str, ending: str, ctx: Context):
    for alias in connections:
        Group.objects.using(alias).create(name=name)
    return wait_for_cancellation(ctx) if ending == "wait" else ENDINGS[ending]()


@transaction.non_atomic_requests(using="second")
def exempt(name: str, ending: str, ctx: Context):
    return write(name, ending, ctx)


@server.tool
@transaction.non_atomic_requests
@transaction.non_atomic_requests(using="second")
def kept(name: str):
    return [each for each in connections if Group.objects.using(each).filter(name=name).exists()]


server.tool(write)
server.tool(write, name="on_thread", thread=True)
server.tool(write, name="slow", timeout=0.05)
server.tool(write, name="in_worker", process=True)
server.tool(exempt)
server.tools.provider(lambda ctx: [Tool.from_function(write, name="provided")])
server.prompt(write)
server.resource("site://{name}/{ending}", write)
server.method("site/write")(lambda params, ctx: write(params["name"], params["ending"], ctx))
inner.tool(write)
inner.tool(write, name="on_thread", thread=True)
server.mount(inner, "inner_")
server.tool(lambda: [each.closed for each in files], name="files_closed")


@server.tool
@transaction.non_atomic_requests
@transaction.non_atomic_requests(using="second")
def connections_opened():
    return len(opened)
