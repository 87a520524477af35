"""Pydantic's models as arguments, states of a task's own, and results in Django's database."""

import os

import pytest

from tests.support import PATIENCE, eventually, run_python, write
from tests.support.older import needs

PAYMENT = {"cardHolder": "Ann", "pin": "1234", "amount": 2, "is_staff": True}
SETTINGS = """
SECRET_KEY = "x"
INSTALLED_APPS = ["django_celery_results"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": "postgres",
        "USER": "postgres",
    }
}
"""
TASKS = """
import os, pathlib, time
from celery import Celery
from celery.exceptions import Ignore

app = Celery("site", broker=os.environ["CELERY_BROKER_URL"])

@app.task(bind=True)
def hold(self):
    self.update_state(state="RETRY", meta={"attempt": 1})
    while not pathlib.Path("go").exists():
        time.sleep(0.02)
    return "done"

@app.task(bind=True)
def give_up(self):
    self.update_state(state="FAILURE", meta="hunter2")
    raise Ignore
"""


@pytest.mark.parametrize(
    ("task", "arguments", "result"),
    [
        ("pay", {"payment": {"cardHolder": "Ann", "pin": "1234", "amount": 2}}, "Ann 1234 200"),
        ("pay", {"payment": '{"cardHolder": "Ann", "pin": "1", "amount": "2"}'}, "Ann 1 200"),
        ("pay_maybe", {"payment": PAYMENT}, "Ann 200"),
        # No worker validates these again, so they are sent as the model has made them.
        ("pay_plainly", {"payment": PAYMENT}, "['amount', 'holder', 'pin'] 200"),
        ("pay_all", {"payments": [PAYMENT]}, "['amount', 'holder', 'pin'] 200"),
        ("track", {"parcel": {"id": "0" * 32}}, "UUID"),
        ("track_all", {"parcels": [{"id": "0" * 32}]}, "post"),
    ],
)
def test_a_model_reaches_the_worker_as_it_was_given(shop, connect, task, arguments, result):
    needs("celery", "5.5", "pydantic=True")
    assert connect(shop.server(task)).call_tool(task, arguments, timeout=PATIENCE).text == result


@pytest.mark.parametrize(
    ("state", "meta", "report"),
    [
        (None, {"status": "Packing", "current": 1}, (1, None, "Packing")),
        ("STARTED", {"current": 1, "total": 4}, (1, 4, None)),
        ("RETRY", "Once more", "Waiting to try again"),
        ("RETRY", {"exc_type": 7, "message": "hunter2"}, "Waiting to try again"),
        ("RETRY", {"exc_type": "getcwd", "exc_module": "os"}, "Waiting to try again"),
        ("PACKING", ["a", "list"], "PACKING"),
    ],
)
def test_any_state_that_is_not_final_is_progress(shop, connect, state, meta, report):
    reports = []
    pending = connect(shop.server("say")).submit_tool(
        "say", {"state": state, "meta": meta}, on_progress=lambda *each: reports.append(each)
    )
    eventually(lambda: pending.done() or reports)
    assert not pending.done()
    assert report in (reports[0], reports[0][2])


@pytest.mark.postgres
def test_django_db_is_read_after_its_connection_broke(new_shop, postgres, tmp_path):
    needs("django", "3.2.25", "django-celery-results")
    write(tmp_path / "settings.py", SETTINGS)
    write(tmp_path / "jobs.py", TASKS)
    new_shop.env.update(
        CELERY_RESULT_BACKEND="django-db",
        DJANGO_SETTINGS_MODULE="settings",
        PGHOST=postgres.info.host,
    )
    new_shop.worker("--pool=solo", app="jobs", cwd=tmp_path)
    migrate = "import django.core.management as m; m.execute_from_command_line(['', 'migrate'])"
    run_python(migrate, cwd=tmp_path, env={**os.environ, **new_shop.env})
    new_shop.env["PGAPPNAME"] = "server"
    end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'server'"
    reports = []
    with new_shop.client("--celery=jobs", "--task=hold,give_up", cwd=tmp_path) as client:
        pending = client.submit_tool("hold", on_progress=lambda *each: reports.append(each[2]))
        eventually(lambda: pending.done() or "Waiting to try again" in reports)
        assert postgres.execute(end).fetchall()
        (tmp_path / "go").touch()
        assert pending.result(PATIENCE).text == "done"
        failure = client.call_tool("give_up", timeout=PATIENCE)
        assert failure.is_error
        assert "hunter2" not in failure.text
