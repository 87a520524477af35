"""What Django raises and returns, and its transactions."""

import itertools
import json
import os

import pytest

from tests.support import SERVE, SERVERS
from tests.support.wire import Wire, code, text

SITE = f"{SERVERS}/django_site.py:server"
names = (f"row{number}" for number in itertools.count())
EVERYWHERE = ["default", "second", "loose"]


@pytest.fixture(scope="module", params=[[], ["--no-patch"]], ids=["patched", "unpatched"])
def site(request, tmp_path_factory):
    command = [*SERVE, SITE, *request.param]
    wire = Wire(command, cwd=tmp_path_factory.mktemp("site"))
    yield wire.open()
    wire.kill()


def write(site, ending, tool="write"):
    """Return the reply, and the databases that kept the row."""
    arguments = {"name": next(names), "ending": ending}
    return site.ask("tools/call", name=tool, arguments=arguments), kept_row(site, arguments["name"])


def kept_row(site, name):
    return json.loads(text(site.ask("tools/call", name="kept", arguments={"name": name})))


@pytest.mark.parametrize(
    "tool", ["write", "on_thread", "in_worker", "provided", "inner_write", "inner_on_thread"]
)
def test_only_a_call_that_succeeds_commits(site, tool):
    assert write(site, "fine", tool)[1] == EVERYWHERE
    for ending in ("crash", "tool_error", "user_error", "invalid", "unencodable", "redirect"):
        reply, databases = write(site, ending, tool)
        assert (reply["result"]["isError"], databases) == (True, ["loose"]), ending
    assert text(write(site, "user_error", tool)[0]) == "Too many."
    assert text(write(site, "invalid", tool)[0]) == "Too big. Odd."


def test_a_failed_commit_is_an_error(site):
    reply, databases = write(site, "commit")
    assert text(reply).startswith("Internal error")
    assert databases == ["loose"]


def test_non_atomic_requests(site):
    assert write(site, "crash", "exempt")[1] == ["second", "loose"]


def test_a_call_that_is_given_up_rolls_back_though_it_returns(site):
    cancelled, timed_out = next(names), next(names)
    call = site.request("tools/call", name="write", arguments={"name": cancelled, "ending": "wait"})
    site.incoming("notifications/message")
    site.notify("notifications/cancelled", requestId=call)
    # SQLite has one writer at a time, so a later write proves that the transaction has ended.
    assert write(site, "fine", "on_thread")[1] == EVERYWHERE
    late = site.ask("tools/call", name="slow", arguments={"name": timed_out, "ending": "wait"})
    assert text(late).startswith("Timed out")
    assert write(site, "fine", "on_thread")[1] == EVERYWHERE
    assert kept_row(site, cancelled) == ["loose"]
    assert "default" not in kept_row(site, timed_out)


def test_lists_and_pings_open_no_connection(site):
    before = text(site.call("connections_opened"))
    for method in ("tools/list", "prompts/list", "resources/list", "ping"):
        assert "result" in site.ask(method)
    assert text(site.call("connections_opened")) == before


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ("invalid_field", '{"name":["This field cannot be blank."]}'),
        ("get", "No Group matches the given query."),
        ("get_with_message", "No Group matches the given query."),
        ("get_or_404", "No Group matches the given query."),
        ("404", "Not found."),
        ("403", "Permission denied: Managers only."),
        ("400", "Bad request."),
        ("suspicious", "Bad request."),
        ("rest_invalid", '{"age":["Too low."]}'),
        ("rest_throttled", "Request was throttled. Expected available in 5 seconds."),
        ("many", "Internal error"),
        ("rest_500", "Internal error"),
        ("error_response", '{"error":"No."}'),
        ("empty_error", "403 Forbidden"),
        ("redirect", "Redirected (302) to /login/"),
        ("rest_refusal", '{"detail":"No."}'),
        ("endless", "The response runs past 16 MiB"),
    ],
)
def test_the_model_is_told_what_a_web_user_would_be(site, ending, said):
    reply, databases = write(site, ending)
    assert (reply["result"]["isError"], databases) == (True, ["loose"])
    assert text(reply).startswith(said)
    assert "secret" not in text(reply)


def test_rest_framework_shows_the_message_of_a_404(spawn, tmp_path):
    env = {**os.environ, "MORE_APPS": "rest_framework"}
    site = spawn(*SERVE, SITE, cwd=tmp_path, env=env).open()
    assert text(write(site, "404")[0]) == "Not found: secret"


def test_resources_prompts_and_methods_are_treated_alike(site):
    for ending, said, resource_code in [
        ("get", "No Group matches the given query.", -32002),
        ("user_error", "Too many.", -32603),
        ("error_response", '{"error":"No."}', -32603),
    ]:
        rows = [{"name": next(names), "ending": ending} for _ in range(3)]
        replies = [
            site.ask("resources/read", uri="site://{name}/{ending}".format(**rows[0])),
            site.ask("prompts/get", name="write", arguments=rows[1]),
            site.ask("site/write", **rows[2]),
        ]
        assert [reply["error"]["message"] for reply in replies] == [said] * 3
        assert code(replies[0]) == resource_code
        assert [kept_row(site, row["name"]) for row in rows] == [["loose"]] * 3
    (pdf,) = site.ask("resources/read", uri=f"site://{next(names)}/pdf")["result"]["contents"]
    assert (pdf["mimeType"], pdf["blob"]) == ("application/pdf", "JVBERg==")


def test_a_response_gives_its_body_and_closing_it_spares_the_transaction(site):
    blocks = {}
    for ending in ("rest_response", "template", "stream", "csv", "png", "pdf"):
        reply, databases = write(site, ending)
        assert databases == EVERYWHERE
        (blocks[ending],) = reply["result"]["content"]
    texts = [block.get("text") for block in blocks.values()]
    assert texts == ['{"n":1}', "Hello, Ann.", "0,1,2,", "a,b", None, None]
    assert blocks["png"] == {"type": "image", "data": "iVBORw==", "mimeType": "image/png"}
    assert blocks["pdf"]["resource"]["mimeType"] == "application/pdf"
    assert set(json.loads(text(site.call("files_closed")))) == {True}


def test_a_rendered_response_gives_what_its_renderer_wrote(site):
    assert text(write(site, "rest_rendered")[0]) == '{"shown":1}'
