"""Real Celery workers, each in a process group of its own."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.support import SERVERS

CELERY_SHOP = SERVERS / "celery_shop"


def environment(redis, folder):
    """These variables outrank an app's own settings, so no other broker can be reached."""
    names = ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND")
    return {**{f"CELERY_{name}": redis.url for name in names}, "FOLDER": str(folder)}


def nothing():
    """Make a task of it."""


class Worker:
    def __init__(self, env, *flags, name="worker", app="shop", cwd=CELERY_SHOP):
        command = [sys.executable, "-m", "celery", "-A", app, "worker"]
        if name is not None:
            command += ["-n", f"{name}@test"]
        with open(Path(env["FOLDER"], f"{name}.log"), "a") as log:
            self.process = subprocess.Popen(
                [*command, "--without-mingle", "--without-gossip", *flags],
                cwd=cwd,
                env={**os.environ, **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self):
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
