"""Decodes a page, and encodes what is sent back to it, as a browser does.

An *encoding* is its name in the Encoding standard, in lower case. A *label* is any of its aliases.
"""

from __future__ import annotations

import codecs
import re
from functools import lru_cache

import webencodings

_CHARSET = r"""charset\s*=\s*["']?([\w:.-]+)"""
_CHARSET_IN_HEADER = re.compile(_CHARSET, re.IGNORECASE)
# A comment is matched only so that what it holds is passed over.
_CHARSET_IN_META = re.compile(
    rf"<!--.*?(?:-->|\Z)|<meta\s[^>]{{0,200}}?{_CHARSET}".encode(), re.IGNORECASE | re.DOTALL
)
_XML_DECLARATION = re.compile(rb"""<\?xml[^>]{0,100}encoding\s*=\s*["']([\w:.-]+)""")
_START_OF_BODY = re.compile(rb"<body[\s>]", re.IGNORECASE)
# A browser looks through all of <head>, and through these first bytes in any case.
_BYTES_WITH_META = 1024
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16le",
    codecs.BOM_UTF16_BE: "utf-16be",
}
# On the web, these names mean Microsoft's larger sets.
_PYTHON_CODECS = {"shift_jis": "cp932", "euc-kr": "cp949"}
_YEN_AND_OVERLINE = str.maketrans("\u00a5\u203e", "\\~")


def decode_page(body: bytes, content_type: str) -> tuple[str, str]:
    """Return a page's text and its encoding. Bytes that are not in that become U+FFFD."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if body.startswith(mark):
            return _decode(body[len(mark) :], encoding), encoding
    encoding = _declared_encoding(body, content_type) or _guessed_encoding(body)
    return _decode(body, encoding), encoding


def encode(text: str, encoding: str) -> bytes:
    """Encode text, with `&#1234;` for each character that the encoding lacks."""
    if encoding.startswith("windows-") and not text.isascii():
        table = codecs.charmap_build(_windows_characters(encoding))
        return codecs.charmap_encode(text, "xmlcharrefreplace", table)[0]
    if encoding == "shift_jis":
        text = text.translate(_YEN_AND_OVERLINE)
    return text.encode(python_codec(encoding), "xmlcharrefreplace")


def output_encoding(label: str) -> str | None:
    """Return the encoding in which a browser sends text for a label, if it knows the label."""
    encoding = webencodings.lookup(label)
    if encoding is None:
        return None
    if encoding.name == "x-user-defined":
        return "windows-1252"
    return "utf-8" if encoding.name.startswith(("utf-16", "replacement")) else str(encoding.name)


def official_name(encoding: str) -> str:
    """Return an encoding's name with its capitals, as a browser sends it for `_charset_`."""
    if encoding.startswith(("windows-", "x-", "mac", "gb18030")):
        return encoding
    return {"shift_jis": "Shift_JIS", "big5": "Big5"}.get(encoding, encoding.upper())


@lru_cache(64)
def python_codec(encoding: str) -> str:
    """Return Python's name for an encoding."""
    return _PYTHON_CODECS.get(encoding) or str(webencodings.lookup(encoding).codec_info.name)


def _decode(body: bytes, encoding: str) -> str:
    if encoding.startswith("windows-"):
        table = _windows_characters(encoding)
        return codecs.charmap_decode(body, "replace", table)[0]
    return body.decode(python_codec(encoding), "replace")


@lru_cache(16)
def _windows_characters(encoding: str) -> str:
    """Return the character for each byte. Python has none for some, such as 0x81 in cp1252."""
    characters = []
    for byte in range(256):
        # To a charmap, U+FFFE means that there is none.
        fallback = chr(byte) if byte < 0xA0 else "\ufffe"
        characters.append(bytes([byte]).decode(python_codec(encoding), "ignore") or fallback)
    return "".join(characters)


def _declared_encoding(body: bytes, content_type: str) -> str | None:
    in_header = _CHARSET_IN_HEADER.search(content_type)
    encoding = webencodings.lookup(in_header[1]) if in_header else None
    if encoding is not None and encoding.name not in ("replacement", "x-user-defined"):
        return str(encoding.name)
    start_of_body = _START_OF_BODY.search(body)
    end = max(start_of_body.start(), _BYTES_WITH_META) if start_of_body else len(body)
    for found in _CHARSET_IN_META.finditer(body, 0, end):
        named = output_encoding(found[1].decode()) if found[1] else None
        if named is not None:
            return named
    declaration = _XML_DECLARATION.match(body)
    return output_encoding(declaration[1].decode()) if declaration else None


def _guessed_encoding(body: bytes) -> str:
    """The standard lets a browser recognise UTF-8. Chromium does not, and garbles such a page."""
    is_utf8 = not body.isascii() and "\ufffd" not in body.decode("utf-8", "replace")
    return "utf-8" if is_utf8 else "windows-1252"
