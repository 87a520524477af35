"""Servers that are killed, and a Redis that is killed, frozen, absent or emptied."""

import signal
from contextlib import closing
from subprocess import TimeoutExpired
from time import monotonic

import pytest

from mcpgreen import Client
from tests.server.cluster.fleet import Fleet, Visitor, fresh, heard, stateless
from tests.support import HANDSHAKE, eventually
from tests.support.redis import Redis
from tests.support.wire import text

STOCK = "depot://stock"


def is_unreachable(reply):
    return "store cannot be reached" in reply["error"]["message"]


def await_recovery(*sites):
    eventually(lambda: all("Redis can be used again" in site.stderr for site in sites))


def test_a_killed_server_fails_its_task_and_its_parked_calls(fleet):
    a, b = fleet.several(2)
    ann, arguments = stateless(a), {"name": "retried", "asks": True}
    task_id, parked = ann.job("held"), ann.call("order").json()
    forwarded = ann.at(b).retry(ann.call("hold", **arguments).json(), "hold", arguments)
    fleet.await_file("held.runs")
    a.process.kill()
    a.process.wait()
    killed_at = monotonic()
    assert "has gone" in ann.at(b).retry(parked, "order", {}).json()["error"]["message"]
    assert "process that holds this call" in forwarded.json()["error"]["message"]
    assert "has stopped" in stateless(b).task_when("failed", task_id)["error"]["message"]
    assert monotonic() - killed_at < 30
    assert (fleet.folder / "held.runs").read_text() == "x"


def test_a_stopping_server_finishes_the_retry_that_it_carries(fleet):
    a, b = fleet.several(2)
    ann, arguments = stateless(a), {"name": "retried", "asks": True}
    forwarded = ann.at(b).retry(ann.call("hold", **arguments).json(), "hold", arguments)
    b.process.terminate()
    with pytest.raises(TimeoutExpired):
        b.process.wait(2)
    fleet.release("retried")
    assert text(forwarded.json()) == "pie"
    assert b.process.wait(10) == 0


@pytest.mark.parametrize("how", ["killed", "frozen"])
def test_an_outage(tmp_path, how):
    with Redis(persists=True) as redis, Fleet(redis, tmp_path) as fleet:
        a, b = fleet.several(2)
        ann, task_id = Visitor(a), stateless(a).job("held")
        asked = stateless(a).call("order").json()
        ann.at(b).post("resources/subscribe", uri=STOCK)
        stream = fleet.enter_context(closing(ann.http("GET")))
        if how == "killed":
            redis.kill()
        else:
            redis.process.send_signal(signal.SIGSTOP)

        began = monotonic()
        for site in (a, b):
            assert ann.at(site).says("pid") == stateless(site).says("pid") == str(site.process.pid)
        eventually(lambda: all("Redis has gone" in site.stderr for site in (a, b)))
        assert is_unreachable(stateless(b).try_job("refused"))
        assert is_unreachable(stateless(b).task("get", task_id))
        assert is_unreachable(ann.at(b).post("logging/setLevel", level="emergency").json())
        assert is_unreachable(stateless(b).retry(asked, "order", {}).json())
        assert ann.at(b).http("DELETE").status == 503
        assert stateless(b).says("announce", what="resource", subject=STOCK) == "told"
        assert monotonic() - began < 15
        fleet.release("held")
        fleet.await_file("held.ended")

        if how == "killed":
            redis.start()
        else:
            redis.process.send_signal(signal.SIGCONT)
        assert text(stateless(b).task_when("completed", task_id)) == "held"
        # Its listener is told of the change that it missed.
        while stream.event().get("params", {}).get("uri") != STOCK:
            pass
        await_recovery(a, b)
        assert set(heard(stream, b, a)) <= {STOCK}
        # The level that was refused has not been set.
        assert ann.at(b).call("chatter").event()["params"]["level"] == "info"
        assert "inputRequests" in stateless(b).retry(asked, "order", {}).json()["result"]
        assert not (tmp_path / "refused.runs").exists()


def test_redis_is_down_at_the_start(fleet):
    fleet.redis.kill()
    a, b = fleet.several(2)
    assert Visitor(a).says("pid") == str(a.process.pid)
    assert is_unreachable(stateless(a).try_job("refused"))
    assert "did not hear" in fleet.script("resource", STOCK).stderr
    fleet.redis.start()
    await_recovery(a, b)
    assert Visitor(a).at(b).says("pid") == str(b.process.pid)
    assert stateless(b).task_when("working", stateless(a).job("held"))


def test_redis_comes_back_empty(fleet):
    a, b = fleet.several(2)
    ann, gone = Visitor(a), Visitor(a)
    ann.post("logging/setLevel", level="error")
    assert gone.http("DELETE").status == 200
    fleet.release("done")
    done, running = stateless(a).job("done"), stateless(a).job("held")
    stateless(b).task_when("completed", done)
    fleet.redis.kill()
    fleet.redis.start()
    await_recovery(a, b)
    assert text(stateless(b).task_when("completed", done)) == "done"
    stateless(b).task_when("working", running)
    fleet.release("held")
    assert text(stateless(b).task_when("completed", running)) == "held"
    # The second server has never seen these sessions.
    eventually(lambda: len(fleet.redis.client.keys("*:session:*")) == 2, 10)
    assert ann.at(b).call("chatter").event()["params"]["level"] == "error"
    assert gone.at(b).call("pid").status == 404


@pytest.mark.parametrize("kind", ["gevent", "gthread"])
def test_a_stopping_gunicorn_lets_its_task_end(fleet, kind):
    a, b = fleet.start(kind), fleet.start()
    task_id = stateless(a).job(name := fresh("drained"))
    a.process.terminate()
    with pytest.raises(TimeoutExpired):
        a.process.wait(3)
    fleet.release(name)
    assert stateless(b).task_when("completed", task_id)
    assert a.process.wait(10) == 0


def test_a_subscription_that_an_outage_refused_is_made_later(fleet):
    site, updates = fleet.start(), []
    with Client.http(site.url, auth="ann", protocol_versions=[HANDSHAKE]) as client:
        client.subscribe(STOCK, updates.append)
        client.close()
        fleet.redis.kill()
        client.connect()
        fleet.redis.start()

        def is_heard():
            client.call_tool("announce", {"what": "resource", "subject": STOCK})
            return updates

        assert eventually(is_heard)
