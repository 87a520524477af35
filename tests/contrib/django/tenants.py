"""A site whose middleware sets a tenant in SQL. $ENGINE chooses its database, at $WHERE."""

import os

import django
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import JsonResponse
from django.urls import path

from mcpgreen import Server
from mcpgreen.contrib.django import expose_api

ENGINE, WHERE = os.environ["ENGINE"], os.environ["WHERE"]
database = {"HOST": WHERE, "CONN_MAX_AGE": 300}
if ENGINE == "sqlite":
    database.update(ENGINE="django.db.backends.sqlite3", NAME=WHERE)
    SET = "CREATE TEMP TABLE IF NOT EXISTS {} (n)"
    GET = "SELECT max(name) FROM sqlite_temp_master"
elif ENGINE == "mariadb":
    import pymysql

    pymysql.install_as_MySQLdb()
    database.update(ENGINE="django.db.backends.mysql", NAME="shop")
    SET, GET = "SET @tenant = '{}'", "SELECT @tenant"
else:
    database.update(ENGINE="django.db.backends.postgresql", NAME="postgres", USER="postgres")
    database["OPTIONS"] = {"application_name": "tenants"}
    SET, GET = "SET app.tenant = '{}'", "SELECT current_setting('app.tenant', true)"
    if ENGINE == "pool":
        database.update(CONN_MAX_AGE=0, TIME_ZONE="Asia/Tokyo")
        database["OPTIONS"]["pool"] = {"min_size": 1, "max_size": 1}
settings.configure(
    DATABASES={"default": database},
    ROOT_URLCONF=__name__,
    MIDDLEWARE=[f"{__name__}.set_the_tenant"],
    ALLOWED_HOSTS=["127.0.0.1"],
    USE_TZ=True,
)
django.setup()


def sql(statement: str):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def tenant():
    return sql(GET) or "none"


def set_the_tenant(get_response):
    def middleware(request):
        name = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if name:
            sql(SET.format(name))
        return get_response(request)

    return middleware


urlpatterns = [path("rows/", lambda request: JsonResponse({"tenant": tenant()}))]
server = Server("tenants")
expose_api(server, {"openapi": "3.1.0", "paths": {"/rows/": {"get": {"operationId": "rows"}}}})
server.tool(sql)
server.tool(tenant)
server.tool(tenant, name="on_a_thread", thread=True)
kept = []


@server.tool
def keep_a_cursor():
    kept.append(connection.cursor())


@server.tool
def use_the_cursor():
    kept[-1].execute(GET)
    return kept[-1].fetchone()[0]


def verify(token):
    """Every token is one user's. It is refused if its check finds another's tenant."""
    if tenant() not in ("none", token):
        return None
    if token.startswith("checked"):
        sql(SET.format(token))
    return "one user"


application = server.wsgi_app(verify_token=verify).mount(get_wsgi_application(), "/mcp")
