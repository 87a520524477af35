import gc
import json
import queue
import sys
import threading
import weakref

import pytest

from mcpgreen import (
    Client,
    ClientManager,
    ConnectionFailed,
    ElicitAnswer,
    Extension,
    ProtocolError,
    RequestCancelled,
    RequestTimeout,
    Status,
    current_context,
)
from tests.client.core.test_odd_servers import DONE, frame, heard, replies, result, say
from tests.support import (
    ERAS,
    HANDSHAKE,
    KITCHEN,
    PATIENCE,
    SERVE,
    SERVERS,
    STATELESS,
    VERSIONS,
    eventually,
    is_gone,
    run_python,
)
from tests.support.web import Site

TASK = result(resultType="task", taskId="t1")


class Spy(Extension):
    def __init__(self):
        self.seen, self.threads = [], {}

    def wrap(self, request, proceed):
        self.threads[request.method] = threading.get_ident()
        outcome = proceed()
        self.seen.append((request.method, outcome))
        return outcome

    @property
    def methods_seen(self):
        return [method for method, _ in self.seen]


@pytest.fixture(scope="module")
def site():
    with Site.serve(KITCHEN) as site:
        yield site


@pytest.fixture(params=[(way, era) for way in ("stdio", "http") for era in ERAS], ids="-".join)
def make(request, stack):
    def make(**options):
        way, options["protocol_versions"] = request.param
        if way == "http":
            return stack.enter_context(Client.http(request.getfixturevalue("site").url, **options))
        return stack.enter_context(Client.stdio(SERVE[0], [*SERVE[1:], KITCHEN], **options))

    return make


def test_every_request_passes_the_chain_once(make):
    spy = Spy()
    client = make(extensions=[spy], on_elicit=lambda request: ElicitAnswer.decline())
    client.tools(), client.ping(), client.set_log_level("info")
    client.subscribe("note://today", print)
    assert client.call_tool("order").text == "decline"
    if client.protocol_version == STATELESS:
        expected = ["server/discover", "tools/list", "server/discover", "subscriptions/listen"]
        assert ("subscriptions/listen", {}) in spy.seen
    else:
        expected = ["initialize", "tools/list", "ping", "logging/setLevel", "resources/subscribe"]
    assert spy.methods_seen == [*expected, "tools/call"]
    assert spy.threads["tools/call"] == spy.threads["tools/list"] == threading.get_ident()


def test_wrappers_nest_and_may_change_retry_or_answer_a_request(make):
    def outer(request, proceed):
        if request.params.get("name") == "canned":
            return {"content": [{"type": "text", "text": request.client.name}]}
        if request.method == "tools/call":
            request.params["arguments"]["a"] += 1
            proceed()
        return proceed()

    def inner(request, proceed):
        if request.method == "tools/call":
            request.params = {"name": "add", "arguments": {**request.params["arguments"], "b": 10}}
        return proceed()

    spy = Spy()
    client = make(name="k", extensions=[Extension(wrap=outer), Extension(wrap=inner), spy])
    assert client.call_tool("add", {"a": 1}).text == "12"
    assert client.call_tool("canned").text == "k"
    assert spy.methods_seen.count("tools/call") == 2


def test_a_wrapper_that_uses_the_client_while_it_connects_does_not_hang(make):
    versions, errors = [], []

    def wrap(request, proceed):
        try:
            versions.append(request.client.protocol_version)
        except RuntimeError as error:
            errors.append(str(error))
        return proceed()

    client = make(extensions=[Extension(wrap=wrap)])
    client.subscribe("note://today", print)
    client.close()
    client.connect()
    assert versions == [client.protocol_version] * 2
    assert errors == ["An extension cannot use the client before it has connected."] * 2


def test_a_wrapper_that_fails_while_connecting_raises_its_own_error(odd):
    with pytest.raises(ZeroDivisionError):
        odd(extensions=[Extension(wrap=lambda request, proceed: 1 / 0)]).connect()


