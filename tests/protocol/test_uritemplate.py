import random
import re
import sys
from urllib.parse import quote

import pytest
from hypothesis import given, strategies as st

from mcpgreen import RpcError
from mcpgreen.protocol.uritemplate import UriTemplate


@pytest.mark.parametrize(
    ("template", "uri", "values"),
    [
        ("a://x.y/{n}", "a://x.y/1", {"n": "1"}),
        ("a://x.y/{n}", "a://xzy/1", None),
        ("a://(x)+/{n}", "a://(x)+/1", {"n": "1"}),
        ("a://{n}", "a://caf%C3%A9+x%2By%2Fz", {"n": "café+x+y/z"}),
        ("a://{n}", "a://1/2", None),
        ("a://{n}", "a://", {"n": ""}),
        ("a://{n}", "a://%FF", None),
        ("a://{+path}", "a://1/2", {"path": "1/2"}),
        ("a://{+path}/{n}.txt", "a://1/2/3.4.txt", {"path": "1/2", "n": "3.4"}),
        ("a://x{/a,b}{.ext}", "a://x/1/2.md", {"a": "1", "b": "2", "ext": "md"}),
        ("a://x{?a,b}", "a://x", {}),
        ("a://x{?a,b}", "a://x?b=1+%26", {"b": "1+&"}),
        ("a://x{?a,b}", "a://x?b=1&c=2", None),
        ("a://x{?a,b}", "a://x?b=1&b=2", None),
        ("file://{+path}", "file:///etc/hosts", {"path": "/etc/hosts"}),
        ("file:///{+path}", "file:///etc/hosts", {"path": "etc/hosts"}),
        ("file://{host}/{+path}", "file:///etc/hosts", {"host": "", "path": "etc/hosts"}),
        ("a://x{+path}", "a://x/1/2", {"path": "/1/2"}),
        ("a://{host}{+path}", "a://x/1/2", {"host": "x", "path": "/1/2"}),
        ("a://x{/dirs*}/{n}", "a://x/1", {"dirs": [], "n": "1"}),
        ("a://{n}", "a://~ann", {"n": "~ann"}),
        ("a://{n}", "a://c:d", {"n": "c:d"}),
        ("a://{+path}{?a}", "a://1/2?a=", {"path": "1/2", "a": ""}),
        ("a://{+path}", "a://a..b/..c", {"path": "a..b/..c"}),
    ],
)
def test_matching(template, uri, values):
    assert UriTemplate(template).match(uri) == values


@pytest.mark.parametrize(
    "value", ["..", "../a", "a/..", "a/%2e%2E/b", "..%2Fa", "a\\..\\b", "%252e%252e", "a%00"]
)
def test_a_value_that_climbs_does_not_match(value):
    assert UriTemplate("a://{+path}").match(f"a://{value}") is None
    assert UriTemplate("a://x{?path}").match(f"a://x?path={value}") is None


@pytest.mark.parametrize(
    "value",
    ["%2Fa", "%252Fa", "%25252525252Fa", "%5Ca", "C:%5Ca", "%20%2Fa", "~", "~%2Fa", "%7Eann%2Fa"],
)
@pytest.mark.parametrize(
    "form",
    ["{n}", "{+n}", "x/{+n}", "x{/n}", "x{.n}", "x{#n}", "x{?n}", "x{?n*}", "x{/n*}", "x/{n*}"],
)
def test_a_value_is_never_an_absolute_path(form, value):
    template = UriTemplate(f"a://{form}")
    start = "a://" + re.sub(r"[{+}*]|n", "", form) + ("n=" if "?" in form else "")
    assert template.match(start + "etc") in ({"n": "etc"}, {"n": ["etc"]})
    assert template.match(start + value) is None


@pytest.mark.parametrize(
    ("template", "uri"),
    [
        ("a://{+path}", "a:///etc/hostname"),
        ("file:///{+path}", "file:////etc/hostname"),
        ("file://{name}", "file://%2Fetc%2Fhostname"),
        ("file://{+path}", "file:///srv/../etc/hostname"),
        ("a://x/page-{+path}", "a://x/page-/etc/hostname"),
        ("a://x{/path*}", "a://x//etc/hostname"),
        ("a://{folder}/{name}", "a:///etc%2Fhostname"),
        ("a://{a}{b}", "a://.."),
        ("a://{name}.{ending}", "a://a%2F.."),
    ],
)
def test_values_do_not_leave_a_folder_together(template, uri):
    assert UriTemplate(template).match(uri) is None


