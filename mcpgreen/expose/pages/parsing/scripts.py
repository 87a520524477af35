"""Reads a little of a page's own scripts, none of which is run: their strings and functions."""

from __future__ import annotations

import re

from selectolax.lexbor import LexborHTMLParser

_STRING = r""""(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?|`[^`]*`?"""
# The closing quote may be missing, so that a stray one does not make the search start again.
STRING = re.compile(_STRING, re.DOTALL)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.DOTALL)
_CONTROL_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t", "\n": ""}
_DEFINITION = re.compile(
    r"\bfunction\s+([\w$]+)\s*\(|(?<![\w$])([\w$]+)\s*[=:]\s*(?:function\b|\([\w\s,]{0,99}\)\s*=>)"
)
_BRACE_OR_TEXT = re.compile(rf"[{{}}]|//[^\n]*|{_STRING}", re.DOTALL)
_CALL = re.compile(r"(?<![\w$])([\w$]+)\s*\(")
_MAX_FUNCTIONS = 20
_MAX_FUNCTION_LENGTH = 20_000


def inline_scripts(tree: LexborHTMLParser) -> list[str]:
    """Return the text of each script that is written in a page."""
    return [node.text() for node in tree.css("script:not([src])")]


def value_of(literal: str) -> str:
    """Return the text that a STRING stands for."""

    def unescaped(escape: re.Match[str]) -> str:
        code = escape[1] or escape[2]
        return chr(int(code, 16)) if code else _CONTROL_CHARACTERS.get(escape[3], escape[3])

    text = _ESCAPE.sub(unescaped, literal[1:].removesuffix(literal[0]))
    # JavaScript writes some characters as two escapes.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def strings_in(script: str) -> list[str]:
    """Return the text of each string in a script."""
    return list(map(value_of, STRING.findall(script)))


def functions_called(handler: str, tree: LexborHTMLParser) -> dict[str, str]:
    """Return, by name, the body of each of a page's functions that a handler leads to."""
    names = _CALL.findall(handler)
    source = "\n".join(inline_scripts(tree)) if names else ""
    starts = {found[1] or found[2]: found.end() for found in _DEFINITION.finditer(source)}
    bodies: dict[str, str] = {}
    while names and len(bodies) < _MAX_FUNCTIONS:
        name = names.pop(0)
        if name in starts and name not in bodies:
            bodies[name] = _first_block(source[starts[name] : starts[name] + _MAX_FUNCTION_LENGTH])
            names += [each for each in _CALL.findall(bodies[name]) if each in starts]
    return bodies


def _first_block(source: str) -> str:
    """Return a script as far as the brace that closes its first."""
    depth = 0
    for token in _BRACE_OR_TEXT.finditer(source):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if token[0] == "}" and depth <= 0:
            return source[: token.end()]
    return source
