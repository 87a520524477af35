"""Exposed code runs one call at a time, and each call to its end."""

import signal
import sqlite3
import threading
import types

import pymysql
import pytest

from mcpgreen import Client, RequestTimeout, Server, Settings
from tests.support import PATIENCE, SERVE, eventually, write
from tests.support.wire import text

BANK = """
    import contextlib, io, os, sys, time
    from mcpgreen import Context

    steps = []

    def _wait_for(name):
        open(f"{name}.waiting", "w").close()
        while not os.path.exists(name):
            time.sleep(0.005)

    def transfer(name: str):
        steps.append(f"debit {name}")
        _wait_for(name)
        steps.append(f"credit {name}")
        open(f"{name}.done", "w").close()

    def in_steps(name: str):
        yield "debit"
        transfer(name)

    def reporting(name: str, ctx: Context):
        _wait_for(name)
        ctx.progress(1)
        transfer(name)

    def polite(ctx: Context):
        open("polite.waiting", "w").close()
        while True:
            ctx.check_cancelled()
            time.sleep(0.005)

    def asking(ctx: Context):
        ctx.elicit("Sure?")

    def history():
        return ", ".join(steps)

    def printed(name: str):
        with contextlib.redirect_stdout(io.StringIO()) as out:
            print("before", name)
            _wait_for(name)
            print("after", name)
        return out.getvalue()
"""
WAYS = [[], ["--thread"], ["--no-patch"]]


@pytest.fixture
def bank(spawn, tmp_path):
    write(tmp_path / "bank.py", BANK)
    write(tmp_path / "settings.py", "SECRET_KEY = 'x'")
    write(tmp_path / "web.py", "import flask\napp = flask.Flask('web')")

    def start(*flags, target=("bank", "--expose")):
        wire = spawn(*SERVE, *target, *flags, cwd=tmp_path).open()

        def hold(tool, name):
            id = wire.start(tool, name=name)
            eventually((tmp_path / f"{name}.waiting").exists)
            return id

        wire.hold, wire.let_go = hold, lambda name: (tmp_path / name).touch()
        return wire

    return start


def test_after_a_timeout_each_call_gets_its_own_rows_from_a_shared_connection(mariadb, tmp_path):
    write(
        tmp_path / "rows.py",
        f"""
        import pymysql
        db = pymysql.connect(unix_socket={mariadb!r})

        def echo(name: str, lock: str = "free"):
            with db.cursor() as cursor:
                cursor.execute("SELECT %s, GET_LOCK(%s, 30)", [name, lock])
                return cursor.fetchone()[0]
        """,
    )
    command = [*SERVE[1:], "rows", "--expose"]
    with (
        pymysql.connect(unix_socket=mariadb) as holder,
        Client.stdio(SERVE[0], command, cwd=tmp_path) as client,
    ):
        assert client.call_tool("echo", {"name": "first"}).text == "first"
        holder.cursor().execute("SELECT GET_LOCK('held', 0)")
        with pytest.raises(RequestTimeout):
            client.call_tool("echo", {"name": "A", "lock": "held"}, timeout=0.3)
        waiting = client.submit_tool("echo", {"name": "B"})
        client.ping()
        holder.cursor().execute("SELECT RELEASE_LOCK('held')")
        later = [client.call_tool("echo", {"name": name}).text for name in "CD"]
        assert [waiting.result(PATIENCE).text, *later] == ["B", "C", "D"]


def test_one_calls_rollback_does_not_undo_anothers_write(bank, tmp_path):
    write(
        tmp_path / "hotel.py",
        """
        import sqlite3
        from bank import _wait_for
        db = sqlite3.connect("hotel.db")
        db.execute("CREATE TABLE bookings (name)")

        def book(name: str):
            db.execute("INSERT INTO bookings VALUES (?)", [name])
            if name == "bob":
                db.rollback()
                return "full"
            _wait_for(name)
            db.commit()
            return "booked"
        """,
    )
    wire = bank(target=("hotel", "--expose"))
    ann, bob = wire.hold("book", "ann"), wire.start("book", name="bob")
    wire.ping()
    wire.let_go("ann")
    assert (text(wire.reply(ann)), text(wire.reply(bob))) == ("booked", "full")
    db = sqlite3.connect(tmp_path / "hotel.db")
    assert db.execute("SELECT * FROM bookings").fetchall() == [("ann",)]
    db.close()


@pytest.mark.parametrize("flags", WAYS)
def test_a_cancelled_call_ends_its_work_and_one_that_waits_never_starts(bank, flags):
    wire = bank(*flags)
    for tool, name in (("transfer", "a"), ("in_steps", "b"), ("reporting", "c")):
        running, waiting = wire.hold(tool, name), wire.start("transfer", name="never")
        assert "result" in wire.ask("tools/list")
        wire.cancel(running)
        wire.cancel(waiting)
        wire.ping()
        wire.let_go(name)
    assert text(wire.call("history")) == "debit a, credit a, debit b, credit b, debit c, credit c"
    assert wire.finish() == []


