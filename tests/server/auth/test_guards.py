"""`scopes=` and `allow=` hold on every way in."""

import contextlib
import json
import sys
from base64 import b64encode
from functools import cache
from pathlib import Path

import pytest

from mcpgreen import (
    Client,
    ClientManager,
    Extension,
    MCPError,
    Principal,
    RpcError,
    Server,
    Settings,
)
from tests.server.auth import guarded
from tests.server.auth.guarded import GUARD, PLACES, done, is_boss, offering, verify
from tests.support import ERAS, HANDSHAKE, SERVE, STATELESS, eventually, run
from tests.support.web import Browser, Site

HERE = Path(__file__).parent
FILE = str(HERE / "guarded.py")
BOSS, SHORT, CLERK, NOBODY = "boss:read,write", "boss:read", "clerk:read,write", None
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


class OverHttp:
    def __init__(self, site, version, token):
        self.browser = Browser(site, version, token).open()

    def ask(self, method, **params):
        headers = {"Mcp-Name": encoded(params["uri"])} if "uri" in params else None
        response = self.browser.post(method, headers, **params)
        answer = (
            response.event()
            if method == "subscriptions/listen" and response.is_stream
            else response.json()
        )
        response.close()
        if "error" not in answer:
            return answer.get("result", answer.get("params"))
        error = answer["error"]
        if error["code"] == -31001 and "Authorization" in self.browser.headers:
            scopes = " ".join(error["data"]["requiredScopes"])
            challenge = f'Bearer error="insufficient_scope", scope="{scopes}"'
            assert (response.status, response.headers["WWW-Authenticate"]) == (403, challenge)
        else:
            assert response.status != 403
        return {**error, "status": response.status}

    def subscribe(self, uri):
        if self.browser.version != STATELESS:
            return self.ask("resources/subscribe", uri=uri)
        answer = self.ask("subscriptions/listen", notifications={"resourceSubscriptions": [uri]})
        if "code" in answer:
            return answer
        return {} if answer["notifications"]["resourceSubscriptions"] else {"code": "left out"}


class ByClient:
    def __init__(self, client):
        self.client = client

    def ask(self, method, **params):
        return outcome(lambda: self.client.request(method, params))

    def subscribe(self, uri):
        return outcome(lambda: self.client.subscribe(uri, print) or {})


def encoded(text):
    return f"=?base64?{b64encode(text.encode()).decode()}?="


def outcome(job):
    try:
        return job()
    except MCPError as error:
        code, data = getattr(error, "code", type(error).__name__), getattr(error, "data", None)
        return {"code": code, "message": str(error), "data": data}


@pytest.fixture(scope="module")
def sites():
    with (
        Site.serve(FILE, "--verify-token", "guarded:verify", cwd=HERE) as verifying,
        Site.serve(FILE) as anonymous,
    ):
        yield verifying, anonymous


@pytest.fixture(
    scope="module",
    params=[(way, era) for way in ("http", "stdio", "in process") for era in ERAS],
    ids=" ".join,
)
def caller(request, sites):
    way, version = request.param

    @cache
    def connect(token):
        if way == "http":
            return OverHttp(sites[token is None], version, token)
        if way == "stdio":
            name, _, scopes = (token or "").partition(":")
            flags = ["--principal", name, "--principal-scopes", scopes] if token else []
            client = Client.stdio(SERVE[0], [*SERVE[1:], FILE, *flags], protocol_versions=[version])
        else:
            principal = token and verify(token)
            client = Client.in_process(
                guarded.server, principal=principal, protocol_versions=[version]
            )
        return ByClient(stack.enter_context(client))

    connect.way, connect.version = way, version
    with contextlib.ExitStack() as stack:
        yield connect


