"""A Django site whose views call $NOTES for its users. Tokens are in the session or in a model."""

import contextlib
import os

import django
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import connection, models, transaction
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import path

from mcpgreen import AuthorizationFailed, AuthorizationRequired, Client, OAuth

settings.configure(
    SECRET_KEY="only for tests",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["django.contrib.sessions"],
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["DATABASE"]}},
)
django.setup()


class Tokens(models.Model):
    user = models.TextField(primary_key=True)
    text = models.TextField(default="")

    class Meta:
        app_label = "notes"


class InDatabase:
    def __init__(self, user):
        self.row = Tokens.objects.filter(pk=Tokens.objects.get_or_create(user=user)[0].pk)

    def load(self):
        # Another thread would have a connection of its own, outside the view's transaction.
        assert connection.in_atomic_block
        return self.row.get().text

    def save(self, text):
        self.row.update(text=text)

    @contextlib.contextmanager
    def lock(self):
        with transaction.atomic():
            self.row.select_for_update().get()
            yield


def auth_for(request, kind):
    store = request.session if kind == "session" else InDatabase(request.session["user"])
    return OAuth(redirect_uri=request.build_absolute_uri(f"/{kind}/back"), store=store)


@transaction.atomic
def whoami(request, kind):
    request.session.setdefault("user", request.GET.get("user"))
    try:
        with Client.http(os.environ["NOTES"], auth=auth_for(request, kind)) as client:
            return HttpResponse(client.call_tool("whoami").text)
    except AuthorizationRequired as need:
        return redirect(need.url)


@transaction.atomic
def back(request, kind):
    try:
        auth_for(request, kind).finish(request.get_full_path())
    except AuthorizationFailed as error:
        return HttpResponse(str(error), status=400)
    return redirect(f"/{kind}/whoami")


urlpatterns = [
    path("<kind>/whoami", whoami),
    path("<kind>/back", back),
    path("worker", lambda request: HttpResponse(str(os.getpid()))),
]
app = get_wsgi_application()

if __name__ == "__main__":
    call_command("migrate")
    with connection.schema_editor() as editor:
        editor.create_model(Tokens)
