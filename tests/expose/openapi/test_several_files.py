"""A local document's references to the files in its folder."""

import json
import os

import pytest

from mcpgreen import ConfigError, Server
from mcpgreen.expose.openapi import files

STRING = {"type": "string"}
SECRET = {"name": "hunter2", "in": "query"}


def app(environ, start_response):
    start_response("200 OK", [])
    return [f"sent {environ['PATH_INFO']}?{environ['QUERY_STRING']}".encode()]


def ref(address):
    return {"$ref": address}


def root(paths, **rest):
    return {"openapi": "3.1.0", "paths": paths, **rest}


def post(schema):
    return {"post": {"requestBody": {"content": {"application/json": {"schema": schema}}}}}


def body_of(client):
    return client.tools()[0].input_schema["properties"]["body"]


@pytest.fixture
def serve(tmp_path, connect):
    """Write files, by their paths from the folder `api`, and serve the first."""

    def start(contents):
        paths = [tmp_path / "api" / name for name in contents]
        for path, content in zip(paths, contents.values()):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        return connect(Server.from_openapi(paths[0], app=app, allow_writes=True))

    return start


def test_each_reference_is_read_from_the_file_that_has_it(serve, capsys):
    operation = """
        operationId: pets_list
        description: {$ref: ./list.md}
        parameters:
          - $ref: ../shared/all%20parameters.yml#/page
          - $ref: ../api.yaml#/components/parameters/kind
        responses: {404: {$ref: never-read.yml}}
        x-samples: [{$ref: never-read.yml}]
    """
    kind = {"name": "kind", "in": "query", "schema": {"enum": ref("shared/kinds.yml")}}
    client = serve(
        {
            "api.yaml": root(
                {"/pets": {"get": ref("pets/list.yml")}}, components={"parameters": {"kind": kind}}
            ),
            "pets/list.yml": operation,
            "pets/list.md": "All the pets.\n",
            "shared/all parameters.yml": {
                "page": {"name": "page", "in": "query", "schema": ref("#/number")},
                "number": {"type": "integer"},
            },
            "shared/kinds.yml": "[cat, no]",
        }
    )
    (tool,) = client.tools()
    assert (tool.name, tool.description) == ("pets_list", "GET /pets\nAll the pets.")
    assert tool.input_schema["properties"]["page"] == {"type": "integer"}
    assert tool.input_schema["properties"]["kind"] == {"enum": ["cat", "no"]}
    assert client.call_tool(tool.name, {"page": 2}).text == "sent /pets?page=2"
    assert capsys.readouterr().err == ""


def test_whole_tables_and_lists_may_be_files(serve):
    item = {"parameters": ref("parameters.json"), **post(ref("../api.json#/definitions/Pet"))}
    client = serve(
        {
            "api.json": root(
                ref("paths/index.json"), info=ref("info.json"), definitions=ref("all.json")
            ),
            "info.json": {"title": "Pets"},
            "paths/index.json": {"/a": ref("item.json"), "/b": ref("item.json")},
            "paths/item.json": item,
            "paths/parameters.json": [{"name": "q", "in": "query"}],
            "all.json": {"Pet": {"properties": ref("fields.json")}},
            "fields.json": {name: ref("text.json") for name in ("responses", "x-a", "default")},
            "text.json": STRING,
        }
    )
    assert client.server_info.name == "Pets"
    assert [tool.name for tool in client.tools()] == ["post_a", "post_b"]
    assert body_of(client)["properties"] == dict.fromkeys(("responses", "x-a", "default"), STRING)
    assert client.call_tool("post_b", {"q": 1}).text == "sent /b?q=1"


def test_files_may_refer_to_each_other_in_a_circle(serve):
    client = serve(
        {
            "api.json": root({"/a": post(ref("Pet.json"))}),
            "Pet.json": {"properties": {"owner": ref("Owner.json"), "mother": ref("#")}},
            "Owner.json": {"properties": {"pet": ref("Pet.json")}},
        }
    )
    again = {"description": "A Pet again, as above."}
    owner = {"type": "object", "properties": {"pet": again}}
    assert body_of(client)["properties"] == {"owner": owner, "mother": again}


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("../secret.json", "outside the document's folder"),
        ("%2E%2E/secret.json", "outside the document's folder"),
        ("../api-2/secret.json", "outside the document's folder"),
        ("FOLDER/secret.json", "outside the document's folder"),
        ("link.json", "outside the document's folder"),
        ("up/secret.json", "outside the document's folder"),
        ("file://FOLDER/api/plain.json", "outside the document"),
        (".docker/config.json", "hidden"),
        ("settings.py", "ends in none of"),
        ("pipe.json", "not there"),
        ("missing.json", "not there"),
        ("plain.json#/nothing", "not there"),
        ("a%00.json", "which is not"),
        ("broken.yaml", "neither JSON nor YAML"),
        ("loop.json", "in a circle"),
    ],
)
def test_what_cannot_be_read_is_skipped_aloud(serve, tmp_path, capsys, address, words):
    (tmp_path / "api").mkdir()
    (tmp_path / "api/link.json").symlink_to("../secret.json")
    (tmp_path / "api/up").symlink_to("..")
    os.mkfifo(tmp_path / "api/pipe.json")
    parameters = [ref(address.replace("FOLDER", str(tmp_path)))]
    names = ["../secret.json", "../api-2/secret.json", ".docker/config.json", "settings.py"]
    client = serve(
        {
            "api.json": root({"/a": {"get": {"parameters": parameters}, "put": {}}}),
            **dict.fromkeys([*names, "plain.json"], SECRET),
            "broken.yaml": "a: [",
            "loop.json": ref("loop.json"),
        }
    )
    assert [tool.name for tool in client.tools()] == ["put_a"]
    line = capsys.readouterr().err.splitlines()[-1]
    assert "Skipped GET /a: " in line and words in line


