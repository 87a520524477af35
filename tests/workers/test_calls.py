"""A call in a worker is like any other: its Context, its errors and its result."""

import json
import queue
import re
import sys
from types import MappingProxyType

import pytest

from mcpgreen import Client, Context, ElicitAnswer, Principal, RpcError, Server
from tests.servers import workers as served
from tests.support import ERAS, HANDSHAKE, PATIENCE, SERVE, SERVERS, STATELESS, eventually, write
from tests.support.wire import text

WAYS = [("patched", HANDSHAKE), ("patched", STATELESS), ("no-patch", HANDSHAKE), ("in", STATELESS)]


@pytest.fixture(scope="module", params=WAYS, ids="-".join)
def setting(request):
    (way, version), heard = request.param, queue.Queue()
    options = {
        "protocol_versions": [version],
        "roots": ["/srv"],
        "on_sample": lambda request: "Hello",
        "on_elicit": lambda request: ElicitAnswer.accept({"dish": "pie"}),
        "on_log": lambda entry: heard.put(entry.data),
        "on_notification": lambda method, params: heard.put(method),
    }
    arguments = [*SERVE[1:], SERVERS / "workers.py", *["--no-patch"] * (way == "no-patch")]
    with (
        Client.in_process(served.server, **options)
        if way == "in"
        else Client.stdio(SERVE[0], arguments, inherit_env=True, **options)
    ) as client:
        yield client, heard


@pytest.fixture
def client(setting):
    return setting[0]


def test_a_worker_is_plain_python_and_is_reused(client):
    assert client.call_tool("surroundings").structured_content == {
        "patched": False,
        "threads": 1,
        "main": True,
        "interval": 0.005,
        "default handlers": True,
        "stdin": "",
        "own state": True,
        "own server": True,
    }
    pids = {client.call_tool("pid").text for _ in range(3)}
    assert len(pids) == 1
    assert client.call_tool("server_pid").text not in pids


def test_long_values_go_both_ways(client):
    assert client.call_tool("echo", {"value": "é\n" * 200_000}).text == "é\n" * 200_000


def test_what_a_tool_says_reaches_the_client(setting):
    (client, heard), seen = setting, []
    client.set_log_level("info")
    client.subscribe("app://price", lambda uri: heard.put(str(uri)))
    result = client.call_tool("talk", {"steps": 50_000}, on_progress=lambda n, *_: seen.append(n))
    assert (result.text, seen[0], seen[-1]) == ('["$1.50"]', 1, 50_000)
    wanted = [{"price": "$1.50"}, "notifications/example", "app://price"]
    wanted += ["to all"] * (client.protocol_version == HANDSHAKE)
    while wanted:
        if (item := heard.get(timeout=PATIENCE)) in wanted:
            wanted.remove(item)


@pytest.mark.parametrize("tool", ["order", "order_replayed"])
def test_questions(client, tool):
    assert json.loads(client.call_tool(tool).text) == ["pie", "Hello", 1]


def test_the_request_is_known(client):
    trace = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
    seen = client.call_tool("whoami", meta={"example.com/note": 5, **trace}).structured_content
    assert (seen["note"], seen["trace"], seen["version"]) == (5, trace, client.protocol_version)
    assert (seen["principal"], seen["header"]) == (None, None)


def test_errors_are_shown_or_kept_private_as_elsewhere(client):
    def said(kind):
        result = client.call_tool("fail", {"kind": kind})
        assert result.is_error
        return result.text

    before = client.call_tool("pid").text
    assert said("tool") == "No such invoice."
    assert (said("shown"), said("local")) == ("2 rows are missing", "3 rows are missing")
    assert "kind" in client.call_tool("fail").text
    with pytest.raises(RpcError) as refusal:
        said("rpc")
    assert (refusal.value.code, refusal.value.data) == (-31999, {"why": 1})
    for kind in ("bug", "exit", "library"):
        assert re.fullmatch(r"Internal error \(reference \w+\)\.", said(kind))
    heard = client.call_tool("errors").structured_content["heard"]
    assert heard[-3:] == ["KeyError: 'secret'", "SystemExit: secret", "Odd: secret"]
    assert client.call_tool("pid").text == before


def test_a_long_result_is_cut_in_the_worker(client):
    result = client.call_tool("endless")
    assert not result.is_error
    assert len(json.dumps(result.raw["content"])) < 1000


def test_a_forked_child_does_not_answer(client):
    assert client.call_tool("fork_and_return").text == "parent 0"
    assert client.call_tool("echo", {"value": "next"}).text == "next"


