"""Bodies, byte for byte, in each kind of media type."""

import email
import json
from urllib.parse import parse_qsl
from xml.etree import ElementTree

import pytest

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
STRING, OBJECT = {"type": "string"}, {"type": "object"}
BINARY = {"type": "string", "format": "binary"}
PNG = {"filename": "a.png", "base64": "iVBO"}


def taking(media_type, schema=None, **media):
    media = media if schema is None else {"schema": schema, **media}
    return {"requestBody": {"content": {media_type: media}}}


def fields(**properties):
    return {"type": "object", "properties": properties}


def list_of(items, **rest):
    return {"type": "array", "items": items, **rest}


def ref(name, **rest):
    return {"$ref": f"#/components/schemas/{name}", **rest}


def parts_of(request):
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    return list(email.message_from_bytes(head + request.body).get_payload())


def outline(request):
    return [
        (
            part.get_param("name", header="content-disposition"),
            part["Content-Type"],
            part.get_payload(decode=True),
        )
        for part in parts_of(request)
    ]


@pytest.mark.parametrize(
    ("declared", "schema", "value", "media_type", "data"),
    [
        ("application/json; version=2", OBJECT, {"a": 1}, None, b'{"a":1}'),
        ("application/json", {"type": "integer"}, 0, None, b"0"),
        (
            "application/json",
            {**fields(), "additionalProperties": STRING},
            {"a": ""},
            None,
            b'{"a":""}',
        ),
        ("Application/JSON", STRING, "a", None, b'"a"'),
        ("application/merge-patch+json", OBJECT, {"a": None}, None, b'{"a":null}'),
        ("application/x-amz-json-1.1", fields(a={}), {"a": 1}, None, b'{"a":1}'),
        ("application/*+json", OBJECT, {"a": 1}, "application/json", b'{"a":1}'),
        ("*/*", OBJECT, {"a": 1}, "application/json", b'{"a":1}'),
        ("", fields(a={}), {"a": 1}, "application/json", b'{"a":1}'),
        ("*/*", BINARY, PNG, "image/png", b"\x89PN"),
        ("*/*", {}, PNG, "image/png", b"\x89PN"),
        ("image/*", BINARY, PNG, "image/png", b"\x89PN"),
        ("image/png", None, PNG, None, b"\x89PN"),
        ("application/octet-stream", OBJECT, {**PNG, "type": "image/png"}, None, b"\x89PN"),
        ("text/*", STRING, "é", "text/plain", "é".encode()),
        ("text/plain; charset=iso-8859-1", STRING, "é", None, b"\xe9"),
        (f"{FORM}; charset=iso-8859-1", fields(é=STRING), {"é": "é"}, None, b"%E9=%E9"),
        ("application/x-ndjson", list_of(OBJECT), [{"a": 1}, {}], None, b'{"a":1}\n{}\n'),
        ("application/x-ndjson", list_of(OBJECT), "{}\n{}\n", None, b"{}\n{}\n"),
        ("application/json-seq", list_of({}), [1, 2], None, b"\x1e1\n\x1e2\n"),
        ("application/yaml", OBJECT, {"a": 1}, None, b'{"a":1}'),
        ("text/csv", list_of(OBJECT), "a,b\n1,2", None, b"a,b\n1,2"),
        ("text/xml", STRING, "<a/>", None, b"<a/>"),
    ],
)
def test_a_body_goes_in_its_media_type(serve, sent, declared, schema, value, media_type, data):
    request = sent(serve(taking(declared, schema)), body=value)
    assert (request.headers["Content-Type"], request.body) == (media_type or declared, data)


def test_the_operators_content_type_labels_only_a_body_of_its_kind(serve, sent):
    options = {"headers": {"content-type": "application/vnd.ours+json"}}
    labels = {
        declared: sent(serve(taking(declared), options=options), body={"a": 1}).headers
        for declared in ("application/json", FORM, MULTIPART)
    }
    assert labels["application/json"].get_all("Content-Type") == ["application/vnd.ours+json"]
    assert labels[FORM].get_all("Content-Type") == [FORM]
    assert labels[MULTIPART]["Content-Type"].startswith(f"{MULTIPART}; boundary=")


def test_swagger_2s_consumes_keeps_its_parameters(serve, sent):
    operation = {"parameters": [{"name": "b", "in": "body", "schema": OBJECT}]}
    client = serve(operation, swagger="2.0", consumes=["text/xml", "application/json;v=2"])
    assert sent(client, body={}).headers["Content-Type"] == "application/json;v=2"