def uses(who, place):
    """Use each of a place's entries in each way."""
    argument = {"name": "name", "value": ""}
    template = {"type": "ref/resource", "uri": f"doc://{place}/items/{{name}}"}
    prompt = {"type": "ref/prompt", "name": place}
    return [
        who.ask("tools/call", name=place),
        who.ask("prompts/get", name=place, arguments={"name": "x"}),
        who.ask("resources/read", uri=f"doc://{place}/café"),
        who.ask("resources/read", uri=f"DOC://{place}/./caf%C3%A9"),
        who.ask("resources/read", uri=f"doc://{place}/items/7"),
        who.ask("completion/complete", ref=prompt, argument=argument),
        who.ask("completion/complete", ref=template, argument=argument),
    ]


def watches(who, place):
    return [who.subscribe(f"doc://{place}/{end}") for end in ("café", "caf%C3%A9", "items/7")]


def other_uses(who, suffix=""):
    return [
        who.ask("tools/call", name="exposed" + suffix),
        who.ask("resources/read", uri="ui://page" + suffix),
        who.ask("shop/count" + suffix),
        who.ask("tools/call", name="in_a_worker" + suffix),
    ]


def pages(who, method):
    found = [who.ask(method)]
    while "nextCursor" in found[-1]:
        found.append(who.ask(method, cursor=found[-1]["nextCursor"]))
    return found


def lacks(answer):
    return answer.get("code") == -31001 and answer["data"]["requiredScopes"]


def test_a_caller_who_is_allowed_and_has_the_scopes_uses_everything(caller):
    who = caller(BOSS)
    for place in PLACES:
        for answer in uses(who, place):
            assert "done" in json.dumps(answer), (place, answer)
        assert not any("code" in answer for answer in watches(who, place)), place
    *others, worked = other_uses(who)
    assert all("done" in json.dumps(answer) for answer in others), others
    assert worked["content"][0]["text"] == f"boss ['read', 'write'] {caller.way != 'stdio'}"


def test_a_caller_who_lacks_a_scope_is_told_of_all_that_are_needed(caller):
    who = caller(SHORT)
    for place in PLACES:
        for answer in uses(who, place) + watches(who, place):
            assert lacks(answer) == ["read", "write"], (place, answer)
    assert [lacks(answer) for answer in other_uses(who)] == [["read", "write"]] * 4


@pytest.mark.parametrize("token", [CLERK, NOBODY])
def test_what_allow_refuses_is_like_what_does_not_exist(caller, token):
    who = caller(token)
    absent = uses(who, "absent") + watches(who, "absent")
    for place in PLACES:
        expected = json.loads(json.dumps(absent).replace("absent", place))
        assert uses(who, place) + watches(who, place) == expected
    assert all("code" in answer for answer in absent[:7])
    assert other_uses(who) == json.loads(json.dumps(other_uses(who, "_x")).replace("_x", ""))


def test_nobody_has_no_scopes(caller):
    assert lacks(caller(NOBODY).ask("tools/call", name="scoped")) == ["read", "write"]


@pytest.mark.parametrize("token", [BOSS, SHORT, CLERK, NOBODY])
def test_lists_hide_what_allow_refuses_and_show_what_only_lacks_a_scope(caller, token):
    for method, kind in LISTS.items():
        found = pages(caller(token), method)
        names = [entry["name"] for page in found for entry in page[kind]]
        expected = ["open", *(PLACES if token in (BOSS, SHORT) else ())]
        assert sorted(name for name in names if name in ["open", *PLACES]) == sorted(expected)
        assert ("scoped" in names) == (kind == "tools" and token is not None)
        # A short page would show where something was left out.
        assert all(len(page[kind]) == 2 for page in found[:-1])
        assert found[-1][kind]
        if caller.version == STATELESS:
            assert {page["cacheScope"] for page in found} == {"private"}


@pytest.mark.parametrize("tool", ["imitate", "up_theirs"])
def test_anothers_refusal_for_a_scope_is_not_passed_off_as_ours(caller, tool):
    answer = caller(BOSS).ask("tools/call", name=tool)
    assert (answer["code"], answer.get("data"), answer.get("status", 200)) == (-32603, None, 200)


