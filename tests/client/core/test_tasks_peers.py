"""Our client, with the tasks of servers that are not ours."""

import json

import pytest

from mcpgreen import (
    Client,
    ConnectionFailed,
    ElicitAnswer,
    ProtocolError,
    RequestCancelled,
    RpcError,
)
from tests.support import HANDSHAKE, STATELESS, eventually
from tests.support.tasks import HAS_TASKS
from tests.support.web import JSON, answer, scripted_site


@pytest.mark.peers
def test_the_earlier_tasks_of_server_everything(peer, stack, server, connect):
    def choose(word):
        return lambda request: ElicitAnswer.accept({"interpretation": word})

    def everything(**options):
        command = peer("everything") / "node_modules/.bin/mcp-server-everything"
        return stack.enter_context(Client.stdio(command, shutdown_grace=0.2, **options))

    tool, reports = "simulate-research-query", []
    plain, unclear = {"topic": "tea"}, {"topic": "python", "ambiguous": True}
    server.mount(everything())
    direct, gateway = (
        everything(on_elicit=choose("snake")),
        connect(server, STATELESS, on_elicit=choose("comedy")),
    )
    older = connect(server, HANDSHAKE)
    # Each takes four seconds, so they run together.
    asking, relayed = direct.submit_tool(tool, unclear), gateway.submit_tool(tool, unclear)
    waiting, stopped = older.submit_tool(tool, plain), direct.submit_tool(tool, plain)
    assert asking.task_id and relayed.task_id and stopped.task_id
    assert stopped.cancel()
    with pytest.raises(RequestCancelled):
        direct.task(stopped.task_id).result(20)
    assert "tea" in direct.call_tool(tool, plain, on_progress=lambda *p: reports.append(p)).text
    assert reports
    assert "snake" in asking.result(20).text
    assert "tea" in waiting.result(20).text
    assert "comedy" in relayed.result(20).text


@pytest.fixture
def scripted(stack):
    """Connect to a server whose tool gives `first`, and whose task then stands as `then`."""

    def start(first, then):
        def respond(request):
            given = {
                "server/discover": {
                    "supportedVersions": [STATELESS],
                    "capabilities": {"tools": {}, "extensions": HAS_TASKS["extensions"]},
                },
                "tools/call": {"resultType": "task", "taskId": "t", "pollIntervalMs": 1, **first},
                "tasks/get": then,
            }
            return (
                200,
                JSON,
                answer(request.message["id"], **given.get(request.message["method"], {})),
            )

        return stack.enter_context(Client.http(stack.enter_context(scripted_site(respond)).url))

    return start


DONE = {"status": "completed", "result": {"content": []}}


@pytest.mark.parametrize(
    ("first", "then", "error"),
    [
        ({"taskId": 5}, DONE, ProtocolError),
        ({}, {}, ProtocolError),
        ({}, {"status": ["working"]}, ProtocolError),
        ({}, {"status": "completed", "result": []}, ProtocolError),
        ({}, {"status": "failed"}, RpcError),
        ({}, {"status": "failed", "error": "Oh.", "statusMessage": 5}, RpcError),
        ({}, {"status": "cancelled"}, RequestCancelled),
        ({}, {"status": "input_required", "inputRequests": {"a": 5}}, RpcError),
        ({"status": "completed", "pollIntervalMs": 10**400}, DONE, None),
        (
            {"statusMessage": {"a": 1}, "_meta": {"mcpgreen/progress": {"progress": "x"}}},
            DONE,
            None,
        ),
        ({"taskId": "é\n"}, DONE, None),
    ],
)
def test_odd_tasks(scripted, first, then, error):
    pending = scripted(first, then).submit_tool("job", on_progress=print)
    if error is None:
        assert not pending.result(5).is_error
    else:
        with pytest.raises(error):
            pending.result(5)


@pytest.mark.parametrize("method", ["notifications/tasks", "notifications/tasks/status"])
def test_a_notification_of_the_end_cuts_a_pause_short(stack, method):
    def respond(request):
        message = request.message
        if message["method"] == "ping":
            news = {"jsonrpc": "2.0", "method": method, "params": {"taskId": "t", **DONE}}
            events = [json.dumps(news).encode(), answer(message["id"])]
            body = b"".join(b"data: %b\n\n" % each for each in events)
            return 200, {"Content-Type": "text/event-stream"}, body
        given = {
            "server/discover": {"supportedVersions": [STATELESS], "capabilities": {"tools": {}}},
            "tools/call": {"resultType": "task", "taskId": "t", "pollIntervalMs": 60_000},
            "tasks/get": DONE,
        }
        return 200, JSON, answer(message["id"], **given.get(message["method"], {}))

    client = stack.enter_context(Client.http(stack.enter_context(scripted_site(respond)).url))
    pending = client.submit_tool("job")
    assert pending.task_id == "t"

    def has_ended():
        client.request("ping", {})
        return pending.done()

    eventually(has_ended)
    assert not pending.result().is_error


def test_closing_fails_a_waiter_that_has_had_progress(scripted):
    client = scripted({"pollIntervalMs": 60_000, "statusMessage": "Begun"}, DONE)
    reports = []
    pending = client.submit_tool("job", on_progress=lambda *report: reports.append(report))
    eventually(lambda: pending.done() or reports)
    client.close()
    with pytest.raises(ConnectionFailed, match="closed"):
        pending.result(5)


def test_closing_fails_a_waiter_between_two_looks(scripted):
    client = scripted({"pollIntervalMs": 60_000}, DONE)
    pending = client.submit_tool("job")
    assert pending.task_id == "t"
    client.close()
    with pytest.raises(ConnectionFailed, match="closed"):
        pending.result(5)
