"""A Redis that is up and refuses commands: full, a replica, unable to save, busy or restricted."""

import contextlib
import json
import re
import shutil
import socket
from contextlib import closing

import pytest

from mcpgreen import Server, Settings
from mcpgreen.runtime.versions import is_older
from tests.server.cluster.fleet import Fleet, Visitor, heard, stateless
from tests.support import ROOT, eventually
from tests.support.proxies import relay
from tests.support.redis import Redis
from tests.support.wire import text


def fill(redis):
    redis.client.config_set("maxmemory-policy", "noeviction")
    redis.client.config_set("maxmemory", 1)
    return lambda: redis.client.config_set("maxmemory", 0)


def lose_the_disk(redis):
    folder = redis.client.config_get("dir")["dir"]
    redis.client.config_set("save", "3600 1")
    shutil.rmtree(folder)
    redis.client.bgsave()
    eventually(lambda: redis.client.info("persistence")["rdb_last_bgsave_status"] == "err")
    return lambda: redis.client.config_set("stop-writes-on-bgsave-error", "no")


def lose_the_replicas(redis):
    redis.client.config_set("min-replicas-to-write", 1)
    return lambda: redis.client.config_set("min-replicas-to-write", 0)


def await_words(words, *sites):
    eventually(lambda: all(words in site.stderr for site in sites))


@pytest.fixture
def fleet(tmp_path):
    with Redis() as redis, Fleet(redis, tmp_path, DEPOT_HEARTBEAT="0.2") as fleet:
        yield fleet


@pytest.mark.parametrize(
    ("refuse_writes", "reason"),
    [(fill, "is full"), (lose_the_disk, "cannot save"), (lose_the_replicas, "too few replicas")],
)
def test_reads_and_messages_work_while_writes_are_refused(fleet, refuse_writes, reason):
    a = fleet.start()
    ann = Visitor(a)
    fleet.release("done")
    done, running = stateless(a).job("done"), stateless(a).job("private-result")
    stateless(a).task_when("completed", done)
    secret = json.loads(fleet.redis.client.get("mcpgreen:depot:secret"))["secret"]
    allow_writes = refuse_writes(fleet.redis)
    # It has to take the secret, or Ann's session would mean nothing to it.
    b = fleet.start()
    await_words("takes no writes", a, b)

    assert text(stateless(b).task("get", done)["result"]) == "done"
    assert stateless(b).task("get", running)["result"]["status"] == "working"
    assert "No such task" in stateless(a).task("get", "0" * 32)["error"]["message"]
    with closing(ann.at(b).http("GET")) as stream:
        assert heard(stream, a, b) == []
    asked = stateless(a).call("order").json()
    assert "inputRequests" in stateless(b).retry(asked, "order", {}).json()["result"]
    assert reason in stateless(b).try_job("refused")["error"]["message"]
    assert reason in stateless(b).task("cancel", running)["error"]["message"]
    assert reason in ann.post("logging/setLevel", level="error").json()["error"]["message"]
    fleet.release("private-result")
    fleet.await_file("private-result.ended")

    allow_writes()
    assert text(stateless(b).task_when("completed", running)) == "private-result"
    assert stateless(b).job("done")
    await_words("takes writes again", a, b)
    for words in ("Redis has gone", secret[:16], "SET "):
        assert words not in a.stderr + b.stderr


def test_a_long_message_that_finds_no_room_fails_alone(fleet):
    a, b = fleet.several(2)
    fill(fleet.redis)
    ann, arguments = stateless(a), {"size": 30_000}
    reply = ann.call("order", **arguments).json()
    for _ in range(3):
        reply = ann.at(b).retry(reply, "order", arguments).json()
    assert "could not be heard" in reply["error"]["message"]
    assert (
        "inputRequests" in ann.at(b).retry(ann.call("order").json(), "order", {}).json()["result"]
    )


