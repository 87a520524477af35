"""Blanks the secret columns of SQL's INSERT statements, which an export or a message may have."""

from __future__ import annotations

import re

from mcpgreen.expose.secrets import HIDDEN, IsSecret

_INSERT = re.compile(r"\bINTO\s[^()]{1,200}\(([^()]{1,5000})\)\s*VALUES\s*(?=\()", re.IGNORECASE)
# Only some databases let a backslash escape a quote. It does not here if the value would end there.
_STRING = r"'(?:[^'\\]|''|\\\\|\\'(?![,)])|\\(?!\\))*'"
_TOKEN = re.compile(rf"""{_STRING}|"[^"]*"|[(),]|[^\s(),'";]+|\s+""")


def blank_inserts(text: str, is_secret: IsSecret) -> str:
    """Blank the values of each column that a statement names, and that is a secret's."""
    pieces = []
    # How much of the text is in `pieces`, and how much has been read.
    done = position = 0
    while insert := _INSERT.search(text, position):
        names = [name.strip().strip('"`[]') for name in insert[1].split(",")]
        secret = {index for index, name in enumerate(names) if is_secret(name)}
        position = insert.end()
        depth = column = 0
        while secret and (token := _TOKEN.match(text, position)):
            word = token[0].strip()
            if word == "(":
                depth += 1
            elif word == ")":
                depth -= 1
            elif word == ",":
                column = column + (depth == 1) if depth else 0
            elif word and depth < 1:
                break
            elif column in secret and word.upper() not in ("", "''", "NULL"):
                pieces += [text[done:position], HIDDEN]
                done = token.end()
            position = token.end()
    return "".join(pieces) + text[done:]
