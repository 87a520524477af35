"""The small languages: URIs and their templates, patterns, header values, docstrings and types."""

from __future__ import annotations

import re

from mcpgreen import Context
from mcpgreen.protocol.headers import check_mirror, encode_value
from mcpgreen.protocol.text import replace_control_chars, without_colour
from mcpgreen.protocol.uris import MAX_URI_LENGTH, normal_form
from mcpgreen.protocol.uritemplate import UriTemplate
from mcpgreen.schema.arguments.docstrings import type_from_words
from mcpgreen.schema.arguments.signature import Signature
from mcpgreen.schema.validation.patterns import compile_pattern

DOCSTRINGS = [
    b"Do it.\n\nArgs:\n    a (list of int, optional): One\n        more.\n    *b: Two.\n\nNote: c",
    b"Do it.\n\n:param dict(str, int) a: One.\n:type b: :class:`~pathlib.Path` or None\n@arg c: d",
    b"Do it.\n\nParameters\n----------\na, b : tuple[int, str], default 1\n    One.\n\nSee\n---",
]


def text_of(data: bytes) -> str:
    """Decode an input, keeping what is not UTF-8 as lone surrogates."""
    return data.decode("utf-8", "surrogateescape")


def template(data: bytes) -> None:
    """An input is a template, a newline and a URI. No value may lead out of a folder."""
    written, _, uri = text_of(data).partition("\n")
    try:
        parsed = UriTemplate(written[:200])
    except ValueError:
        return
    if (values := parsed.match(uri)) is not None:
        assert set(parsed.required) <= values.keys() <= {*parsed.required, *parsed.optional}
        for value in values.values():
            for item in value if isinstance(value, list) else [value]:
                assert ".." not in re.split(r"[/\\]", item) and "\0" not in item
        parsed.respell(uri)


def uri(data: bytes) -> None:
    """A URI has the same normal form with a letter of its path escaped."""
    plain, escaped = (f"{text_of(data)}/{ending}" for ending in ("~A", "%7e%41"))
    if re.match(r"[A-Za-z]+:", plain) and len(escaped) <= MAX_URI_LENGTH:
        assert normal_form(plain) == normal_form(escaped)
    normal_form(text_of(data))


def pattern(data: bytes) -> None:
    """An input is a pattern, a newline and a text. A bad pattern raises ValueError."""
    written, _, text = text_of(data).partition("\n")
    try:
        search = compile_pattern(written[:300])
    except ValueError:
        return
    # Any engine that backtracks can be made slow by the pattern's author.
    if len(re.findall(r"[*+?{|]", written)) <= 5 and not re.search(r"\d{3}", written):
        search(text[:6])
        search(text[:6] + "\n")


def header(data: bytes) -> None:
    """Any text survives as a mirrored header, and can be made harmless to a terminal."""
    text = data.decode("utf-8", "replace")
    sent = encode_value(text)
    assert sent.isascii() and sent.replace("\t", "").isprintable()
    check_mirror("Name", sent, text)
    assert not re.search("[\x00\x1b\r\x9b]", replace_control_chars(without_colour(text_of(data))))


def docstring(data: bytes) -> None:
    """Any docstring can be read, and gives a function a schema or a TypeError that says why not."""

    def function(a, b=None):
        pass

    function.__doc__ = text_of(data[:2000])
    try:
        Signature(function, Context).described_schema()
    except TypeError as error:
        assert str(error).startswith("Cannot serve"), error


def type_words(data: bytes) -> None:
    """Any words give a type or None."""
    for commas in (False, True):
        type_from_words(text_of(data[:500]), commas)


CHECKS = {
    template: [
        b"a://{x}/{+path}.md{?q,r}{&s*}\na://1/b/c%20d.md?q=1&r&s=1&s=2",
        b"a:{/a,b}{.c}{#d}\na:/1/2.3#4",
        "http://h\xe9.test/caf\xe9{/path*}{.ends*}/{n*}\nHTTP://xn--h-bga.test:80/caf%C3%A9/a/b.c/1,2".encode(),
    ],
    uri: [
        b"HTTP://u:p@H%C3%A9.test:80/a/./b/../%7e%2f?q=%ff#f",
        b"file://localhost/my notes",
        b"urn:a:b",
    ],
    pattern: [
        rb"^[\w.-]$|\$(?#$)[]$]\d+$" + b"\na.1",
        rb"^\p{L}[^\W\d-x\-]\b(?<n>\_)\k<n>\u{1F600}\Z" + "\n\xe9a_".encode(),
        rb"(?m)^(a|b){1,2}(?<=a)\1$" + b"\naa",
    ],
    header: [b"plain", b" =?base64?w6k=?=\t", "\x1b[1;31m\xe9\r\n".encode()],
    docstring: DOCSTRINGS,
    type_words: [
        b"Optional[dict[str, list of ints]] or None, default 1",
        b"typing.Union[tuple(int, decimal.Decimal), set of uuid] | :class:`date`, time, or number",
    ],
}
