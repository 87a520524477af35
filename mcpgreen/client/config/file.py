"""Parses a config file, which is JSON with comments or TOML, and the files that it refers to."""

from __future__ import annotations

import io
import json
import os
import re
import sys
from typing import Any

from mcpgreen.errors import ConfigError
from mcpgreen.runtime import extras

_MAX_FILE_BYTES = 64 << 20
# A string, a comment, a run of space, or any one character. An unclosed string or comment matches.
_TOKEN = re.compile(
    r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|//[^\n]*|/\*.*?(?:\*/|\Z)|[\s\ufeff\u200b]+|.', re.DOTALL
)
# The tokens that mean nothing. An unclosed comment is not one, so that the parser reports it.
_IGNORED = re.compile(r"//.*|/\*.*\*/|[\s\ufeff\u200b]+", re.DOTALL)
_TOML_HEADING = re.compile(r"^[ \t]*\[mcp_servers[.\]]", re.MULTILINE)
# A hint for each character that people type in place of a double quote.
_QUOTE_HINTS = dict.fromkeys("\u201c\u201d\u2018\u2019'", "; use straight double quotes")


class Number(str):
    """A number as it was written, so that 3.10 does not reach a child as 3.1."""


class JsonObject(dict[str, Any]):
    """A JSON object. `duplicates` holds the keys that it repeats with different values."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.duplicates = {k for k, value in pairs if value is not self[k] and value != self[k]}


class Toml(dict[str, Any]):
    """A document that was written in TOML."""


def duplicate_keys(table: object) -> set[str]:
    """Return the keys that a parsed object has twice. Only JSON lets that through."""
    return table.duplicates if isinstance(table, JsonObject) else set()


def read_config(path: str) -> Any:
    """Parse TOML, or JSON that may have comments and trailing commas, or raise ConfigError."""
    text = read_text(path)
    may_be_toml = text.lstrip()[:1] not in ("{", "/", "")
    try:
        if may_be_toml and (path.lower().endswith(".toml") or _TOML_HEADING.search(text)):
            return _parse_toml(text, path)
        return _parse_json(_strict_json(text), path)
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply.") from None


def read_text(path: str) -> str:
    """Read a text file in UTF-8, UTF-16 or UTF-32, with any line endings, or raise ConfigError."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > _MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than {_MAX_FILE_BYTES >> 20} MiB.")
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None


def read_env_file(path: str) -> dict[str, str]:
    """Read a .env file. As in VS Code, a `$` in a value means nothing."""
    dotenv = extras.require("dotenv", "A .env file", "formats")
    values = dotenv.dotenv_values(stream=io.StringIO(read_text(path)), interpolate=False)
    return {name: value for name, value in values.items() if value is not None}


def _parse_toml(text: str, source: str) -> Toml:
    module = "tomllib" if sys.version_info >= (3, 11) else "tomli"
    tomllib = extras.require(module, f"The TOML in {source}", "formats")
    try:
        return Toml(tomllib.loads(text, parse_float=Number))
    except ValueError as error:
        raise ConfigError(f"{source} is not valid TOML: {error}.") from None


def _parse_json(text: str, source: str) -> Any:
    if not text.strip():
        raise ConfigError(f"{source} is empty.")
    try:
        return json.loads(text, object_pairs_hook=JsonObject, parse_int=Number, parse_float=Number)
    except json.JSONDecodeError as error:
        hint = _QUOTE_HINTS.get(text[error.pos : error.pos + 1], "")
        if "escape" in error.msg:
            hint = "; write a backslash twice"
        where = f"{source}, line {error.lineno}, column {error.colno}"
        raise ConfigError(f"{where}: {error.msg.removesuffix(' at')}{hint}.") from None


def _strict_json(text: str) -> str:
    """Blank out comments, trailing commas and odd spaces, keeping each line and column in place."""
    pieces: list[str] = []
    previous = ""
    # The index of the previous token, if it is a comma that follows a value.
    comma_at = None
    for token in _TOKEN.findall(text):
        if _IGNORED.fullmatch(token):
            pieces.append(re.sub("[^\n]", " ", token))
            continue
        if token in ("}", "]") and comma_at is not None:
            pieces[comma_at] = " "
        comma_at = len(pieces) if token == "," and previous not in ("{", "[", ",") else None
        previous = token
        pieces.append(token)
    return "".join(pieces)
