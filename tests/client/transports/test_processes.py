import gc
import logging
import os
import queue
import signal
import sys

import pytest

from mcpgreen import Client, ConnectionFailed, RpcError, Status
from tests.support import ERAS, PATIENCE, SERVERS, eventually, is_gone, run_python


def facts(client):
    return client.call_tool("facts").structured_content


def test_status_follows_the_connection(odd):
    client = odd()
    assert (client.status, client.last_error) == (Status.NOT_CONNECTED, None)
    with client:
        assert client.status is Status.CONNECTED
        (pid,) = facts(client)["pids"]
    assert (client.status, is_gone(pid)) == (Status.NOT_CONNECTED, True)
    client.ping()
    os.kill(facts(client)["pids"][0], signal.SIGKILL)
    eventually(lambda: client.status is Status.ERROR)
    assert client.last_error.exit_code == -signal.SIGKILL
    disabled = odd(disabled=True)
    with pytest.raises(ConnectionFailed, match="disabled"):
        disabled.ping()
    assert disabled.status is Status.DISABLED


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("no-such-command", {}, "No such file or directory: no-such-command"),
        (__file__, {}, "Permission denied"),
        (sys.executable, {"cwd": "/no/such/folder"}, "/no/such/folder"),
    ],
)
def test_a_server_that_cannot_start(command, options, words):
    client = Client.stdio(command, **options)
    with pytest.raises(ConnectionFailed, match=words):
        client.connect()
    assert client.status is Status.ERROR


def test_a_server_that_dies_at_start_gives_its_code_and_the_tail_of_its_stderr():
    program = "import sys; print('x' * 9000 + ' the cause', file=sys.stderr); sys.exit(3)"
    with pytest.raises(ConnectionFailed, match=r"(?s)exit code 3.*the cause") as caught:
        Client.stdio(sys.executable, ["-c", program], connect_timeout=None).connect()
    assert (caught.value.exit_code, len(caught.value.stderr_tail)) == (3, 2048)


def test_a_server_that_never_answers(odd):
    client = odd("mute", connect_timeout=0.3)
    with pytest.raises(ConnectionFailed, match=r"did not answer within 0\.3 s"):
        client.connect()


def test_death_mid_call_is_noticed_while_a_grandchild_holds_the_pipes(odd):
    client = odd("grandchild", timeout=None)
    _, grandchild = facts(client)["pids"]
    waiting = client.submit_tool("say", {"lines": []})
    with pytest.raises(ConnectionFailed, match=r"(?s)exit code 7.*last words"):
        client.call_tool("die", {"words": "last words"})
    with pytest.raises(ConnectionFailed):
        waiting.result()
    assert client.status is Status.ERROR
    eventually(lambda: is_gone(grandchild))


def test_a_dead_server_is_started_afresh_and_no_call_is_sent_twice(odd, caplog):
    client = odd()
    for _ in range(3):
        with pytest.raises(ConnectionFailed):
            client.call_tool("die")
    assert "die" not in str(facts(client)["heard"])
    assert caplog.text.count("Connecting again") == 3


def test_restarts_back_off(tmp_path):
    program = "import sys, time; print(time.time(), file=open(sys.argv[1], 'a')); sys.exit(1)"
    starts = tmp_path / "starts"
    client = Client.stdio(sys.executable, ["-c", program, starts], protocol_versions=ERAS[:1])
    for _ in range(5):
        with pytest.raises(ConnectionFailed):
            client.connect()
    *_, before_last, last = map(float, starts.read_text().split())
    assert last - before_last >= 0.5


def test_reconnect_can_be_turned_off(odd):
    client = odd(reconnect=False)
    for _ in range(2):
        with pytest.raises(ConnectionFailed, match="exit code 7"):
            client.call_tool("die" if client.status is not Status.ERROR else "facts")
    client.connect()
    assert client.status is Status.CONNECTED


