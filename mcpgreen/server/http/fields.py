"""A strict reader of request headers for gevent's server, whose own goes through `email`.

That one takes about a sixth of the time of a quick call, and forgives what a proxy may not.
"""

from __future__ import annotations

import re
from typing import BinaryIO

_MAX_LINE = 16_384
_MAX_FIELDS = 100
_FIELD = re.compile(r"([!#$%&'*+.^_`|~0-9A-Za-z-]+):([\t -~\x80-\xff]*)\r?\n")
_FRAMING = ("content-length", "transfer-encoding")


class Fields(dict[str, str]):
    """Header values by lower-case name, with the members that `gevent.pywsgi` asks for."""

    status = ""

    def __init__(self, stream: BinaryIO) -> None:
        self.headers: list[str] = []
        while (line := stream.readline(_MAX_LINE).decode("latin-1")) not in ("\r\n", "\n"):
            field = _FIELD.fullmatch(line)
            if field is None or len(self.headers) >= _MAX_FIELDS:
                self.status = "a header is malformed or too long, or there are too many"
                return
            name = field[1].lower()
            if name in _FRAMING and not self.keys().isdisjoint(_FRAMING):
                self.status = "the length of the body is given twice"
                return
            self.headers.append(line)
            self[name] = field[2].strip()

    def get(self, name: str, default: str | None = None) -> str | None:  # type: ignore[override]
        return super().get(name.lower(), default)

    getheader = get

    @property
    def typeheader(self) -> str | None:
        """The Content-Type."""
        return self.get("content-type")
