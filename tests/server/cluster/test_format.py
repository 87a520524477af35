"""What an earlier release left in Redis is still read. A sample is never changed."""

import json
from contextlib import closing
from hashlib import sha256

import pytest

from mcpgreen.server.signing import seal
from tests.server.cluster.fleet import HERE, Fleet, Visitor, heard, stateless
from tests.support import HANDSHAKE
from tests.support.redis import Redis
from tests.support.wire import text

SAMPLE = json.loads((HERE / "samples/store-1.json").read_text())
KEY = "5e5e5e5e-5e5e-4e5e-8e5e-5e5e5e5e5e5e"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Redis() as redis, Fleet(redis, tmp_path_factory.mktemp("depot")) as fleet:
        for key, value in SAMPLE.items():
            redis.client.set(key, json.dumps(value), ex=600)
        site = fleet.start()
        site.redis = redis.client
        yield site


def in_session(site, key):
    secret = bytes.fromhex(SAMPLE["mcpgreen:depot:secret"]["secret"])
    ann = Visitor(site)
    ann.headers["Mcp-Session-Id"] = seal(secret, [key, HANDSHAKE, {}, {}], b"session /ann", 600)
    return ann


def test_tasks_of_version_1(site):
    done, failed, asking, cancelled = (
        stateless(site).task("get", n * 32)["result"] for n in "1234"
    )
    assert (done["status"], text(done)) == ("completed", "pie")
    assert done["createdAt"] == "2026-09-21T14:13:20.000Z"
    assert (failed["status"], failed["error"]["message"]) == ("failed", "It broke.")
    assert (asking["status"], asking["statusMessage"]) == ("input_required", "holding")
    assert list(asking["inputRequests"]) == ["question_2"]
    assert cancelled["status"] == "cancelled"
    assert "error" in stateless(site, "bob").task("get", "1" * 32)


@pytest.mark.parametrize("token", [KEY, f"sk_{KEY}", "sk_" + KEY.upper().replace("-", "")])
def test_a_task_does_not_hold_the_token_that_names_its_caller(site, token):
    task_id = stateless(site, token).job("held")
    stored = site.redis.get(f"mcpgreen:depot:task:{task_id}").decode()
    assert KEY not in stored
    assert json.loads(stored)["caller"] == "*" + sha256(f"/{KEY}".encode()).hexdigest()
    assert "error" in stateless(site, KEY.replace("5e", "6f")).task("cancel", task_id)
    assert "result" in stateless(site, KEY).task("cancel", task_id)


def test_a_task_that_holds_that_token_still_opens(site):
    task = {**SAMPLE["mcpgreen:depot:task:" + "1" * 32], "caller": f"/{KEY}"}
    site.redis.set("mcpgreen:depot:task:" + "8" * 32, json.dumps(task), ex=600)
    assert text(stateless(site, KEY).task("get", "8" * 32)["result"]) == "pie"


def test_sessions_and_the_secret_of_version_1(site):
    ann = in_session(site, "5" * 32)
    assert ann.call("chatter").event()["params"]["level"] == "error"
    with closing(ann.http("GET")) as stream:
        ann.says("announce", what="resource", subject="depot://stock")
        assert heard(stream, site) == ["depot://stock"]
    assert in_session(site, "6" * 32).call("pid").status == 404


@pytest.mark.parametrize("value", [b'{"v": 2, "status": "working"}', b"\x80not JSON"])
def test_a_later_version_is_refused_and_left_as_it_is(site, value):
    site.redis.set(key := "mcpgreen:depot:task:" + "7" * 32, value, ex=600)
    for verb in ("get", "cancel"):
        assert (
            "this release cannot read" in stateless(site).task(verb, "7" * 32)["error"]["message"]
        )
    assert site.redis.get(key) == value
    assert "of a later release" in site.stderr
