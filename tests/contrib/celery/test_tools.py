"""Celery tasks as tools, run by a real worker."""

import re

import pytest
from celery import Celery

from mcpgreen import (
    Client,
    ConfigError,
    Principal,
    RequestCancelled,
    RequestTimeout,
    RpcError,
    Server,
)
from mcpgreen.contrib import celery
from tests.support import HANDSHAKE, PATIENCE, SERVE, STATELESS, eventually, run, write
from tests.support.celery import CELERY_SHOP, nothing
from tests.support.older import needs
from tests.support.tasks import id_in
from tests.support.web import Site

ALL = "add,ship,hold,flaky,forgetful,refuse,give_up,long_text,crash"


@pytest.fixture(scope="module", params=["patched", "unpatched"])
def client(shop, request):
    if request.param == "patched":
        client = shop.serving(ALL, "--user-errors", "ValueError", "--max-result-bytes", "2000")
    else:
        server = shop.server(*ALL.split(","), max_result_bytes=2000)
        server.user_errors(ValueError)
        client = Client.in_process(server)
    with client:
        yield client


def call(client, tool, **arguments):
    return client.call_tool(tool, arguments, timeout=PATIENCE)


def test_schemas_come_from_the_signatures(client):
    tools = {tool.name: tool for tool in client.tools()}
    assert set(tools) == {*ALL.split(","), "wait_for_task", "cancel_task"}
    fields = {name: tool.input_schema.get("properties") for name, tool in tools.items()}
    assert (list(fields["add"]), tools["add"].input_schema["required"]) == (["a", "b"], ["a"])
    assert (list(fields["hold"]), list(fields["flaky"])) == (["mark"], ["failures"])
    assert fields["flaky"]["failures"]["type"] == "integer"
    assert fields["ship"]["day"]["format"] == "date"
    assert tools["flaky"].description == "Fail at first."


def test_arguments_reach_the_task_as_celery_can_carry_them(client):
    assert call(client, "add", a=2).text == "3"
    needs("kombu", "5.3", "dates or decimals in its JSON")
    to = {"street": "High", "floor": 2}
    result = call(client, "ship", day="2027-02-28", price="1.10", to=to, speed="fast")
    assert result.raw["structuredContent"] == {
        "next": "2027-03-01",
        "twice": "2.20",
        "to": to,
        "speed": "fast",
    }


def test_bad_arguments_make_no_task(client):
    pending = client.submit_tool("add", {"a": "two"})
    assert pending.task_id is None
    assert pending.result().is_error
    assert "integer" in pending.result().text


def test_progress_is_what_the_task_gave_to_update_state(shop, client, mark):
    reports = []

    def on_progress(*report):
        reports.append(report)
        shop.release(mark)

    result = client.call_tool("hold", {"mark": mark}, on_progress=on_progress, timeout=PATIENCE)
    assert (result.text, reports) == (mark, [(1, 4, "Packing")])


def test_retries_are_followed_and_an_exception_is_private_unless_it_is_a_users(client):
    assert call(client, "flaky", failures=2).text == "2"
    for private in (call(client, "flaky", failures=3), call(client, "give_up")):
        assert private.is_error
        assert "hunter2" not in private.text
    refused = call(client, "refuse")
    assert refused.is_error
    assert "Out of stock." in refused.text


def test_a_task_that_ignores_its_result_is_seen_to_end(shop, client):
    if shop.env["IGNORE"] != "1":
        pytest.skip("This Celery's workers never store such a result.")
    assert call(client, "forgetful", fails=False).text == "Done"
    assert "Out of stock." in call(client, "forgetful", fails=True).text


def test_a_long_result_is_cut(client):
    assert 1000 < len(call(client, "long_text", length=100_000).text) <= 2000


def test_a_task_whose_pool_process_dies_has_failed(shop, connect):
    with pytest.raises(RpcError, match="has stopped"):
        call(connect(shop.server("crash")), "crash")


def test_a_cancelled_job_that_was_waiting_never_runs(shop, client, mark):
    running = client.submit_tool("hold", {"mark": mark})
    eventually(lambda: shop.runs(mark))
    waiting = client.submit_tool("hold", {"mark": f"{mark}-2"})
    shop.release(f"{mark}-2")
    for task_id in (running.task_id, waiting.task_id):
        assert call(client, "cancel_task", task_id=task_id).text == "The job is cancelled."
    for pending in (running, waiting):
        with pytest.raises(RequestCancelled):
            pending.result(PATIENCE)
    shop.release(mark)
    assert call(client, "add", a=1).text == "2"
    assert shop.runs(f"{mark}-2") == 0


