"""A signal handler may close a client, wherever the signal lands."""

import pytest

from tests.support import KITCHEN, ROOT, SERVERS, run_python
from tests.support.web import Site

BOTH = pytest.mark.parametrize("patched", [False, True], ids=["unpatched", "patched"])


@BOTH
@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("kind", "how"),
    [("stdio", "close_all"), ("http", "close"), ("in_process", "close"), ("custom", "close")],
)
def test_a_signal_handler_closes_the_client(stack, kind, how, patched):
    url = stack.enter_context(Site.serve(KITCHEN)).url if kind == "http" else ""
    program = (SERVERS / "interrupted.py").read_text()
    done = run_python(program, kind, how, url, patched=patched, cwd=ROOT, timeout=280)
    assert done.stderr == ""
    assert int(done.stdout) > 50


@BOTH
def test_a_tool_can_close_the_in_process_client_that_called_it(patched):
    program = """
        from mcpgreen import Client, ConnectionFailed, Server
        from tests.support import eventually
        server, returned = Server("inner"), []
        client = Client.in_process(server)
        server.tool(lambda: returned.append(client.close()), name="leave")
        try:
            client.call_tool("leave")
        except ConnectionFailed:
            print(eventually(lambda: returned))
    """
    assert run_python(program, patched=patched, cwd=ROOT).stdout == "[None]\n"


@BOTH
def test_a_timeout_that_a_signal_handler_raises_in_a_write_leaves_the_connection(patched):
    program = """
        import signal
        from mcpgreen import Client

        def on_alarm(number, frame):
            global interruptions
            if frame.f_code.co_name == "_flush" and is_sending:
                signal.setitimer(signal.ITIMER_REAL, 0)
                interruptions += 1
                raise TimeoutError

        signal.signal(signal.SIGALRM, on_alarm)
        interruptions, long = 0, "x" * 300_000
        with Client.stdio(*KITCHEN, reconnect=False) as client:
            client.call_tool("echo", {"value": ""})
            while interruptions < 20:
                try:
                    signal.setitimer(signal.ITIMER_REAL, 5e-5, 5e-5)
                    is_sending = True
                    pending = client.submit_tool("echo", {"value": long})
                except TimeoutError:
                    pending = None
                is_sending = False
                signal.setitimer(signal.ITIMER_REAL, 0)
                assert pending is None or pending.result().text == long
                assert client.call_tool("echo", {"value": "on"}).text == "on"
    """
    assert run_python(program, patched=patched).stderr == ""