def test_an_alarm_does_not_outlive_its_call(client):
    assert [client.call_tool("leave_an_alarm").text for _ in "ab"] == ["0", "0"]


def test_each_call_captures_its_own_output_with_that_of_c_and_children(client):
    calls = {word: client.submit_tool("shout", {"word": word}) for word in "abc"}
    for word, call in calls.items():
        blocks = [block.text for block in call.result().content]
        assert blocks == [f"{word}\n{word} from a child\n{word} from C\n"]
    crashed = client.call_tool("shout", {"word": "d", "then": "crash"})
    assert crashed.is_error
    assert crashed.content[0].text == "d\nd from a child\n"


def test_what_was_printed_counts_towards_the_limit(workers):
    reply = workers("--max-result-bytes", "600").call("shout", word="x" * 100_000)
    assert len(json.dumps(reply["result"], separators=",:")) <= 600
    assert text(reply).startswith("xxx")


@pytest.mark.parametrize("debug", [False, True])
def test_stderr_has_a_failure_under_its_reference_and_what_was_printed(workers, debug):
    wire = workers(*["--debug"] * debug)
    reference = re.search(r"reference \w+", text(wire.call("fail", kind="bug")))[0]
    wire.wait_for_stderr(reference)
    assert ("in fail\n" if debug else "KeyError at workers:") in wire.stderr
    assert ("secret" in wire.stderr) == debug
    wire.call("surroundings")
    wire.call("shout", word="captured")
    eventually(lambda: "noise\nmore noise\n" in wire.stderr and "for the operator" in wire.stderr)
    assert "captured" not in wire.stderr


def test_an_exception_makes_the_server_import_nothing(workers):
    wire = workers()
    before = wire.call("errors")["result"]["structuredContent"]["modules"]
    wire.call("fail", kind="library")
    assert wire.call("errors")["result"]["structuredContent"]["modules"] == before == []


def kinds_in_the_claims(ctx: Context):
    claims = ctx.principal.claims
    return f"{type(claims).__name__} {claims['backend'].__name__}"


def test_a_read_only_mapping_or_a_module_reaches_a_worker(connect):
    server = Server("claims")
    server.tool(kinds_in_the_claims, process=True)
    principal = Principal("ann", claims=MappingProxyType({"backend": sys}))
    client = connect(server, principal=principal, raise_errors=True)
    assert client.call_tool("kinds_in_the_claims").text == "mappingproxy sys"


def some_rows():
    return {"rows": [{"id": n, "name": "é"} for n in range(3)]}


@pytest.mark.parametrize("has_middleware", [False, True])
def test_structured_content_arrives_as_data(connect, has_middleware):
    server, seen = Server("rows"), []
    server.tool(some_rows, process=True)

    def look(call, proceed):
        result = proceed()
        seen.append(result.structured_content)
        return result

    if has_middleware:
        server.middleware(look)
    result = connect(server, raise_errors=True).call_tool("some_rows")
    assert result.structured_content == json.loads(result.text) == some_rows()
    assert seen == [some_rows()] * has_middleware


def test_in_process_options(connect):
    client = connect(served.server, principal=Principal("ann"), raise_errors=True)
    assert client.call_tool("whoami").structured_content["kind"] == "Principal"
    with pytest.raises(KeyError, match="secret"):
        client.call_tool("fail", {"kind": "bug"})
    inline = connect(served.server, inline=True)
    assert inline.call_tool("pid").text == inline.call_tool("server_pid").text


@pytest.mark.parametrize("version", ERAS)
def test_a_question_to_a_client_that_cannot_answer(spawn, version):
    wire = spawn(sys.executable, SERVERS / "workers.py", version=version).open(capabilities={})
    assert "elicitation" in json.dumps(wire.call("order"))


def test_a_worker_frees_each_call_without_the_garbage_collector(tmp_path):
    source = """
        import gc

        from mcpgreen import Server, current_context

        server = Server("frees")

        @server.tool(process=True)
        def count_calls() -> int:
            gc.disable()
            assert current_context().principal is None
            return sum(type(each).__name__ == "WorkerCall" for each in gc.get_objects())
    """
    script = write(tmp_path / "frees.py", source)
    with Client.stdio(SERVE[0], [*SERVE[1:], script], inherit_env=True) as client:
        assert [client.call_tool("count_calls").text for _ in range(3)] == ["1"] * 3
