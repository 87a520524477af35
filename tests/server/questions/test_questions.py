import datetime
import enum
import json
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest

from mcpgreen import (
    CapabilityError,
    Context,
    ElicitAnswer,
    Field,
    Question,
    RpcError,
    UrlElicitationRequired,
    current_context,
)
from tests.support import ERAS, HANDSHAKE, STATELESS
from tests.support.wire import code, text

SOUP = {"action": "accept", "content": {"dish": "soup"}}
SURE = {"action": "accept", "content": {"sure": True}}


class Seat(enum.Enum):
    AISLE = "aisle"
    WINDOW = "window"


@dataclass
class Booking:
    name: Annotated[str, Field("Who travels", min_length=1)]
    day: datetime.date
    extras: list[Literal["bag", "meal"]]
    seat: Seat = Seat.AISLE
    weight: float = 20.5
    people: int = 1
    insured: bool = False


@pytest.mark.parametrize("version", ERAS)
def test_a_form_has_every_kind_of_field_and_gives_real_objects(server, connect, version):
    answers, asked = [], []
    server.tool(lambda: answers.append(_ask(Booking)), name="book")

    def fill(request):
        asked.append(request)
        return ElicitAnswer.accept({"name": "A", "day": datetime.date(2026, 1, 2), "extras": []})

    connect(server, version, on_elicit=fill).call_tool("book").raise_for_error()
    assert answers[0].value == Booking("A", datetime.date(2026, 1, 2), [])
    assert answers[0].content["seat"] is Seat.AISLE
    assert asked[0].schema["required"] == ["name", "day", "extras"]
    seat = {"type": "string", "enum": ["aisle", "window"], "default": "aisle"}
    assert asked[0].fields["seat"] == seat


def _ask(fields):
    return current_context().elicit("Please?", fields)


@pytest.mark.parametrize("fields", [{"a": dict}, {"a": list[str]}, {"a": Booking}, 3])
def test_a_form_must_be_flat(fields):
    with pytest.raises(TypeError, match="form"):
        Question.elicit("Please?", fields)


@pytest.mark.parametrize("version", ERAS)
@pytest.mark.parametrize("content", [{}, {"n": "many"}, {"n": 1, "mail": "nobody"}])
def test_an_accepted_answer_is_validated(server, connect, version, content):
    fields = {"n": {"type": "integer"}, "mail": {"type": "string", "format": "email"}}
    schema = {"type": "object", "properties": fields, "required": ["n"]}
    server.tool(lambda: _ask(schema), name="ask")
    client = connect(server, version, on_elicit=lambda request: ElicitAnswer.accept(content))
    result = client.call_tool("ask")
    assert result.is_error
    assert "does not fit the form" in result.text


@pytest.mark.parametrize("version", ["2025-03-26", *ERAS])
def test_asking_for_an_undeclared_mode_raises(server, connect, version):
    @server.tool
    def try_each(ctx: Context):
        refused = []
        for name, arguments in [
            ("elicit_url", ["?", "https://a"]),
            ("sample", ["?"]),
            ("roots", []),
        ]:
            with pytest.raises(CapabilityError):
                getattr(ctx, name)(*arguments)
            refused.append(name)
        return len(refused)

    client = connect(server, version, on_elicit=lambda request: ElicitAnswer.decline())
    assert client.call_tool("try_each").text == "3"


def test_an_uncaught_refusal_takes_the_form_of_its_era(kitchen):
    only_urls = {"elicitation": {"url": {}}}
    assert "form elicitation" in text(kitchen(opened=False).open(only_urls).call("order"))
    error = kitchen(version=STATELESS, opened=False).open({}).call("order")["error"]
    assert (error["code"], list(error["data"]["requiredCapabilities"])) == (-32021, ["elicitation"])


def test_a_form_is_fitted_to_an_older_revision_or_refused(server, connect):
    titled = {"type": "string", "oneOf": [{"const": "a", "title": "A"}], "default": "a"}
    server.tool(lambda: _ask({"pick": titled}).content, name="single")
    server.tool(lambda: _ask({"picks": list[Literal["a"]]}), name="multiple")
    asked = []
    client = connect(
        server, "2025-06-18", on_elicit=lambda r: asked.append(r) or ElicitAnswer.accept()
    )
    assert client.call_tool("single").structured_content == {"pick": "a"}
    assert asked[0].fields == {"pick": {"type": "string", "enum": ["a"], "enumNames": ["A"]}}
    assert "multiple choice" in client.call_tool("multiple").text


def test_a_question_that_times_out_is_withdrawn_and_reads_as_cancelled(kitchen):
    wire = kitchen("--elicitation-timeout", "0.1")
    assert text(wire.call("order")) == "cancel"
    question = wire.incoming("elicitation/create")
    assert wire.incoming("notifications/cancelled")["params"]["requestId"] == question["id"]


