"""Parses a config file, which is JSON with comments or TOML, and the files that it refers to."""

from __future__ import annotations

import io
import json
import os
import re
import sys
from typing import Any

from mcpgreen.errors import ConfigError
from mcpgreen.runtime import libraries

_MAX_FILE_BYTES = 64 << 20
_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
# These match what is to be blanked out, or else, as `kept`, what is to be stepped over. An unclosed
# comment and a comma that follows no value are kept, so that the parser reports them.
_COMMENT_OR_SPACE = re.compile(
    rf"//[^\n]*|/\*.*?\*/|[\s\ufeff\u200b]+|(?P<kept>{_STRING}|/\*.*)", re.DOTALL
)
_TRAILING_COMMA = re.compile(rf"(?P<kept>{_STRING}|[{{\[,]\s*,+)|,(?=\s*[}}\]])", re.DOTALL)
_TOML_HEADING = re.compile(r"^[ \t]*\[mcp_servers[.\]]", re.MULTILINE)
# A hint for each character that people type in place of a double quote.
_HINTS = dict.fromkeys("\u201c\u201d\u2018\u2019'", "; use straight double quotes")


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
        text = _TRAILING_COMMA.sub(_blank_out, _COMMENT_OR_SPACE.sub(_blank_out, text))
        if not text.strip():
            raise ConfigError(f"{path} is empty.")
        return json.loads(text, object_pairs_hook=JsonObject, parse_int=Number, parse_float=Number)
    except json.JSONDecodeError as error:
        hint = _HINTS.get(text[error.pos : error.pos + 1], "")
        if "escape" in error.msg:
            hint = "; write a backslash twice"
        where = f"{path}, line {error.lineno}, column {error.colno}"
        raise ConfigError(f"{where}: {error.msg.removesuffix(' at')}{hint}.") from None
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
    dotenv = libraries.require("dotenv", "A .env file", "formats")
    values = dotenv.dotenv_values(stream=io.StringIO(read_text(path)), interpolate=False)
    return {name: value for name, value in values.items() if value is not None}


def _parse_toml(text: str, source: str) -> Toml:
    tomllib = libraries.require(
        "tomllib" if sys.version_info >= (3, 11) else "tomli", f"The TOML in {source}", "formats"
    )
    try:
        return Toml(tomllib.loads(text, parse_float=Number))
    except ValueError as error:
        raise ConfigError(f"{source} is not valid TOML: {error}.") from None


def _blank_out(found: re.Match[str]) -> str:
    """Replace a match with spaces unless it is `kept`, so that no line or column moves."""
    return found["kept"] or re.sub("[^\n]", " ", found[0])
