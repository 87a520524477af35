"""The races on whole applications: Django's admin, APIs, pages, commands and SQLAlchemy.

Each tool is called over stdio, on `mcpgreen-serve`. Its floor is the bare loop, unpatched, making
the same request straight to the site's WSGI application, with all its middleware and a session's
cookie, and sending the response's text on unread. The database is SQLite, which is quick, and so
leaves our share as large as it can be.

The admin's tools render no template. So besides the page, their floor is the *unrendered view*:
the same request, but the view's template is dropped. That has loaded the records, and has worked
out none of their columns.

An OpenAPI tool calls an API on loopback with a bearer token, beside FastMCP's `from_openapi`.
"""

from __future__ import annotations

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import orjson

from benchmark.comparison import Comparison, Samples, compare
from benchmark.contestants import ENVS, PROGRAMS, program
from benchmark.wire import Wire

_SERVE = str(Path(sys.executable).with_name("mcpgreen-serve"))
# A result of 1,000 rows is past the default limit, and would be cut.
_WHOLE_RESULTS = ("--max-result-bytes", "10000000")
_TOKEN = "0123456789abcdef0123456789abcdef"


class _Call(NamedTuple):
    """A tool, its arguments, and some text that its answer must have."""

    tool: str
    arguments: dict[str, Any]
    expected: str


class _Row(NamedTuple):
    """A comparison, with our call, the other's call, and how many of each make a spell."""

    comparison: Comparison
    ours: _Call
    base: _Call
    calls: int


def _get(path: str, expected: str) -> _Call:
    return _Call("get", {"path": path}, expected)


def _unrendered(path: str, title: str = "Select order to change") -> _Call:
    return _Call("unrendered", {"path": path}, title)


def _page_rows(framework: str, values: dict[str, str]) -> dict[str, _Row]:
    """Return the rows of the page tools. `values` are all the fields of an order's form."""
    rows = {}
    for count, calls in ((10, 5), (1000, 1)):
        path, last = f"/orders/first/{count}/", f"A-{count:04}"
        rows[f"{framework} page {count}"] = _Row(
            Comparison(f"`open_page` under {framework}: a table of {count:,} rows", "the page"),
            # The tool reads all of a long page, and gives its first 20 kB.
            _Call("open_page", {"path": path}, f"A-{min(count, 300):04}"),
            _get(path, last),
            calls,
        )
    rows[f"{framework} form"] = _Row(
        Comparison(f"`submit_form` under {framework}", "its three requests"),
        _Call("submit_form", {"page": "/orders/7/", "values": {"total": "3"}}, "was saved"),
        _Call("submit", {"path": "/orders/7/", "values": values}, "was saved"),
        2,
    )
    return rows