@pytest.mark.parametrize("version", ERAS)
def test_search_keeps_to_the_guards(stack, version):
    flags = ["--verify-token", "guarded:verify", "--search-above", "1"]
    site = stack.enter_context(Site.serve(FILE, *flags, cwd=HERE))
    boss, short, clerk = (OverHttp(site, version, token) for token in (BOSS, SHORT, CLERK))

    def call(who, tool, **arguments):
        return who.ask("tools/call", name=tool, arguments=arguments)

    for who, expected in ((boss, PLACES), (short, PLACES), (clerk, [])):
        found = call(who, "find_tools", query="count stock", limit=50)["structuredContent"]
        assert {tool["name"] for tool in found["tools"]} == {"open", "up_theirs", *expected}
    for place in PLACES:
        assert "Count stock" in json.dumps(call(short, "describe_tool", name=place))
        for tool in ("run_tool", "run_write_tool"):
            assert call(boss, tool, name=place)["content"][0]["text"] == "done"
            assert lacks(call(short, tool, name=place)) == ["read", "write"]
        for tool in ("describe_tool", "run_tool", "run_write_tool"):
            absent = json.dumps(call(clerk, tool, name="absent"))
            assert json.dumps(call(clerk, tool, name=place)) == absent.replace("absent", place)


def test_a_pinned_tool_is_hidden_too(connect):
    server = offering("open", Settings(search_above=1))
    server.tool(done, pinned=True, allow=is_boss)
    for token in (BOSS, CLERK):
        names = [tool.name for tool in connect(server, principal=verify(token)).tools()]
        assert ("done" in names, "find_tools" in names) == (token == BOSS, True)


def test_a_guard_alone_keeps_a_list_and_a_read_from_shared_caches(connect):
    server = offering("own", Settings(cache_scope="public"))
    client = connect(server, STATELESS, principal=verify(CLERK))
    assert client.request("tools/list")["cacheScope"] == "public"
    server.tool(done, allow=is_boss)
    assert client.request("tools/list")["cacheScope"] == "private"
    assert client.request("resources/read", {"uri": "doc://own/café"})["cacheScope"] == "private"


def test_a_manager_is_guarded_as_a_whole(server, stack, connect):
    entry = {"command": SERVE[0], "args": [*SERVE[1:], FILE]}
    server.mount(stack.enter_context(ClientManager({"one": entry})), **GUARD)
    boss, short, clerk = (
        ByClient(connect(server, principal=verify(t))) for t in (BOSS, SHORT, CLERK)
    )
    assert boss.ask("tools/call", name="one__open")["content"][0]["text"] == "done"
    assert lacks(short.ask("tools/call", name="one__open")) == ["read", "write"]
    assert clerk.ask("tools/call", name="one__open")["code"] == -32602
    assert clerk.ask("tools/list")["tools"] == []


def test_a_resource_that_an_upstream_does_not_list_is_guarded_too(server, connect):
    class Unlisted(Extension):
        def wrap(self, request, proceed):
            result = proceed()
            return {**result, "resources": []} if request.method == "resources/list" else result

    upstream = offering("client")
    upstream.add_extension(Unlisted())
    server.mount(connect(upstream), **GUARD)
    for token in (BOSS, SHORT, CLERK, NOBODY):
        who = ByClient(connect(server, HANDSHAKE, principal=token and verify(token)))
        assert ("contents" in who.ask("resources/read", uri="doc://client/café")) == (token == BOSS)
        assert ("code" in who.subscribe("doc://client/café")) == (token != BOSS)


@pytest.mark.parametrize("kind", ["server", "twice", "client"])
def test_a_guarded_mounts_logs_are_not_broadcast(server, connect, kind):
    secret, public, middle, heard = Server("secret"), Server("public"), Server("middle"), []
    middle.mount(secret)
    upstream = connect(secret, HANDSHAKE) if kind == "client" else None
    server.mount({"server": secret, "twice": middle, "client": upstream}[kind], allow=is_boss)
    server.mount(public)
    client = connect(server, HANDSHAKE, principal=verify(CLERK), on_log=heard.append)
    client.ping()
    if upstream:
        upstream.ping()
    secret.log("error", "hidden")
    if upstream:
        upstream.ping()
    public.log("error", "shown")
    eventually(lambda: heard)
    assert [entry.data for entry in heard] == ["shown"]


