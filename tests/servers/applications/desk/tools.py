"""The plain pages as an API, the admin, and a browser that shares the server's cache."""

import os

from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db import transaction
from django.test import Client as Browser

from desk.urls import CACHED
from mcpgreen import Server
from mcpgreen.contrib.django import expose_admin, expose_api

paths = {f"/{key}/{{case}}/": {"get": {"operationId": key}} for key in CACHED}
paths["/count/"] = {"get": {"operationId": "count"}}
for item in paths.values():
    item["get"]["parameters"] = [{"name": "meddle", "in": "query", "schema": {"type": "string"}}]
server = Server("desk")
expose_api(server, {"openapi": "3.1.0", "paths": paths}, user=os.environ.get("AS"))
expose_admin(server, user=os.environ.get("AS"))


@server.tool
@transaction.non_atomic_requests
def browse(path: str, user: str = ""):
    browser = Browser(REMOTE_USER=user) if user else Browser()
    return browser.get(path).content.decode()


@server.tool
def sessions():
    return Session.objects.count()


def verify(token):
    """A token is a user's name, and then any scopes, each after a colon."""
    name, *scopes = token.removeprefix("sso-").split(":")
    user = User.objects.get(username=name)
    user.scopes = scopes
    return user
