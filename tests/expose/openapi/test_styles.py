"""Parameters, byte for byte, in each of the specification's styles."""

from urllib.parse import unquote

import pytest

VALUES = {
    "string": "blue",
    "array": ["blue", "black", "brown"],
    "object": {"R": 100, "G": 200, "B": 150},
}
# OpenAPI 3.2's style examples: for a string, an array and an object.
TABLE = {
    ("matrix", False): (";color=blue", ";color=blue,black,brown", ";color=R,100,G,200,B,150"),
    ("matrix", True): (";color=blue", ";color=blue;color=black;color=brown", ";R=100;G=200;B=150"),
    ("label", False): (".blue", ".blue,black,brown", ".R,100,G,200,B,150"),
    ("label", True): (".blue", ".blue.black.brown", ".R=100.G=200.B=150"),
    ("simple", False): ("blue", "blue,black,brown", "R,100,G,200,B,150"),
    ("simple", True): ("blue", "blue,black,brown", "R=100,G=200,B=150"),
    ("form", False): ("color=blue", "color=blue,black,brown", "color=R,100,G,200,B,150"),
    ("form", True): ("color=blue", "color=blue&color=black&color=brown", "R=100&G=200&B=150"),
    ("spaceDelimited", False): (
        None,
        "color=blue%20black%20brown",
        "color=R%20100%20G%20200%20B%20150",
    ),
    ("pipeDelimited", False): (
        None,
        "color=blue%7Cblack%7Cbrown",
        "color=R%7C100%7CG%7C200%7CB%7C150",
    ),
    ("deepObject", True): (None, None, "color%5BR%5D=100&color%5BG%5D=200&color%5BB%5D=150"),
    ("cookie", False): ("color=blue", "color=blue,black,brown", "color=R,100,G,200,B,150"),
    ("cookie", True): ("color=blue", "color=blue; color=black; color=brown", "R=100; G=200; B=150"),
}
STYLES = {
    "path": ("matrix", "label", "simple"),
    "header": ("simple",),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "form": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "cookie": ("form", "cookie"),
}
FORM = "application/x-www-form-urlencoded"
ANY = {"type": ["string", "array", "object"]}
LIST = {"type": "array", "items": {"type": "string"}}


@pytest.fixture
def having(serve):
    """Return a client of an operation that has one parameter, or one field, called `color`."""

    def start(place, **declared):
        if place == "form":
            schema = {"properties": {"color": declared.pop("schema")}}
            media = {"schema": schema, "encoding": {"color": declared}}
            return serve({"requestBody": {"content": {FORM: media}}})
        root = {"swagger": "2.0"} if "type" in declared else {}
        parameters = [{"name": "color", "in": place, **declared}]
        return serve({"parameters": parameters}, "/a/{color}" if place == "path" else "/a", **root)

    return start


@pytest.fixture
def written(having, sent):
    """Return what a value is sent as."""

    def write(place, value, **declared):
        is_a_field = place in ("form", "formData")
        arguments = {"body": {"color": value}} if is_a_field else {"color": value}
        request = sent(having(place, **declared), **arguments)
        if place in ("path", "query", "querystring"):
            return request.target[len("/a/") :]
        if is_a_field:
            return request.body.decode()
        return request.headers["Cookie" if place == "cookie" else "color"]

    return write


@pytest.mark.parametrize("place", STYLES)
def test_the_specifications_table(written, place):
    for (style, explode), cells in TABLE.items():
        for kind, cell in zip(VALUES, cells) if style in STYLES[place] else ():
            if cell is not None:
                # The specification warns that its own ampersands are wrong between cookies.
                cell = cell.replace("&", "; ") if place == "cookie" else cell
                declared = {"style": style, "explode": explode, "schema": {"type": kind}}
                assert written(place, VALUES[kind], **declared) == cell


@pytest.mark.parametrize(
    ("place", "declared", "value", "text"),
    [
        # The defaults.
        ("query", {}, ["a", "b"], "color=a&color=b"),
        ("cookie", {}, ["a", "b"], "color=a; color=b"),
        ("cookie", {"style": "cookie"}, ["a", "b"], "color=a; color=b"),
        ("path", {}, {"a": 1, "b": True}, "a,1,b,true"),
        ("header", {}, False, "false"),
        ("header", {}, [1, 2], "1,2"),
        ("path", {}, True, "true"),
        ("query", {"style": "deepObject"}, {"a": 1}, "color%5Ba%5D=1"),
        ("form", {"explode": False}, [1, 2], "color=1,2"),
        # What is empty, or not there.
        ("path", {"style": "matrix"}, "", ";color"),
        ("query", {}, "", "color="),
        ("query", {"explode": False}, {"a": None, "b": 1}, "color=b,1"),
        # A separator inside a value.
        ("query", {"explode": False}, ["a,b", "c&d=e"], "color=a%2Cb,c%26d%3De"),
        ("path", {"style": "matrix", "explode": True}, {"a;": "b=c"}, ";a%3B=b%3Dc"),
        ("path", {}, ["a,b", "é?#"], "a%2Cb,%C3%A9%3F%23"),
        ("header", {}, 'W/"a, b" 100%', 'W/"a, b" 100%'),
        ("cookie", {}, "a b;c", "color=a%20b%3Bc"),
        ("cookie", {"style": "cookie"}, "a%20b/c=", "color=a%20b/c="),
        # Reserved characters go as they are, but for those that would end or change the value.
        ("query", {}, "a/b:c%2F", "color=a%2Fb%3Ac%252F"),
        ("query", {"allowReserved": True}, "a/b:c?@,%2F 5%", "color=a/b:c?@,%2F%205%25"),
        ("query", {"allowReserved": True}, "&admin#[+];", "color=%26admin%23%5B%2B%5D%3B"),
        ("form", {"allowReserved": True}, ["a/b", "c&d"], "color=a/b&color=c%26d"),
        ("path", {"allowReserved": True}, "a:b@c/d?#", "a:b@c%2Fd%3F%23"),
        ("cookie", {"allowReserved": True}, "a/b=;", "color=a/b=%3B"),
    ],
)
def test_what_the_table_leaves_to_its_text(written, place, declared, value, text):
    assert written(place, value, schema=ANY, **declared) == text


