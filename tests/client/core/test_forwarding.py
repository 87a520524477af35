import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpgreen import CapabilityError, Client, ConnectionFailed, Context, ElicitAnswer, RpcError
from mcpgreen.errors import Cancelled, RequestTimeout
from mcpgreen.rpc.extension import Extension
from tests.client.core.test_odd_servers import DONE, frame, heard, replies, result, say
from tests.support import ERAS, HANDSHAKE, KITCHEN, PATIENCE, SERVE, STATELESS, eventually
from tests.support.web import Site

EVERYTHING = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
LEVEL = "io.modelcontextprotocol/logLevel"
ROOTS = {"roots": [{"uri": "file:///theirs"}]}
SAID = {"role": "assistant", "content": {"type": "text", "text": "Hi."}, "model": "m"}


class Caller:
    def __init__(self, key="ann", capabilities=EVERYTHING, log_level=None, ask=None):
        self.key, self.capabilities, self.log_level = key, capabilities, log_level
        self.events, self.threads = [], set()
        self._ask = ask

    def _note(self, *event):
        self.events.append(event)
        self.threads.add(threading.get_ident())

    def progress(self, done, total, message):
        self._note("progress", done, total, message)

    def log(self, params):
        self._note("log", params)

    def ask(self, questions, withdrawn):
        self._note("ask", questions)
        if self._ask is not None:
            return self._ask(questions, withdrawn)
        return {key: usual_answer(question) for key, question in questions.items()}

    def seen(self, kind):
        return [event[1] for event in self.events if event[0] == kind]


def usual_answer(question):
    if question["method"] == "elicitation/create":
        is_last = question["params"]["message"] == "Sure?"
        return {"action": "accept", "content": {"sure": True} if is_last else {"dish": "pie"}}
    return ROOTS if question["method"] == "roots/list" else SAID


def forward(client, caller, name, **arguments):
    return client.forward("tools/call", {"name": name, "arguments": arguments}, caller)


def text(raw):
    return raw["content"][0]["text"]


def asks(question_id):
    return frame(id=question_id, method="roots/list")


def logs(data):
    return frame(method="notifications/message", params={"level": "info", "data": data})


@pytest.fixture(scope="module")
def site():
    with Site.serve(KITCHEN) as site:
        yield site


@pytest.fixture(params=[(way, era) for way in ("stdio", "http") for era in ERAS], ids="-".join)
def upstream(request, stack):
    def make(**options):
        way, options["protocol_versions"] = request.param
        if way == "http":
            client = Client.http(request.getfixturevalue("site").url, **options)
        else:
            client = Client.stdio(SERVE[0], [*SERVE[1:], KITCHEN], **options)
        client.prepare_forwarding(print)
        return stack.enter_context(client)

    return make


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(4)
    yield pool
    pool.shutdown(wait=False)


@pytest.fixture
def strays():
    return queue.Queue()


@pytest.fixture
def shared(odd, strays):
    client = odd(protocol_versions=[HANDSHAKE])
    client.prepare_forwarding(strays.put)
    return client


@pytest.fixture
def hold(shared, threads):
    """Start a forwarded call that the server leaves unanswered. Gives its future and its id."""

    def start(caller):
        told = frame(method="notifications/progress", params={"progressToken": "$ID"})
        future = threads.submit(forward, shared, caller, "say", lines=[told])
        eventually(lambda: caller.seen("progress"))
        return future, [m["id"] for m in heard(shared) if m.get("method") == "tools/call"][-2]

    return start


def answer_to(request_id):
    return DONE.replace("$ID", str(request_id))


def test_progress_logs_and_questions_reach_the_caller_in_its_thread(upstream):
    client, caller = upstream(), Caller(log_level="debug")
    assert text(forward(client, caller, "count", steps=[2])) == "counted"
    assert caller.events == [("progress", 2, 2, "at 2")]
    forward(client, caller, "chatter")
    assert [params["level"] for params in caller.seen("log")] == ["debug", "info", "error"]
    assert json.loads(text(forward(client, caller, "order")))["dish"] == "pie"
    assert json.loads(text(forward(client, caller, "consult"))) == ["Hi.", "file:///theirs"]
    if client.protocol_version == STATELESS:
        assert list(caller.seen("ask")[-1]) == ["model", "roots"]
    assert caller.threads == {threading.get_ident()}
    for level, count in (("error", 1), (None, 0)):
        forward(client, quiet := Caller(log_level=level), "chatter")
        assert len(quiet.seen("log")) == count
    assert text(forward(client, caller, "regional", region="Fife")) == "Fife"
    with pytest.raises(RpcError, match="Unknown tool"):
        forward(client, caller, "absent")