def test_openapi_3_2s_shared_media_types_and_item_schemas(serve, sent):
    content = {"application/jsonl": {"$ref": "#/components/mediaTypes/Lines"}}
    components = {"mediaTypes": {"Lines": {"itemSchema": {"type": "integer"}}}}
    client = serve({"requestBody": {"content": content}}, openapi="3.2.0", components=components)
    assert client.tools()[0].input_schema["properties"]["body"] == list_of({"type": "integer"})
    assert sent(client, body=[1, 2]).body == b"1\n2\n"


@pytest.mark.parametrize("media_type", ["text/csv", "application/xml"])
def test_data_that_we_cannot_write_is_asked_for_as_text(serve, refused, media_type):
    client = serve(taking(media_type, fields(size=STRING)))
    schema = client.tools()[0].input_schema["properties"]["body"]
    assert schema["type"] == "string" and '"size"' in schema["description"]
    assert "text" in refused(client, body={"size": "L"})


def test_a_character_that_the_charset_lacks_is_refused(serve, refused):
    assert "cannot be sent in" in refused(serve(taking("text/plain; charset=ascii")), body="é")


@pytest.mark.parametrize(
    ("offered", "accept"),
    [
        (["text/csv"], "application/json, */*;q=0.5"),
        (["text/json", "application/json; charset=utf-8"], "application/json, */*;q=0.5"),
        (["application/vnd.ads.v3+json"], "application/vnd.ads.v3+json, application/json;q=0.9, "),
        (["text/xml", "application/json; version=2"], "application/json; version=2, "),
    ],
)
def test_the_kind_of_json_that_the_responses_have_is_asked_for(serve, sent, offered, accept):
    responses = {
        "400": {"content": {"application/problem+json": {}}},
        "200": {"content": {each: {} for each in offered}},
    }
    assert sent(serve({"responses": responses})).headers["Accept"].startswith(accept)
    assert sent(serve({}, swagger="2.0", produces=offered)).headers["Accept"].startswith(accept)


def test_an_accept_parameters_default_is_asked_for_unless_the_operator_chooses(serve, sent):
    wanted = "application/vnd.duty+json;version=2"
    accept = {"name": "Accept", "in": "header", "required": True, "schema": {"default": wanted}}
    assert sent(serve({"parameters": [accept]})).headers["Accept"].startswith(f"{wanted}, ")
    client = serve({"parameters": [accept]}, options={"headers": {"accept": "text/csv"}})
    assert sent(client).headers.get_all("Accept") == ["text/csv"]


@pytest.mark.parametrize(
    ("version", "schema", "encoding", "value", "pairs"),
    [
        ("3.0.4", OBJECT, {}, {"zip": "9+1", "tags": []}, ['{"zip":"9+1","tags":[]}']),
        ("3.0.4", list_of(OBJECT), {}, [{"a": 1}, {}], ['{"a":1}', "{}"]),
        ("3.1.1", STRING, {"contentType": "application/json"}, "id", ['"id"']),
        ("3.1.1", list_of({}), {"contentType": "application/json"}, ["a", 2], ['["a",2]']),
        ("3.2.0", list_of({}), {"contentType": "application/json"}, ["a", 2], ['"a"', "2"]),
        ("3.1.1", OBJECT, {"contentType": "text/xml"}, {"a": 1}, ["<f><a>1</a></f>"]),
        ("3.1.1", list_of({}), {"contentType": "text/xml", "explode": False}, [1, 2], ["1,2"]),
    ],
)
def test_a_forms_field_goes_in_its_type(serve, sent, version, schema, encoding, value, pairs):
    client = serve(taking(FORM, fields(f=schema), encoding={"f": encoding}), openapi=version)
    assert parse_qsl(sent(client, body={"f": value}).body.decode()) == [("f", v) for v in pairs]


def test_an_exploded_field_cannot_stand_for_another(serve, refused):
    schema = fields(f=OBJECT, role=STRING)
    client = serve(taking(FORM, schema, encoding={"f": {"explode": True}}))
    for name in ("role", "_method"):
        assert f"cannot have '{name}'" in refused(client, body={"f": {name: "x"}})