def test_a_host_with_no_tasks_gets_a_quick_result(shop, connect):
    assert call(connect(shop.server("add"), HANDSHAKE), "add", a=1).text == "2"


def test_a_host_with_no_tasks_waits_with_a_tool(shop, connect, mark):
    client = connect(shop.server("hold", task_wait=0.05), HANDSHAKE)
    task_id = id_in(call(client, "hold", mark=mark))
    shop.release(mark)
    eventually(lambda: call(client, "wait_for_task", task_id=task_id).text == mark)


def test_an_inline_client_waits_for_the_job(shop, connect):
    assert call(connect(shop.server("add", task_wait=0), inline=True), "add", a=1).text == "2"


def test_a_host_that_cancels_its_call_revokes_the_job(shop, connect, mark):
    client = connect(shop.server("hold", "add"), HANDSHAKE)
    running = client.submit_tool("hold", {"mark": mark})
    eventually(lambda: shop.runs(mark))
    with shop.redis.client.pubsub(ignore_subscribe_messages=True) as commands:
        commands.psubscribe("*pidbox*")
        with pytest.raises(RequestTimeout):
            client.call_tool("hold", {"mark": f"{mark}-2"}, timeout=0.3)
        assert eventually(commands.get_message)
    assert eventually(lambda: any(shop.app.control.inspect(limit=1).revoked().values()))
    shop.release(mark)
    assert (running.result(PATIENCE).text, call(client, "add", a=1).text) == (mark, "2")
    assert shop.runs(f"{mark}-2") == 0


def test_a_token_that_has_scopes_needs_the_write_scope(shop, connect, mark):
    server = shop.server("hold")
    shop.release(mark)
    reader = connect(server, principal=Principal("ann", scopes=["read"]))
    with pytest.raises(RpcError, match="write"):
        call(reader, "hold", mark=mark)
    for scopes in (["read", "write"], []):
        writer = connect(server, principal=Principal("ann", scopes=scopes))
        assert call(writer, "hold", mark=mark).text == mark
    assert shop.runs(mark) == 2


def test_with_redis_a_task_outlives_its_server(shop, connect, mark):
    with shop.serving("hold", "--store", shop.redis.url) as client:
        task_id, name = client.submit_tool("hold", {"mark": mark}).task_id, client.server_info.name
        eventually(lambda: shop.runs(mark))
    pending = connect(shop.server("hold", name=name, store=shop.redis.url)).task(task_id)
    shop.release(mark)
    assert pending.result(PATIENCE).text == mark
    assert shop.runs(mark) == 1


def test_a_mounted_server_serves_its_tasks(shop, server, connect):
    inner = Server("inner")
    inner.user_errors(ValueError)
    assert celery.expose(inner, shop.app, ["shop.add"]) == ["shop.add"]
    celery.expose(inner, shop.app, ["refuse"])
    server.mount(inner, prefix="in_")
    client = connect(server)
    names = {tool.name for tool in client.tools()}
    assert names == {"in_shop.add", "in_refuse", "wait_for_task", "cancel_task"}
    assert call(client, "in_shop.add", a=4).text == "5"
    assert "Out of stock." in call(client, "in_refuse").text


def app_with_a_task(shop, **options):
    app = Celery("same", broker=shop.redis.url, set_as_current=False, fixups=[])
    app.task(name="nothing", shared=False, **options)(nothing)
    return app


def test_two_apps_of_one_name_are_refused(shop, server):
    celery.expose(server, app_with_a_task(shop), ["nothing"])
    with pytest.raises(ConfigError, match="Two Celery apps are called 'same'"):
        celery.expose(server, app_with_a_task(shop), ["nothing"])


@pytest.mark.parametrize("backend", ["", "rpc://"])
def test_an_app_with_no_backend_to_read_is_refused(shop, server, monkeypatch, backend):
    monkeypatch.setenv("CELERY_RESULT_BACKEND", backend)
    with pytest.raises(ConfigError, match="needs a result backend"):
        celery.expose(server, app_with_a_task(shop), ["nothing"])


