"""Collects the faults that never reach a check as exceptions, because the package survives them."""

from __future__ import annotations

import logging
import sys
from typing import Any, Callable

import gevent

from mcpgreen.schema.results.jsonable import Unencodable

found: list[BaseException] = []
# Whatever an input names, no target may reach the network or start a program.
_FORBIDDEN = {
    *("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"),
    *("subprocess.Popen", "os.posix_spawn", "os.fork", "os.exec", "os.system", "webbrowser.open"),
}


def require(condition: object, *details: object) -> None:
    """Like `assert`, for code that runs inside the package's `except` clauses."""
    if not condition:
        found.append(AssertionError(*details))


def noting_causes(function: Callable[..., Any], *expected: type) -> Callable[..., Any]:
    """Wrap a function that `except Exception` calls, to note what it should not have caught."""

    def wrapper(*arguments: Any) -> Any:
        if (error := sys.exc_info()[1]) is not None and not isinstance(error, expected):
            found.append(error)
        return function(*arguments)

    return wrapper


def watch() -> None:
    """Note each exception that is logged or ends a greenlet, and refuse what is forbidden."""
    logging.getLogger("mcpgreen").addHandler(_Log())
    logging.getLogger("mcpgreen").setLevel(logging.DEBUG)
    hub = gevent.get_hub()
    # The hub does this itself, but only once it runs.
    hub.loop.error_handler = hub
    hub.print_exception = lambda context, kind, error, trace: found.append(error)
    sys.unraisablehook = lambda unraisable: found.append(unraisable.exc_value)
    sys.addaudithook(_refuse)


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A value that is nested too deeply to send back is a documented error.
        if record.exc_info and not isinstance(record.exc_info[1], Unencodable):
            found.append(record.exc_info[1])
        text = record.getMessage()
        require("could not be handled" not in text, text)


def _refuse(event: str, arguments: object) -> None:
    if event in _FORBIDDEN:
        found.append(error := PermissionError(f"The fuzzer forbids {event}."))
        raise error
