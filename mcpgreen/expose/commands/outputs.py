"""Keeps a caller from choosing which of the server's files a command writes.

An option that is seen to name such a file is no argument. Any other is caught as it is opened.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any

from mcpgreen.expose.commands.effects import Effect, Stopped
from mcpgreen.protocol.codec import Json

_FILE = r"(file|filename|path|dir|directory|folder)s?"
_OUTPUT = r"(out|output|dest|destination|save|write|pid)"
_NAMED_AS_ONE = re.compile(rf"\b{_OUTPUT}( to)? ?{_FILE}\b")
_DESCRIBED_AS_ONE = re.compile(
    rf"\b(out|output|destination) {_FILE}$|\b{_FILE} to (write|save)\b|\bwhere to (write|save)\b"
    rf"|\b{_FILE} (to|in|into) which\b.{{0,80}}\b(written|saved)\b"
    rf"|^(write|save)s?\b.{{0,80}}\b(to|into) ((a|the|this|given|specified) )*{_FILE}\b"
)


def is_writing_mode(mode: str) -> bool:
    """Whether a file that is opened in this mode can be written."""
    return not set(mode).isdisjoint("wax+")


def is_named_as_an_output(name: str, help: str, is_path: bool) -> bool:
    """Whether the name or the help of an option that takes any text says that it writes a file."""
    name, help = name.lower().replace("_", " "), help.lower().rstrip(". ")
    if _NAMED_AS_ONE.search(name) or _DESCRIBED_AS_ONE.search(help):
        return True
    if name in ("out", "output"):
        return "format" not in help or re.search(rf"\b{_FILE}\b", help) is not None
    return is_path and re.search(rf"\b{_OUTPUT}\b", name) is not None


def refuse_chosen_file(arguments: Json, effect: Effect) -> None:
    """Raise Stopped if a command is about to write a file whose place an argument gives."""
    if effect.path is None:
        return
    for name, value in arguments.items():
        for text in _texts_in(value):
            if _leads_to(text, effect.path):
                raise Stopped(
                    f"Invalid argument '{name}': a caller cannot choose which file is written. "
                    "The command was stopped there."
                )


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, str) and value and "\0" not in value:
        yield value


def _leads_to(text: str, path: str) -> bool:
    named = os.path.abspath(os.path.expanduser(text))
    if path == named or path == os.path.realpath(named):
        return True
    # A plain word may be part of a name that the command makes up, in a folder of its own choice.
    if "/" not in text and text not in (".", "..", "~"):
        return False
    # The command may add a suffix or a file's name, or join the text to a folder that it leaves.
    return path.startswith(named) or ".." in text.split("/")
