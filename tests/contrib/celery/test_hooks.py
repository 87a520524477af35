"""A Celery task passes the hooks that any tool does, whichever server answers."""

import json
from decimal import Decimal

import pytest
import sqlalchemy
from sqlalchemy import orm

from mcpgreen import (
    Client,
    Context,
    Extension,
    Principal,
    RpcError,
    Server,
    Settings,
    ToolError,
    current_context,
)
from tests.support import HANDSHAKE, PATIENCE, SERVE, eventually, write
from tests.support.celery import CELERY_SHOP
from tests.support.older import needs
from tests.support.tasks import id_in
from tests.support.web import Site

CARD, MASKED = "4111-1111", "****"


def mask(call, proceed):
    if call.name in ("wait_for_task", "cancel_task"):
        return proceed()
    try:
        return proceed().text.replace(CARD, MASKED)
    except ValueError as error:
        raise ToolError(str(error).replace(CARD, MASKED)) from None


def mask_frames(request, proceed):
    if request.method != "tools/call":
        return proceed()
    return json.loads(json.dumps(proceed()).replace(CARD, MASKED))


def masking(shop, hook="middleware", **settings):
    settings = {"store": shop.redis.url, "task_wait": 0.05, **settings}
    server = inner = shop.server("statement", **settings)
    if hook.startswith(("mounted", "mounting")):
        server = Server("shop", settings=Settings(**settings))
        server.mount(inner)
    hooked = inner if hook.startswith("mounted") else server
    if hook.endswith("wrap"):
        hooked.add_extension(Extension(wrap=mask_frames))
    else:
        hooked.middleware(mask)
    return server


def begin(shop, client, mark, **arguments):
    task_id = client.submit_tool("statement", {"mark": mark, **arguments}).task_id
    eventually(lambda: shop.runs(mark))
    return task_id


def stored(shop, task_id):
    return shop.redis.client.get(f"mcpgreen:shop:task:{task_id}").decode()


def waited_for(client, task_id):
    def look():
        result = client.call_tool("wait_for_task", {"task_id": task_id})
        return "still running" not in result.text and result.text

    return eventually(look)


@pytest.mark.parametrize("asked", ["the same", "another", "a restarted"])
@pytest.mark.parametrize(
    "hook", ["middleware", "wrap", "mounted middleware", "mounted wrap", "mounting middleware"]
)
def test_a_result_is_masked_before_it_is_stored(shop, connect, mark, hook, asked):
    client = connect(masking(shop, hook))
    task_id = begin(shop, client, mark)
    if asked == "a restarted":
        client.close()
    if asked != "the same":
        client = connect(masking(shop, hook))
    shop.release(mark)
    result = client.task(task_id).result(PATIENCE)
    assert json.loads(result.text)["card"] == MASKED
    assert CARD not in json.dumps(result.raw) + stored(shop, task_id)
    assert (shop.runs(mark), "request" in json.loads(stored(shop, task_id))) == (1, False)


@pytest.mark.parametrize("restarts", [False, True])
def test_an_error_is_masked_through_search_and_wait_for_task(shop, connect, mark, restarts):
    client = connect(masking(shop, search_above=1), HANDSHAKE)
    arguments = {"name": "statement", "arguments": {"mark": mark, "fails": True}}
    task_id = id_in(client.call_tool("run_write_tool", arguments))
    if restarts:
        client.close()
        client = connect(masking(shop, search_above=1), HANDSHAKE)
    shop.release(mark)
    assert waited_for(client, task_id) == f"{MASKED} is blocked."
    assert CARD not in stored(shop, task_id)


def test_each_hook_runs_once_around_the_job_however_often_it_is_asked_about(shop, connect, mark):
    needs("kombu", "5.3", "decimals in its JSON")
    steps = []

    def noting():
        server = shop.server("statement", store=shop.redis.url)
        server.encoder(Decimal, lambda value: f"£{value}")
        server.on_call(lambda record: record.tool and steps.append(record.tool))

        @server.around
        def around():
            yield
            if current_context().method == "tools/call":
                steps.append("around")

        @server.middleware
        def note(call, proceed):
            steps.append("before")
            result = proceed()
            steps.append(json.loads(result.text)["owes"])
            return result

        return server

    task_id = begin(shop, connect(noting()), mark)
    pending = connect(noting()).task(task_id, on_progress=lambda *_: shop.release(mark))
    assert json.loads(pending.result(PATIENCE).text)["owes"] == "£1.10"
    assert steps == ["before", "statement", "£1.10", "around"]


