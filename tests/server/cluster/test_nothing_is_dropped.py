"""A task's result outlasts a stalled or emptied Redis, and no token goes through it."""

import signal
import time
from contextlib import closing

import pytest

from mcpgreen import Client
from tests.server.cluster.fleet import HERE, Visitor, heard, stateless
from tests.support import SERVE, eventually, run_python
from tests.support.wire import text


def test_a_stopping_server_waits_for_a_stalled_redis(fleet):
    a, b = fleet.several(2)
    task_id = stateless(a).job("held")
    fleet.await_file("held.runs")
    fleet.redis.process.send_signal(signal.SIGSTOP)
    a.process.terminate()
    fleet.release("held")
    eventually(lambda: "Waiting for Redis" in a.stderr)
    # The stall itself, which is longer than the wait for a last write.
    time.sleep(7)
    fleet.redis.process.send_signal(signal.SIGCONT)
    assert a.process.wait(20) == 0
    assert text(stateless(b).task_when("completed", task_id)) == "held"


def test_a_result_that_redis_never_takes_is_said_to_be_lost(fleet):
    site = fleet.start(flags=["--drain-timeout", "1"])
    stateless(site).job("held")
    fleet.redis.kill()
    fleet.release("held")
    fleet.await_file("held.ended")
    site.process.terminate()
    site.process.wait(20)
    assert "Redis has not stored how 1 of the tasks ended" in site.stderr


def test_flushall_loses_no_task(fleet):
    a, b = fleet.several(2)
    fleet.release("done")
    done, running = stateless(a).job("done"), stateless(a).job("held")
    stateless(b).task_when("completed", done)
    fleet.redis.client.flushall()
    # Asked at once, before any server has noticed by itself.
    assert stateless(b).task("get", running)["result"]["status"] == "working"
    assert text(stateless(b).task("get", done)["result"]) == "done"
    fleet.redis.client.flushall()
    eventually(lambda: len(fleet.redis.client.keys("*:task:*")) == 2)
    fleet.release("held")
    assert text(stateless(b).task_when("completed", running)) == "held"


@pytest.mark.parametrize("seconds", [0.9, 1.0, 1.1])
def test_a_patched_server_exits_cleanly_while_its_listener_wakes(fleet, spawn, seconds):
    wires = [spawn(*SERVE, "depot.py:server", "--store", fleet.redis.url, cwd=HERE) for _ in "abcd"]
    for wire in wires:
        wire.open().call("pid")
    # The listener's read times out once a second.
    time.sleep(seconds)
    for wire in wires:
        wire.process.stdin.close()
    assert [wire.process.wait(20) for wire in wires] == [0] * 4


def test_a_message_for_a_rest_framework_token_names_only_its_hash(fleet):
    program = """
        import sys, django
        from django.conf import settings

        apps = ["django.contrib.auth", "django.contrib.contenttypes", "rest_framework.authtoken"]
        settings.configure(INSTALLED_APPS=apps)
        django.setup()
        from rest_framework.authtoken.models import Token
        from mcpgreen import Server, Settings

        server = Server("depot", settings=Settings(store=sys.argv[1]))
        server.log("info", "Hello", to=Token(key="5ec2e7" * 6))
    """
    with closing(fleet.redis.client.pubsub(ignore_subscribe_messages=True)) as listener:
        listener.psubscribe("*")
        listener.get_message(timeout=1)
        run_python(program, fleet.redis.url)
        published = eventually(listener.get_message)["data"]
    assert b"Hello" in published
    assert b"5ec2e7" not in published


def test_such_a_message_still_reaches_its_caller_alone(fleet, stack):
    a, b = fleet.several(2)
    ann, bob = (stack.enter_context(closing(Visitor(a, who=w).http("GET"))) for w in ("ann", "bob"))
    with Client.http(b.url, auth="cat") as client:
        client.call_tool("announce", {"what": "log", "subject": "hers", "to": "ann"})
    assert heard(ann, b) == ["hers"]
    assert "hers" not in heard(bob, b)
