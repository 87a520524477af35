"""Old code behaves as in plain Python, several calls at once, in each way of running a tool."""

import ast

import pytest

from mcpgreen import Client
from tests.support import PATIENCE, SERVE, SERVERS

SOURCE = SERVERS / "idioms.py"
IDIOMS = [
    node.name
    for node in ast.parse(SOURCE.read_text()).body
    if any(getattr(each, "id", "") == "idiom" for each in getattr(node, "decorator_list", ()))
]
WAYS = ["greenlet", "thread", "greenlet and thread", "no-patch", "process"]
# Python lets only the main thread handle signals, so on any other these are refused.
NEED_THE_MAIN_THREAD = {"alarm"}


@pytest.fixture(scope="module", params=WAYS)
def served(request):
    way = request.param
    arguments = [*SERVE[1:], SOURCE, "--debug", *["--no-patch"] * (way == "no-patch")]
    options = {"env": {"WAY": way}, "inherit_env": True, "timeout": PATIENCE}
    with Client.stdio(SERVE[0], arguments, reconnect=False, **options) as client:
        yield way, client


@pytest.mark.parametrize("idiom", IDIOMS)
def test_an_idiom(served, idiom):
    way, client = served
    names = [idiom, f"{idiom}_on_thread" if "and" in way else idiom]
    calls = {n: client.submit_tool(names[n % 2], {"n": n}) for n in range(1, 7)}
    for n, call in calls.items():
        is_on_a_thread = way in ("thread", "no-patch") or names[n % 2] != idiom
        if idiom in NEED_THE_MAIN_THREAD and is_on_a_thread:
            assert "process=True" in call.result().text
        else:
            assert call.result().text == str(n)