@pytest.mark.parametrize("version", ERAS)
def test_subscriptions_and_the_log_level_survive_a_restart(connect, version):
    updates, logs = queue.Queue(), queue.Queue()
    client = connect(version=version, on_log=logs.put)
    client.subscribe("note://today", updates.put)
    client.set_log_level("debug")
    with pytest.raises(ConnectionFailed):
        client.call_tool("fail", {"kind": "die"})
    client.call_tool("touch", {"uri": "note://today"})
    client.call_tool("chatter")
    assert updates.get(timeout=PATIENCE) == "note://today"
    assert logs.get(timeout=PATIENCE).level == "debug"


@pytest.mark.parametrize("habits", [[], ["lingering"], ["stubborn"]])
def test_closing_ends_the_whole_process_group(odd, habits):
    client = odd("grandchild", *habits, shutdown_grace=0.2)
    server, grandchild = facts(client)["pids"]
    assert os.getpgid(server) == os.getpgid(grandchild) == server
    client.close()
    assert is_gone(server)
    eventually(lambda: is_gone(grandchild))


def test_a_server_gets_its_end_of_input_before_any_signal(odd, tmp_path):
    with odd(f"farewell={tmp_path / 'farewell'}", shutdown_grace=PATIENCE):
        pass
    assert (tmp_path / "farewell").read_text()


def test_a_dropped_client_closes_its_server():
    class Owner:
        def __init__(self):
            args = [SERVERS / "odd.py", "stubborn"]
            self.client = Client.stdio(sys.executable, args, shutdown_grace=0.1, on_log=self.log)

        def log(self, message): ...

    (pid,) = facts(Owner().client)["pids"]
    gc.collect()
    eventually(lambda: is_gone(pid))


@pytest.mark.parametrize("patched", [False, True])
def test_interpreter_exit_closes_servers(patched):
    program = """
        import sys
        from mcpgreen import Client
        client = Client.stdio(sys.executable, sys.argv[1:], shutdown_grace=0.1)
        print(*client.call_tool("facts").structured_content["pids"])
    """
    done = run_python(program, SERVERS / "odd.py", "stubborn", "grandchild", patched=patched)
    assert done.stderr == ""
    eventually(lambda: all(is_gone(int(pid)) for pid in done.stdout.split()))


def test_a_child_gets_a_small_environment(odd, monkeypatch, tmp_path):
    monkeypatch.setenv("PRIVATE_KEY", "hunter2")
    monkeypatch.setenv("LC_TIME", "C")
    seen = facts(odd(env={"PORT": 80}, cwd=tmp_path))
    assert "PRIVATE_KEY" not in seen["env"]
    assert (seen["env"]["PORT"], seen["env"]["LC_TIME"]) == ("80", "C")
    assert os.path.samefile(seen["cwd"], tmp_path)
    assert {"PATH", "HOME"} <= seen["env"].keys()
    assert facts(odd(inherit_env=True))["env"]["PRIVATE_KEY"] == "hunter2"


def test_no_error_log_or_repr_shows_an_env_value(odd, caplog):
    caplog.set_level(logging.DEBUG, "mcpgreen")
    client = odd(env={"TOKEN": "hunter2"})
    client.submit_tool("say", {"lines": ["banner hunter2"]})
    client.call_tool("shout", {"words": "shouted hunter2", "times": 1})
    eventually(lambda: "shouted ***" in caplog.text and "banner ***" in caplog.text)
    refusal = '{"jsonrpc":"2.0","id":$ID,"error":{"code":1,"message":"bad key hunter2"}}'
    with pytest.raises(RpcError, match=r"bad key \*\*\*"):
        client.call_tool("say", {"lines": [refusal]})
    with pytest.raises(ConnectionFailed, match=r"bad token \*\*\*") as caught:
        client.call_tool("die", {"words": "bad token hunter2"})
    assert "hunter2" not in f"{caught.value!r} {client!r} {client.last_error} {caplog.text}"