def test_a_task_whose_result_could_not_be_asked_for_is_refused(shop, server):
    app = app_with_a_task(shop, ignore_result=True)
    app.conf.task_protocol = 1
    with pytest.raises(ConfigError, match="has ignore_result"):
        celery.expose(server, app, ["nothing"])


def test_djangos_tasks_are_discovered(new_shop, tmp_path):
    write(tmp_path / "settings.py", "SECRET_KEY = 'x'\nINSTALLED_APPS = ['orders']\nSHOP = 'Ours'")
    write(tmp_path / "orders/__init__.py", "")
    tasks = """
        from celery import shared_task
        from django.conf import settings

        @shared_task
        def name_of_shop():
            return settings.SHOP
        """
    write(tmp_path / "orders/tasks.py", tasks)
    app = """
        import os
        from celery import Celery

        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")
        app = Celery("site", broker=os.environ["CELERY_BROKER_URL"])
        app.config_from_object("django.conf:settings", namespace="CELERY")
        app.autodiscover_tasks()
        """
    write(tmp_path / "jobs.py", app)
    new_shop.worker("--pool=solo", app="jobs", cwd=tmp_path)
    for flags in ([], ["--django", "settings"]):
        with new_shop.client(
            "--celery=jobs", "--task=name_of_shop", *flags, cwd=tmp_path
        ) as client:
            assert call(client, "name_of_shop").text == "Ours"


def test_over_http_only_those_allowed_may_start_a_task_or_ask_about_it(shop, stack, tmp_path):
    source = """
        import os
        from types import SimpleNamespace

        def verify(token):
            return token

        def user_of(name):
            is_boss = name.startswith("boss") and not os.path.exists("demoted")
            return SimpleNamespace(is_authenticated=True, is_active=True, is_superuser=is_boss)
        """
    write(tmp_path / "guards.py", source)
    flags = ["--celery", f"{CELERY_SHOP / 'shop.py'}:app", "--task", "add", "--http", "0"]
    flags += ["--verify-token", "guards:verify", "--user-from", "guards:user_of"]
    site = stack.enter_context(Site(*SERVE, *flags, cwd=tmp_path, **shop.env))
    boss, other_boss, clerk = (
        stack.enter_context(Client.http(site.url, auth=name, protocol_versions=[STATELESS]))
        for name in ("boss", "boss2", "clerk")
    )
    assert "add" not in [tool.name for tool in clerk.tools()]
    with pytest.raises(RpcError, match="Unknown tool"):
        call(clerk, "add", a=1)
    task_id = boss.submit_tool("add", {"a": 1}).task_id
    assert boss.task(task_id).result(PATIENCE).text == "2"
    with pytest.raises(RpcError, match="No such task"):
        other_boss.task(task_id).result(PATIENCE)
    (tmp_path / "demoted").touch()
    with pytest.raises(RpcError, match="No such task"):
        boss.task(task_id).result(PATIENCE)
    assert "No such task" in call(boss, "wait_for_task", task_id=task_id).text


def test_what_cannot_work_is_said_at_start(shop):
    done = run(*SERVE, "--celery", "shop:app", "--task", "ad", cwd=CELERY_SHOP)
    assert (done.returncode, "has no task 'ad'. It has: shop.add" in done.stderr) == (2, True)


def test_a_failed_job_points_to_the_workers_log(shop, connect, caplog):
    assert call(connect(shop.server("refuse")), "refuse").is_error
    job_id = re.search(r"refuse \(job (.+?)\) failed", caplog.text)[1]
    eventually(lambda: job_id in (shop.folder / "worker.log").read_text())


def test_a_tool_in_a_worker_process_runs_beside_the_flag(shop, tmp_path):
    source = """
        from mcpgreen import Server

        server = Server("mixed")

        @server.tool(process=True)
        def double(n: int) -> int:
            return 2 * n
        """
    flags = ["--celery", f"{CELERY_SHOP / 'shop.py'}:app", "--task", "add"]
    with shop.client(write(tmp_path / "mixed.py", source), *flags, cwd=tmp_path) as client:
        assert call(client, "double", n=2).text == "4"
        assert call(client, "add", a=1).text == "2"
