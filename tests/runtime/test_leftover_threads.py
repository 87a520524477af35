"""A thread that is left behind neither keeps a program from ending, nor crashes its exit."""

import sys

from tests.support import run_python

PROGRAM = """
import threading
from mcpgreen import Server, Settings

server = Server("poller", settings=Settings(drain_timeout=0.2))

@server.tool
def start():
    threading.Thread(target=threading.Event().wait).start()

server.run()
"""


def test_a_program_that_calls_run_ends_with_its_input(spawn):
    wire = spawn(sys.executable, "-c", PROGRAM).open()
    assert "result" in wire.call("start")
    wire.finish()
    wire.wait_for_stderr("that tools/call start started")


def test_the_exit_waits_for_a_new_thread_to_begin():
    source = """
        import sys
        from mcpgreen.runtime import internals, native

        # So the new thread runs only if this one waits for it.
        sys.setswitchinterval(60)
        begun = []
        native.start_thread(lambda: begun.append("yes"), "last")
        internals.run_exit_functions()
        print(begun)
    """
    assert run_python(source, patched=True).stdout == "['yes']\n"
