"""A Listener, while other threads change it."""

from mcpgreen.rpc.route import NullRoute
from mcpgreen.server.auth.principal import NamedCaller
from mcpgreen.server.listeners import Listener


def test_a_stream_may_close_while_its_caller_is_being_compared():
    class Closing(Listener):
        def __getattribute__(self, name):
            value = super().__getattribute__(name)
            if name == "route":
                self.route = None
            return value

    assert Closing(NullRoute(NamedCaller("ann", is_remote=True))).belongs_to("ann")
