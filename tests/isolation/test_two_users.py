"""Two users use every way in at once, and nothing of one's reaches anyone else."""

import contextlib
import os
import secrets
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import pytest

from mcpgreen import Client, ElicitAnswer
from tests.support import ERAS, PATIENCE, eventually, run
from tests.support.celery import Worker, environment
from tests.support.postgres import postgres  # noqa: F401
from tests.support.proxies import relay
from tests.support.redis import Redis
from tests.support.web import Browser, Site

HERE = Path(__file__).parent
STORE, CELERY, CACHE = range(3)
ROUNDS = 4
PAGES = ["/api/records/", "/api/cached/", "/admin/clinic/record/", "/admin/clinic/record/1/change/"]
VISITS = ["in_a_greenlet", "on_a_thread", "in_a_worker", "as_a_task"]
VISITS += ["annex_in_a_greenlet", "annex_on_a_thread"]


class User(NamedTuple):
    name: str
    pk: int
    token: str
    marker: str

    @property
    def identity(self):
        """As the store has it."""
        return "*" + sha256(f":django.contrib.auth.models.User/{self.pk}".encode()).hexdigest()


ANN, BOB = (
    User(name, pk, secrets.token_hex(20), f"marker{secrets.token_hex(8)}")
    for pk, name in enumerate(["ann", "bob"], 1)
)


def every_way_in(user):
    """Return the calls whose results must have the user's own marker."""
    text = {"text": user.marker}
    return [
        ("api_records_retrieve", {}),
        ("api_cached_retrieve", {}),
        ("admin_search", {"model": "clinic.record"}),
        ("admin_get", {"model": "clinic.record", "pk": user.pk}),
        ("open_page", {"path": "/admin/clinic/record/"}),
        ("find_pages", {"query": "marker"}),
        ("submit_form", {"page": "/admin/clinic/record/", "values": {"q": "marker"}}),
        ("report", text),
        ("export", text),
        *((name, {}) for name in VISITS),
        ("up_echo", text),
        ("up_confirm", text),
        ("announce", {}),
        ("find_tools", {"query": "diary"}),
        ("describe_tool", {"name": "personal"}),
        ("run_write_tool", {"name": "personal"}),
        ("run_tool", {"name": "api_records_retrieve"}),
    ]


def work(url, user, other, version, step):
    def answer(request):
        return ElicitAnswer.accept({"again": request.message})

    options = {"protocol_versions": [version], "on_elicit": answer, "on_log": lambda entry: None}
    with Client.http(url, auth=user.token, **options) as client:
        client.set_log_level("debug")
        for name, arguments in every_way_in(user) * ROUNDS:
            step.wait(PATIENCE)
            result = client.call_tool(name, arguments, on_progress=lambda *report: None)
            assert user.marker in result.raise_for_error().text, name
        assert client.call_tool("fail").is_error
        assert client.call_tool("admin_get", {"model": "clinic.record", "pk": other.pk}).is_error
        for model in client.call_tool("admin_models").structured_content["models"]:
            client.call_tool("admin_search", {"model": model["model"]})


def browse(site, step):
    """Return all that someone who has not signed in is given meanwhile."""
    bodies = []
    for _ in every_way_in(ANN) * ROUNDS:
        step.wait(PATIENCE)
        bodies += [Browser(site).http("GET", path=path).body for path in PAGES]
    return bodies


@contextlib.contextmanager
def monitoring(redis):
    """Give a list that gets each command that Redis is sent, with its database's number."""
    commands, has_ended = [], threading.Event()

    def watch(monitor):
        while (seen := monitor.next_command())["command"] != "ECHO end":
            commands.append((seen["db"], seen["command"]))
        has_ended.set()

    with redis.client.monitor() as monitor:
        threading.Thread(target=watch, args=[monitor], daemon=True).start()
        yield commands
        redis.client.echo("end")
        assert has_ended.wait(PATIENCE)


@pytest.fixture
def clinic(stack, postgres, tmp_path):  # noqa: F811
    redis = stack.enter_context(Redis())
    at = redis.url.removesuffix("0")
    env = dict.fromkeys(environment(redis, tmp_path), f"{at}{CELERY}")
    env.update(FOLDER=str(tmp_path), POSTGRES=postgres.info.host, CACHE=f"{at}{CACHE}")
    stack.enter_context(Worker(env, "--pool=threads", app="clinic.jobs", cwd=HERE))
    env.update(MCPGREEN_STORE=f"{at}{STORE}", DJANGO_SETTINGS_MODULE="clinic.settings")
    people = [f"{user.name}:{user.token}:{user.marker}" for user in (ANN, BOB)]
    done = run(sys.executable, "-m", "django", "fill", *people, cwd=HERE, env={**os.environ, **env})
    assert done.returncode == 0, done.stderr
    return stack.enter_context(
        Site.gunicorn("clinic.serving:app", "gevent", "--keep-alive", "75", cwd=HERE, **env)
    ), redis


@pytest.mark.timeout(180)
def test_nothing_of_one_user_reaches_the_other_a_browser_a_log_or_redis(clinic, stack, tmp_path):
    site, redis = clinic
    relays = {user: stack.enter_context(relay(lambda _: site.port)) for user in (ANN, BOB)}
    step = threading.Barrier(2 * len(ERAS) + 1)
    with monitoring(redis) as commands, ThreadPoolExecutor(step.parties) as pool:
        jobs = [
            pool.submit(work, f"http://127.0.0.1:{relays[user].port}/mcp", user, other, era, step)
            for user, other in [(ANN, BOB), (BOB, ANN)]
            for era in ERAS
        ]
        jobs.append(pool.submit(browse, site, step))
        for job in jobs:
            job.add_done_callback(lambda job: job.exception() and step.abort())
        for job in jobs:
            if not isinstance(job.exception(), threading.BrokenBarrierError):
                job.result()
    *_, pages = (job.result() for job in jobs)

    # The page cache is on: a browser is given one page again and again.
    assert len({page for page in pages if b"made" in page}) == 2
    eventually(lambda: site.stderr.count('"name": "fail"') == 2 * len(ERAS))
    logs = site.stderr + (tmp_path / "worker.log").read_text()
    for user, other in [(ANN, BOB), (BOB, ANN)]:
        received = b"".join(relays[user].answers).decode()
        assert user.marker in received
        assert other.marker not in received
        for secret in (user.marker, user.token):
            assert secret.encode() not in b"".join(pages)
            assert secret not in logs
        assert user.token not in received and other.token not in received
        assert not [command for _, command in commands if user.token in command]
        check_redis(commands, user, other)


def check_redis(commands, user, other):
    """A user's marker is in their own tasks, jobs and messages, and nowhere else."""
    theirs = [(number, command) for number, command in commands if user.marker in command]
    assert {number for number, _ in theirs} == {STORE, CELERY}
    for number, command in theirs:
        assert other.marker not in command
        if number == STORE:
            assert user.identity in command, command
