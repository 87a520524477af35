"""Parses a page's bytes into a tree, as a browser with no scripts would."""

from __future__ import annotations

import re
from collections import Counter

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.parsing.addresses import locate
from mcpgreen.expose.pages.parsing.charsets import (
    decode_page,
    output_encoding,
    python_codec,
)

MAX_PAGE_BYTES = 10 << 20
TOO_DEEP = "The page's elements are nested too deeply to read."
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_TAG = re.compile(r"<(?:\\?/)?[a-z][^\s/<>]{0,40}")
# These hold nothing, or the next of their kind closes them.
_NEED_NO_END_TAG = frozenset(
    {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param", "source"}
    | {"track", "wbr", "a", "button", "caption", "colgroup", "dd", "dt", "form", "li", "nobr"}
    | {"optgroup", "option", "p", "tbody", "td", "tfoot", "th", "thead", "tr"}
)
# In a drawing, these end with "/>".
_SHAPES = ("circle", "ellipse", "line", "path", "polygon", "polyline", "rect", "stop", "use")
# The parser's time grows with the square of the depth.
_MAX_UNCLOSED = 5000
_SIGN_OF_CODE = re.compile("[({=]")
# Each takes a pass over its element's text.
_MAX_SCRIPTS = 50


class Document:
    """One HTML page at `address`, on the site at `site_url`. Raises ToolError past the limits."""

    def __init__(self, address: str, body: bytes, content_type: str, site_url: str) -> None:
        if len(body) > MAX_PAGE_BYTES:
            raise ToolError(
                f"The page runs past {MAX_PAGE_BYTES >> 20} MiB. Ask the site for less, by its own "
                "search or paging."
            )
        self.address = address
        self._site_url = site_url
        self.source, encoding = decode_page(body, content_type)
        # The name of the encoding in which its forms and its links' queries are sent.
        self.encoding = output_encoding(encoding) or "utf-8"
        # Whether some of its bytes were not in its encoding, and now stand as U+FFFD.
        self.is_damaged = "\ufffd" in self.source and "\ufffd".encode() not in body
        _refuse_deep_nesting(self.source)
        self.tree = parse(self.source)
        # A page of frames has no body.
        root = self.tree.body or self.tree.root
        assert root is not None
        self.body: LexborNode = root
        title = self.tree.css_first("head > title")
        self.title = text_of(title) if title else ""
        base = self.tree.css_first("base[href]")
        self._base = locate(base.attrs.sget("href"), address, site_url) if base else address

    def locate(self, href: str) -> str | None:
        """Return the address that a link on this page leads to, or None if it leaves the site."""
        if self._base is None:
            # Its <base> is another site's, so only a whole URL can lead to this one.
            return locate(href, "/", self._site_url) if "://" in href else None
        return locate(href, self._base, self._site_url, python_codec(self.encoding))


def parse(source: str) -> LexborHTMLParser:
    """Return the tree for some HTML."""
    # With its events, the parser goes through all of a <select> again for each <option>.
    return LexborHTMLParser(source, options=LexborDocumentOptions.WO_EVENTS)


def is_html(content_type: str, body: bytes) -> bool:
    """Whether a response is a page. A browser takes one with no type for what it looks like."""
    if content_type:
        return content_type.lstrip().lower().startswith(_HTML_TYPES)
    return body.lstrip()[:1] == b"<"


def text_of(node: LexborNode) -> str:
    """Return the words in an element, on one line, less any script or style sheet."""
    text = node.text()
    # Code with none of these signs does nothing, and the search for its element is slow.
    if node.is_element_node and _SIGN_OF_CODE.search(text):
        for code in node.css("script, style")[:_MAX_SCRIPTS]:
            text = text.replace(code.text() or " ", " ", 1)
    return " ".join(text.split())


def _refuse_deep_nesting(source: str) -> None:
    if source.count("<") <= _MAX_UNCLOSED:
        return
    unclosed: Counter[str] = Counter()
    for tag, count in Counter(_TAG.findall(source.lower())).items():
        unclosed[tag.lstrip("<\\/")] += -count if "/" in tag else count
    shapes = sum(unclosed.pop(name, 0) for name in _SHAPES)
    counts = [count for name, count in unclosed.items() if name not in _NEED_NO_END_TAG]
    counts.append(shapes and shapes - source.count("/>"))
    if sum(count for count in counts if count > 0) > _MAX_UNCLOSED:
        raise ToolError(TOO_DEEP)
