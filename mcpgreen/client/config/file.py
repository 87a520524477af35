"""Reads a host's config file, however it was saved."""

from __future__ import annotations

import codecs
import io
import json
import os
import re
import sys
from typing import Any

from mcpgreen.errors import ConfigError

_MAX_FILE_BYTES = 64 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# A string, a comment, a run of space, or any one character. An unclosed string or comment matches.
_TOKEN = re.compile(
    r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|//[^\n]*|/\*.*?(?:\*/|\Z)|[\s\ufeff\u200b]+|.', re.DOTALL
)
_TOML_HEADING = re.compile(r"^[ \t]*\[mcp_servers[.\]]", re.MULTILINE)
_LOOKALIKES = dict.fromkeys("\u201c\u201d\u2018\u2019'", "; use straight double quotes")


class Number(str):
    """A number as it was written, so that 3.10 does not reach a child as 3.1."""


class Members(dict[str, Any]):
    """A JSON object. `ambiguous` holds the keys that it repeats with different values."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.ambiguous = {k for k, value in pairs if value is not self[k] and value != self[k]}


class Toml(dict[str, Any]):
    """A document that was written in TOML."""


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
    """Read a text file in any Unicode encoding, or raise ConfigError."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > _MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than {_MAX_FILE_BYTES >> 20} MiB.")
    return re.sub("\r\n?", "\n", _decode(data, path)).lstrip("\ufeff").rstrip("\x1a")


def read_env_file(path: str) -> dict[str, str]:
    """Read a .env file. As in VS Code, a `$` in a value means nothing."""
    try:
        from dotenv import dotenv_values
    except ImportError:
        raise ConfigError("To read a .env file, install mcpgreen[formats].") from None
    values = dotenv_values(stream=io.StringIO(read_text(path)), interpolate=False)
    return {name: value for name, value in values.items() if value is not None}


def _parse_toml(text: str, source: str) -> Toml:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        try:
            import tomli as tomllib
        except ImportError:
            raise ConfigError(f"{source} is TOML. To read it, install mcpgreen[formats].") from None
    try:
        return Toml(tomllib.loads(text, parse_float=Number))
    except ValueError as error:
        raise ConfigError(f"{source} is not valid TOML: {error}.") from None


def _parse_json(text: str, source: str) -> Any:
    if not text.strip():
        raise ConfigError(f"{source} is empty.")
    try:
        return json.loads(text, object_pairs_hook=Members, parse_int=Number, parse_float=Number)
    except json.JSONDecodeError as error:
        hint = _LOOKALIKES.get(text[error.pos : error.pos + 1], "")
        if "escape" in error.msg:
            hint = "; write a backslash twice"
        where = f"{source}, line {error.lineno}, column {error.colno}"
        raise ConfigError(f"{where}: {error.msg.removesuffix(' at')}{hint}.") from None


def _decode(data: bytes, source: str) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding, "replace")
        line, column = before.count("\n") + 1, len(before.rpartition("\n")[2]) + 1
        raise ConfigError(
            f"{source}, line {line}, column {column}: this is not {encoding.upper()} text. "
            "Save the file as UTF-8."
        ) from None


def _strict_json(text: str) -> str:
    """Blank out what JSON lacks, keeping every line and column where it was."""
    pieces: list[str] = []
    last, comma_at = "", None
    for token in _TOKEN.findall(text):
        is_comment = token.startswith("//") or (len(token) > 3 and token[:2] + token[-2:] == "/**/")
        if is_comment or token[0].isspace() or token[0] in "\ufeff\u200b":
            pieces.append(re.sub("[^\n]", " ", token))
            continue
        if token in ("}", "]") and comma_at is not None:
            pieces[comma_at] = " "
        comma_at = len(pieces) if token == "," and last not in ("{", "[", ",") else None
        last = token
        pieces.append(token)
    return "".join(pieces)
