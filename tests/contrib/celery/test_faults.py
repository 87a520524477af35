"""Only Celery's own word, or a long silence, ends a task. Only a caller revokes its job."""

import json
import time
import uuid

import pytest

from mcpgreen import Client, RpcError
from tests.support import HANDSHAKE, PATIENCE, eventually


def call(client, tool, **arguments):
    return client.call_tool(tool, arguments, timeout=PATIENCE)


@pytest.fixture
def commands(shop):
    """Return a function that gives what has been sent to the workers' remote control."""
    with shop.redis.client.pubsub() as listener:
        listener.psubscribe("*pidbox*")
        listener.subscribe("end")

        def sent():
            shop.redis.client.publish("end", "")
            heard = []
            for message in listener.listen():
                if message["type"] == "message":
                    return heard
                if message["type"] == "pmessage":
                    heard.append(message)

        yield sent


@pytest.mark.parametrize(
    ("task", "result"),
    [("elsewhere", "from its own backend"), ("put_back", "at the second go"), ("flaky", "2")],
)
def test_a_healthy_job_gives_its_result(shop, connect, commands, mark, task, result):
    """Where Celery can store its result nonetheless, the app has `task_ignore_result`."""
    arguments = {"put_back": {"mark": mark}, "flaky": {"failures": 2}}.get(task, {})
    assert call(connect(shop.server(task)), task, **arguments).text == result
    assert commands() == []


def test_a_job_that_says_retry_with_no_exception_is_working(shop, connect):
    reports = []
    client = connect(shop.server("say_retry"))
    pending = client.submit_tool("say_retry", on_progress=lambda *report: reports.append(report))
    eventually(lambda: pending.done() or reports)
    assert (pending.done(), reports[0][2]) == (False, "Waiting to try again")


def test_a_job_that_replaces_itself_gives_the_result_of_the_last_step(shop, connect, mark):
    pending = connect(shop.server("hand_on")).submit_tool("hand_on", {"mark": mark})
    eventually(lambda: shop.runs(mark))
    shop.release(mark)
    assert pending.result(PATIENCE).text == "3"


@pytest.mark.parametrize("version", [None, HANDSHAKE])
def test_silence_ends_a_task_as_unknown_and_revokes_nothing(shop, connect, commands, version):
    server, calls = shop.server("vanish", job_silence=0.2), []

    @server.middleware
    def try_again(call, proceed):
        try:
            return proceed()
        except Exception:
            calls.append(call)
            return proceed()

    with pytest.raises(RpcError, match="outcome is unknown, and it may still run"):
        call(connect(server, version), "vanish")
    assert (commands(), calls) == ([], [])


def test_a_result_is_kept_though_celery_forgets_it_before_anyone_asks(shop, stack, mark):
    with Client.in_process(shop.server("hold", store=shop.redis.url)) as client:
        pending = client.submit_tool("hold", {"mark": mark})
        key = f"mcpgreen:shop:task:{pending.task_id}"
        shop.release(mark)
        eventually(lambda: b"completed" in shop.redis.client.get(key))
    shop.app.backend.forget(json.loads(shop.redis.client.get(key))["job"]["id"])
    client = stack.enter_context(Client.in_process(shop.server("hold", store=shop.redis.url)))
    assert client.task(pending.task_id).result(PATIENCE).text == mark


def test_a_full_server_refuses_a_job_and_forgets_none(shop, connect, mark):
    client = connect(shop.server("hold", "add", max_tasks=2))
    held = [client.submit_tool("hold", {"mark": mark}) for _ in range(2)]
    assert all(each.task_id for each in held)
    with pytest.raises(RpcError, match="too many tasks"):
        call(client, "hold", mark=mark)
    shop.release(mark)
    assert [each.result(PATIENCE).text for each in held] == [mark, mark]
    assert (call(client, "add", a=1).text, shop.runs(mark)) == ("2", 2)


def test_a_job_of_the_first_release_is_followed(shop, connect, mark):
    job_id = shop.app.tasks["shop.hold"].apply_async([mark], ignore_result=False).id
    now, task_id = time.time(), uuid.uuid4().hex
    record = {
        "status": "working",
        "tool": "hold",
        "caller": "",
        "server": "shop",
        "v": 1,
        "createdAt": now,
        "updatedAt": now,
        "job": {"runner": "celery:shop", "id": job_id, "sentAt": now, "queue": "celery"},
    }
    shop.redis.client.set(f"mcpgreen:shop:task:{task_id}", json.dumps(record), ex=600)
    server = shop.server("hold", store=shop.redis.url)
    server.middleware(lambda call, proceed: proceed().text.upper())
    pending = connect(server).task(task_id, on_progress=lambda *_: shop.release(mark))
    assert pending.result(PATIENCE).text == mark.upper()
    assert shop.runs(mark) == 1


def test_workers_of_one_name_and_one_that_is_killed(new_shop, stack):
    shop, one_at_a_time = new_shop, ["--pool=threads", "-c1", "--prefetch-multiplier=1"]
    workers = [shop.worker(*one_at_a_time, name=None) for _ in range(3)]
    client = stack.enter_context(shop.serving("hold_silently"))
    pending = {mark: client.submit_tool("hold_silently", {"mark": mark}) for mark in "abc"}
    eventually(lambda: all(map(shop.runs, pending)))
    messages = [json.loads(each)[0] for each in shop.redis.client.hvals("unacked")]
    workers[0].kill()
    for mark in pending:
        shop.release(mark)
    eventually(lambda: sum(each.done() for each in pending.values()) == 2)
    (lost,) = [mark for mark, each in pending.items() if not each.done()]
    # It has acks_late, so in time the broker gives it to another worker. This hurries that.
    (message,) = [each for each in messages if f"'{lost}'" in str(each["headers"]["argsrepr"])]
    shop.redis.client.rpush("celery", json.dumps(message))
    assert [each.result(PATIENCE).text for each in pending.values()] == list(pending)


def test_a_call_fails_while_celery_is_down_and_a_task_waits_for_it(new_shop, stack):
    client = stack.enter_context(new_shop.serving("add"))
    pending = client.submit_tool("add", {"a": 1})
    assert pending.task_id
    message = new_shop.redis.client.lindex("celery", 0)
    new_shop.redis.kill()
    # Celery's own retries would outlast this.
    result = client.call_tool("add", {"a": 1}, timeout=5)
    assert result.is_error
    assert "Celery cannot be reached. The job has not been queued." in result.text
    new_shop.redis.start()
    assert client.submit_tool("add", {"a": 1}).task_id
    assert new_shop.redis.client.llen("celery") == 1
    job_id = json.loads(message)["headers"]["id"]
    stored = {"status": "SUCCESS", "result": 2, "task_id": job_id}
    new_shop.redis.client.set(f"celery-task-meta-{job_id}", json.dumps(stored))
    assert pending.result(PATIENCE).text == "2"
