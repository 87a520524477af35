"""Four gunicorn workers, with nothing to keep a client on one of them."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from mcpgreen import Client, ConnectionFailed, ElicitAnswer
from tests.support import ERAS, HANDSHAKE, STATELESS, eventually, size
from tests.support.web import Browser, Site
from tests.support.wire import text

SECRET = {"MCPGREEN_SECRET": "shared by every worker"}


@pytest.fixture(scope="module", params=["gevent", "gthread"])
def site(request):
    # With no keep-alive, each request is a new connection that any worker may take.
    flags = ["--keep-alive", "0"]
    with Site.gunicorn("restaurant:open_app", request.param, *flags, workers=4, **SECRET) as site:
        eventually(lambda: len(psutil.Process(site.process.pid).children()) == 4)
        yield site


@pytest.fixture
def two_workers(stack):
    """Two servers that share a secret, so that a test can choose which one a request reaches."""
    return [
        stack.enter_context(Site.gunicorn("restaurant:open_app", "gevent", **SECRET)) for _ in "ab"
    ]


def pid_of(client):
    return client.call_tool("whoami").structured_content["pid"]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("version", ERAS)
def test_many_calls_with_none_failed(site, version):
    with Client.http(site.url, protocol_versions=version) as client, ThreadPoolExecutor(8) as pool:

        def call(n):
            result = client.call_tool("whoami", meta={"example.com/note": n}).structured_content
            assert (result["meta"], result["version"]) == (n, version)
            return result["pid"]

        assert len(set(pool.map(call, range(size(500, 5000))))) > 1


def retried_elsewhere(two_workers, tool):
    first, second = (Browser(site, STATELESS) for site in two_workers)
    reply = first.call(tool).json()
    for browser, content in ((second, {"dish": "pie"}), (first, {"sure": True})):
        if "error" in reply:
            break
        asked = reply["result"]
        answers = {key: {"action": "accept", "content": content} for key in asked["inputRequests"]}
        retry = {"requestState": asked["requestState"], "inputResponses": answers}
        reply = browser.post("tools/call", name=tool, **retry).json()
    return reply


def test_only_a_replayed_question_can_be_answered_on_another_worker(two_workers):
    assert '"dish":"pie"' in text(retried_elsewhere(two_workers, "order_replayed"))
    assert "replay=True" in retried_elsewhere(two_workers, "order")["error"]["message"]


def test_replayed_questions_behind_one_port(site):
    def fill(request):
        return ElicitAnswer.accept({"sure": True} if "sure" in request.fields else {"dish": "pie"})

    with Client.http(site.url, on_elicit=fill) as client, ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda _: client.call_tool("order_replayed"), range(100))
        assert {result.structured_content["dish"] for result in results} == {"pie"}


def test_what_needs_one_worker_fails_clearly(site):
    browser = Browser(site).open()
    for message in (
        {"id": 1, "result": {"action": "decline"}},
        {"method": "notifications/cancelled", "params": {"requestId": 1}},
    ):
        response = browser.send(message)
        assert (response.status, "needs one worker" in response.body.decode()) == (409, True)
    refusal = browser.post("resources/subscribe", uri="note://today").json()["error"]
    assert "needs one worker" in refusal["message"]

    def ask(_):
        try:
            return client.call_tool("order").text
        except ConnectionFailed as error:
            return "needs one worker" in str(error)

    options = {"protocol_versions": HANDSHAKE, "on_elicit": lambda _: ElicitAnswer.decline()}
    with Client.http(site.url, **options) as client, ThreadPoolExecutor(4) as pool:
        assert set(pool.map(ask, range(24))) <= {"decline", True}


@pytest.mark.parametrize("version", ERAS)
def test_killing_a_worker_fails_only_its_calls_in_flight(site, version):
    with Client.http(site.url, protocol_versions=version) as client:
        workers = {}

        def start_one():
            pids = []
            call = client.submit_tool(
                "report_and_nap", on_progress=lambda pid, *_: pids.append(pid)
            )
            eventually(lambda: call.done() or pids)
            workers[call] = pids[0]
            return len(set(workers.values())) > 1

        eventually(start_one)
        victim = next(iter(workers.values()))
        os.kill(victim, signal.SIGKILL)
        for call, pid in workers.items():
            if pid == victim:
                with pytest.raises(ConnectionFailed):
                    call.result()
            else:
                assert call.result().text == "rested"
        assert victim not in {pid_of(client) for _ in range(50)}
