"""All that needs one worker without Redis, with each request sent to another server on purpose."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpgreen import Client, ElicitAnswer
from tests.server.cluster.fleet import HERE, Fleet, Visitor, fresh, heard, stateless
from tests.support import ERAS, eventually
from tests.support.proxies import round_robin
from tests.support.redis import Redis
from tests.support.web import Site
from tests.support.wire import code, text

STOCK, TOOLS_CHANGED = "depot://stock", "notifications/tools/list_changed"
PIE = {"action": "accept", "content": {"dish": "pie"}}


@pytest.fixture(scope="module")
def upstream():
    with Site.serve("upstream.py", cwd=HERE) as site:
        yield site


@pytest.fixture(scope="module", params=["http", "gevent", "gthread"])
def fleet(request, upstream, tmp_path_factory):
    """They are given no secret, so every session that works shows that they agreed on one."""
    folder = tmp_path_factory.mktemp("depot")
    with Redis() as redis, Fleet(redis, folder, DEPOT_UPSTREAM=upstream.url) as fleet:
        fleet.kind, fleet.sites = request.param, fleet.several(2, request.param)
        for site in fleet.sites:
            assert "up_touch" in str(stateless(site).post("tools/list").json())
        yield fleet
        for site in fleet.sites:
            assert "Traceback" not in site.stderr and "failed" not in site.stderr, site.stderr


@pytest.fixture
def a(fleet):
    return fleet.sites[0]


@pytest.fixture
def b(fleet):
    return fleet.sites[1]


@pytest.fixture
def listen(stack):
    def open_stream(visitor):
        stream = visitor.http("GET")
        stack.callback(stream.close)
        assert stream.status == 200
        return stream

    return open_stream


def test_an_answer_reaches_the_server_that_asked(a, b):
    ann = Visitor(a)
    call = ann.call("order")
    for site in (b, a, b):
        assert ann.at(site).send({"id": call.event()["id"], "result": PIE}).status == 202
    assert text(call.json()) == "pie pie pie"


def test_a_cancellation_reaches_its_call_and_no_other_sessions(fleet, a, b):
    calls = {}
    for name in (fresh("kept"), fresh("stopped")):
        ann = Visitor(a)
        params = {"name": "hold", "arguments": {"name": name}, "_meta": {"progressToken": 1}}
        calls[name] = ann.send({"id": "same", "method": "tools/call", "params": params})
    kept, stopped = calls
    cancel = {"method": "notifications/cancelled", "params": {"requestId": "same"}}
    assert ann.at(b).send(cancel).status == 202
    fleet.await_file(f"{stopped}.ended")
    fleet.release(kept)
    assert text(calls[kept].json()) == kept
    calls[stopped].close()


@pytest.mark.parametrize("size", [1, 400_000])
def test_retries_go_round_the_servers(a, b, size):
    ann, arguments = stateless(a), {"size": size}
    first = ann.call("order", **arguments).json()
    assert code(stateless(b, "bob").retry(first, "order", arguments).json()) == -32602
    second = ann.at(b).retry(first, "order", arguments, "soup").json()
    assert (
        "resumed already" in ann.at(b).retry(first, "order", arguments).json()["error"]["message"]
    )
    third = ann.at(a).retry(second, "order", arguments, "pie").json()
    last = ann.at(b).retry(third, "order", arguments, "tea")
    assert last.event()["method"] == "notifications/progress"
    assert text(last.json()) == "soup pie tea" * size


def test_closing_a_forwarded_retry_cancels_its_call(fleet, a, b):
    ann, arguments = stateless(a), {"name": fresh("held"), "asks": True}
    retry = ann.at(b).retry(ann.call("hold", **arguments).json(), "hold", arguments)
    assert retry.event()["params"]["message"] == "holding"
    retry.close()
    fleet.await_file(f"{arguments['name']}.ended")


@pytest.mark.parametrize("uri", [STOCK, "annex://shelf"])
def test_a_subscription_follows_the_stream(a, b, listen, uri):
    ann = Visitor(a)
    first = listen(ann)
    assert "result" in ann.at(b).post("resources/subscribe", uri=uri).json()
    for site in (b, a):
        stateless(site).says("announce", what="resource", subject=uri)
        assert heard(first, b, a) == [uri]
    second = listen(ann.at(b))
    assert first.event() is None
    stateless(a).says("announce", what="resource", subject=uri)
    assert heard(second, a, b) == [uri]
    assert "result" in ann.at(a).post("resources/unsubscribe", uri=uri).json()
    stateless(a).says("announce", what="resource", subject=uri)
    assert heard(second, a, b) == []


def test_a_subscription_to_a_mounted_client_follows_the_stream(a, b, upstream, listen):
    def hears(stream):
        # The server with the stream subscribes upstream in the background.
        eventually(lambda: stateless(upstream).call("touch") and heard(stream, a, b))

    ann = Visitor(a)
    first = listen(ann)
    assert "result" in ann.at(b).post("resources/subscribe", uri="up://news").json()
    hears(first)
    second = listen(ann.at(b))
    hears(second)
    third = listen(ann.at(a))
    hears(third)


def test_a_stateless_listener_hears_another_server(a, b, stack):
    wanted = {"resourceSubscriptions": [STOCK], "toolsListChanged": True}
    stream = stateless(a).post("subscriptions/listen", notifications=wanted)
    stack.callback(stream.close)
    assert "acknowledged" in stream.event()["method"]
    stateless(b).says("announce", what="resource", subject=STOCK)
    stateless(b).says("announce", what="tools")
    assert stream.event()["params"]["uri"] == STOCK
    assert stream.event()["method"] == TOOLS_CHANGED


def test_a_log_level_holds_on_every_server(a, b, listen):
    def levels(visitor):
        events = iter(visitor.call("chatter").event, None)
        return [event["params"]["level"] for event in events if "params" in event]

    ann = Visitor(a)
    assert levels(ann) == ["info", "error"]
    assert "result" in ann.at(b).post("logging/setLevel", level="error").json()
    assert levels(ann.at(a)) == levels(ann.at(b)) == ["error"]
    assert "result" in ann.at(a).post("logging/setLevel", level="info").json()
    assert levels(ann.at(b)) == ["info", "error"]


def test_an_ended_session_ends_everywhere(fleet, a, b, listen):
    ann, name = Visitor(a), fresh("held")
    stream = listen(ann)
    call = ann.post("tools/call", name="hold", arguments={"name": name}, _meta={"progressToken": 1})
    assert ann.at(b).http("DELETE").status == 200
    assert stream.event() is None
    fleet.await_file(f"{name}.ended")
    assert [ann.at(site).call("pid").status for site in (a, b)] == [404, 404]
    call.close()


def test_each_announcement_is_heard_once(fleet, a, b, listen):
    # A script has nothing to do with the kind of server, so it is tried once.
    script = [None] * (fleet.kind == "http")
    for how in ("announce", "announce_on_a_thread", "announce_in_a_worker", *script):
        check_announcements(fleet, a, b, listen, how)


def check_announcements(fleet, a, b, listen, how):
    def announce(what, subject="", to=""):
        if how is None:
            fleet.script(what, subject, to)
        else:
            assert stateless(b).says(how, what=what, subject=subject, to=to) == "told"

    ann, visit = Visitor(a), fresh("visit")
    visitors = [ann, Visitor(b), Visitor(a, who="bob")]
    streams = [listen(visitor) for visitor in visitors]
    for visitor in visitors:
        visitor.post("resources/subscribe", uri=STOCK)
    # The stream is at one server, and the question was asked at the other.
    call = ann.at(b).call("pay", visit=visit)
    ann.at(a).send({"id": call.event()["id"], "result": {"action": "accept"}})
    assert text(call.json()) == "accept"

    announce("resource", STOCK)
    announce("log", "for ann", "ann")
    assert heard(streams[0], b, a) == [STOCK, "for ann"]
    for stream, expected in zip(streams[1:], ([STOCK, "for ann"], [STOCK])):
        assert [each for each in heard(stream, b, a) if "mark" not in each] == expected
    for stream in streams[1:]:
        stream.close()
    heard(streams[0], b, a)
    announce("visit", visit)
    assert streams[0].event()["params"] == {"elicitationId": visit}
    announce("tools")
    assert streams[0].event()["method"] == TOOLS_CHANGED
    assert heard(streams[0], b, a) == []
    for visitor in visitors:
        visitor.http("DELETE")


def test_greenlets_and_threads_use_redis_at_once(a, b, listen):
    stream = listen(Visitor(a))

    def announce(n):
        tool = ("announce", "announce_on_a_thread")[n % 2]
        return stateless(b).says(tool, what="log", subject=f"n{n}")

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(announce, range(100))) == {"told"}
    assert sorted(heard(stream, b)) == sorted(f"n{n}" for n in range(100))


def test_a_task_is_read_answered_and_cancelled_elsewhere(fleet, a, b):
    there, asking, held = stateless(b), fresh("asking"), fresh("held")
    task_id = stateless(a).job(asking, asks=True)
    (key,) = there.task_when("input_required", task_id)["inputRequests"]
    assert code(stateless(b, "bob").task("get", task_id)) == -32602
    fleet.release(asking)
    assert "result" in there.task("update", task_id, inputResponses={key: PIE})
    assert text(there.task_when("completed", task_id)) == "pie"
    assert Visitor(b).says("wait_for_task", task_id=task_id) == "pie"

    task_id = stateless(a).job(held)
    eventually(lambda: there.task("get", task_id)["result"].get("statusMessage") == "holding")
    assert "result" in there.task("cancel", task_id)
    fleet.await_file(f"{held}.ended")
    assert stateless(a).task("get", task_id)["result"]["status"] == "cancelled"


@pytest.mark.parametrize("version", ERAS)
def test_our_client_behind_round_robin(fleet, version):
    options = {"protocol_versions": version, "headers": {"Authorization": "Bearer ann"}}
    options["on_elicit"] = lambda _: ElicitAnswer.accept({"dish": "pie"})
    with round_robin([site.port for site in fleet.sites]) as port:
        client = Client.http(f"http://127.0.0.1:{port}/mcp", **options)
        with client, ThreadPoolExecutor(4) as pool:
            results = pool.map(lambda _: client.call_tool("order").text, range(12))
            assert set(results) == {"pie pie pie"}


def test_a_plain_call_reads_once_and_a_stateless_one_not_at_all(fleet, a, b):
    def commands_during(visitor):
        with fleet.redis.client.monitor() as monitor:
            for _ in range(5):
                visitor.says("pid")
            fleet.redis.client.echo("done")
            seen = iter(lambda: monitor.next_command()["command"], "ECHO done")
            # The rest is how a connection opens, and how a server says that it is alive.
            noise = ("HELLO", "CLIENT", "PING", "MULTI", "EXEC", "UNWATCH")
            own = (":node:", ":secret")
            return [c for c in seen if not c.startswith(noise) and not any(o in c for o in own)]

    assert commands_during(stateless(a)) == []
    reads = commands_during(Visitor(a).at(b))
    assert [each.rpartition(":")[0] for each in reads] == ["GET mcpgreen:depot:session"] * 5


def test_every_key_has_the_prefix_an_expiry_and_a_version(fleet, a, b):
    client, ann = fleet.redis.client, Visitor(a)
    ann.post("logging/setLevel", level="error")
    fleet.release(name := fresh("job"))
    stateless(a).job(name)
    ann.says("announce", what="log", subject="x" * 100_000)
    kinds = set()
    for key in client.scan_iter():
        assert key.startswith(b"mcpgreen:depot:") and client.pttl(key) != -1
        assert json.loads(client.get(key) or '{"v": 1}')["v"] == 1
        kinds.add(key.decode().split(":")[2])
    assert kinds == {"node", "secret", "session", "task", "parcel"}
    assert all(each.startswith(b"mcpgreen:depot:0:") for each in client.pubsub_channels())


def test_a_poll_that_one_server_holds_hears_of_the_end_at_another(fleet, a, b):
    ann, names = stateless(a), [fresh("quiet"), fresh("ends")]
    quiet, ends = map(ann.job, names)
    with ThreadPoolExecutor(2) as pool:
        earlier = pool.submit(ann.at(a).task, "get", quiet, hold=600_000)
        later = pool.submit(ann.at(b).task, "get", ends, hold=600_000)
        assert ann.at(b).task("get", ends, hold=50)["result"]["status"] == "working"
        fleet.release(names[1])
        assert later.result()["result"]["status"] == "completed"
        fleet.release(names[0])
        assert earlier.result()["result"]["status"] == "completed"