def test_an_ignored_probe_ends_in_the_chain_too(odd):
    ended = queue.Queue()

    def wrap(request, proceed):
        try:
            return proceed()
        finally:
            ended.put(request.method)

    assert odd("probe=silence", extensions=[Extension(wrap=wrap)]).protocol_version == HANDSHAKE
    assert {ended.get(timeout=PATIENCE) for _ in "ab"} == {"initialize", "server/discover"}


def test_a_submitted_call_passes_the_chain_in_the_background(make):
    spy, steps = Spy(), []
    client = make(extensions=[spy])
    note = lambda *step: steps.append((step, threading.get_ident()))  # noqa: E731
    assert client.submit_tool("count", {"steps": [1]}, on_progress=note).result().text == "counted"
    assert steps == [((1, 1, "at 1"), threading.get_ident())]
    assert spy.threads["tools/call"] != threading.get_ident()
    timed = client.submit_tool("nap", timeout=0.2)
    eventually(timed.done)
    with pytest.raises(RequestTimeout, match=r"within 0\.2"):
        timed.result()


@pytest.mark.parametrize("version", ERAS)
def test_cancelling_a_submitted_call_reaches_the_server(connect, version):
    started = threading.Event()
    client = connect(version=version, extensions=[Spy()], on_log=lambda log: started.set())
    call = client.submit_tool("nap")
    assert started.wait(PATIENCE)
    with pytest.raises(RequestTimeout, match="still running"):
        call.result(0.01)
    assert call.cancel()
    with pytest.raises(RequestCancelled):
        call.result()
    assert json.loads(client.call_tool("entries", {"at_least": 1}).text) == ["woke"]


def test_a_submitted_call_does_not_reopen_a_closed_client(odd):
    closed = threading.Event()

    def wrap(request, proceed):
        assert request.method != "tools/call" or closed.wait(PATIENCE)
        return proceed()

    client = odd(extensions=[Extension(wrap=wrap)])
    call = client.submit_tool("heard")
    client.close()
    closed.set()
    with pytest.raises(ConnectionFailed, match="closed"):
        call.result(PATIENCE)
    assert client.status is Status.NOT_CONNECTED


def test_a_result_type_is_resolved_inside_the_chain(odd):
    def poll(task, request):
        request.client.request("tasks/get", {"taskId": task["taskId"]})
        return {"content": [{"type": "text", "text": request.params["name"]}]}

    spy = Spy()
    client = odd(extensions=[spy, Extension(result_types={"task": poll})])
    assert say(client, TASK).text == "say"
    assert client.submit_tool("say", {"lines": [TASK]}).result().text == "say"
    assert spy.methods_seen[-2:] == ["tasks/get", "tools/call"]
    assert "resultType" not in spy.seen[-1][1]
    for kind in ("other", ["task"]):
        with pytest.raises(ProtocolError, match="resultType"):
            say(client, result(resultType=kind))
    with pytest.raises(TypeError, match="must return a dict"):
        say(odd(extensions=[Extension(result_types={"task": lambda *_: None})]), TASK)


def test_cancelling_stops_a_result_type_that_polls(odd):
    polling, stopped = threading.Event(), threading.Event()

    def poll(task, request):
        try:
            while True:
                request.client.request("tasks/get")
                polling.set()
        finally:
            stopped.set()

    client = odd(extensions=[Extension(result_types={"task": poll})])
    call = client.submit_tool("say", {"lines": [TASK]})
    assert polling.wait(PATIENCE)
    assert call.cancel()
    assert stopped.wait(PATIENCE)


@pytest.mark.parametrize("version", VERSIONS)
def test_capabilities_are_declared_in_every_revision(odd, connect, server, version):
    def declared():
        if version == STATELESS:
            return json.loads(client.call_tool("declared").text)["extensions"]
        return heard(client)[0]["params"]["capabilities"]["extensions"]

    server.tool(lambda: current_context().client_capabilities, name="declared")
    first = [Extension("com.example/a", capabilities={"n": 1})]
    if version == STATELESS:
        client = connect(server, version, extensions=first)
    else:
        client = odd(protocol_versions=[version], extensions=first)
    assert declared() == {"com.example/a": {"n": 1}}
    client.add_extension(Extension("com.example/b"))
    assert declared() == {"com.example/a": {"n": 1}, "com.example/b": {}}
    with pytest.raises(ValueError, match="added already"):
        client.add_extension(Extension("com.example/b"))