def test_calls_start_in_the_order_in_which_they_came(bank):
    wire = bank()
    wire.hold("transfer", "a")
    for name in "bcd":
        wire.let_go(name)
        wire.start("transfer", name=name)
    wire.let_go("a")
    assert text(wire.call("history")) == ", ".join(f"debit {n}, credit {n}" for n in "abcd")


def test_code_that_asks_about_its_call_is_stopped_there(bank, tmp_path):
    wire = bank()
    polite = wire.start("polite")
    eventually((tmp_path / "polite.waiting").exists)
    wire.cancel(polite)
    asking = wire.start("asking")
    wire.incoming("elicitation/create")
    wire.cancel(asking)
    assert not wire.call("history")["result"].get("isError")


def test_the_wait_is_bounded_and_names_the_tool_in_the_way(bank):
    wire = bank("--turn-timeout", "0.05")
    running = wire.hold("transfer", "a")
    refusal = wire.call("transfer", name="b")
    assert refusal["result"]["isError"]
    assert "has not started" in text(refusal) and "transfer is still running" in text(refusal)
    wire.let_go("a")
    wire.reply(running)
    assert text(wire.call("history")) == "debit a, credit a"


@pytest.mark.parametrize(
    "flags",
    [
        ["--concurrent"],
        ["--concurrent", "--thread"],
        ["--process"],
        ["--django", "settings"],
        ["--flask", "web:app"],
    ],
)
def test_where_calls_overlap_each_has_its_own_output_and_reaches_its_end(bank, flags, tmp_path):
    wire = bank(*flags)
    calls = {name: wire.hold("printed", name) for name in "ab"}
    for name, id in calls.items():
        wire.let_go(name)
        assert text(wire.reply(id)) == f"before {name}\nafter {name}\n"
    wire.cancel(wire.hold("transfer", "c"))
    wire.ping()
    wire.let_go("c")
    eventually((tmp_path / "c.done").exists)


def test_sigterm_lets_a_call_reach_its_end(bank, tmp_path):
    wire = bank()
    running = wire.hold("transfer", "a")
    wire.process.send_signal(signal.SIGTERM)
    assert "may still finish" in wire.reply(running)["error"]["message"]
    wire.wait_for_stderr("Waiting for tools/call transfer to finish")
    wire.let_go("a")
    assert wire.process.wait(PATIENCE) == 0
    assert (tmp_path / "a.done").exists()


def test_a_timeout_says_that_the_call_may_finish_and_interrupt_stops_it(bank, tmp_path):
    write(
        tmp_path / "app.py",
        """
        import bank, mcpgreen
        server = mcpgreen.Server("bank")
        server.expose(bank, timeout=0.05)
        server.expose(bank, ["transfer"], prefix="rough_", timeout=0.05, interrupt=True)
        """,
    )
    wire = bank(target=["app.py"])
    assert "Timed out" in text(wire.call("rough_transfer", name="a"))
    assert "may still finish" in text(wire.call("transfer", name="b"))
    wire.let_go("b")
    assert text(wire.call("history")) == "debit a, debit b, credit b"


def test_modules_of_several_servers_share_the_turn_and_other_tools_go_on(stack):
    entered, may_leave = threading.Event(), threading.Event()
    stack.callback(may_leave.set)
    settings = Settings(max_threads=2)
    first, second = Server("first"), Server("second", settings=settings)
    first.expose(types.SimpleNamespace(hold=lambda: entered.set() or may_leave.wait(PATIENCE)))
    second.expose(types.SimpleNamespace(is_after=lambda: may_leave.is_set()))
    second.tool(lambda: "answered", name="own")
    with Client.in_process(first) as one, Client.in_process(second) as other:
        one.submit_tool("hold")
        assert entered.wait(PATIENCE)
        waiting = [other.submit_tool("is_after") for _ in range(5)]
        assert other.call_tool("own").text == "answered"
        may_leave.set()
        assert [each.result(PATIENCE).text for each in waiting] == ["true"] * 5


def test_middleware_may_run_a_tool_again_and_a_failure_gives_up_the_turn(server, connect):
    server.expose(types.SimpleNamespace(one=lambda: 1, fail=lambda: 1 / 0))
    server.middleware(lambda call, proceed: proceed().text + proceed().text)
    client = connect(server)
    assert client.call_tool("fail").is_error
    assert client.call_tool("one").text == "11"


def test_the_commands_of_a_program_take_turns_and_reach_their_end(bank, tmp_path):
    write(
        tmp_path / "teller.py",
        """
        import argparse, bank

        def main():
            parser = argparse.ArgumentParser("pay")
            parser.add_argument("name")
            bank.transfer(parser.parse_args().name)
            print(bank.history())
        """,
    )
    wire = bank(target=["--cli", "teller:main"])
    wire.cancel(wire.hold("pay", "a"))
    wire.let_go("b")
    second = wire.start("pay", name="b")
    wire.ping()
    wire.let_go("a")
    assert text(wire.reply(second)) == "debit a, credit a, debit b, credit b\n"
