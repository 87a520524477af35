import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import KITCHEN, PATIENCE, ROOT, SERVE, eventually, is_gone, run, write
from tests.support.web import Site
from tests.support.wire import text

EXAMPLES = ROOT / "examples"
MODES = pytest.mark.parametrize("flags", [[], ["--thread"], ["--no-patch"]], ids=str)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = shutil.copytree(EXAMPLES / "django_shop", tmp_path_factory.mktemp("django") / "shop")
    for command in (["migrate"], ["loaddata", "products"]):
        assert run(sys.executable, "manage.py", *command, cwd=folder).returncode == 0
    return folder


@MODES
def test_the_django_shop_is_served_untouched(spawn, shop, flags):
    wire = spawn(*SERVE, "shop.reports", "--expose", "--django", "shop.settings", *flags, cwd=shop)
    assert (
        text(wire.open().call("low_stock", below=5)) == '[{"sku":"POT","name":"Teapot","stock":3}]'
    )
    receipt = wire.call("place_order", sku="TEA", quantity="2")["result"]["structuredContent"]
    assert (receipt["accepted"], receipt["total"]) == (True, "10.40")
    assert json.loads(text(wire.call("units_sold", since="2020-01-01")))[0]["product"] == "TEA"


def test_django_works_with_any_target_and_a_model_is_not_spilled(serve, shop):
    source = """
        from django.db import connection
        from django.db.backends.signals import connection_created
        from django.http import JsonResponse
        from django.utils.translation import gettext_lazy
        from shop.models import Product
        opened = []
        connection_created.connect(lambda connection, **_: opened.append(connection), weak=False)

        server.tool(lambda: Product.objects.all(), name="models")
        first = Product.objects.values_list("sku")[:1]
        server.tool(lambda: [gettext_lazy("Lazy"), first], name="mix")
        server.tool(lambda: JsonResponse({"error": "No."}, status=404), name="response")
        server.tool(lambda: [each.connection is None for each in opened], name="closed")
        server.tools.provider(lambda ctx: Product.objects.count() and [])
    """
    wire = serve(source, "--django", "shop.settings", cwd=shop)
    refusal = text(wire.call("models"))
    assert "type Product" in refusal
    assert "Mug" not in refusal
    assert text(wire.call("mix")) == '["Lazy",[["MUG"]]]'
    response = wire.call("response")["result"]
    assert (response["isError"], response["structuredContent"]) == (True, {"error": "No."})
    wire.ask("tools/list")
    assert text(wire.call("closed")) == "[true,true,true]"


@MODES
@pytest.mark.parametrize("app", ["web", "web:app", "web:create_app"])
def test_each_call_has_a_flask_application_context(spawn, tmp_path, app, flags):
    source = """
        from flask import Flask, current_app, g
        torn_down = []

        def create_app():
            app = Flask("mine")
            app.teardown_appcontext(lambda error: torn_down.append(g.get("mark")))
            return app

        app = create_app()

        def look():
            fresh = "mark" not in g
            g.mark = "used"
            return [current_app.name, fresh, torn_down.count("used")]
    """
    write(tmp_path / "web.py", source)
    wire = spawn(*SERVE, "web", "--flask", app, "--expose", "look", *flags, cwd=tmp_path).open()
    assert [text(wire.call("look")) for _ in "ab"] == ['["mine",true,0]', '["mine",true,1]']


@pytest.mark.parametrize("worker", ["sync", "gthread", "gevent"])
@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["", "preload"])
def test_the_flask_view_under_gunicorn(stack, worker, preload):
    site = Site.gunicorn("flask_view:app", worker, *preload, workers=2, cwd=EXAMPLES)
    stack.enter_context(site)

    def get(account):
        try:
            with urllib.request.urlopen(f"{site.root}/balance/{account}", timeout=PATIENCE) as page:
                return json.load(page)["owes"]
        except urllib.error.HTTPError as error:
            return error.code

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(get, ["ACME-7", "GLOBEX-2", "NOBODY"] * 30))
    assert answers == ["430.00", "5600.00", 404] * 30
    family = psutil.Process(site.process.pid).children(recursive=True)
    assert 3 <= len(family) <= 4
    site.process.send_signal(signal.SIGTERM)
    assert site.process.wait(PATIENCE) == 0
    eventually(lambda: all(is_gone(process.pid) for process in family))
    assert "Traceback" not in site.stderr


def test_in_a_celery_prefork_worker(tmp_path, stack):
    source = f"""
        import os
        from celery import Celery
        from mcpgreen import Client

        app = Celery("jobs", broker="filesystem://", backend="file://{tmp_path}/results")
        app.conf.broker_transport_options = dict.fromkeys(
            ["data_folder_in", "data_folder_out", "control_folder"], "{tmp_path}/queue"
        )
        client = Client.stdio({SERVE[0]!r}, {[*SERVE[1:], str(KITCHEN)]!r})
        server_pid = lambda: client.call_tool("whoami").structured_content["pid"]
        # Connected before the fork, as a module-level client often is.
        parents_server = server_pid()

        @app.task
        def ask(n):
            return client.call_tool("add", {{"a": n}}).text, server_pid(), parents_server
    """
    write(tmp_path / "jobs.py", source)
    for folder in ("queue", "results"):
        (tmp_path / folder).mkdir()
    send = "import jobs, json; sent = [jobs.ask.delay(n) for n in range(6)]; print(flush=True)\n"
    send += "print(json.dumps([job.get(60, interval=0.05) for job in sent]))"
    sender = subprocess.Popen([sys.executable, "-c", send], cwd=tmp_path, stdout=subprocess.PIPE)
    stack.callback(sender.kill)
    sender.stdout.readline()
    command = [sys.executable, "-m", "celery", "-A", "jobs", "worker", "-c", "2", "-P", "prefork"]
    command += ["--max-tasks-per-child", "2", "--without-mingle", "--without-gossip"]
    worker = subprocess.Popen(command, cwd=tmp_path, start_new_session=True)
    try:
        sums, servers, parents = zip(*json.loads(sender.communicate(timeout=60)[0]))
        worker.terminate()
        worker.wait(PATIENCE)
    finally:
        if worker.poll() is None:
            os.killpg(worker.pid, signal.SIGKILL)
    assert sums == tuple("012345")
    assert len(set(servers)) >= 3
    assert set(servers).isdisjoint(parents)
    eventually(lambda: all(map(is_gone, servers + parents)))
