"""How the tests start the depot, each with its own data."""

import contextlib
import functools
import json
import os
import shutil
import sqlite3
import sys
from pathlib import Path

import psycopg

from mcpgreen import Client
from tests.contrib.clerk import Clerk
from tests.support import SERVE, run
from tests.support.older import older
from tests.support.web import Site

FOLDER = Path(__file__).parents[1]
DJANGO = ["--django", "depot.settings"]
EVERY_PAGE = ["--pages", "*", "--allow-writes"]
RELEASES = [None, "django-3", "django-4"]


def _fill(**env):
    env = {**os.environ, "DJANGO_SETTINGS_MODULE": "depot.settings", **env}
    done = run(sys.executable, "-m", "depot.fill", cwd=FOLDER, env=env)
    assert done.returncode == 0, done.stderr


@functools.cache
def _filled(folder):
    folder.mkdir()
    _fill(DEPOT=str(folder))
    return folder


class Depot:
    def __init__(self, tmp_path_factory, release=None, postgres=None, env=(), **settings):
        self.folder = tmp_path_factory.mktemp("depot")
        self.env = {"DEPOT": str(self.folder), "SETTINGS": json.dumps(settings), **dict(env)}
        packages = release and older(release, tmp_path_factory.mktemp("packages"))
        if postgres is None:
            filled = _filled(tmp_path_factory.getbasetemp() / "filled-depot")
            shutil.copytree(filled, self.folder, dirs_exist_ok=True)
        else:
            postgres.execute(f"CREATE DATABASE {self.folder.name}")
            self.env.update(POSTGRES=postgres.info.host, DATABASE=self.folder.name)
            _fill(**self.env)
        if packages:
            self.env["PYTHONPATH"] = packages

    @contextlib.contextmanager
    def serve(self, *flags, site=(*DJANGO, "--user", "ann")):
        env = {**os.environ, **self.env}
        with Client.stdio(SERVE[0], [*SERVE[1:], *site, *flags], env=env, cwd=FOLDER) as client:
            yield Clerk(client)

    def on_http(self, *flags):
        tokens = ["--verify-token", "depot.tokens:verify", "--user-from", "depot.tokens:user_of"]
        return Site(*SERVE, *DJANGO, "--http", "0", *tokens, *flags, cwd=FOLDER, **self.env)

    def start(self, *flags):
        """Return the status and stderr of a server whose input has ended."""
        command = [*SERVE, *DJANGO, "--user", "ann", *flags]
        done = run(*command, cwd=FOLDER, env={**os.environ, **self.env}, input="")
        assert "Traceback" not in done.stderr
        return done.returncode, done.stderr

    def sql(self, statement, database="default"):
        if "POSTGRES" in self.env and database == "default":
            options = {"host": self.env["POSTGRES"], "user": "postgres", "dbname": self.folder.name}
            connection = psycopg.connect(**options, autocommit=True)
        else:
            connection = sqlite3.connect(self.folder / f"{database}.sqlite3", isolation_level=None)
        with contextlib.closing(connection):
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def one(self, statement):
        return self.sql(statement)[0][0]

    def mail(self):
        return "".join(each.read_text() for each in self.folder.glob("mail/*"))
