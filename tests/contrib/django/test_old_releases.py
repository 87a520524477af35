"""One site on Django 2.2, 3.1 and 3.2. scripts/least runs all the other tests on 2.2."""

import os

import pytest

from mcpgreen import Client
from tests.support import SERVE, write
from tests.support.older import older

SETTINGS = """
    from depot.settings import *

    ROOT_URLCONF = "old_urls"
    TIME_ZONE = "Europe/Paris"
    DATABASES["default"].update(CONN_MAX_AGE=300, ATOMIC_REQUESTS=True)
    INSTALLED_APPS.remove("depot")
    MIDDLEWARE.remove("depot.views.middleware")
"""
URLS = """
    from django.contrib import admin
    from django.contrib.auth.models import User
    from django.http import JsonResponse
    from django.urls import path

    admin.site.unregister(User)
    admin.site.register(User, list_display=["username", "date_joined"], list_per_page=1)
    key = {"name": "key", "in": "path", "required": True, "schema": {"type": "string"}}
    paths = {"/hats/{key}": {"get": {"operationId": "hat", "parameters": [key]}}}
    urlpatterns = [
        path("admin/", admin.site.urls),
        path("openapi.json", lambda request: JsonResponse({"openapi": "3.0.3", "paths": paths})),
        path("hats/all", lambda request, mode: JsonResponse({"secret": 1}), {"mode": 1}),
        path("hats/<key>", lambda request, key: JsonResponse({key: request.user.username})),
    ]
"""
TOOLS = """
    from django.contrib.auth.models import Group, User
    from django.core.management import call_command
    from django.http import Http404, JsonResponse
    from mcpgreen import Server

    call_command("migrate", run_syncdb=True, verbosity=0)
    for name in ("ann", "bob"):
        joined = "2023-12-31 23:30Z"
        User.objects.create(username=name, is_staff=True, is_superuser=True, date_joined=joined)
    server = Server("old")

    @server.tool
    def add(name: str):
        Group.objects.create(name=name)
        if name == "lost":
            raise Http404
        return JsonResponse({"groups": [group.name for group in Group.objects.all()]})
"""


@pytest.fixture(scope="module", params=["django-2", "django-3.1", "django-3"])
def client(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    path = os.pathsep.join([older(request.param, folder), os.path.dirname(__file__)])
    for name, source in {"old_settings": SETTINGS, "old_urls": URLS, "tools": TOOLS}.items():
        write(folder / f"{name}.py", source)
    flags = ["tools.py", "--django", "old_settings", "--user", "ann", "--admin"]
    flags += ["--openapi", "/openapi.json", "--pages", "/admin/*"]
    env = {**os.environ, "PYTHONPATH": path, "DEPOT": str(folder)}
    with Client.stdio(SERVE[0], [*SERVE[1:], *flags], env=env, cwd=folder) as client:
        yield client


def test_a_function_is_run_as_a_view(client):
    assert client.call_tool("add", {"name": "lost"}).text == "Not found."
    assert client.call_tool("add", {"name": "kept"}).structured_content == {"groups": ["kept"]}


def test_the_api_is_read_from_the_sites_own_path(client):
    assert client.call_tool("hat", {"key": "bowler"}).structured_content == {"bowler": "ann"}
    assert "another operation's" in client.call_tool("hat", {"key": "all"}).text


def test_the_admin_is_searched_across_its_pages(client):
    for page, name in enumerate(["bob", "ann"], 1):
        found = client.call_tool("admin_search", {"model": "auth.user", "page": page})
        assert [row["username"] for row in found.structured_content["rows"]] == [name]


def test_a_report_goes_by_the_sites_time_zone(client):
    found = client.call_tool(
        "admin_report", {"model": "auth.user", "group_by": "date_joined__year"}
    )
    assert found.structured_content["rows"] == [{"date_joined__year": 2024, "count": 2}]


def test_a_page_is_opened(client):
    assert "bob" in client.call_tool("open_page", {"path": "/admin/auth/user/"}).text