def test_a_function_that_joins_a_name_to_its_folder_reads_only_there(server, connect, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/open").write_text("open")
    (tmp_path / "secret").write_text("secret")
    server.resource("doc://{name}", lambda name: (tmp_path / "docs" / name).read_text())
    client = connect(server)
    assert client.read_resource("doc://open").text == "open"
    with pytest.raises(RpcError, match="not found"):
        client.read_resource("doc://" + quote(str(tmp_path / "secret"), safe=""))


@pytest.mark.parametrize("template", ["{", "}", "{}", "{a**}", "{a}{a}", "{?a}x", "{&a}", "{=a}"])
def test_a_bad_template(template):
    with pytest.raises(ValueError, match="Bad URI template"):
        UriTemplate(f"a://{template}")


@given(st.text("a-/", max_size=10))
def test_it_agrees_with_a_backtracking_matcher(path):
    pattern = "(?P<a>[^/]+)-(?P<b>.+)/(?P<c>[^/]+)"
    found = re.fullmatch(pattern, path) or re.fullmatch(pattern.replace("+", "*"), path)
    if found and path[found.start("b")] == "/":
        found = None
    assert UriTemplate("{a}-{+b}/{c}").match(path) == (found and found.groupdict())


@given(st.text("a-/", max_size=10))
def test_a_list_agrees_with_a_backtracking_matcher(path):
    pattern = "([^/]+)((?:/[^/]*)*)-([^/]+)"
    found = re.fullmatch(pattern, path) or re.fullmatch(pattern.replace("+", "*"), path)
    if found and (path.startswith("/") or found[2].startswith("//")):
        found = None
    wanted = found and {"a": found[1], "b": found[2].split("/")[1:], "c": found[3]}
    assert UriTemplate("{a}{/b*}-{c}").match(path) == wanted


def test_the_steps_taken_grow_in_line_with_the_uri():
    template = UriTemplate("a://{a}-{b}-{c}-{d}-{e}/end")

    def steps(length):
        taken = []

        def trace(*event):
            taken.append(None)
            return trace

        sys.settrace(trace)
        try:
            assert template.match("a://" + "-" * length) is None
        finally:
            sys.settrace(None)
        return len(taken)

    assert steps(5000) < 11 * steps(500)


@given(st.text("a-/?#", max_size=10))
def test_every_kind_of_stop_ends_a_value(path):
    pattern = "(?P<a>[^/?#]+)-(?P<b>.+)-(?P<c>[^/?#]+)"
    found = re.fullmatch(pattern, path) or re.fullmatch(pattern.replace("+", "*"), path)
    if found and path[found.start("b")] == "/":
        found = None
    assert UriTemplate("{a}-{+b}-{c}").match(path) == (found and found.groupdict())


STARTS = [
    *("a://x", "A://X", "a://%78", "a://u@X", "a://", "a:", ""),
    *("http://x", "HTTP://X:80", "http://é", "http://xn--9ca", "file://", "file://localhost"),
]
LITERALS = ["/", "/.", "-", "%2F", "%2f", "A", "%41", "é", "%C3%A9", "%", "?", ":80"]
EXPRESSIONS = ["{v}", "{+v}", "{/v}", "{/v*}", "{.v*}"]


def test_the_quick_refusal_turns_away_no_uri_that_fits():
    rng = random.Random(1)
    fitted = 0
    for _ in range(1000):
        start, parts = rng.choice(STARTS), rng.choices(LITERALS + EXPRESSIONS * 2, k=3)
        text = start + "".join(part.replace("v", f"v{n}") for n, part in enumerate(parts))
        quick, plain = UriTemplate(text), UriTemplate(text)
        plain._landmarks = []
        for _ in range(10):
            uri = rng.choice([start, start.upper(), *rng.choices(STARTS, k=2)]) + "".join(
                rng.choice(LITERALS if "{" in part else [part, part, quote(part)]) for part in parts
            )
            assert quick.match(uri) == plain.match(uri), (text, uri)
            fitted += plain.match(uri) is not None
    assert fitted > 1000