@pytest.mark.parametrize("place", ["query", "formData", "path", "header"])
def test_swagger_2s_collection_formats(written, place):
    start = "color=" if place in ("query", "formData") else ""
    separators = {None: ",", "csv": ",", "ssv": "%20", "tsv": "%09", "pipes": "%7C"}
    for name, separator in {**separators, **({"multi": "&color="} if start else {})}.items():
        separator = unquote(separator) if place == "header" else separator
        assert written(place, [1, 2], **LIST, collectionFormat=name) == f"{start}1{separator}2"
    nested = {"type": "array", "items": LIST, "collectionFormat": "pipes"}
    assert unquote(written(place, [[1, 2], [3]], **nested)) == f"{start}1,2|3"


@pytest.mark.parametrize(
    ("place", "declared", "value"),
    [
        ("query", {"style": "pipeDelimited"}, ["a|b", "c"]),
        ("query", {"style": "spaceDelimited"}, ["New York"]),
        ("query", {"explode": False, "allowReserved": True}, ["a,b"]),
        ("header", {}, ["a,b", "c"]),
        ("header", {"explode": True}, {"a=b": "c"}),
        ("path", {"style": "label", "explode": True}, [1.5, 2]),
        ("path", {"style": "matrix", "allowReserved": True}, "a;admin=1"),
        ("path", {"allowReserved": True}, "%2E%2E"),
        ("path", {"allowReserved": True}, "a%0Ab"),
        ("cookie", {"style": "cookie"}, "a; admin=1"),
    ],
)
def test_a_value_that_would_be_read_as_another_is_refused(having, refused, place, declared, value):
    assert "argument" in refused(having(place, schema=ANY, **declared), color=value)


def test_in_process_no_escape_hides_a_separator_in_a_path(serve, refused):
    parameters = [{"name": "ids", "in": "path", "schema": LIST}]
    client = serve({"parameters": parameters}, "/{ids}", options={"base_url": None, "app": print})
    assert "separates its items" in refused(client, ids=["a,b", "c"])


@pytest.mark.parametrize(
    ("place", "media_type", "kind", "value", "text"),
    [
        ("query", "application/json", "string", "a b", "color=%22a%20b%22"),
        ("query", "application/json", "object", '{"a": []}', "color=%7B%22a%22%3A%5B%5D%7D"),
        ("query", "text/plain", "string", "a b", "color=a%20b"),
        ("header", "application/json", "object", {"a": "é"}, '{"a":"\\u00e9"}'),
        ("header", "application/xml", "object", {"a": 1}, "<color><a>1</a></color>"),
        ("path", "application/json", "array", [1], "%5B1%5D"),
        ("cookie", "application/json", "array", [1, 2], "color=%5B1%2C2%5D"),
        ("querystring", FORM, "object", {"foo": "a + b", "bar": True}, "foo=a+%2B+b&bar=true"),
        ("querystring", "application/json", "object", {"a": None}, "%7B%22a%22%3Anull%7D"),
        ("querystring", "application/jsonpath", "string", "$.a[1:1]", "%24.a%5B1%3A1%5D"),
    ],
)
def test_a_parameter_with_a_media_type(written, place, media_type, kind, value, text):
    assert written(place, value, content={media_type: {"schema": {"type": kind}}}) == text


def test_a_querystring_has_its_encoding_and_leaves_the_operators_key_alone(
    serve, sent, refused, host
):
    media = {"schema": {"properties": {"ids": LIST}}, "encoding": {"ids": {"explode": False}}}
    parameters = [{"name": "q", "in": "querystring", "content": {FORM: media}}]
    client = serve({"parameters": parameters}, options={"base_url": f"{host.url}?key=k"})
    assert sent(client, q={"ids": ["a", "b"], "q": 1}).target == "/a?key=k&ids=a,b&q=1"
    for name in ("key", "_method"):
        assert f"cannot have '{name}'" in refused(client, q={name: "x"})


def test_a_cookie_argument_goes_beside_the_operators(serve, sent, refused):
    parameters = [{"name": name, "in": "cookie", "schema": ANY} for name in ("theme", "session")]
    client = serve({"parameters": parameters}, options={"headers": {"cookie": "session=ours"}})
    assert list(client.tools()[0].input_schema["properties"]) == ["theme", "_select"]
    assert sent(client, theme="dark").headers.get_all("Cookie") == ["session=ours; theme=dark"]
    assert "cannot have 'session'" in refused(client, theme={"session": "theirs"})
