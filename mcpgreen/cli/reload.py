"""`--reload`: runs the server as a child, and starts it again when a Python file changes.

This process loads none of the user's code, and is not patched.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from argparse import Namespace
from typing import Any

from mcpgreen.cli import targets
from mcpgreen.cli.relay import Relay
from mcpgreen.cli.usage import UsageError, as_usage_error
from mcpgreen.errors import MissingExtra
from mcpgreen.runtime import native
from mcpgreen.runtime.diagnostics import report
from mcpgreen.runtime.extras import require

_TICK_MILLISECONDS = 100
_STOP_SECONDS = 5
_WRONG_USAGE = 2
# Gives the child the id of this process.
_PARENT = "MCPGREEN_RELOADER"


def keep_reloading(args: Namespace, argv: list[str]) -> int:
    """Serve until input ends or a signal comes. Returns the exit code."""
    with as_usage_error(MissingExtra):
        watchfiles = require("watchfiles", "--reload", "reload")
    command = [sys.executable, "-m", "mcpgreen", "serve", *(a for a in argv if a != "--reload")]
    stopping, folders = threading.Event(), _folders(args)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: stopping.set())
    relay = None if args.http else Relay()
    child: subprocess.Popen[bytes] | None = None
    is_first, is_reported = True, False
    try:
        # Its first tick shows that it is watching, so no change after the start can be missed.
        for changes in watchfiles.watch(
            *folders,
            watch_filter=watchfiles.PythonFilter(),
            rust_timeout=_TICK_MILLISECONDS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            if stopping.is_set():
                break
            if child is None or changes:
                if child is not None:
                    changed = os.path.relpath(min(path for _, path in changes))
                    report(f"{changed} changed. Restarting.")
                    _stop(child, relay)
                is_first, is_reported = child is None, False
                child = _start(command, relay)
            elif (code := child.poll()) is not None:
                if (is_first and code == _WRONG_USAGE) or (relay and relay.input_has_ended):
                    return code
                if not is_reported:
                    report(f"The server has stopped, with code {code}. Save a file to start it.")
                    is_reported = True
    finally:
        if child is not None:
            # The host may have stopped reading, and then the relay would wait for ever.
            _stop(child, None)
    return 0


def stop_with_parent() -> None:
    """In a child that serves HTTP: stop if the parent is killed. On stdio, the input would end."""
    parent = os.environ.pop(_PARENT, None)

    def watch() -> None:
        while str(os.getppid()) == parent:
            native.sleep(_TICK_MILLISECONDS / 1000)
        os.kill(os.getpid(), signal.SIGTERM)

    if parent is not None:
        native.start_thread(watch, "mcpgreen-reload")


def _folders(args: Namespace) -> list[str]:
    here = os.path.realpath(args.directory or ".")
    folders, where = {here}, targets.split_target(args.target or "")[0]
    if targets.is_file(where):
        folders.add(os.path.dirname(os.path.realpath(os.path.join(here, where))))
    # Hosts often start servers in these, and watching all that is under them would take minutes.
    folders -= {"/", os.path.realpath(os.path.expanduser("~"))}
    if not (folders := set(filter(os.path.isdir, folders))):
        raise UsageError("--reload needs the project's folder. Name it with --directory.")
    return sorted(folders)


def _start(command: list[str], relay: Relay | None) -> subprocess.Popen[bytes]:
    pipe: Any = None if relay is None else subprocess.PIPE
    # Python would reuse the bytecode of a file that changes within a second and keeps its size.
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    if relay is None:
        env[_PARENT] = str(os.getpid())
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env)
    if relay is not None:
        relay.attach(child)
    return child


def _stop(child: subprocess.Popen[bytes], relay: Relay | None) -> None:
    if relay is not None:
        relay.detach()
    child.terminate()
    try:
        child.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