def test_the_clients_own_callbacks_and_extensions_still_apply(upstream):
    methods = []
    spy = Extension(wrap=lambda request, proceed: methods.append(request.method) or proceed())
    client, caller = upstream(roots=["file:///own"], extensions=[spy]), Caller()
    assert json.loads(text(forward(client, caller, "consult"))) == ["Hi.", "file:///own"]
    (asked,) = caller.seen("ask")
    assert [question["method"] for question in asked.values()] == ["sampling/createMessage"]
    assert methods.count("tools/call") == 1


def test_an_exception_from_the_caller_propagates_and_cancels(upstream):
    class Leaving(Caller):
        def log(self, params):
            raise Cancelled

    client = upstream()
    before = len(json.loads(client.call_tool("entries").text))
    with pytest.raises(Cancelled):
        forward(client, Leaving(log_level="info"), "nap")
    assert "woke" in json.loads(client.call_tool("entries", {"at_least": before + 1}).text)[before:]
    with pytest.raises(ZeroDivisionError):
        forward(client, Caller(ask=lambda *_: 1 / 0), "order")


def test_time_spent_asking_is_not_counted(upstream):
    def slowly(questions, withdrawn):
        withdrawn.wait(1.2)
        return {key: {"action": "decline"} for key in questions}

    client = upstream(timeout=1, max_timeout=1)
    assert text(forward(client, Caller(ask=slowly), "order")) == "decline"


@pytest.mark.parametrize("version", ERAS)
def test_a_question_is_withdrawn_when_the_server_dies(connect, version):
    def kill_it(questions, withdrawn):
        client.submit_tool("fail", {"kind": "die"})
        assert withdrawn.wait(PATIENCE)
        return {}

    client = connect(version=version)
    client.prepare_forwarding(print)
    with pytest.raises(ConnectionFailed):
        forward(client, Caller(ask=kill_it), "order")


def test_over_http_each_caller_gets_its_own_questions(site, stack, threads):
    client = stack.enter_context(Client.http(site.url, protocol_versions=[HANDSHAKE]))
    client.prepare_forwarding(print)
    both = threading.Barrier(2, timeout=PATIENCE)

    def order(dish):
        def ask(questions, withdrawn):
            both.wait()
            ((key, question),) = questions.items()
            content = {"sure": True} if "Sure" in question["params"]["message"] else {"dish": dish}
            return {key: {"action": "accept", "content": content}}

        return json.loads(text(forward(client, Caller(dish, ask=ask), "order")))["dish"]

    assert list(threads.map(order, ["soup", "pie"])) == ["soup", "pie"]


