"""The health check, and rate limits."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpgreen import Client, RpcError, Server, Settings
from tests.support import SERVERS, STATELESS, eventually
from tests.support.redis import Redis
from tests.support.web import Browser, Site


def operated(*flags, **env):
    flags = ("--verify-token", "operated:verify", "--health-path", "/healthz", *flags)
    return Site.serve("operated", *flags, cwd=SERVERS, **env)


def health(site):
    response = Browser(site).http("GET", headers={"Host": "10.1.2.3"}, path="/healthz")
    return response.status, json.loads(response.body)


def test_health_is_ready_until_the_drain(tmp_path):
    with operated(GATE=str(gate := tmp_path / "gate")) as site:
        assert health(site) == (200, {"status": "ready", "store": "ok"})
        with Client.http(site.url, auth="ann") as client:
            pending = client.submit_tool("hold")
            eventually(gate.with_suffix(".began").exists)
            site.process.terminate()
            eventually(lambda: health(site) == (503, {"status": "draining", "store": "ok"}))
            gate.touch()
            assert pending.result(10).text == "held"
        assert site.process.wait(10) == 0


def test_health_tells_of_the_store_under_gunicorn():
    with (
        Redis() as redis,
        Site.gunicorn("operated:app", "gthread", cwd=SERVERS, MCPGREEN_STORE=redis.url) as site,
    ):
        assert health(site) == (200, {"status": "ready", "store": "ok"})
        redis.kill()
        eventually(lambda: health(site) == (200, {"status": "ready", "store": "unreachable"}))


def answers(site, who):
    return Browser(site, STATELESS, who).call("scarce").json()


def test_servers_share_each_callers_limit_and_keep_to_it_without_redis(stack):
    redis = stack.enter_context(Redis())
    sites = [stack.enter_context(operated(MCPGREEN_STORE=redis.url)) for _ in range(2)]
    with ThreadPoolExecutor(10) as pool:
        replies = list(pool.map(lambda n: answers(sites[n % 2], "ann"), range(20)))
    errors = [each["error"] for each in replies if "error" in each]
    assert len(errors) == 17
    assert 3500 < (seconds := errors[0]["data"]["retryAfter"]) <= 3600
    assert errors[0]["message"].endswith(f"3/hour is used up. Try again in {seconds} s.")
    assert "result" in answers(sites[0], "bob")
    assert all(0 < redis.client.ttl(key) <= 3600 for key in redis.client.scan_iter("*:rate1:*"))
    redis.kill()
    assert ["result" in answers(sites[0], "cy") for _ in range(4)] == [True, True, True, False]


def test_the_servers_limit_covers_tools_reads_and_prompts_but_not_lists(connect):
    server = Server("s", settings=Settings(rate_limit="3/hour"))
    server.tool(name="job", task=True)(lambda: "done")
    server.resource("app://page", name="page")(lambda: "page")
    server.prompt(name="greet")(lambda: "Hello")
    client = connect(server)
    uses = [
        lambda: client.call_tool("job"),
        lambda: client.read_resource("app://page"),
        lambda: client.get_prompt("greet"),
    ]
    assert all(use() for use in uses)
    for use in uses:
        with pytest.raises(RpcError, match="rate limit"):
            use()
    assert client.tools()
    assert "No such task" in client.call_tool("cancel_task", {"task_id": "0"}).text


def test_a_limit_ends_with_its_period(server, connect):
    server.mount(inner := Server("inner"), "in_")
    inner.tool(name="one", rate_limit="1/second")(lambda: 1)
    client = connect(server)

    def is_let_in():
        try:
            return client.call_tool("in_one").text == "1"
        except RpcError as error:
            return error.data != {"retryAfter": 1}

    assert is_let_in()
    eventually(lambda: not is_let_in())
    eventually(is_let_in)


@pytest.mark.parametrize("limit", ["10", "0/minute", "10/week", 10])
def test_a_bad_limit_is_refused_at_once(server, limit):
    with pytest.raises(ValueError, match="10/minute"):
        server.tool(name="one", rate_limit=limit)(lambda: 1)
    with pytest.raises(ValueError, match="10/minute"):
        Settings(rate_limit=limit)


def test_mounted_servers_of_one_name_have_their_own_counts(server, connect):
    for prefix in "ab":
        inner = Server("twin")
        inner.tool(name="go", rate_limit="1/hour")(lambda: "gone")
        server.mount(inner, prefix=prefix)
    client = connect(server)
    names = [tool.name for tool in client.tools()]
    assert [client.call_tool(name).text for name in names] == ["gone", "gone"]
    with pytest.raises(RpcError, match="rate limit"):
        client.call_tool(names[0])