@pytest.mark.parametrize(
    ("schema", "encoding", "value", "parts"),
    [
        (list_of(STRING), {}, ["a", "b"], [("f", None, b"a"), ("f", None, b"b")]),
        (OBJECT, {}, {"a": []}, [("f", "application/json", b'{"a":[]}')]),
        (list_of(OBJECT), {}, [{}], [("f", "application/json", b"{}")]),
        (STRING, {"contentType": "application/sdp"}, "v=0", [("f", "application/sdp", b"v=0")]),
        (
            STRING,
            {"contentType": "text/plain; charset=latin-1"},
            "é",
            [("f", "text/plain; charset=latin-1", b"\xe9")],
        ),
        (
            list_of({**OBJECT, "xml": {"name": "to"}}),
            {"contentType": "application/xml"},
            [{"a": 1}],
            [("f", "application/xml", b"<to><a>1</a></to>")],
        ),
        (BINARY, {}, PNG, [("f", "image/png", b"\x89PN")]),
        (BINARY, {"contentType": "text/csv"}, {"text": "a"}, [("f", "text/csv", b"a")]),
        (BINARY, {"contentType": "image/jpeg, image/png"}, PNG, [("f", "image/png", b"\x89PN")]),
        ({}, {"contentType": "image/*"}, PNG, [("f", "image/png", b"\x89PN")]),
        (list_of({}), {}, [PNG], [("f", "image/png", b"\x89PN")]),
        (list_of(STRING), {"explode": False}, ["a b", "é"], [("f", None, "a b,é".encode())]),
        (OBJECT, {"style": "deepObject"}, {"a": 1}, [("f[a]", None, b"1")]),
    ],
)
def test_a_part_goes_as_its_encoding_says(serve, sent, schema, encoding, value, parts):
    client = serve(taking(MULTIPART, fields(f=schema), encoding={"f": encoding}))
    assert outline(sent(client, body={"f": value})) == parts


def test_a_file_beside_json_goes_in_parts_with_their_encoding(serve, sent, refused):
    schema = fields(scan=BINARY)
    parts = {"schema": schema, "encoding": {"scan": {"contentType": "application/pdf"}}}
    content = {"application/json": {"schema": schema}, FORM: {"schema": schema}, MULTIPART: parts}
    client = serve({"requestBody": {"content": content}})
    assert outline(sent(client, body={"scan": "a"})) == [("scan", "application/pdf", b"a")]
    assert "must be application/pdf" in refused(client, body={"scan": {**PNG, "type": "image/png"}})
    assert "ASCII" in refused(client, body={"scan": {**PNG, "type": "a\r\nb: c"}})


def test_a_parts_headers_are_sent_or_named(serve, sent, capsys):
    headers = {"Content-ID": {"schema": {"const": "<a>"}}, "X-Rate": {"schema": STRING}}
    media_type = "multipart/related; type=application/json"
    client = serve(taking(media_type, fields(f=OBJECT), encoding={"f": {"headers": headers}}))
    request = sent(client, body={"f": {}})
    assert request.headers["Content-Type"].startswith(f"{media_type}; boundary=")
    assert parts_of(request)[0]["Content-ID"] == "<a>"
    assert "Skipped the header 'X-Rate' of the part 'f' of POST /a" in capsys.readouterr().err


def test_a_form_whose_schema_names_no_field_takes_any(serve, sent):
    client = serve(taking(MULTIPART, BINARY))
    assert outline(sent(client, body={"file": PNG})) == [("file", "image/png", b"\x89PN")]


def test_swagger_2s_lists_in_parts(serve, sent):
    declared = {"ids": list_of(STRING), "scans": list_of({"type": "file"})}
    parameters = [{"name": name, "in": "formData", **rest} for name, rest in declared.items()]
    client = serve({"parameters": parameters}, swagger="2.0")
    assert outline(sent(client, body={"ids": [1, 2], "scans": [PNG, PNG]})) == [
        ("ids", None, b"1,2"),
        *[("scans", "image/png", b"\x89PN")] * 2,
    ]


def xml(schema, **declared):
    return {**schema, "xml": declared}


SCHEMAS = {
    "Tag": fields(name=STRING),
    "Node": fields(child=ref("Node")),
    "Loop": {"allOf": [ref("Loop")]},
}
PETS = ["dog", "cat"]


@pytest.fixture
def taking_xml(serve):
    def start(schema, version="3.1.1", media_type="application/xml"):
        components = {"schemas": {**SCHEMAS, "Doc": schema}}
        return serve(taking(media_type, ref("Doc")), openapi=version, components=components)

    return start


