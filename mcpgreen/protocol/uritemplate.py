"""Matches URIs against RFC 6570 templates, in time linear in the URI's length.

A template is a list of *parts*: literals and variables. Matching cuts the URI into one *piece* of
text for each part. A regular expression could do that, but would backtrack.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from mcpgreen.protocol.uris import MAX_URI_LENGTH, normal_form, normalize_escapes

_EXPRESSION = re.compile(r"\{([^{}]*)\}")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SEPARATORS = re.compile(r"[/\\]")
# From the root, from a Windows drive, or from a home folder.
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]|~[^/\\]*[/\\]|~\Z")
# A {+path} right after the host is the URI's own path. Only `file:` is written with no host.
_WHOLE_PATH = re.compile(r"\A(?i:file:(?://)?|[^:/?#{]+://[^/?#+]*[\w}])\{\+(\w+)\}")
_FILE_HOST = re.compile(r"\A(?i:file)://\{(\w+)\}")
_MAX_DECODINGS = 4
# The scheme, and with it the whole host.
_SCHEME = re.compile(r"[^:/?#{]+:")
_ORIGIN = re.compile(r"[^:/?#{]+://[^/?#{]*(?=/|\{/|\Z)")
# For each operator: the literal before its first value, between values, and what ends a value.
_OPERATORS = {
    "": ("", ",", "/?#"),
    "+": ("", ",", ""),
    "#": ("#", ",", ""),
    "/": ("/", "/", "/?#"),
    ".": (".", ".", "/?#"),
}


class _Variable(NamedTuple):
    """A variable in the path of a template."""

    name: str
    # The characters that end its value.
    stops: str
    # What stands before each item of a list such as {/path*}, which may have none.
    lead: str = ""


class UriTemplate:
    """A parsed template. `required` and `optional` name its path and query variables.

    `lists` names those that are marked with `*`, each with what joins its items.
    """

    def __init__(self, template: str) -> None:
        self._parts: list[str | _Variable] = []
        self.required: list[str] = []
        self.optional: list[str] = []
        self.lists: dict[str, str] = {}
        try:
            for index, piece in enumerate(_EXPRESSION.split(template)):
                if index % 2:
                    self._add_expression(piece)
                elif piece:
                    self._add_literal(piece)
        except ValueError as error:
            raise ValueError(f"Bad URI template {template!r}: {error}.") from None
        self._start = _ORIGIN.match(template) or _SCHEME.match(template)
        # The names of the variables whose values may rightly be absolute paths.
        self._whole_paths = _WHOLE_PATH.findall(template)
        self._file_hosts = _FILE_HOST.findall(template)
        self._decoded = [normalize_escapes(p) if isinstance(p, str) else p for p in self._parts]
        self._landmarks = self._find_landmarks()

    def match(self, uri: str) -> dict[str, Any] | None:
        """Return the decoded values of the variables, or None if `uri` does not fit.

        It does not fit if a value, joined to a folder, would name a file outside that folder.
        """
        # A URI is tried against every template in turn, and this refuses it for most.
        spellings = _spellings(uri) if len(uri) <= MAX_URI_LENGTH else ""
        for landmark in self._landmarks:
            if landmark not in spellings:
                return None
        pieces, query = self._pieces(uri)
        if pieces is None or self._leaves_folder_when_joined(pieces):
            return None
        found: dict[str, list[str]] = {}
        for part, piece in zip(self._parts, pieces):
            if isinstance(part, str):
                continue
            if part.name not in self.lists:
                found[part.name] = [piece]
            else:
                items = piece.split(self.lists[part.name]) if piece else []
                found[part.name] = items[len(part.lead) :]
        for pair in filter(None, query[1:].split("&")):
            name, _, value = pair.partition("=")
            if name not in self.optional or (name in found and name not in self.lists):
                # The function would never hear of it, and would answer another question.
                return None
            found.setdefault(name, []).append(value)
        try:
            values = {
                name: [unquote(item, errors="strict") for item in items]
                for name, items in found.items()
            }
        except UnicodeDecodeError:
            return None
        for name, items in values.items():
            if any(_leaves_folder(item, name in self._whole_paths) for item in items):
                return None
        return {name: items if name in self.lists else items[0] for name, items in values.items()}

    def respell(self, uri: str) -> str:
        """Return a URI that fits, with its literal parts spelt as in the template."""
        pieces, query = self._pieces(uri)
        if pieces is None:
            return uri
        texts = (part if isinstance(part, str) else text for part, text in zip(self._parts, pieces))
        return "".join(texts) + query

    def _find_landmarks(self) -> list[str]:
        """Return literal texts that are sure to be in the `_spellings` of each URI that fits."""
        start = self._start[0] if self._start else ""
        literals = [part for part in self._parts if isinstance(part, str)]
        if start:
            literals[0] = literals[0].removeprefix(start)
        if normal_form(start) in (start, f"{start}/"):
            literals.insert(0, start)
        # Templates differ most towards their ends.
        return [text for text in reversed(literals) if text and text == normalize_escapes(text)]

    def _leaves_folder_when_joined(self, pieces: list[str]) -> bool:
        """Whether values that are harmless alone leave a folder together, as `{a}/{b}` can."""
        variables = [(at, p) for at, p in enumerate(self._parts) if isinstance(p, _Variable)]
        for at, variable in variables:
            if variable.lead and not pieces[at]:
                continue
            joined = "".join(pieces[at : variables[-1][0] + 1]).removeprefix(variable.lead)
            if _leaves_folder(joined, variable.name in self._whole_paths + self._file_hosts):
                return True
        return False

    def _add_literal(self, text: str) -> None:
        if "{" in text or "}" in text:
            raise ValueError("a brace is not paired")
        if self.optional:
            raise ValueError("the query expression must come last")
        if text:
            self._parts.append(text)

    def _add_expression(self, expression: str) -> None:
        # {&name} can only follow {?name}.
        operators = "+#/.?&" if self.optional else "+#/.?"
        operator = expression[:1] if expression[:1] in operators else ""
        for index, written in enumerate(expression[len(operator) :].split(",")):
            name = written.removesuffix("*")
            if not _NAME.fullmatch(name):
                raise ValueError(f"{{{expression}}} is not like {{name}}, {{+path}} or {{?a,b}}")
            if name in self.required or name in self.optional:
                raise ValueError(f"{name} appears twice")
            lead = operator if written.endswith("*") and operator in ("/", ".") else ""
            if written.endswith("*"):
                self.lists[name] = lead or ","
            if operator in ("?", "&"):
                self.optional.append(name)
                continue
            first, between, stops = _OPERATORS[operator]
            separator = between if index else first
            self._add_literal("" if lead else separator)
            self._parts.append(_Variable(name, stops.replace(lead, ""), lead))
            self.required.append(name)

    def _pieces(self, uri: str) -> tuple[list[str] | None, str]:
        """Return the text that each part of the template takes, if it fits, and the query."""
        if len(uri) > MAX_URI_LENGTH:
            return None, ""
        path, mark, query = uri.partition("?") if self.optional else (uri, "", "")
        pieces = _split(self._parts, path, 1) or _split(self._parts, path, 0)
        if pieces is None:
            # Try again, allowing for other spellings of the scheme, the host and the escapes.
            ours = self._start
            theirs = ours and ours.re.match(path)
            if ours and theirs and normal_form(theirs[0]) == normal_form(ours[0]):
                path = ours[0] + path[theirs.end() :]
            path = normalize_escapes(path)
            if path != uri or self._decoded != self._parts:
                pieces = _split(self._decoded, path, 1) or _split(self._decoded, path, 0)
        if pieces is not None and "%" in query:
            query = "&".join(map(self._with_decoded_name, query.split("&")))
        return pieces, mark + query

    def _with_decoded_name(self, pair: str) -> str:
        """Decode the name in a query's `name=value`, if it is one of the template's."""
        name, equals, value = pair.partition("=")
        return unquote(name) + equals + value if unquote(name) in self.optional else pair


@lru_cache(32)
def _spellings(uri: str) -> str:
    """Return one text with the URI as it is, with its escapes normalized, and in normal form."""
    return " ".join({uri, normalize_escapes(uri), normal_form(uri)})


def _split(parts: list[str | _Variable], path: str, shortest: int) -> list[str] | None:
    """Share `path` out among the parts, giving each value at least the `shortest` length."""
    first = parts[0] if parts else ""
    if isinstance(first, str) and not path.startswith(first):
        return None
    # Working backwards, mark where each tail of the template can begin. Nothing backtracks.
    starts = [bytearray(len(path)) + b"\1"]
    for part in reversed(parts):
        starts.append(_starts_of(part, path, starts[-1], shortest))
    if not starts.pop()[0]:
        return None
    pieces = []
    position = 0
    for part in parts:
        rest_starts = starts.pop()
        if isinstance(part, str):
            end = position + len(part)
        elif path.startswith(part.lead, position):
            # A value is as long as it can be, short of a stop, with the rest still matching.
            stops = [path.find(stop, position) for stop in part.stops]
            limit = min((at for at in stops if at >= 0), default=len(path))
            end = rest_starts.rindex(1, position, limit + 1)
        else:
            end = position
        pieces.append(path[position:end])
        position = end
    return pieces


def _starts_of(
    part: str | _Variable, path: str, rest_starts: bytearray, shortest: int
) -> bytearray:
    """Flag each position from which `part` matches up to one that `rest_starts` flags."""
    starts = bytearray(len(path) + 1)
    if isinstance(part, str):
        for at in _places_of(part, path):
            starts[at] = rest_starts[at + len(part)]
        return starts
    # With one character for all the stops, no search passes the nearest of them.
    stop, marked = part.stops[:1], path
    for other in part.stops[1:]:
        marked = marked.replace(other, stop)
    # Between two stops, a value can begin anywhere before the last place where it can end.
    end = rest_starts.rfind(1)
    while end >= 0:
        begin = marked.rfind(stop, 0, end) + 1 if stop else 0
        after_last = end if part.lead else end + 1 - shortest
        starts[begin:after_last] = b"\1" * (after_last - begin)
        end = rest_starts.rfind(1, 0, begin)
    if not part.lead:
        return starts
    # A list is empty, or begins with its lead.
    list_starts = rest_starts.copy()
    for at in _places_of(part.lead, path):
        list_starts[at] |= starts[at]
    return list_starts


def _places_of(text: str, path: str) -> Iterator[int]:
    """Yield each position at which `text` is in `path`, overlaps included."""
    at = path.find(text)
    while at >= 0:
        yield at
        at = path.find(text, at + 1)


def _leaves_folder(value: str, may_be_absolute: bool) -> bool:
    """Whether a value that is joined to a folder could name a file outside it."""
    # A handler may decode again, or strip.
    for _ in range(_MAX_DECODINGS):
        value = unquote(value).strip()
        if "%" not in value:
            break
    if value != unquote(value) or "\0" in value:
        return True
    if ".." in value and ".." in _SEPARATORS.split(value):
        return True
    return not may_be_absolute and _ABSOLUTE.match(value) is not None
