"""openapi-core, which we did not write, reads back the arguments of generated operations.

It departs from the specification in the cases below, which `test_styles.py` and `test_bodies.py`
hold to the specification's own examples instead:

- It looks for an exploded `form` object under the parameter's name, which is never sent.
- It splits `spaceDelimited` at "%20" after decoding, and any list at a separator that was escaped.
- It does not percent-decode a cookie.
- It reads a form's object in the `form` style unless its type is stated, and not as JSON.
- It has no Swagger 2, no `cookie` style, no `querystring`, and no XML Object.
"""

import io
import string

import pytest
from hypothesis import Phase, given, settings, strategies as st
from werkzeug.wrappers import Request

from mcpgreen import Client, Server
from tests.support import size
from tests.support.older import has

if not has("werkzeug", "2.1"):
    pytest.skip("openapi-core needs a later Werkzeug.", allow_module_level=True)

from openapi_core import Config, OpenAPI
from openapi_core.contrib.werkzeug import WerkzeugOpenAPIRequest

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
PLAIN = string.ascii_letters + string.digits + "-_~"
ALPHABETS = {
    "query": PLAIN + " !\"#$%&'()*+,./:;<=>?@[\\]^`{|}é名😀",
    "path": PLAIN + " !\"#$&'()*+,:<=>?@[]^`{|}é名😀",
    "header": PLAIN + "!\"#$%&'()*+,./:;<=>?@[\\]^`{|}",
    "cookie": PLAIN,
}
ALL = ("scalar", "array", "object")
# The place, the style, whether it is exploded, and the kinds of value.
CELLS = [
    *(
        ("path", style, explode, ALL)
        for style in ("simple", "label", "matrix")
        for explode in (0, 1)
    ),
    *(("header", "simple", explode, ALL) for explode in (0, 1)),
    *((place, "form", 0, ALL) for place in ("query", "cookie")),
    *((place, "form", 1, ALL[:2]) for place in ("query", "cookie")),
    ("query", "pipeDelimited", 0, ALL[1:]),
    ("query", "deepObject", 1, ALL[2:]),
]
KEYS = st.lists(st.text("abcRGB", min_size=1, max_size=3), min_size=1, max_size=3, unique=True)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=3),
    max_leaves=5,
)
JSON_OBJECTS = st.dictionaries(st.text("abc", min_size=1), JSON_VALUES, max_size=3)


@st.composite
def typed_values(draw, kinds, alphabet, separators):
    """Draw a schema and a value for it."""
    kind = draw(st.sampled_from(kinds))
    letters = alphabet if kind == "scalar" else [c for c in alphabet if c not in separators]
    scalars = {
        "string": st.text(letters, min_size=1, max_size=8),
        "integer": st.integers(),
        "boolean": st.booleans(),
    }
    types = st.sampled_from(["string", "string", "integer", "boolean"])
    if kind == "object":
        members = {key: draw(types) for key in draw(KEYS)}
        properties = {key: {"type": name} for key, name in members.items()}
        value = {key: draw(scalars[name]) for key, name in members.items()}
        return {"type": "object", "properties": properties}, value
    name = draw(types)
    if kind == "scalar":
        return {"type": name}, draw(scalars[name])
    items = draw(st.lists(scalars[name], min_size=1, max_size=4))
    return {"type": "array", "items": {"type": name}}, items


@st.composite
def styled(draw, cell):
    """Draw the members of a Parameter Object or an Encoding Object, a schema, and a value."""
    place, style, explode, kinds = cell
    declared, alphabet = {"style": style, "explode": bool(explode)}, ALPHABETS[place]
    if place == "query" and draw(st.booleans()):
        declared["allowReserved"], alphabet = True, alphabet.replace("%", "")
    separators = "" if explode and place == "query" else ",|="
    return (declared, *draw(typed_values(kinds, alphabet, separators)))