_LIST = "/admin/shop/order/"
_SEARCH = _Call("admin_search", {"model": "shop.order"}, "A-0901")
_ADMIN_ROWS = {
    "admin list": _Row(
        Comparison("`admin_search`: 100 rows", "the unrendered view", 1.5),
        _SEARCH,
        _unrendered(_LIST),
        3,
    ),
    "admin list, page": _Row(
        Comparison("`admin_search`: 100 rows", "the admin's page", 1),
        _SEARCH,
        _get(_LIST, "A-0901"),
        1,
    ),
    "admin list, queries": _Row(
        Comparison("`admin_search`: 100 rows", "the list's queries alone"),
        _SEARCH,
        _Call("list_queries", {}, "1000 1000 A-0901"),
        3,
    ),
    "admin query": _Row(
        Comparison("`admin_search`: a query that finds one row", "the unrendered view", 1.5),
        _Call("admin_search", {"model": "shop.order", "query": "A-0007"}, "Customer 7"),
        _unrendered(f"{_LIST}?q=A-0007"),
        3,
    ),
    "admin filter": _Row(
        Comparison("`admin_search`: 100 rows by a filter", "the unrendered view"),
        _Call("admin_search", {"model": "shop.order", "filters": {"status": "open"}}, "A-0604"),
        _unrendered(f"{_LIST}?status__exact=open"),
        2,
    ),
    "admin record": _Row(
        Comparison("`admin_get`", "the unrendered view"),
        _Call("admin_get", {"model": "shop.order", "pk": 7}, "Customer 7"),
        _unrendered(f"{_LIST}7/change/", "Change order"),
        3,
    ),
    **{
        f"admin report by {field}": _Row(
            Comparison(f"`admin_report`: {groups} groups", "the unrendered view and one query"),
            _Call(
                "admin_report",
                {"model": "shop.order", "group_by": field, "metrics": ["count", "sum:total"]},
                expected,
            ),
            _Call("totals", {"path": _LIST, "field": field}, "total__sum"),
            2,
        )
        for field, groups, expected in (("status", 2, "750"), ("customer", 100, "Customer 99"))
    },
}
_DJANGO_ROWS = {
    **_ADMIN_ROWS,
    "rest record": _Row(
        Comparison("A REST framework tool: one record", "the request"),
        _Call("api_orders_retrieve", {"id": 7}, "A-0007"),
        _get("/api/orders/7/", "A-0007"),
        5,
    ),
    "rest list": _Row(
        Comparison("A REST framework tool: 1,000 records", "the request"),
        _Call("api_orders_list", {}, "A-1000"),
        _get("/api/orders/", "A-1000"),
        1,
    ),
    **{
        f"command {count}": _Row(
            Comparison(f"A management command that prints {count:,} lines", "`call_command`"),
            _Call("list_orders", {"rows": count}, f"A-{count:04}"),
            _Call("command", {"rows": count}, f"A-{count:04}"),
            calls,
        )
        for count, calls in ((10, 5), (1000, 1))
    },
    **_page_rows(
        "Django", {"reference": "A-0007", "status": "paid", "total": "3", "placed": "2026-08-08"}
    ),
}
_FLASK_ROWS = {
    **{
        f"flask route {count}": _Row(
            Comparison(f"A Flask route as a tool: a list of {count:,}", "the request"),
            _Call("orders", {"rows": count}, f"A-{count:04}"),
            _get(f"/api/orders/{count}", f"A-{count:04}"),
            calls,
        )
        for count, calls in ((1, 10), (1000, 1))
    },
    **_page_rows("Flask", {"reference": "A-0007", "total": "3"}),
}
_SQLALCHEMY_ROWS = {
    f"sqlalchemy {count}": _Row(
        Comparison(f"A SQLAlchemy query that loads {count:,}", "the bare loop"),
        *[_Call("last_reference", {"rows": count}, f"A-{count:04}")] * 2,
        calls,
    )
    for count, calls in ((1, 30), (1000, 2))
}
_OPENAPI_ROWS = {
    f"openapi {count}": _Row(
        Comparison(f"An OpenAPI tool over HTTP: a list of {count:,}", "FastMCP", 1),
        *[_Call("list_orders_0", {"rows": count}, f"A-{count:04}")] * 2,
        calls,
    )
    for count, calls in ((1, 10), (1000, 1))
}
_OPERATIONS_AT_START = (10, 1000)

COMPARISONS = {
    **{
        key: row.comparison
        for key, row in {**_DJANGO_ROWS, **_FLASK_ROWS, **_SQLALCHEMY_ROWS, **_OPENAPI_ROWS}.items()
    },
    **{
        f"openapi start {count}": Comparison(
            f"Start to first answer, with {count:,} OpenAPI operations", "FastMCP", 0.5
        )
        for count in _OPERATIONS_AT_START
    },
}


def _checked_call(wire: Wire, call: _Call) -> float:
    took, line = wire.timed(wire.call(call.tool, **call.arguments))
    result = orjson.loads(line).get("result")
    assert result and not result.get("isError"), line
    assert call.expected in result["content"][0]["text"], result
    return took


def _race(rows: dict[str, _Row], ours: Wire, base: Wire) -> Samples:
    for key, row in rows.items():
        jobs = partial(_checked_call, ours, row.ours), partial(_checked_call, base, row.base)
        yield from compare(key, *jobs, row.calls)