def test_an_operation_is_not_served_without_its_list_of_parameters(serve, capsys):
    item = {"get": {"parameters": ref("gone.json")}, "put": {"summary": ref("gone.md")}}
    (tool,) = serve({"api.json": root({"/a": item})}).tools()
    assert tool.description == "PUT /a"
    assert "Skipped GET /a: it refers to gone.json, which is not there." in capsys.readouterr().err


def test_a_missing_schema_is_left_open_and_named_at_the_start(serve, capsys):
    client = serve({"api.json": root({"/a": post(ref("gone.json"))})})
    assert "Skipped the file gone.json, which is not there." in capsys.readouterr().err
    assert body_of(client) == {}


def test_a_link_to_the_document_finds_the_files_beside_its_target(serve, tmp_path, connect):
    serve({"api.json": root({"/a": ref("a.json")}), "a.json": {"get": {}}})
    (tmp_path / "link.json").symlink_to("api/api.json")
    assert len(connect(Server.from_openapi(tmp_path / "link.json", app=app)).tools()) == 1


def test_a_second_start_reads_the_files_afresh(serve):
    for method in ("get", "put"):
        client = serve({"api.json": root({"/a": ref("a.json")}), "a.json": {method: {}}})
        assert client.tools()[0].name == f"{method}_a"


def test_a_fetched_document_or_a_dict_reads_no_file(tmp_path, monkeypatch, connect, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.json").write_text('{"get": {}}')
    given = root({"/a": ref("a.json"), "/b": ref(str(tmp_path / "a.json"))})
    asked = []

    def site(environ, start_response):
        asked.append(environ["PATH_INFO"])
        start_response("200 OK", [])
        return [json.dumps(given).encode()]

    for source in (given, "/no/such/api.json"):
        assert connect(Server.from_openapi(source, app=site)).tools() == []
        assert capsys.readouterr().err.count("outside the document") == 2
    assert asked == ["/no/such/api.json"]


def test_the_files_are_bounded_together(serve, monkeypatch):
    names = [f"{number}.yaml" for number in range(3)]
    given = {"api.json": root({f"/{name}": ref(name) for name in names})}
    repeats = f"x-a: &a {'x' * 10_000}\nx-b: [{', '.join(['*a'] * 700)}]"
    with pytest.raises(ConfigError, match="aliases that repeat"):
        serve({**given, **dict.fromkeys(names, repeats)})
    monkeypatch.setattr(files, "MAX_DOCUMENT_BYTES", 20_000)
    with pytest.raises(ConfigError, match="and its files are larger than"):
        serve(given)
    monkeypatch.setattr(files, "MAX_FILES", 2)
    with pytest.raises(ConfigError, match="over 2 files"):
        serve({**given, **dict.fromkeys(names, "get: {}")})


@pytest.mark.parametrize(
    ("others", "words"),
    [
        ({}, "it refers to paths.json, which is not there"),
        ({"paths.json": ref("paths.json")}, "in a circle"),
        (
            {
                "paths.json": {"/a": {"get": {"tags": ref("0.json")}}},
                **{
                    f"{n}.json": "[" * 9 + json.dumps(ref(f"{n + 1}.json")) + "]" * 9
                    for n in range(25)
                },
            },
            "not JSON data",
        ),
        (
            {
                "paths.json": {"/a": {"get": {"tags": ref("0.json")}}},
                **{f"{n}.json": [ref(f"{n + 1}.json")] * 10 for n in range(12)},
                "12.json": ["x" * 100_000],
            },
            "references that repeat",
        ),
    ],
)
def test_a_document_that_cannot_be_put_together_stops_the_start(serve, others, words):
    with pytest.raises(ConfigError, match=words):
        serve({"api.json": root(ref("paths.json")), **others})
