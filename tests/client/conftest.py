import sys

import pytest

from mcpgreen import Client
from tests.support import SERVERS


@pytest.fixture
def odd(stack):
    """Make a client, not yet connected, of a server with the given habits."""

    def make(*habits, **options):
        client = Client.stdio(sys.executable, [SERVERS / "odd.py", *habits], **options)
        stack.callback(client.close)
        return client

    return make
