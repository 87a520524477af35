"""Serves the admin, with a tool that gives the last request's queries, and one to offer pages."""

from fnmatch import fnmatchcase

from django.db import connection

from mcpgreen import Server
from mcpgreen.contrib.django import expose_admin

QUERIES = []


def record_queries(get_response):
    def record(execute, sql, *others):
        QUERIES.append(sql)
        return execute(sql, *others)

    def middleware(request):
        QUERIES.clear()
        with connection.execute_wrapper(record):
            return get_response(request)

    return middleware


def make():
    server = Server("trade")
    expose_admin(server, user="ann")

    @server.tool
    def queries():
        return QUERIES

    @server.tool
    def offer(pattern: str):
        from mcpgreen.contrib.django.admin.links import ServedPages

        server.registry.ensure_state(ServedPages).allows = lambda path: fnmatchcase(path, pattern)

    return server


if __name__ == "__main__":
    import django

    django.setup()
    from trade.server import make

    make().run()
