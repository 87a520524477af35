"""What the commands take from the client's log, which includes a child server's stderr."""

from __future__ import annotations

import logging
import re
import sys
from collections import deque

from mcpgreen.protocol.text import replace_control_chars

_SKIP = re.compile(
    r": mcpgreen: ((?:Skipped|Going on without) .*|\S+ (?:keeps its default|is a Celery task).*)"
)
_MOST_SKIPS = 1000


class LogReader(logging.Handler):
    """Gets each record from the moment it is made. It has had them all once the client closes."""

    def __init__(self) -> None:
        super().__init__()
        logging.getLogger("mcpgreen").addHandler(self)
        logging.getLogger("mcpgreen").setLevel(logging.INFO)


class Log(LogReader):
    """Shows the client's warnings at once, and keeps the rest for when something has failed."""

    def __init__(self) -> None:
        self._recent: deque[str] = deque(maxlen=200)
        super().__init__()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            say(record.getMessage())
        else:
            self._recent.append(record.getMessage())

    def show_recent(self) -> None:
        """Print what the server has lately said on stderr."""
        for line in list(self._recent):
            say(line)


class Skips(LogReader):
    """Gathers what a server says about functions that it does not serve in full."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        super().__init__()

    def emit(self, record: logging.LogRecord) -> None:
        if (said := _SKIP.search(record.getMessage())) and len(self.lines) < _MOST_SKIPS:
            self.lines.append(said[1])


def say(text: str) -> None:
    """Print to stderr, less anything that could drive the terminal."""
    print(replace_control_chars(text), file=sys.stderr)
