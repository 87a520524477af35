"""Matches URIs against RFC 6570 templates, in time linear in the URI's length."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import unquote

MAX_URI_LENGTH = 65_536
_EXPRESSION = re.compile(r"\{([^{}]*)\}")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SEPARATORS = re.compile(r"[/\\]")
# For each operator: the literal before its first value, between values, and what ends a value.
_OPERATORS = {
    "": ("", ",", "/?#"),
    "+": ("", ",", ""),
    "#": ("#", ",", ""),
    "/": ("/", "/", "/?#"),
    ".": (".", ".", "/?#"),
}


class _Variable(NamedTuple):
    name: str
    stops: str


class UriTemplate:
    """A parsed template. `required` and `optional` name its path and query variables."""

    def __init__(self, template: str) -> None:
        self._parts: list[str | _Variable] = []
        self.required: list[str] = []
        self.optional: list[str] = []
        try:
            for index, piece in enumerate(_EXPRESSION.split(template)):
                if index % 2:
                    self._add_expression(piece)
                elif piece:
                    self._add_literal(piece)
        except ValueError as error:
            raise ValueError(f"Bad URI template {template!r}: {error}.") from None

    def match(self, uri: str) -> dict[str, str] | None:
        """Return the decoded values of the variables, or None if `uri` does not fit."""
        if len(uri) > MAX_URI_LENGTH:
            return None
        path, _, query = uri.partition("?") if self.optional else (uri, "", "")
        found = self._match_path(path)
        if found is None:
            return None
        for pair in query.split("&"):
            name, _, value = pair.partition("=")
            if name in self.optional:
                found[name] = value
        try:
            values = {name: unquote(value, errors="strict") for name, value in found.items()}
        except UnicodeDecodeError:
            return None
        return None if any(map(_escapes_upward, values.values())) else values

    def _add_literal(self, text: str) -> None:
        if "{" in text or "}" in text:
            raise ValueError("a brace is not paired")
        if self.optional:
            raise ValueError("the query expression must come last")
        self._parts.append(text)

    def _add_expression(self, expression: str) -> None:
        operator = expression[:1] if expression[:1] in "+#/.?&" else ""
        for index, name in enumerate(expression[len(operator) :].split(",")):
            if not _NAME.fullmatch(name):
                raise ValueError(f"{{{expression}}} is not like {{name}}, {{+path}} or {{?a,b}}")
            if name in self.required or name in self.optional:
                raise ValueError(f"{name} appears twice")
            if operator == "?" or (operator == "&" and self.optional):
                self.optional.append(name)
                continue
            if operator == "&":
                raise ValueError("{&name} can only follow {?name}")
            first, between, stops = _OPERATORS[operator]
            self._add_literal(between if index else first)
            self._parts.append(_Variable(name, stops))
            self.required.append(name)

    def _match_path(self, path: str) -> dict[str, str] | None:
        first = self._parts[0] if self._parts else ""
        if isinstance(first, str) and not path.startswith(first):
            return None
        # Working backwards, mark where each tail of the template can begin. Nothing backtracks.
        starts = [bytearray(len(path)) + b"\1"]
        for part in reversed(self._parts):
            starts.append(_starts_of(part, path, starts[-1]))
        if not starts.pop()[0]:
            return None
        values, position = {}, 0
        for part in self._parts:
            rest_starts = starts.pop()
            if isinstance(part, str):
                position += len(part)
                continue
            stops = [at for stop in part.stops if (at := path.find(stop, position)) >= 0]
            end = rest_starts.rindex(1, position + 1, min(stops, default=len(path)) + 1)
            values[part.name], position = path[position:end], end
        return values


def _starts_of(part: str | _Variable, path: str, rest_starts: bytearray) -> bytearray:
    starts = bytearray(len(path) + 1)
    if isinstance(part, str):
        at = path.find(part)
        while at >= 0:
            starts[at] = rest_starts[at + len(part)]
            at = path.find(part, at + 1)
    else:
        for at in range(len(path) - 1, -1, -1):
            if path[at] not in part.stops:
                starts[at] = rest_starts[at + 1] or starts[at + 1]
    return starts


def _escapes_upward(value: str) -> bool:
    # A handler may decode again, so look through a few more layers of encoding.
    for _ in range(3):
        value = unquote(value)
    return "\0" in value or ".." in _SEPARATORS.split(value)
