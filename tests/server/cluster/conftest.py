import pytest

from tests.server.cluster.fleet import Fleet
from tests.support.redis import Redis


@pytest.fixture
def fleet(tmp_path):
    with Redis() as redis, Fleet(redis, tmp_path) as fleet:
        yield fleet