@pytest.mark.parametrize(
    ("schema", "value", "text"),
    [
        (STRING, "a<&>\r", "<Doc><f>a&lt;&amp;&gt;&#13;</f></Doc>"),
        (xml({"type": "boolean"}, name="on"), True, "<Doc><on>true</on></Doc>"),
        (xml(STRING, attribute=True), 'a"\n', '<Doc f="a&quot;&#10;"></Doc>'),
        (xml(STRING, nodeType="attribute"), None, "<Doc></Doc>"),
        (xml(STRING, nodeType="text"), "a", "<Doc>a</Doc>"),
        (xml(STRING, nodeType="cdata"), "<]]>", "<Doc><![CDATA[<]]]]><![CDATA[>]]></Doc>"),
        (xml(STRING, namespace="urn:a"), "a", '<Doc><f xmlns="urn:a">a</f></Doc>'),
        (
            xml(STRING, namespace="urn:a", prefix="p"),
            "a",
            '<Doc><p:f xmlns:p="urn:a">a</p:f></Doc>',
        ),
        (list_of(STRING), PETS, "<Doc><f>dog</f><f>cat</f></Doc>"),
        (xml(list_of(xml(STRING, name="i")), name="no"), PETS, "<Doc><i>dog</i><i>cat</i></Doc>"),
        (xml(list_of(STRING), wrapped=True), PETS, "<Doc><f><f>dog</f><f>cat</f></f></Doc>"),
        (xml(list_of(STRING), wrapped=True, name="w"), "dog", "<Doc><w><w>dog</w></w></Doc>"),
        (xml(list_of(xml(STRING, name="i")), nodeType="element"), [], "<Doc><f></f></Doc>"),
        (
            {"type": "array", "prefixItems": [xml(STRING, nodeType="text"), xml(STRING, name="b")]},
            PETS,
            "<Doc>dog<b>cat</b></Doc>",
        ),
        (fields(a=STRING, b=STRING), {"c": 3, "b": 2, "a": 1}, "<a>1</a><b>2</b><c>3</c>"),
        (ref("Tag"), {"name": "a"}, "<Doc><f><name>a</name></f></Doc>"),
        (ref("Node"), {"child": {"child": {}}}, "<f><child><child></child></child></f>"),
        (ref("Loop"), 1, "<Doc><f>1</f></Doc>"),
        (
            {"allOf": [ref("Tag"), fields(id=xml(STRING, attribute=True))]},
            {"id": 1, "name": "a"},
            '<f id="1"><name>a</name></f>',
        ),
        ({"oneOf": [ref("Tag"), fields(id=xml(STRING, attribute=True))]}, {"id": 1}, '<f id="1">'),
        (STRING, None, 'XMLSchema-instance" xsi:nil="true"></f>'),
    ],
)
def test_xml_as_its_schema_describes(taking_xml, sent, schema, value, text):
    request = sent(taking_xml(fields(f=schema)), body={"f": value})
    assert request.headers["Content-Type"] == "application/xml"
    assert text in request.body.decode()
    assert ElementTree.fromstring(request.body).tag == "Doc"


def test_the_root_of_xml(taking_xml, sent):
    tags = [{"name": "a"}]
    client = taking_xml(list_of(ref("Tag")))
    for given in (tags, json.dumps(tags), "<Doc><Tag><name>a</name></Tag></Doc>"):
        assert sent(client, body=given).body == b"<Doc><Tag><name>a</name></Tag></Doc>"
    client = taking_xml(xml(fields(f=ref("Tag")), name="root"), version="3.2.0")
    assert sent(client, body={"f": {}}).body == b"<root><Tag></Tag></root>"
    client = taking_xml(OBJECT, media_type="application/atom+xml; charset=ISO-8859-1")
    assert ElementTree.fromstring(sent(client, body={"f": "é"}).body).findtext("f") == "é"


@pytest.mark.parametrize(
    "body", [{"a><b": 1}, {"f": "\0"}, {"id": [1]}, {"k" * 20_000: [1] * 1000}]
)
def test_what_xml_cannot_say_is_refused(taking_xml, refused, body):
    assert refused(taking_xml(fields(id=xml(STRING, attribute=True))), body=body)


def test_a_patch_is_labelled_by_what_it_is(serve, sent):
    kinds = ["application/json-patch+json", "application/merge-patch+json"]
    content = {kind: {"schema": {"type": "object"}} for kind in kinds}
    client = serve({"requestBody": {"content": content}}, method="patch")
    bodies = [[{"op": "remove", "path": "/a"}], {"a": None}]
    assert [sent(client, body=each).headers["Content-Type"] for each in bodies] == kinds


def test_files_that_only_the_form_declares_are_listed_and_go_last(serve, sent):
    fields = {"a": {"type": "string"}, "b": {"type": "string"}}
    with_file = {"file": {"type": "string", "format": "binary"}, **fields}
    content = {
        "application/json": {"schema": {"properties": fields}},
        "multipart/form-data": {"schema": {"properties": with_file}},
    }
    client = serve({"requestBody": {"content": content}})
    assert "file" in client.tools()[0].input_schema["properties"]["body"]["properties"]
    body = sent(client, body={"file": {"filename": "f", "text": "x"}, "b": "2", "a": "1"}).body
    assert body.index(b'name="a"') < body.index(b'name="b"') < body.index(b'name="file"')
