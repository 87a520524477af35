"""Parses a page's bytes into a tree, as a browser with no scripts would."""

from __future__ import annotations

import re
from functools import lru_cache

import webencodings
from selectolax.lexbor import LexborHTMLParser, LexborNode

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.addresses import locate

MAX_PAGE_BYTES = 10 << 20
TOO_DEEP = "The page's elements are nested too deeply to read."
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_CHARSET_IN_HEADER = re.compile(r"""charset\s*=\s*["']?([\w:.-]+)""", re.IGNORECASE)
_CHARSET_IN_META = re.compile(
    rb"""<meta\s[^>]{0,200}?charset\s*=\s*["']?([\w:.-]+)""", re.IGNORECASE
)
# A browser looks on through the whole of <head>.
_BYTES_WITH_META = 8192
# The parser's time grows with the square of the depth, and these are never closed for their author.
_NESTING_TAGS = ("div", "span", "font", "b", "i", "ul", "ol", "dl", "table", "center", "blockquote")
_MAX_UNCLOSED = 5000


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
        self.source, encoding = webencodings.decode(body, _encoding_of(body, content_type))
        # The name of the encoding in which its forms and its links' queries are sent.
        self.encoding = output_encoding(encoding.name) or "utf-8"
        # Whether some of its bytes were not in its encoding, and now stand as U+FFFD.
        self.is_damaged = "\ufffd" in self.source and "\ufffd".encode() not in body
        _refuse_deep_nesting(self.source)
        self.tree = LexborHTMLParser(self.source)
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


def is_html(content_type: str, body: bytes) -> bool:
    """Whether a response is a page. A browser takes one with no type for what it looks like."""
    if content_type:
        return content_type.lstrip().lower().startswith(_HTML_TYPES)
    return body.lstrip()[:1] == b"<"


def text_of(node: LexborNode) -> str:
    """Return the words in an element, on one line."""
    return " ".join(node.text().split())


def output_encoding(label: str) -> str | None:
    """Return the name of the encoding in which a browser sends text for a label, if it knows it."""
    encoding = webencodings.lookup(label)
    if encoding is None:
        return None
    return "utf-8" if encoding.name.startswith(("utf-16", "replacement")) else str(encoding.name)


@lru_cache(64)
def python_codec(encoding: str) -> str:
    """Return Python's name for one of the web's encodings."""
    return str(webencodings.lookup(encoding).codec_info.name)


def _encoding_of(body: bytes, content_type: str) -> str:
    """Return the label of a page's encoding. A byte order mark comes before it."""
    in_header = _CHARSET_IN_HEADER.search(content_type)
    if in_header and webencodings.lookup(in_header[1]):
        return in_header[1]
    in_meta = _CHARSET_IN_META.search(body, 0, _BYTES_WITH_META)
    named = output_encoding(in_meta[1].decode()) if in_meta else None
    if named:
        return named
    is_utf8 = not body.isascii() and "\ufffd" not in body.decode("utf-8", "replace")
    return "utf-8" if is_utf8 else "windows-1252"


def _refuse_deep_nesting(source: str) -> None:
    if len(source) < 20 * _MAX_UNCLOSED:
        return
    source = source.lower()
    unclosed = sum(
        source.count(f"<{tag}>") + source.count(f"<{tag} ") - source.count(f"</{tag}>")
        for tag in _NESTING_TAGS
    )
    if unclosed > _MAX_UNCLOSED:
        raise ToolError(TOO_DEEP)
