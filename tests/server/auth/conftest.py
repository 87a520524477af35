import pytest

from tests.support.issuer import serving


@pytest.fixture
def issuer():
    with serving() as issuer:
        yield issuer
