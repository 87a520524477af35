import contextlib
import itertools
import os
import uuid

import pytest
from hypothesis import HealthCheck, settings

from mcpgreen import Client, Server
from tests.support import HANDSHAKE, KITCHEN, MISSING_PROGRAM, ROOT, SERVE, need, schemas, write
from tests.support.wire import Wire

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_sessionstart():
    # Without the schemas most tests still pass, having checked less.
    if os.environ.get("CI") and (missing := schemas.missing()):
        raise pytest.UsageError(
            f"CI needs the official schemas, but {schemas.FOLDER} lacks {', '.join(missing)}."
        )


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    skipped = reporter.stats.get("skipped", []) if reporter else []
    count = sum(MISSING_PROGRAM in str(report.longrepr) for report in skipped)
    if count:
        reporter.write_line(
            f"\n{count} tests were skipped for want of Redis, PostgreSQL, MariaDB, HAProxy or "
            "Chromium. To get them:\n"
            "  Debian: sudo apt-get install redis-server postgresql mariadb-server haproxy "
            "chromium\n"
            "  macOS: brew install redis postgresql mariadb haproxy chromium\n"
            "The tests start their own servers, so none needs to be running."
        )


@pytest.fixture(autouse=True, scope="session")
def _no_real_tokens(tmp_path_factory):
    """For what a module's fixtures start, before any test has a file of its own."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("tokens")
        patch.setenv("MCPGREEN_TOKENS", str(folder / "tokens.json"))
        patch.delenv("MCPGREEN_CLIENT_SECRET", raising=False)
        yield folder


@pytest.fixture(autouse=True)
def token_file(_no_real_tokens):
    """Where this test's sign-ins are stored by default. It does not exist yet."""
    path = _no_real_tokens / uuid.uuid4().hex / "tokens.json"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MCPGREEN_TOKENS", str(path))
        yield path


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def spawn(stack):
    """Start any command on a Wire."""

    def start(*command, **options):
        wire = Wire(command, **options)
        stack.callback(wire.kill)
        return wire

    return start


@pytest.fixture
def kitchen(spawn):
    """Start the shared test server on a Wire, with flags."""

    def start(*flags, version=HANDSHAKE, opened=True, **options):
        wire = spawn(*SERVE, KITCHEN, *flags, version=version, **options)
        return wire.open() if opened else wire

    return start


@pytest.fixture
def wire(kitchen):
    return kitchen()


@pytest.fixture
def serve(spawn, tmp_path):
    """Start a server from source code, which finds `server` and the public names ready."""
    numbers = itertools.count()

    def start(source, *flags, opened=True, **options):
        path = write(tmp_path / f"served_{next(numbers)}.py", source)
        path.write_text(f"from mcpgreen import *\nserver = Server('test')\n{path.read_text()}")
        wire = spawn(*SERVE, path, *flags, **options)
        return wire.open() if opened else wire

    return start


@pytest.fixture
def server():
    return Server("test")


@pytest.fixture
def connect(stack):
    """Connect to a Server in this process or, by default, to the shared one in a child."""

    def start(server=None, version=None, flags=(), **options):
        options["protocol_versions"] = version and [version]
        if server is not None:
            return stack.enter_context(Client.in_process(server, **options))
        return stack.enter_context(Client.stdio(SERVE[0], [*SERVE[1:], KITCHEN, *flags], **options))

    return start


@pytest.fixture(scope="session")
def peer():
    """Return the folder of another implementation's environment."""

    def find(name):
        folder = ROOT / ".envs" / name
        need((folder / ".made-from").exists(), f"The peer {name} is missing: run scripts/peers.")
        return folder

    return find
