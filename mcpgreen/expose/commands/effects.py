"""Stops a program short of an effect that it must not have, by Python's audit events.

It keeps a `main` that is only being listed from doing its work, and a caller from choosing which
file a command writes. This guards against mistakes, and is no sandbox: what C code or a child
process does is not seen.
"""

from __future__ import annotations

import contextlib
import os
import sys
from contextvars import ContextVar
from functools import cache
from typing import Any, Callable, NamedTuple

from mcpgreen.runtime.scope import setting

# What each event does, and the index among its arguments of the file that it writes.
_EFFECTS = {
    "open": ("writes a file", 0),
    "os.exec": ("starts a program", None),
    "os.fork": ("starts a process", None),
    "os.kill": ("signals a process", None),
    "os.posix_spawn": ("starts a program", None),
    "os.remove": ("deletes a file", None),
    "os.rename": ("moves a file", 1),
    "os.rmdir": ("deletes a folder", None),
    "os.system": ("starts a program", None),
    "os.truncate": ("writes a file", 0),
    "shutil.rmtree": ("deletes a folder", None),
    "socket.connect": ("connects to a server", None),
    "sqlite3.connect": ("opens a database", None),
    "subprocess.Popen": ("starts a program", None),
}


class Effect(NamedTuple):
    """Something that a program is about to do outside its own memory."""

    description: str
    # The absolute path of the file that it would write, if it would write one.
    path: str | None


class Stopped(BaseException):
    """Raise it to prevent an effect. A program's `except Exception` does not catch it."""


_check: ContextVar[Callable[[Effect], None] | None] = ContextVar("mcpgreen.effects", default=None)


def checking_effects(check: Callable[[Effect], None]) -> contextlib.AbstractContextManager[None]:
    """Call `check(effect)` before each effect of the block. Other calls are not watched."""
    _add_audit_hook()
    return setting(_check, check)


@cache
def _add_audit_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EFFECTS:
        return
    check = _check.get()
    if check is None or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        return
    description, index = _EFFECTS[event]
    if index is None:
        check(Effect(description, None))
    elif not isinstance(arguments[index], int):
        path = os.path.abspath(os.fsdecode(arguments[index]))
        if path != os.devnull:
            check(Effect(description, path))


def refuse_chosen_file(arguments: dict[str, Any], effect: Effect) -> None:
    """Raise Stopped if a command is about to write a file whose place one of `arguments` gives."""
    for name, value in arguments.items():
        if effect.path is not None and _leads_to(value, effect.path):
            raise Stopped(
                f"Invalid argument '{name}': a caller cannot choose which file is written. "
                "The command was stopped there."
            )


def _leads_to(value: Any, path: str) -> bool:
    """Whether an argument, or an item in it, could have led a command to the absolute `path`."""
    if isinstance(value, list):
        return any(_leads_to(item, path) for item in value)
    if not isinstance(value, str) or not value or "\0" in value:
        return False
    named = os.path.abspath(os.path.expanduser(value))
    if path == named or path == os.path.realpath(named):
        return True
    # A plain word may be part of a name that the command makes up, in a folder of its own choice.
    if "/" not in value and value not in (".", "..", "~"):
        return False
    # The command may add a suffix or a file's name, or join the text to a folder that it leaves.
    return path.startswith(named) or ".." in value.split("/")
