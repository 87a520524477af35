"""What the tests share."""

import glob
import os
import shutil
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path
from socketserver import BaseServer

import psutil
import pytest

ROOT = Path(__file__).resolve().parents[2]
SERVERS = ROOT / "tests" / "servers"
KITCHEN = SERVERS / "kitchen.py"
SERVE = [sys.executable, "-m", "mcpgreen", "serve"]
VERSIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"]
HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
ERAS = [HANDSHAKE, STATELESS]
PATIENCE = 30
MISSING_PROGRAM = "This needs the program"


def size(usual, long):
    """Choose how often a test repeats something. scripts/check-all sets $LONG_TESTS for one run."""
    return long if os.environ.get("LONG_TESTS") else usual


def eventually(condition, timeout=PATIENCE):
    """Poll for what raises no event that we could wait on, such as another process's exit."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.01)
    return value


def serve_in_a_thread(server):
    """Run a server of Werkzeug's, so that it stops quickly. Werkzeug 1 takes no such interval."""
    threading.Thread(target=BaseServer.serve_forever, args=(server, 0.01), daemon=True).start()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def write(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source).lstrip("\n"))
    return path


def run(*command, timeout=60, **options):
    options.setdefault("input", "")
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=timeout, **options
    )


def run_python(source, *args, patched=False, flags=(), **options):
    """Run a program in a process of its own, where KITCHEN starts the shared test server."""
    preamble = "from gevent import monkey; monkey.patch_all()\n" * patched
    preamble += f"KITCHEN = {(SERVE[0], [*SERVE[1:], str(KITCHEN)])!r}\n"
    done = run(sys.executable, *flags, "-c", preamble + textwrap.dedent(source), *args, **options)
    assert done.returncode == 0, done.stderr
    return done


def need(found, reason):
    """Skip where something optional is missing. CI must have everything."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return found


def program(name):
    """Return the path of a server's program, or skip. The run then ends by saying how to get it."""
    places = [os.environ["PATH"], "/usr/sbin", *glob.glob("/usr/lib/postgresql/*/bin")]
    places += [str(ROOT / ".envs" / each / "bin") for each in ("postgresql", "redis")]
    return need(shutil.which(name, path=os.pathsep.join(places)), f"{MISSING_PROGRAM} {name}.")
