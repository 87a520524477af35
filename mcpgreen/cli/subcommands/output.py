"""Prints what a server has sent, and handles the client's log.

A server's text may hold escape sequences, so it never goes to a terminal as it is. The client's log
includes each line of a child server's stderr.
"""

from __future__ import annotations

import json
import logging
import re
import sys
from collections import deque

from mcpgreen.protocol.text import replace_control_chars

_NOTE = re.compile(
    r": mcpgreen: ((?:Skipped|Left out|Going on without) .*"
    r"|\S+ (?:keeps its default|is a Celery task).*)"
)
_MAX_NOTES = 1000


def show(text: str) -> None:
    """Print a line that quotes a server, without anything that could control a terminal."""
    print(replace_control_chars(text))


def show_on_stderr(text: str) -> None:
    """Do as `show` does, on stderr."""
    print(replace_control_chars(text), file=sys.stderr)


def show_content(text: str) -> None:
    """Print the text of a result. A pipe gets its control characters, and a terminal does not."""
    if sys.stdout.isatty():
        text = replace_control_chars(text)
    # A lone surrogate cannot be printed.
    print(text.encode("utf-8", "replace").decode().removesuffix("\n"))


def show_json(data: object) -> None:
    """Print the output of `--json`."""
    print(json.dumps(data, indent=2))


class LogHandler(logging.Handler):
    """A handler that adds itself to the client's logger. It has every record once that closes."""

    def __init__(self) -> None:
        super().__init__()
        logging.getLogger("mcpgreen").addHandler(self)
        logging.getLogger("mcpgreen").setLevel(logging.INFO)


class ClientLog(LogHandler):
    """Shows the client's warnings at once, and keeps other records for when something fails."""

    def __init__(self) -> None:
        self._recent: deque[str] = deque(maxlen=200)
        super().__init__()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            show_on_stderr(record.getMessage())
        else:
            self._recent.append(record.getMessage())

    def show_recent(self) -> None:
        """Print the records that were kept, which are mostly the server's stderr."""
        for line in list(self._recent):
            show_on_stderr(line)


class ServerNotes(LogHandler):
    """Collects, in `lines`, what an mcpgreen server says about things that it leaves out."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        super().__init__()

    def emit(self, record: logging.LogRecord) -> None:
        match = _NOTE.search(record.getMessage())
        if match and len(self.lines) < _MAX_NOTES:
            self.lines.append(match[1])
