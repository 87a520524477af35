import pytest

from tests.support import SERVE, SERVERS


@pytest.fixture
def workers(spawn):
    """Start the server whose tools run in workers, on a Wire."""

    def start(*flags, **options):
        return spawn(*SERVE, SERVERS / "workers.py", *flags, **options).open()

    return start