def test_an_allow_that_fails_lets_nobody_in(server, connect):
    server.tool(done, allow=lambda ctx: 1 / 0)
    server.tool(done, name="uncalled", allow=lambda ctx: is_boss)
    who = ByClient(connect(server, principal=verify(BOSS)))
    for name in ("done", "uncalled"):
        assert "Internal error" in who.ask("tools/call", name=name)["content"][0]["text"]


async def later(ctx):
    return False


@pytest.mark.parametrize("guard", [{"allow": later}, {"allow": True}, {"scopes": ['a"b']}])
def test_a_guard_that_cannot_work_is_refused_at_once(server, guard):
    for register in (
        lambda: server.tool(done, **guard),
        lambda: server.expose(guarded, **guard),
        lambda: server.mount(Server("other"), **guard),
        lambda: server.method("a/b", **guard)(lambda params, ctx: {}),
    ):
        with pytest.raises((TypeError, ValueError), match=r"allow is|A scope is"):
            register()


def test_a_403_names_the_scopes_of_the_endpoint_too(stack):
    flags = ["--verify-token", "guarded:verify", "--required-scope", "mcp"]
    site = stack.enter_context(Site.serve(FILE, *flags, cwd=HERE))
    response = Browser(site, STATELESS, "boss:mcp").call("scoped")
    assert response.status == 403
    assert 'scope="mcp read write"' in response.headers["WWW-Authenticate"]


def test_run_takes_a_principal():
    with Client.stdio(sys.executable, [FILE, SHORT]) as client:
        assert "own" in [tool.name for tool in client.tools()]
        with pytest.raises(RpcError, match="read write"):
            client.call_tool("own")


def test_the_commands_pass_the_principal_on():
    command, flags = SERVE[:-1], ["--principal", "boss", "--principal-scopes", "read,write"]
    assert run(*command, "call", FILE, "own", *flags).stdout == "done\n"
    refused = run(*command, "call", FILE, "scoped")
    assert (refused.returncode, "signed in" in refused.stderr) == (1, True)
    entry = json.loads(run(*command, "config", FILE, *flags).stdout)["mcpServers"]["guarded"]
    with Client.stdio(entry["command"], entry["args"]) as client:
        assert client.call_tool("own").text == "done"


def test_scopes_are_read_from_any_kind_of_principal(server, connect):
    server.tool(done, scopes=["a", "b"])
    for principal in (
        Principal("x", ["a", "b"]),
        {"sub": "x", "scope": "a b"},
        {"scp": ["a", "b"]},
    ):
        assert connect(server, principal=principal).call_tool("done").text == "done"


def test_a_hidden_entry_does_not_uncover_what_it_stands_in_front_of(connect):
    upstream, server = Server("upstream"), Server("gateway")
    upstream.tool(lambda: "raw", name="delete")
    server.mount(connect(upstream))
    server.tool(lambda: "wrapped", name="delete", allow=is_boss)
    server.resource("doc://secret", lambda: "secret", name="secret", allow=is_boss)
    server.resource("doc://{n}", lambda n: n, name="any")
    clerk = connect(server, principal=Principal("clerk"))
    assert connect(server, principal=Principal("boss")).call_tool("delete").text == "wrapped"
    assert clerk.tools() == []
    for use in (lambda: clerk.call_tool("delete"), lambda: clerk.read_resource("doc://secret")):
        with pytest.raises(RpcError, match=r"Unknown tool|not found"):
            use()


def test_allow_sees_the_arguments_of_a_call_that_comes_through_the_search(connect):
    server = Server("test", settings=Settings(search_above=1))
    server.tool(lambda: None, name="other")

    @server.tool(allow=lambda ctx: not ctx.params.get("arguments", {}).get("force"))
    def wipe(force: bool = False):
        return "wiped"

    client = connect(server, principal="clerk")
    assert client.call_tool("run_write_tool", {"name": "wipe"}).text == "wiped"
    with pytest.raises(RpcError, match="Unknown tool"):
        client.call_tool("run_write_tool", {"name": "wipe", "arguments": {"force": True}})