def test_a_stateless_request_declares_for_its_caller(connect, server):
    @server.tool
    def meta(ctx: Context):
        return {"declared": ctx.client_capabilities, "note": ctx.meta.get("example.com/note")}

    client = connect(server, STATELESS, on_elicit_url=lambda request: ElicitAnswer.accept())
    client.prepare_forwarding(print)
    apps = {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html"]}}
    theirs = {"elicitation": {}, "tasks": {}, "extensions": {**apps, "com.example/x": {}}}
    stale = {CAPABILITIES: {"sampling": {}}, LEVEL: "junk", "example.com/note": 1}
    raw = client.forward("tools/call", {"name": "meta", "_meta": stale}, Caller("a", theirs))
    declared = {"elicitation": {"form": {}, "url": {}}, "extensions": apps}
    assert json.loads(text(raw)) == {"declared": declared, "note": 1}
    assert json.loads(client.call_tool("meta").text)["declared"] == {"elicitation": {"url": {}}}


def test_preparing_replaces_a_session_that_declared_too_little(odd):
    client = odd(protocol_versions=[HANDSHAKE])
    assert heard(client)[0]["params"]["capabilities"] == {}
    client.prepare_forwarding(print)
    messages = heard(client)
    assert messages[0]["params"]["capabilities"] == EVERYTHING
    assert messages[2]["method"] == "ping"
    client.prepare_forwarding(print)
    assert len(heard(client)) == len(messages) + 1


def test_the_log_level_is_only_ever_lowered(shared):
    for level in (None, "warning", "error", "warning", "debug", "info"):
        shared.forward("prompts/get", {"name": "p"}, Caller(log_level=level))
    messages = heard(shared)
    levels = [m["params"]["level"] for m in messages if m["method"] == "logging/setLevel"]
    assert levels == ["warning", "debug"]
    assert "progressToken" in messages[-2]["params"]["_meta"]


def test_with_no_call_a_question_is_refused_and_a_log_is_stray(shared, strays):
    say(shared, DONE, asks("q"), logs("idle"))
    assert strays.get(timeout=PATIENCE)["data"] == "idle"
    assert "no call is in flight" in replies(shared, 1)[0]["error"]["message"]


@pytest.mark.parametrize("other", ["forwarded", "direct"])
def test_with_two_callers_nobody_gets_a_question_or_a_log(shared, hold, strays, caplog, other):
    ann, bob = Caller("ann", log_level="info"), Caller("bob", log_level="info")
    future, request_id = hold(ann)
    lines = [asks("q"), logs("whose?"), answer_to(request_id), DONE]
    forward(shared, bob, "say", lines=lines) if other == "forwarded" else say(shared, *lines)
    future.result(PATIENCE)
    assert "several callers" in replies(shared, 1)[0]["error"]["message"]
    assert (len(ann.events), bob.events, strays.empty()) == (1, [], True)
    eventually(lambda: "several callers" in caplog.text)


def test_one_callers_newest_call_gets_the_question_and_keeps_it_for_the_older(shared, hold):
    def ask(questions, withdrawn):
        shared.ping()  # The newer call's answer has been read by now.
        assert not withdrawn.is_set
        return dict.fromkeys(questions, ROOTS)

    older, newer = Caller("ann"), Caller("ann", ask=ask)
    future, request_id = hold(older)
    forward(shared, newer, "say", lines=[asks("q"), DONE])
    say(shared, answer_to(request_id), DONE)
    future.result(PATIENCE)
    assert [reply["result"] for reply in replies(shared, 1)] == [ROOTS]
    assert not older.seen("ask")


def test_an_abandoned_call_counts_until_it_is_answered(shared):
    with pytest.raises(RequestTimeout):
        shared.call_tool("say", {"lines": []}, timeout=0.05)
    abandoned = heard(shared)[-2]["params"]["requestId"]
    bob = Caller("bob", log_level="info")
    forward(shared, bob, "say", lines=[asks("late"), logs("late"), DONE])
    assert bob.events == []
    assert "several callers" in replies(shared, 1)[0]["error"]["message"]
    forward(shared, bob, "say", lines=[answer_to(abandoned), logs("mine"), DONE])
    assert [params["data"] for params in bob.seen("log")] == ["mine"]


@pytest.mark.parametrize("ending", ["cancels the question", "ends the call"])
def test_a_question_is_withdrawn_when_nothing_needs_it(shared, ending):
    def ask(questions, withdrawn):
        cancel = frame(method="notifications/cancelled", params={"requestId": "q"})
        request_id = [m["id"] for m in heard(shared) if m.get("method") == "tools/call"][-2]
        if ending == "cancels the question":
            say(shared, cancel, DONE)
            assert withdrawn.wait(PATIENCE)
        say(shared, answer_to(request_id), DONE)
        assert withdrawn.wait(PATIENCE)
        return dict.fromkeys(questions, ROOTS)

    assert text(forward(shared, Caller(ask=ask), "say", lines=[asks("q")])) == "done"
    sent = ["error" in message for message in heard(shared) if "method" not in message]
    assert sent == ([True] if ending == "ends the call" else [])


def test_every_question_is_answered_once_when_asking_fails(shared):
    with pytest.raises(ZeroDivisionError):
        forward(shared, Caller(ask=lambda *_: 1 / 0), "say", lines=[asks("q"), asks("r")])
    # The caller and the reader may each refuse one, so the two come in either order.
    assert sorted((m["id"], "error" in m) for m in replies(shared, 2)) == [("q", True), ("r", True)]
    assert any(m.get("method") == "notifications/cancelled" for m in heard(shared))


@pytest.mark.parametrize("fails", [True, False])
def test_a_missing_capability_explains_the_servers_error(shared, fails):
    def ask(questions, withdrawn):
        request_id = [m["id"] for m in heard(shared) if m.get("method") == "tools/call"][-2]
        end = frame(id="$ID", error={"code": -32603, "message": "No."}) if fails else result()
        say(shared, end.replace("$ID", str(request_id)), DONE)
        raise CapabilityError("No roots.", {"roots": {}})

    if fails:
        with pytest.raises(CapabilityError, match="No roots"):
            forward(shared, Caller(ask=ask), "say", lines=[asks("q")])
    else:
        assert forward(shared, Caller(ask=ask), "say", lines=[asks("q")]) == {}


def test_each_owner_has_its_own_subscription(upstream):
    sent, ann, bob = [], queue.Queue(), queue.Queue()
    spy = Extension(wrap=lambda request, proceed: sent.append(request.method) or proceed())
    client = upstream(extensions=[spy])
    client.subscribe("note://today", ann.put, owner="ann")
    client.subscribe("note://today", bob.put, owner="bob")
    client.call_tool("touch", {"uri": "note://today"})
    assert ann.get(timeout=PATIENCE) == bob.get(timeout=PATIENCE) == "note://today"
    client.unsubscribe("note://today", owner="ann")
    client.unsubscribe("note://today")
    client.call_tool("touch", {"uri": "note://today"})
    assert bob.get(timeout=PATIENCE)
    assert ann.empty()
    client.unsubscribe("note://today", owner="bob")
    told = [method for method in sent if "subscri" in method]
    assert told in (["subscriptions/listen"], ["resources/subscribe", "resources/unsubscribe"])


def test_a_list_takes_a_timeout(connect, server):
    gate = threading.Event()
    server.tools.provider(lambda ctx: gate.wait(PATIENCE) and [])
    client = connect(server)
    assert client.retry_delay <= 0
    with pytest.raises(RequestTimeout, match="tools/list"):
        client.tools(timeout=0.05)
    gate.set()


def held_call(client):
    return [m["id"] for m in heard(client) if m.get("method") == "tools/call"][-2]


def test_the_callers_error_is_the_servers_answer_and_the_call_goes_on(shared, threads):
    def refuse(questions, withdrawn):
        request_ids.append(held_call(shared))
        raise RpcError(-1, "The user said no.", {"why": "busy"})

    request_ids = []
    future = threads.submit(forward, shared, Caller(ask=refuse), "say", lines=[asks("q")])
    eventually(lambda: request_ids)
    (reply,) = replies(shared, 1)
    assert reply["error"] == {"code": -1, "message": "The user said no.", "data": {"why": "busy"}}
    say(shared, answer_to(request_ids[0]), DONE)
    assert text(future.result(PATIENCE)) == "done"
    assert not any(m.get("method") == "notifications/cancelled" for m in heard(shared))


@pytest.mark.parametrize("is_withdrawn", [True, False])
def test_a_timeout_of_a_question_ends_the_call_unless_it_was_withdrawn(shared, is_withdrawn):
    def ask(questions, withdrawn):
        if is_withdrawn:
            say(shared, answer_to(held_call(shared)), DONE)
            assert withdrawn.wait(PATIENCE)
        raise RequestTimeout("The client did not answer roots/list.")

    if is_withdrawn:
        assert text(forward(shared, Caller(ask=ask), "say", lines=[asks("q")])) == "done"
    else:
        with pytest.raises(RequestTimeout, match="roots/list"):
            forward(shared, Caller(ask=ask), "say", lines=[asks("q")])