def test_progress_goes_to_the_context_that_middleware_gives_the_tool(shop, connect, mark):
    class Masking(Context):
        def progress(self, done, total=None, message=None):
            super().progress(done, total, message.replace(CARD, MASKED))

    server, reports = shop.server("statement"), []

    @server.middleware
    def swap(call, proceed):
        call.context = Masking(call.context.call)
        return proceed()

    def on_progress(done, total, message):
        reports.append(message)
        shop.release(mark)

    connect(server).call_tool("statement", {"mark": mark}, on_progress=on_progress)
    assert reports == [f"Reading {MASKED}"]


def test_after_a_restart_hooks_see_the_arguments_as_they_were_sent(shop, connect, mark):
    seen = []

    def adding():
        server = shop.server("statement", store=shop.redis.url, rate_limit="1/hour", name=mark)

        @server.middleware
        def add(call, proceed):
            seen.append(dict(call.arguments))
            call.arguments["fails"] = False
            return proceed()

        return server

    with connect(adding(), principal=Principal("ann", scopes=["write"])) as client:
        task_id = begin(shop, client, mark)
    shop.release(mark)
    # Reading the result uses neither the rate limit nor the write scope.
    reader = connect(adding(), principal=Principal("ann", scopes=["read"]))
    assert CARD in reader.task(task_id).result(PATIENCE).text
    assert seen == [{"mark": mark}] * 2


@pytest.mark.parametrize("how", ["raises", "answers", "is another tool"])
def test_a_refusal_after_a_restart_loses_nothing_and_runs_nothing(shop, connect, mark, how):
    with connect(masking(shop)) as client:
        task_id = begin(shop, client, mark)
    shop.release(mark)

    def refuse(call, proceed):
        if call.name != "statement":
            return proceed()
        if how == "raises":
            raise ToolError("Closed today.")
        return "Closed today."

    runs = []
    if how == "is another tool":
        server = shop.server("add", store=shop.redis.url)
        server.tool(name="statement")(lambda mark: runs.append(mark))
    else:
        server = shop.server("statement", store=shop.redis.url)
        server.middleware(refuse)
    with pytest.raises(RpcError, match=r"do not start it again.*(Closed today|Unknown tool)"):
        waited_for(connect(server), task_id)
    assert MASKED in connect(masking(shop)).task(task_id).result(PATIENCE).text
    assert (shop.runs(mark), runs) == (1, [])


@pytest.mark.parametrize("version", [None, HANDSHAKE])
def test_a_gateway_masks_the_task_of_its_upstream(shop, connect, mark, version):
    gateway = Server("shop", settings=Settings(store=shop.redis.url, task_wait=0.05))
    gateway.mount(connect(shop.server("statement", task_wait=0.05), version))
    gateway.middleware(mask)
    client = connect(gateway)
    task_id = begin(shop, client, mark)
    shop.release(mark)
    assert MASKED in client.task(task_id).result(PATIENCE).text
    assert CARD not in stored(shop, task_id)


def test_the_job_of_a_killed_server_is_masked_by_the_next(shop, connect, mark):
    flags = ["--celery", "shop:app", "--task", "statement", "--store", shop.redis.url]
    site = Site(*SERVE, *flags, "--allow-commands", "builtins:bool", "--http", "0", cwd=CELERY_SHOP)
    with Client.http(site.url) as client, site:
        task_id, name = begin(shop, client, mark), client.server_info.name
    shop.release(mark)
    assert MASKED in connect(masking(shop, name=name)).task(task_id).result(PATIENCE).text
    assert shop.runs(mark) == 1


def test_jobs_do_not_hold_the_database_that_middleware_has_used(shop, tmp_path):
    source = """
        import django
        from django.conf import settings

        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}
        settings.configure(DATABASES={"default": database})
        django.setup()
        import shop
        from django.db import connection
        from mcpgreen import Server
        from mcpgreen.contrib import celery
        from mcpgreen.contrib.django import install

        install(server := Server("audited"))
        celery.expose(server, shop.app, ["add"])

        @server.middleware
        def audit(call, proceed):
            connection.cursor().execute("select 1")
            proceed()
            was_held = connection.connection is not None
            connection.cursor().execute("select 1")
            return "held" if was_held else "given back"
        """
    with shop.client(write(tmp_path / "audited.py", source), cwd=tmp_path) as client:
        assert client.call_tool("add", {"a": 1}).text == "given back"


def test_nor_do_they_hold_a_connection_of_sqlalchemy(shop, connect, tmp_path):
    engine = sqlalchemy.create_engine(
        f"sqlite:///{tmp_path}/db", poolclass=sqlalchemy.pool.QueuePool
    )
    server, held = shop.server("add"), []

    @server.middleware
    def audit(call, proceed):
        with orm.Session(engine) as session:
            session.execute(sqlalchemy.text("SELECT 1"))
            result = proceed()
            held.append(engine.pool.checkedout())
            session.execute(sqlalchemy.text("SELECT 1"))
        return result

    assert not connect(server).call_tool("add", {"a": 1}).is_error
    assert held == [0]
