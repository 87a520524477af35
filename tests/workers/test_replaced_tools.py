"""A worker runs the tool that its server has now, and not the one that importing made."""

import sys

from tests.support.wire import text

PROGRAM = """
from functools import partial
from mcpgreen import Server

server = Server("shops")

class Shop:
    def __init__(self, name):
        self.name = name

    def method(self):
        return self.name

def echo(name):
    return name

def register(name):
    server.tool(Shop(name).method, process=True)
    server.tool(partial(echo, name), name="partial", process=True)

register("old")

if __name__ == "__main__":
    server.tools.clear()
    register("new")
    server.run()
"""


def test_a_tool_that_replaced_one_of_the_same_function(spawn, tmp_path):
    (tmp_path / "shops.py").write_text(PROGRAM)
    wire = spawn(sys.executable, tmp_path / "shops.py").open()
    assert [text(wire.call(name)) for name in ("method", "partial")] == ["new", "new"]


REBOUND = """
import os
from functools import partial
from mcpgreen import Server

def choose(tenant):
    os.environ["TENANT"] = tenant
    yield

def tenant():
    return os.environ["TENANT"]

def make(name):
    made = Server("shops")
    made.around(partial(choose, name))
    made.tool(tenant, process=True)
    return made

server = make("old")

if __name__ == "__main__":
    server = make("new")
    server.run()
"""


def test_a_server_that_replaced_one_of_the_same_name_has_its_own_hooks(spawn, tmp_path):
    (tmp_path / "shops.py").write_text(REBOUND)
    assert text(spawn(sys.executable, tmp_path / "shops.py").open().call("tenant")) == "new"