def test_cancelling_a_call_withdraws_its_question(wire):
    id = wire.start("order")
    question = wire.incoming("elicitation/create")
    wire.cancel(id)
    assert wire.incoming("notifications/cancelled")["params"]["requestId"] == question["id"]


def test_the_completion_notice_goes_only_to_the_client_that_was_asked(server, connect):
    @server.tool
    def locked():
        raise UrlElicitationRequired("Sign in.", "https://example.com", "visit-1")

    notices = {"asked": [], "other": []}
    clients = {
        name: connect(server, HANDSHAKE, on_elicitation_complete=heard.append)
        for name, heard in notices.items()
    }
    server.tool(lambda: server.elicitation_complete("visit-1"), name="finish")
    with pytest.raises(RpcError) as caught:
        clients["asked"].call_tool("locked")
    assert caught.value.code == -32042
    assert caught.value.data["elicitations"][0]["elicitationId"] == "visit-1"
    clients["asked"].call_tool("finish")
    clients["other"].call_tool("finish")
    assert notices == {"asked": ["visit-1"], "other": []}


def retry(wire, tool, asked, answer, **changes):
    params = {
        "name": tool,
        "arguments": {},
        "requestState": asked["result"]["requestState"],
        "inputResponses": dict.fromkeys(asked["result"]["inputRequests"], answer),
    }
    return wire.ask("tools/call", **{**params, **changes})


def journal(wire, at_least=0):
    return json.loads(text(wire.call("entries", at_least=at_least)))


@pytest.mark.parametrize(
    ("tool", "rows"), [("order", 1), ("order_on_thread", 1), ("order_replayed", 3)]
)
def test_a_parked_tool_writes_its_row_once_and_a_replayed_one_each_time(kitchen, tool, rows):
    wire = kitchen(version=STATELESS)
    second = retry(wire, tool, wire.call(tool), SOUP)
    assert list(second["result"]["inputRequests"]) == ["sure"]
    done = retry(wire, tool, second, SURE)["result"]["structuredContent"]
    assert (done["dish"], done["count"], done["sure"]) == ("soup", 1, True)
    assert sorted(journal(wire, 2 * rows)) == ["finally"] * rows + ["row"] * rows


def test_a_parked_call_resumes_once_and_only_for_its_own_state(kitchen):
    wire = kitchen(version=STATELESS)
    asked = wire.call("order")
    state = asked["result"]["requestState"]
    for changes in [
        {"requestState": state[:-1]},
        {"requestState": "x" + state},
        {"requestState": "é"},
        {"requestState": 7},
        {"name": "order_on_thread"},
        {"arguments": {"other": 1}},
    ]:
        assert code(retry(wire, "order", asked, SOUP, **changes)) == -32602
    assert (
        "replay=True" in retry(kitchen(version=STATELESS), "order", asked, SOUP)["error"]["message"]
    )
    assert "result" in retry(wire, "order", asked, SOUP)
    assert "replay=True" in retry(wire, "order", asked, SOUP)["error"]["message"]


def test_a_missing_answer_is_asked_for_again(kitchen):
    wire = kitchen(version=STATELESS)
    asked = wire.call("order")
    again = retry(wire, "order", asked, 12345)
    assert again["result"]["inputRequests"] == asked["result"]["inputRequests"]
    assert text(retry(wire, "order", again, {"action": "decline"})) == "decline"
    assert journal(wire, 2) == ["row", "finally"]


@pytest.mark.parametrize("tool", ["order", "order_replayed"])
def test_an_abandoned_question_runs_its_finally_and_its_state_expires(kitchen, tool):
    wire = kitchen("--elicitation-timeout", "0.1", "--max-concurrency", "1", version=STATELESS)
    asked = wire.call(tool)
    assert journal(wire, 2) == ["row", "finally"]
    wire.call("nap", seconds=0.15)
    assert "expired" in retry(wire, tool, asked, SOUP)["error"]["message"]


def test_parked_calls_are_bounded_and_do_not_hold_up_the_exit(kitchen):
    wire = kitchen("--max-parked", "2", version=STATELESS)
    assert ["result" in wire.call("order") for _ in range(3)] == [True, True, False]
    assert wire.finish() == []


def test_several_questions_share_one_round(kitchen):
    asked = kitchen(version=STATELESS).call("consult")["result"]["inputRequests"]
    assert {key: request["method"] for key, request in asked.items()} == {
        "model": "sampling/createMessage",
        "roots": "roots/list",
    }


@pytest.mark.parametrize("version", ERAS)
def test_threads_that_wait_for_answers_leave_the_pool_to_others(kitchen, version):
    wire = kitchen("--no-patch", "--max-threads", "1", version=version)
    for _ in range(3):
        wire.start("order")
        wire.read()
    assert text(wire.call("add", a=1)) == "1"