def test_a_failover_moves_the_commands_and_the_subscription(tmp_path):
    with contextlib.ExitStack() as stack:
        old, new = stack.enter_context(Redis()), stack.enter_context(Redis())
        primary = old
        name = stack.enter_context(relay(lambda connection: primary.port))
        url = f"redis://127.0.0.1:{name.port}/0"
        fleet = stack.enter_context(Fleet(old, tmp_path, MCPGREEN_STORE=url, DEPOT_HEARTBEAT="0.2"))
        a, b = fleet.several(2)
        running = stateless(a).job("held")
        # The second server has only read, and this program has only published.
        stateless(b).task_when("working", running)
        script = Server("depot", settings=Settings(store=url))
        script.log("error", "before")

        old.client.replicaof("127.0.0.1", new.port)
        await_words("Redis has gone", a, b)
        assert "is read-only" in stateless(a).try_job("refused")["error"]["message"]
        primary = new
        await_words("Redis can be used again", a, b)

        assert old.client.pubsub_channels() == []
        with closing(Visitor(b).http("GET")) as stream:
            script.log("error", "after")
            assert heard(stream, a) == ["after"]
        old.client.replicaof("no", "one")
        fleet.release("held")
        assert text(stateless(b).task_when("completed", running)) == "held"
        assert stateless(b).job("held")


def test_broadcasts_that_nobody_hears_share_a_connection():
    with Redis() as redis:
        script = Server("unheard", settings=Settings(store=redis.url))
        before = redis.client.info()["total_connections_received"]
        for _ in range(100):
            script.log("error", "unheard")
        assert redis.client.info()["total_connections_received"] - before < 10


def test_a_name_that_moves_away_from_a_full_redis_is_followed(tmp_path):
    with Redis() as small, Redis() as large:
        chosen = small
        with relay(lambda connection: chosen.port) as name:
            url = f"redis://127.0.0.1:{name.port}/0"
            with Fleet(small, tmp_path, MCPGREEN_STORE=url, DEPOT_HEARTBEAT="0.2") as fleet:
                site = fleet.start()
                running = stateless(site).job("held")
                fill(small)
                chosen = large
                eventually(lambda: large.client.exists(f"mcpgreen:depot:task:{running}"))
                assert large.client.pubsub_numsub("mcpgreen:depot:0:all")[0][1] == 1


def test_a_busy_script_and_lost_rights_pass(fleet):
    site, redis = fleet.start(), fleet.redis.client
    running = stateless(site).job("held")

    def is_refused():
        return "refused a command" in str(stateless(site).task("get", running))

    redis.config_set("lua-time-limit", 1)
    with socket.create_connection(("127.0.0.1", fleet.redis.port)) as script:
        script.sendall(b'EVAL "while true do end" 0\r\n')
        eventually(is_refused)
        await_words("BUSY", site)
        redis.script_kill()
    stateless(site).task_when("working", running)

    redis.execute_command("ACL SETUSER default -subscribe -publish")
    eventually(is_refused)
    await_words("NoPermissionError", site)
    redis.execute_command("ACL SETUSER default +@all")
    stateless(site).task_when("working", running)


def test_idle_connections_that_redis_closes_fail_no_request(fleet):
    # A heartbeat's connection might be closed while it is not idle.
    site = fleet.start(DEPOT_HEARTBEAT="60")
    running = stateless(site).job("held")
    eventually(lambda: stateless(site).task("get", running)["result"].get("statusMessage"))
    # As its `timeout` does.
    assert fleet.redis.client.client_kill_filter(_type="normal", skipme=True) > 0
    assert stateless(site).task("get", running)["result"]["status"] == "working"


def test_the_commands_that_the_docs_name_are_enough(fleet):
    page = (ROOT / "docs" / "redis-format.md").read_text()
    commands = re.findall("`([A-Z]+)`", page.partition("An ACL must")[2].partition("##")[0])
    rights = ["~mcpgreen:depot:*", *(f"+{each}" for each in commands)]
    if not is_older(fleet.redis.client.info("server")["redis_version"], "6.2"):
        rights += ["resetchannels", "&mcpgreen:depot:*"]
    fleet.redis.client.execute_command("ACL SETUSER app on >hunter2", *rights)
    url = f"redis://app:hunter2@127.0.0.1:{fleet.redis.port}/1"
    site = fleet.start(flags=["--rate-limit", "100/minute"], MCPGREEN_STORE=url)
    fleet.release("done")
    assert stateless(site).task_when("completed", stateless(site).job("done"))
    assert "Redis" not in site.stderr
