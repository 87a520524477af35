"""Makes the request that a browser would for a form, by the HTML standard."""

from __future__ import annotations

import os
import re
import unicodedata
from typing import NamedTuple
from urllib.parse import quote_from_bytes

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.parsing.addresses import path_of
from mcpgreen.expose.pages.parsing.charsets import encode, official_name, output_encoding
from mcpgreen.expose.pages.parsing.document import Document
from mcpgreen.expose.pages.parsing.forms import (
    BUTTON_KINDS,
    CHECKED_KINDS,
    MULTIPART,
    Control,
    Form,
)

_PLAIN = "text/plain"
_NO_FILE = ("", "application/octet-stream", b"")
_NEWLINE = re.compile(r"\r\n|\r|\n")
_KINDS_WITH_DIRNAME = ("hidden", "text", "search", "tel", "url", "email", "password", "textarea")
_ESCAPED_IN_HEADER = {ord("\n"): "%0A", ord("\r"): "%0D", ord('"'): "%22"}


class _Entry(NamedTuple):
    """A name and its value. For a file, the value is its filename."""

    name: str
    value: str
    media_type: str | None = None
    data: bytes = b""


class Submission(NamedTuple):
    """A request to the site. `pairs` are the names and values in its body."""

    method: str
    address: str
    content_type: str = ""
    body: bytes = b""
    pairs: tuple[tuple[str, str], ...] = ()


def submission_of(
    document: Document, form: Form, button: Control | None, target: str
) -> Submission:
    """Return the request for pressing `button`, or for Enter in a form that has none."""
    labels = form.attributes.get("accept-charset", "").replace(",", " ").split()
    encoding = next(filter(None, map(output_encoding, labels)), document.encoding)
    entries = _entries_of(form, button, encoding)
    if not form.posts(button):
        query = urlencoded([(entry.name, entry.value) for entry in entries], encoding)
        return Submission("GET", f"{path_of(target)}?{query}".removesuffix("?"))
    pairs = tuple((entry.name, entry.value) for entry in entries)
    enctype = form.setting("enctype", button).lower()
    if enctype == MULTIPART:
        boundary = f"----mcpgreen{os.urandom(12).hex()}"
        content_type = f"{MULTIPART}; boundary={boundary}"
        body = _multipart(entries, boundary, encoding)
    elif enctype == _PLAIN:
        content_type = _PLAIN
        body = _encode("".join(f"{name}={value}\r\n" for name, value in pairs), encoding)
    else:
        content_type = "application/x-www-form-urlencoded"
        body = urlencoded(list(pairs), encoding).encode()
    return Submission("POST", target, content_type, body, pairs)


def urlencoded(pairs: list[tuple[str, str]], encoding: str) -> str:
    """Write names and values as a browser does in a query, which `urlencode` does not quite."""

    def escape(text: str) -> str:
        escaped = quote_from_bytes(_encode(text, encoding), " *")
        return escaped.replace(" ", "+").replace("~", "%7E")

    return "&".join(f"{escape(name)}={escape(value)}" for name, value in pairs)


def _entries_of(form: Form, button: Control | None, encoding: str) -> list[_Entry]:
    hidden_values = {} if button is None else button.hidden_values
    entries = []
    for control in form.controls:
        kind, name = control.kind, control.name
        if control.is_disabled or (kind in BUTTON_KINDS and control is not button):
            continue
        if kind == "image":
            start = f"{name}." if name else ""
            entries += [_Entry(f"{start}x", "0"), _Entry(f"{start}y", "0")]
        elif not name or (kind in CHECKED_KINDS and not control.is_checked):
            continue
        elif kind == "select":
            chosen = [each for each in control.options if each.is_selected and not each.is_disabled]
            entries += [_Entry(name, option.value) for option in chosen]
        elif kind == "file":
            entries += [_Entry(name, *file) for file in control.files or [_NO_FILE]]
        elif kind == "hidden" and name.lower() == "_charset_":
            entries.append(_Entry(name, official_name(encoding)))
        else:
            entries.append(_Entry(name, hidden_values.get(name, control.value)))
            if kind in _KINDS_WITH_DIRNAME and control.attributes.get("dirname"):
                entries.append(_Entry(control.attributes["dirname"], _direction(control)))
    return entries


def _direction(control: Control) -> str:
    """Return which way a control's text runs, by the nearest `dir`."""
    node: LexborNode | None = control.node
    while node is not None and node.is_element_node:
        direction = (node.attrs.get("dir") or "").lower()
        if direction in ("ltr", "rtl"):
            return direction
        if direction == "auto":
            text = control.value if node is control.node else node.text()
            classes = map(unicodedata.bidirectional, text)
            first = next((each for each in classes if each in ("L", "R", "AL")), "L")
            return "ltr" if first == "L" else "rtl"
        node = node.parent
    return "ltr"


def _encode(text: str, encoding: str) -> bytes:
    return encode(_NEWLINE.sub("\r\n", text), encoding)


def _multipart(entries: list[_Entry], boundary: str, encoding: str) -> bytes:
    parts = []
    for entry in entries:
        name = _NEWLINE.sub("\r\n", entry.name).translate(_ESCAPED_IN_HEADER)
        head = f'--{boundary}\nContent-Disposition: form-data; name="{name}"'
        if entry.media_type is None:
            data = _encode(entry.value, encoding)
        else:
            filename = entry.value.translate(_ESCAPED_IN_HEADER)
            head += f'; filename="{filename}"\nContent-Type: {entry.media_type}'
            data = entry.data
        parts += [_encode(f"{head}\n\n", encoding), data, b"\r\n"]
    return b"".join([*parts, f"--{boundary}--\r\n".encode()])
