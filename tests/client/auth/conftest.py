"""Fixtures for the tests of signing in."""

import pytest

from mcpgreen import Client
from tests.client.auth.provider_browser import Person
from tests.client.auth.provider_scripted import Issuer, Notes


@pytest.fixture
def start(stack):
    """Have a site closed at the end."""

    def keep(site):
        stack.callback(site.close)
        return site

    return keep


@pytest.fixture
def issuer(start):
    return start(Issuer())


@pytest.fixture
def notes(start, issuer):
    return start(Notes(issuer))


@pytest.fixture
def person():
    return Person()


@pytest.fixture
def reach(stack, notes):
    """Make a client of `notes`, which has not connected yet."""

    def make(auth, version=None, url=None, kind=Client.http, **options):
        client = kind(url or notes.url, auth=auth, protocol_versions=version, **options)
        stack.callback(client.close)
        return client

    return make
