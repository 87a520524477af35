"""No argument leads to an operation that is left out, and no credential to another host."""

import json

import pytest

from mcpgreen import Server
from tests.support import write

IT = {"get": {"operationId": "it"}}


@pytest.fixture
def api(connect, host):
    def start(paths, root=(), **options):
        document = {"openapi": "3.1.0", "paths": paths, **dict(root)}
        return connect(Server.from_openapi(document, **{"base_url": host.url, **options}))

    return start


def test_a_slash_cannot_reach_a_path_whose_variable_takes_many_segments(api, refused, sent):
    paths = {"/repos/{r}/stars": IT, "/repos/{r}/files/{p}": {"get": {}}, "/repos/{r}": {"get": {}}}
    client = api(paths, only="it")
    for value in ("1/files/a", "1/files/etc/key", "1/FILES/x/y"):
        assert "another operation" in refused(client, r=value)
    assert sent(client, r="team/app").target == "/repos/team%2Fapp/stars"


def test_an_enum_excuses_only_its_own_argument(api, refused, sent):
    kind = {"name": "kind", "in": "path", "schema": {"enum": ["users", "teams"]}}
    paths = {
        "/{kind}/{id}": {**IT, "parameters": [kind]},
        "/users/purge": {"post": {}},
        "/teams/{id}": {"put": {}},
    }
    client = api(paths)
    assert "another operation" in refused(client, kind="users", id="purge")
    assert sent(client, kind="teams", id="7").target == "/teams/7"


def test_a_query_cannot_choose_a_sibling_that_is_left_out(api, refused, sent):
    filters = {"name": "f", "in": "query", "schema": {"type": "object"}}
    paths = {"/c?x=1": {**IT, "parameters": [filters]}, "/c?comp=keys": {"get": {"tags": ["keys"]}}}
    client = api(paths, exclude="keys")
    assert "another operation" in refused(client, f={"comp": "keys"})
    assert sent(client, f={"comp": "list"}).target == "/c?x=1&comp=list"


def test_a_pattern_takes_an_operation_id_as_it_is_written(api):
    client = api({"/a": {"get": {"operationId": "repos/get"}}, "/b": IT}, exclude="repos/get")
    assert [tool.name for tool in client.tools()] == ["it"]


def test_a_forwarded_token_is_a_credential(api, other_host):
    paths = {"/a": {**IT, "servers": [{"url": other_host.url}]}}
    headers = {"X-Forwarded-Access-Token": "hunter2-hunter2"}
    api(paths, {"servers": [{"url": "/"}]}, headers=headers).call_tool("it").raise_for_error()
    assert "hunter2" not in str(other_host.seen.pop().headers)


def test_the_base_urls_query_joins_the_servers_own(api, host, sent):
    root = {"servers": [{"url": "/?api-version=2&key=demo"}]}
    client = api({"/a": IT}, root, base_url=f"{host.url}?key=hunter2")
    assert sent(client).target == "/a?api-version=2&key=hunter2"


def test_a_server_with_no_scheme_is_not_taken_for_a_path(api, capsys):
    assert api({"/a": {**IT, "servers": [{"url": "files.example.invalid/v1"}]}}).tools() == []
    assert "has no http://" in capsys.readouterr().err


def test_accept_follows_a_response_into_another_file(connect, host, sent, tmp_path):
    write(tmp_path / "ok.json", json.dumps({"content": {"application/json; version=2": {}}}))
    paths = {"/a": {"get": {"operationId": "it", "responses": {"200": {"$ref": "ok.json"}}}}}
    path = write(tmp_path / "api.json", json.dumps({"openapi": "3.1.0", "paths": paths}))
    client = connect(Server.from_openapi(path, base_url=host.url))
    assert sent(client).headers["Accept"].startswith("application/json; version=2")


def test_xml_is_well_formed_whatever_the_schema_and_the_text(serve, sent, refused):
    chain = {f"s{n}": {"allOf": [{"$ref": f"#/components/schemas/s{n + 1}"}]} for n in range(600)}
    schema = {"xml": {"name": "note"}, "$ref": "#/components/schemas/s0"}
    body = {"content": {"application/xml": {"schema": schema}}}
    client = serve({"requestBody": body}, components={"schemas": chain})
    assert sent(client, body="<3 you & me").body.endswith(b"<note>&lt;3 you &amp; me</note>")
    assert "no namespace" in refused(client, body={"a:b": 1})