@pytest.mark.parametrize(("version", "identifier"), [(HANDSHAKE, None), (STATELESS, "a.b/c")])
def test_a_session_that_need_not_be_replaced_is_kept(connect, version, identifier):
    client = connect(version=version)
    pid = json.loads(client.call_tool("whoami").text)["pid"]
    client.add_extension(Extension(identifier))
    assert json.loads(client.call_tool("whoami").text)["pid"] == pid


def test_methods_answer_the_servers_requests(odd):
    methods = {"acme/who": lambda params, client: {**params, "name": client.name}}
    methods["acme/bad"] = lambda params, client: "text"
    client = odd(name="me", extensions=[Extension(methods=methods)])
    say(
        client,
        frame(id=1, method="acme/who", params={"n": 1}),
        frame(id=2, method="acme/bad"),
        DONE,
    )
    good, bad = sorted(replies(client, 2), key=lambda reply: reply["id"])
    assert (good["result"], bad["error"]["code"]) == ({"n": 1, "name": "me"}, -32603)


def test_notifications_reach_handlers_in_order_and_the_rest_reach_on_notification(odd):
    got, names = queue.Queue(), ["acme/known", "notifications/message", "notifications/progress"]
    handlers = {name: lambda params: got.put(params["n"]) for name in names}
    client = odd(
        extensions=[Extension(notifications=handlers)],
        on_log=lambda message: got.put("log"),
        on_notification=lambda method, params: got.put((method, params)),
    )
    sent = [*names, "notifications/tools/list_changed", "notifications/cancelled", "acme/other"]
    say(client, *[frame(method=name, params={"n": n}) for n, name in enumerate(sent)], DONE)
    expected = [0, "log", 1, 2, ("acme/other", {"n": 5})]
    assert [got.get(timeout=PATIENCE) for _ in expected] == expected


@pytest.mark.parametrize("when", ["first", "later"])
def test_a_handler_of_list_changes_makes_the_client_listen(make, when, request):
    changed = threading.Event()
    handlers = {"notifications/tools/list_changed": lambda params: changed.set()}
    client = make(extensions=[Extension(notifications=handlers)] if when == "first" else [])
    if when == "later":
        client.add_extension(Extension(notifications=handlers))
    client.call_tool("grow", {"names": [request.node.callspec.id]})
    assert changed.wait(PATIENCE)


def test_a_dropped_client_is_closed_though_its_extension_refers_to_it():
    spy = Spy()
    spy.client = Client.stdio(sys.executable, [SERVERS / "odd.py"], extensions=[spy])
    (pid,) = spy.client.submit_tool("heard").result().structured_content["pids"]
    reference = weakref.ref(spy.client)
    del spy
    eventually(lambda: gc.collect() is None or (reference() is None and is_gone(pid)))


def test_a_manager_gives_extensions_to_every_client():
    spy, entry = Spy(), {"command": sys.executable, "args": [str(SERVERS / "odd.py")]}
    with ClientManager({"a": entry, "b": entry}, extensions=[spy]) as manager:
        manager.connect_all()
    assert spy.methods_seen == ["initialize"] * 2


def test_the_chain_works_in_a_patched_program():
    source = """
        from mcpgreen import Client, Extension

        seen = []
        spy = Extension(wrap=lambda request, proceed: seen.append(request.method) or proceed())
        with Client.stdio(*KITCHEN, extensions=[spy]) as client:
            calls = [client.submit_tool("add", {"a": n}) for n in range(50)]
            assert [call.result().text for call in calls] == list(map(str, range(50)))
        assert seen == ["server/discover"] + ["tools/call"] * 50
    """
    run_python(source, patched=True)
