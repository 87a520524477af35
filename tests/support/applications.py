"""Fixtures that serve the applications in tests/servers/applications/."""

import os
import shutil
import sys

import pytest

from mcpgreen import Client
from tests.support import SERVE, SERVERS, run

APPLICATIONS = SERVERS / "applications"


@pytest.fixture(scope="session")
def filled_shop(tmp_path_factory):
    path = tmp_path_factory.mktemp("shop") / "shop.sqlite3"
    command = [sys.executable, "-m", "django", "fill", "--settings", "shop.settings"]
    done = run(*command, cwd=APPLICATIONS, env={**os.environ, "SHOP": str(path)})
    assert done.returncode == 0, done.stderr
    return path


@pytest.fixture
def environment(filled_shop, tmp_path):
    """Where a server finds the applications, and its own copy of the shop's data."""
    return {**os.environ, "SHOP": str(shutil.copy(filled_shop, tmp_path))}


@pytest.fixture
def on_stdio(stack, environment):
    def start(*flags, **env):
        client = Client.stdio(
            SERVE[0], [*SERVE[1:], *flags], env={**environment, **env}, cwd=APPLICATIONS
        )
        return stack.enter_context(client)

    return start


@pytest.fixture
def on_http(stack, spawn, environment):
    """Start a server, and return a function that connects to it with a token."""

    def start(*flags, **env):
        server = spawn(*SERVE, *flags, "--http", "0", env={**environment, **env}, cwd=APPLICATIONS)
        server.wait_for_stderr("/mcp")
        url = server.stderr.partition("Serving on ")[2].split()[0]
        return lambda token: stack.enter_context(Client.http(url, auth=token))

    return start


@pytest.fixture
def refusal(environment):
    """Return what a server says as it refuses to start."""

    def start(*flags):
        done = run(*SERVE, *flags, cwd=APPLICATIONS, env=environment)
        assert done.returncode == 2
        assert "Traceback" not in done.stderr
        return done.stderr

    return start
