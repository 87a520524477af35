"""Tells whether two URIs are spellings of the same one, by section 6.2 of RFC 3986.

Clients parse a URI and write it again, so what they ask for is often not what we listed.
"""

from __future__ import annotations

import contextlib
import re
from functools import lru_cache

MAX_URI_LENGTH = 65_536

# A delimiter means something else once decoded, so it stays encoded.
_DELIMITERS = b"%:/?#[]@!$&'()*+,;="
_DECODED = {b"%02X" % n: b"%%%02X" % n if n in _DELIMITERS else bytes([n]) for n in range(256)}
# A byte that is not UTF-8 stays encoded too. Python decodes it to one of these surrogates.
_NOT_UTF8 = {0xDC00 + n: f"%{n:02X}" for n in range(128, 256)}
_PARTS = re.compile(r"(?:([^:/?#]+):)?(?://([^/?#]*))?([^?#]*)(.*)", re.DOTALL)
_WEB_PORTS = {"http": ":80", "https": ":443", "ws": ":80", "wss": ":443", "ftp": ":21"}
_MAX_HOST_LENGTH = 255


def normal_form(uri: str) -> str:
    """Return the text that all spellings of a URI share. It is for comparing, and is not sent."""
    if len(uri) > MAX_URI_LENGTH:
        return uri
    scheme, authority, path, rest = _PARTS.findall(normalize_escapes(uri))[0]
    scheme = scheme.lower()
    has_authority = uri.partition(":")[2].startswith("//") or (scheme, path[:1]) == ("file", "/")
    if not (scheme and has_authority):
        return f"{scheme}:{path}{rest}" if scheme else uri
    user, at, host = authority.rpartition("@")
    host = host.lower()
    if scheme in _WEB_PORTS:
        host = host.removesuffix(_WEB_PORTS[scheme]).removesuffix(":")
        path = path or "/"
        if not host.isascii() and len(host) <= _MAX_HOST_LENGTH:
            with contextlib.suppress(UnicodeError):
                host = host.encode("idna").decode()
    elif (scheme, host) == ("file", "localhost"):
        host = ""
    return f"{scheme}://{user}{at}{host}{_without_dots(path)}{rest}"


# One URI is tried against every template in turn.
@lru_cache(32)
def normalize_escapes(text: str) -> str:
    """Decode each percent-escape that means the same decoded, and write the rest in one way."""
    if "%" not in text and text.isascii():
        return text
    first, *pieces = text.encode("utf-8", "surrogatepass").split(b"%")
    rest = [_DECODED.get(each[:2].upper(), b"%25" + each[:2]) + each[2:] for each in pieces]
    return b"".join([first, *rest]).decode("utf-8", "surrogateescape").translate(_NOT_UTF8)


def _without_dots(path: str) -> str:
    """Resolve the `.` and `..` segments of an absolute path."""
    if "/." not in path:
        return path
    kept: list[str] = []
    for segment in path.split("/")[1:]:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if path.endswith(("/.", "/..")):
        kept.append("")
    return "/" + "/".join(kept)
