"""A fresh, seeded copy of an application's site in a temporary folder."""

import hashlib
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from mcpgreen import Client

ENVS = Path(sys.prefix).parent
USERNAME, PASSWORD = "clerk", "plum-tractor-4-violin"


class Site:
    """One application's site. It exists inside a `with` statement."""

    name = ""
    database = "db.sqlite3"
    # For a browser: where to sign in, and the names of the user's and the password's fields.
    login_path = ""
    login_fields = ("username", "password")

    def seed(self, folder):
        """Make the site's data in a folder that has the files of `project/`."""
        self.run(folder, "python", "seed.py", USERNAME, PASSWORD)

    def flags(self):
        """The flags of `mcpgreen-serve`, which runs in `folder` with `environment()`."""
        raise NotImplementedError

    def http_command(self, port):
        """The command that serves the site and its static files to a browser."""
        raise NotImplementedError

    def __enter__(self):
        seeded = self._seeded_folder()
        self._cleanup = ExitStack()
        self.folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        shutil.copytree(seeded, self.folder, dirs_exist_ok=True)
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def _seeded_folder(self):
        """The seeded site, which is kept in the environment until what makes it has changed."""
        package = Path(__file__).with_name(self.name)
        sources = [package / "__init__.py", *sorted(package.glob("project/**/*.*"))]
        recipe = b"".join(each.read_bytes() for each in sources if each.suffix != ".pyc")
        seeded = ENVS / self.name / f"seeded-{hashlib.sha256(recipe).hexdigest()[:12]}"
        if not seeded.exists():
            with tempfile.TemporaryDirectory(dir=seeded.parent) as scratch:
                folder = Path(scratch, "site")
                shutil.copytree(package / "project", folder)
                self.seed(folder)
                folder.rename(seeded)
        return seeded

    def program(self, name):
        """The path of a program in the application's environment."""
        return str(ENVS / self.name / "bin" / name)

    def run(self, folder, program, *arguments):
        """Run a program of the application's environment to its end."""
        command = [self.program(program), *arguments]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    def environment(self):
        """The variables that the site's programs run with."""
        return {**os.environ, "CLERK_PASSWORD": PASSWORD}

    def login_flags(self):
        """The flags that sign in through the site's own form."""
        user, password = self.login_fields
        return [
            *("--login", self.login_path),
            *("--login-field", f"{user}={USERNAME}"),
            *("--login-field", password + "=${CLERK_PASSWORD}"),
        ]

    def client(self):
        """A client of `mcpgreen-serve` for this site."""
        return Client.stdio(
            self.program("mcpgreen-serve"),
            [*self.flags(), "--allow-writes"],
            cwd=self.folder,
            env=self.environment(),
            timeout=120,
            connect_timeout=120,
        )

    def snapshot(self):
        """The site's data as it is now, as a SQLite database in memory."""
        copy = sqlite3.connect(":memory:")
        with closing(sqlite3.connect(self.folder / self.database)) as live:
            live.backup(copy)
        return copy

    def query(self, sql, *parameters):
        """The rows that a query of the site's data gives."""
        with closing(self.snapshot()) as data:
            return data.execute(sql, parameters).fetchall()

    @contextmanager
    def http_server(self):
        """Run the site as an ordinary server on loopback, and give its base URL."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        log = self.folder / "server.log"
        with log.open("ab") as output:
            server = subprocess.Popen(
                self.http_command(port),
                cwd=self.folder,
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            deadline = time.monotonic() + 120
            while not _is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{self.name} did not start:\n{log.read_text()}")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()
            server.wait()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
