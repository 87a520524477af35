import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpgreen import ClientManager, ConfigError, ElicitAnswer, RpcError, Status
from tests.support import KITCHEN, SERVE, SERVERS, eventually, is_gone

KITCHEN_ENTRY = {"command": SERVE[0], "args": [*SERVE[1:], str(KITCHEN)]}


def odd(*habits, tools=()):
    pages = json.dumps({"first": {"tools": [{"name": name} for name in tools]}})
    return {"command": sys.executable, "args": [str(SERVERS / "odd.py"), *habits, f"pages={pages}"]}


def test_two_servers_with_the_same_ids_never_cross():
    with ClientManager({"a": KITCHEN_ENTRY, "b": KITCHEN_ENTRY}) as manager:
        manager.connect_all()

        def echoes(name):
            values = [f"{name}{n}" for n in range(200)]
            calls = [manager.client(name).submit_tool("echo", {"value": v}) for v in values]
            return [call.result().text for call in calls] == values

        with ThreadPoolExecutor() as pool:
            assert list(pool.map(echoes, "ab")) == [True, True]


def test_ten_servers_start_side_by_side_and_close_side_by_side(tmp_path):
    (meeting := tmp_path / "meeting").mkdir()
    habits = [f"meet={meeting}:10", "delay=1", "stubborn", f"farewell={tmp_path / 'farewells'}"]
    manager = ClientManager({f"s{n}": odd(*habits) for n in range(10)}, shutdown_grace=1.5)
    assert {client.status for client in manager.connect_all().values()} == {Status.CONNECTED}
    pids = [int(path.name) for path in meeting.iterdir()]
    with ThreadPoolExecutor() as pool:
        closing = pool.submit(manager.close_all)
        farewells = tmp_path / "farewells"
        eventually(lambda: farewells.exists() and len(farewells.read_text().split()) == 10)
        # All ten have been told to go before the first has been made to.
        assert not any(map(is_gone, pids))
        closing.result()
    assert all(map(is_gone, pids))


def test_names_that_hold_the_separator_are_routed():
    config = {"a": odd("first", tools=["b__x", "__y"]), "a__b": odd("second", tools=["z"])}
    with ClientManager({**config, "gone": {"command": "no-such-command"}}) as manager:
        assert [tool.name for tool in manager.tools()] == ["a__b__x", "a____y", "a__b__z"]
        for name, habit in {"a__b__x": "first", "a____y": "first", "a__b__z": "second"}.items():
            assert manager.call_tool(name).structured_content["argv"][0] == habit
        for name in ("a__b__none", "nobody__x", "a"):
            with pytest.raises(RpcError, match="Unknown tool"):
                manager.call_tool(name)
        with pytest.raises(ConfigError, match="a, a__b, gone"):
            manager.client("nobody")


def test_a_true_clash_is_an_error():
    with ClientManager({"a": odd(tools=["b__c"]), "a__b": odd(tools=["c"])}) as manager:
        for action in (manager.tools, lambda: manager.call_tool("a__b__c")):
            with pytest.raises(ConfigError, match="both a and a__b"):
                action()


def test_callbacks_reach_every_client_and_know_the_server():
    seen = set()

    def noting(kind, answer=None):
        return lambda given: seen.add((kind, given.server)) or answer

    callbacks = {
        "on_elicit": noting("form", ElicitAnswer.decline()),
        "on_sample": noting("sample", "Hi."),
        "on_log": noting("log"),
        "on_list_changed": noting("change"),
    }
    with ClientManager({"a": KITCHEN_ENTRY, "b": KITCHEN_ENTRY}, roots=[], **callbacks) as manager:
        for name in "ab":
            for tool in ("order", "consult", "chatter"):
                manager.call_tool(f"{name}__{tool}")
            manager.call_tool(f"{name}__grow", {"names": ["new"]})
        eventually(lambda: len(seen) == 8)
    assert {server for _, server in seen} == {"a", "b"}
