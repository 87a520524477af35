"""`--reload`: runs the server as a child, and starts it again when a Python file changes.

The parent process loads none of the user's code, and is not patched. On stdio, a `ReloadProxy`
stands between the host and the child. Over HTTP, each child listens for itself.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from argparse import Namespace

from mcpgreen.cli.serve import targets
from mcpgreen.cli.serve.reload_proxy import ReloadProxy
from mcpgreen.cli.usage import UsageError
from mcpgreen.runtime import native
from mcpgreen.runtime.diagnostics import report
from mcpgreen.runtime.libraries import require

_POLL_MILLISECONDS = 100
_STOP_SECONDS = 5
_USAGE_EXIT_CODE = 2
# Gives a child that serves HTTP the id of its parent.
_PARENT_VARIABLE = "MCPGREEN_RELOADER"


def run_with_reloader(args: Namespace, argv: list[str]) -> int:
    """Serve until input ends or a signal comes, and return the exit code."""
    watchfiles = require("watchfiles", "--reload", "reload")
    folders = _folders_to_watch(args)
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: stopping.set())
    proxy = None if args.http else ReloadProxy()
    child: subprocess.Popen[bytes] | None = None
    has_restarted = has_reported_exit = False
    try:
        for changes in watchfiles.watch(
            *folders,
            watch_filter=watchfiles.PythonFilter(),
            rust_timeout=_POLL_MILLISECONDS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
            stop_event=stopping,
        ):
            if child is None:
                # Only now is the watch known to be running, so that no change can be missed.
                child = _start_child(argv, proxy)
            elif changes:
                changed = os.path.relpath(min(path for _, path in changes))
                report(f"{changed} changed. Restarting.")
                if proxy is not None:
                    proxy.detach()
                _stop_child(child)
                child = _start_child(argv, proxy)
                has_restarted = True
                has_reported_exit = False
            elif child.poll() is not None:
                is_usage_error = child.returncode == _USAGE_EXIT_CODE and not has_restarted
                if is_usage_error or (proxy is not None and proxy.input_has_ended):
                    return child.returncode
                if not has_reported_exit:
                    report(
                        f"The server has stopped, with code {child.returncode}. "
                        "Save a file to start it."
                    )
                    has_reported_exit = True
    finally:
        # The proxy is not detached: that writes to the host, which may have stopped reading.
        if child is not None:
            _stop_child(child)
    return 0


def stop_with_parent() -> None:
    """In a child that serves HTTP, stop if the parent is killed. On stdio, the input would end."""
    parent = os.environ.pop(_PARENT_VARIABLE, None)

    def watch() -> None:
        while str(os.getppid()) == parent:
            native.sleep(_POLL_MILLISECONDS / 1000)
        os.kill(os.getpid(), signal.SIGTERM)

    if parent is not None:
        native.start_thread(watch, "mcpgreen-reload")


def _folders_to_watch(args: Namespace) -> list[str]:
    """Return the working directory and the target's folder. Raises UsageError for neither."""
    directory = os.path.realpath(args.directory or ".")
    folders = {directory}
    location, _ = targets.split_target(args.target or "")
    if targets.is_file(location):
        folders.add(os.path.dirname(os.path.realpath(os.path.join(directory, location))))
    # Hosts often start servers in these, and watching all that is under them would take minutes.
    folders -= {"/", os.path.realpath(os.path.expanduser("~"))}
    existing = sorted(filter(os.path.isdir, folders))
    if not existing:
        raise UsageError("--reload needs the project's folder. Name it with --directory.")
    return existing


def _start_child(argv: list[str], proxy: ReloadProxy | None) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "mcpgreen", "serve"]
    command += [word for word in argv if word != "--reload"]
    # Python would reuse the bytecode of a file that changes within a second and keeps its size.
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    if proxy is None:
        return subprocess.Popen(command, env={**env, _PARENT_VARIABLE: str(os.getpid())})
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
    assert child.stdin is not None and child.stdout is not None
    proxy.attach(child.stdin, child.stdout)
    return child


def _stop_child(child: subprocess.Popen[bytes]) -> None:
    child.terminate()
    try:
        child.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
