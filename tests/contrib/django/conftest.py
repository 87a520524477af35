import pytest

from tests.support.issuer import serving
from tests.support.older import needs_ninja


@pytest.fixture(autouse=True)
def _ninja_if_named(request):
    if "ninja" in request.node.name:
        needs_ninja()


@pytest.fixture
def issuer():
    with serving() as issuer:
        yield issuer