@st.composite
def parameters(draw):
    """Draw a Parameter Object with no name, and a value."""
    if draw(st.integers(0, 7)) == 7:
        content = {"application/json": {"schema": {"type": "object"}}}
        place = draw(st.sampled_from(["query", "header"]))
        return {"in": place, "content": content}, draw(JSON_OBJECTS)
    cell = draw(st.sampled_from(CELLS))
    declared, schema, value = draw(styled(cell))
    return {"in": cell[0], "required": True, "schema": schema, **declared}, value


@st.composite
def bodies(draw):
    """Draw a body's `content`, the argument, and what the application should read."""
    media_type = draw(st.sampled_from([FORM, MULTIPART, "application/json; version=2"]))
    if "json" in media_type:
        value = draw(JSON_OBJECTS)
        return {media_type: {"schema": {"type": "object"}}}, value, value
    properties, encoding, value, read = {}, {}, {}, {}
    for name in ("f", "g", "h")[: draw(st.integers(1, 3))]:
        way = draw(st.sampled_from(["plain", "typed", "styled" if media_type == FORM else "file"]))
        if way == "file":
            text = draw(st.text(PLAIN + "\r\n-", max_size=20))
            properties[name] = {"type": "string", "format": "binary"}
            value[name], read[name] = {"filename": "a.txt", "text": text}, text.encode()
            continue
        if way == "styled":
            cell = draw(st.sampled_from([cell for cell in CELLS if cell[0] == "query"]))
            encoding[name], properties[name], value[name] = draw(styled(cell))
        elif way == "typed":
            encoding[name] = {"contentType": "application/json"}
            properties[name], value[name] = draw(typed_values(ALL, ALPHABETS["query"], ""))
        else:
            value[name] = draw(st.lists(st.text(ALPHABETS["header"], min_size=1), min_size=1))
            properties[name] = {"type": "array", "items": {"type": "string"}}
        read[name] = value[name]
    schema = {"type": "object", "properties": properties}
    return {media_type: {"schema": schema, "encoding": encoding}}, value, read


def document(declared, content):
    path = "/a" + "".join(f"/{{{each['name']}}}" for each in declared if each["in"] == "path")
    operation = {"operationId": "it", "parameters": declared, "requestBody": {"content": content}}
    info = {"title": "Generated", "version": "1"}
    return {"openapi": "3.0.4", "info": info, "paths": {path: {"post": operation}}}


def for_validator(request, declared):
    """openapi-core looks for a path's variable under its name in RFC 6570, such as `;id*`."""
    adapted = WerkzeugOpenAPIRequest(request)
    in_path = [each for each in declared if each["in"] == "path"]
    for parameter, segment in zip(in_path, request.path.split("/")[2:]):
        operator = {"label": ".", "matrix": ";"}.get(parameter["style"], "")
        modifier = "*" if operator and parameter["explode"] else ""
        adapted.parameters.path[f"{operator}{parameter['name']}{modifier}"] = segment
    return adapted


@settings(max_examples=size(150, 1500), phases=[Phase.generate])
@given(st.lists(parameters(), min_size=3, max_size=6), bodies())
def test_a_validator_reads_back_the_arguments(drawn, body):
    declared = [{**each, "name": f"p{number}"} for number, (each, _) in enumerate(drawn)]
    arguments = {f"p{number}": value for number, (_, value) in enumerate(drawn)}
    content, given_body, read_body = body
    requests = []

    def app(environ, start_response):
        requests.append(
            Request({**environ, "wsgi.input": io.BytesIO(environ["wsgi.input"].read())})
        )
        start_response("204 No Content", [])
        return []

    described = document(declared, content)
    with Client.in_process(Server.from_openapi(described, app=app, allow_writes=True)) as client:
        client.call_tool("it", {**arguments, "body": given_body}).raise_for_error()

    validator = OpenAPI.from_dict(described, config=Config(spec_validator_cls=None))
    result = validator.unmarshal_request(for_validator(requests[0], declared))
    result.raise_for_errors()
    found = result.parameters
    assert {**found.path, **found.query, **found.header, **found.cookie} == arguments
    assert result.body == read_body
