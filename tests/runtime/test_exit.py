"""The private hub's thread is out of its event loop as the interpreter ends, and still usable."""

import sys

from tests.support import run, run_python, write

PROGRAM = """
import atexit, sys, threading

@atexit.register
def last():
    (hub,) = [each for each in threading.enumerate() if each.name == "mcpgreen-hub"]
    print(sys._current_frames()[hub.ident].f_code.co_name)
    print(call())

from mcpgreen import Client, Server
from mcpgreen.runtime import reactor

# Long enough to be seen on a busy machine.
reactor._EXIT_PAUSE_SECONDS = 3

server = Server("late")
server.tool(lambda: "pong", name="probe")

def call():
    with Client.in_process(server) as client:
        return client.call_tool("probe").text

call()
"""


def test_the_hub_is_paused_at_exit_and_a_later_exit_function_can_still_call(tmp_path):
    done = run(sys.executable, write(tmp_path / "late.py", PROGRAM))
    assert (done.returncode, done.stdout.split()) == (0, ["pause", "pong"]), done.stderr


def test_a_patched_program_that_has_captured_output_exits_with_0():
    program = """
        import mcpgreen
        server = mcpgreen.Server("printer")
        server.tool(lambda: print("hello"), name="greet", capture_output=True)
        with mcpgreen.Client.in_process(server) as client:
            print(client.call_tool("greet").text.strip())
    """
    assert run_python(program, patched=True).stdout == "hello\n"
