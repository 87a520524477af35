"""A real MariaDB, on a Unix socket in a temporary folder."""

import os
import subprocess
import tempfile

import pymysql
import pytest

from tests.support import eventually, program


@pytest.fixture(scope="session")
def mariadb():
    """Give the path of the server's socket. It has no passwords, and an empty database `shop`."""
    server = program("mariadbd")
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/socket"
        # With no grant tables, it needs no system database and so no installing.
        flags = [f"--datadir={folder}", f"--socket={path}", "--skip-networking"]
        flags += ["--skip-grant-tables", "--innodb-log-file-size=4M"]
        if os.geteuid() == 0:
            flags.append("--user=root")
        process = subprocess.Popen([server, "--no-defaults", *flags], stderr=subprocess.DEVNULL)
        try:
            eventually(lambda: os.path.exists(path) or process.poll() is not None)
            with eventually(lambda: _connect(path)) as connection:
                connection.cursor().execute("CREATE DATABASE shop")
            yield path
        finally:
            process.kill()
            process.wait()


def _connect(path):
    try:
        return pymysql.connect(unix_socket=path)
    except pymysql.OperationalError:
        return None