def on_sites() -> Samples:
    """Race the tools of the Django site and of the Flask app, and a function on SQLAlchemy."""
    bare = [sys.executable, program("serve_bare.py")]
    serve = [_SERVE, "--directory", str(PROGRAMS), *_WHOLE_RESULTS]
    pages = ["--pages", "/orders/*", "--allow-writes"]
    django = ["--django", "shop.settings", "--user", "clerk", "--admin", "--command", "list_orders"]
    with tempfile.TemporaryDirectory() as folder:
        start = partial(Wire, SHOP_DATABASE=f"{folder}/db", DJANGO_SETTINGS_MODULE="shop.settings")
        # The Django site's floor comes first, since it fills the database.
        with start([*bare, "shop.bare"]) as base, start([*serve, *django, "--api", *pages]) as ours:
            yield from _race(_DJANGO_ROWS, ours, base)
        with start([*bare, "flask_shop"]) as base:
            with start([*serve, "--flask", "flask_shop:app", "--api", *pages]) as ours:
                yield from _race(_FLASK_ROWS, ours, base)
            with start([*serve, "flask_shop", "--expose", "last_reference"]) as ours:
                yield from _race(_SQLALCHEMY_ROWS, ours, base)


def _document(operations: int) -> dict[str, Any]:
    """Return an OpenAPI document in which each operation has a schema of its own."""
    kinds = {"id": "integer", "reference": "string", "status": "string", "total": "number"}
    fields = {name: {"type": kind, "description": f"Its {name}."} for name, kind in kinds.items()}
    parameters = [
        {"name": "rows", "in": "path", "required": True, "schema": {"type": "integer"}},
        *({"name": name, "in": "query", "schema": schema} for name, schema in fields.items()),
    ]
    paths, schemas = {}, {}
    for n in range(operations):
        schemas[f"Order{n}"] = {"type": "object", "properties": fields}
        orders = {"type": "array", "items": {"$ref": f"#/components/schemas/Order{n}"}}
        schema = {"type": "object", "properties": {"orders": orders}}
        response = {"description": "Orders.", "content": {"application/json": {"schema": schema}}}
        operation = {
            "operationId": f"list_orders_{n}",
            "summary": f"List the first orders of shop {n}.",
            "parameters": parameters,
            "responses": {"200": response},
        }
        paths[f"/shop{n}/orders/{{rows}}"] = {"get": operation}
    return {
        "openapi": "3.0.3",
        "info": {"title": "Shops", "version": "1"},
        "paths": paths,
        "components": {"schemas": schemas},
    }


@contextlib.contextmanager
def _openapi_servers(operations: int) -> Iterator[tuple[list[str], list[str]]]:
    """Run the API, and give our command and FastMCP's, for a document of that many operations."""
    command = [sys.executable, program("serve_orders_api.py")]
    with (
        tempfile.NamedTemporaryFile(suffix=".json") as file,
        subprocess.Popen(command, stdout=subprocess.PIPE) as api,
    ):
        try:
            file.write(orjson.dumps(_document(operations)))
            file.flush()
            url = f"http://127.0.0.1:{int(api.stdout.readline())}"
            ours = [_SERVE, "--openapi", file.name, "--base-url", url, *_WHOLE_RESULTS]
            fastmcp = [str(ENVS / "fastmcp/bin/python"), program("serve_fastmcp_openapi.py")]
            yield (
                [*ours, "--api-header", f"Authorization: Bearer {_TOKEN}"],
                [*fastmcp, file.name, url, _TOKEN],
            )
        finally:
            api.kill()


def from_openapi() -> Samples:
    """Race the start, which each server makes once a round for each document, and then calls."""
    first_call = _OPENAPI_ROWS["openapi 1"].ours
    for operations in _OPERATIONS_AT_START:
        with _openapi_servers(operations) as commands, contextlib.ExitStack() as stack:
            wires = []
            for name, command in zip(("measured", "base"), commands):
                wires.append(wire := stack.enter_context(Wire(command)))
                wire.ask(wire.frame("tools/list", {}))
                _checked_call(wire, first_call)
                yield f"openapi start {operations}", name, (perf_counter() - wire.started_at) * 1e6
            if operations == min(_OPERATIONS_AT_START):
                yield from _race(_OPENAPI_ROWS, *wires)


RACES = {"sites": on_sites, "openapi": from_openapi}
