"""With `capture_output`, each call gets what it printed and nothing else."""

import io
import sys
import threading
from contextlib import redirect_stderr, redirect_stdout

import pytest

from tests.support.wire import text

TOOLS = """
    import logging, sys, threading, time

    def chatter(name: str):
        for line in range(3):
            print(name, line)
            time.sleep(0.01)

    def variously():
        print("out")
        print("err", file=sys.stderr)
        sys.stdout.flush()
        sys.stdout.buffer.write(b"bytes\\n")
        sys.stdout.flush()
        thread = threading.Thread(target=print, args=["thread"])
        thread.start()
        thread.join()
        return "result"

    def fail():
        print("so far")
        raise ToolError("no further")

    def flood():
        print("x" * 3_000_000)

    def log():
        logging.basicConfig()
        logging.error("for the operator")
        return "logged"

    for fn in (chatter, variously, fail, flood, log):
        server.tool(fn, capture_output=True, **OPTIONS)
    server.tool(chatter, name="uncaptured", **OPTIONS)
"""
WAYS = {
    "greenlet": ({}, []),
    "thread": ({"thread": True}, []),
    "no-patch": ({}, ["--no-patch"]),
    "process": ({"process": True}, []),
}


def texts(reply):
    return [block["text"] for block in reply["result"]["content"]]


@pytest.mark.parametrize("way", WAYS)
def test_what_a_call_prints(serve, way):
    options, flags = WAYS[way]
    wire = serve(TOOLS.replace("OPTIONS", repr(options)), *flags)

    wire.start("uncaptured", name="stray")
    calls = {name: wire.start("chatter", name=name) for name in "abcdef"}
    for name, id in calls.items():
        assert texts(wire.reply(id)) == [f"{name} 0\n{name} 1\n{name} 2\n"]
    wire.wait_for_stderr("stray 2")
    assert "a 0" not in wire.stderr

    assert texts(wire.call("variously")) == ["out\nerr\nbytes\nthread\n", "result"]
    assert texts(wire.call("fail")) == ["so far\n", "no further"]
    assert texts(wire.call("log")) == ["logged"]
    assert "for the operator" in wire.stderr
    assert text(wire.call("flood")).startswith("x" * 2**20 + "\n[1,951,425 more bytes")


def test_inside_a_call_a_redirection_acts_as_in_plain_python(server, connect):
    class Tee:
        def __init__(self, *streams):
            self.streams = streams

        def write(self, data):
            for stream in self.streams:
                stream.write(data)

    @server.tool(capture_output=True)
    def report():
        outer, inner, saved = io.StringIO(), io.StringIO(), sys.stdout
        with redirect_stdout(outer), redirect_stderr(sys.stdout):
            print("error", file=sys.stderr)
            print("past it", file=saved)
            with redirect_stdout(Tee(sys.stdout, inner)):
                thread = threading.Thread(target=print, args=["both"])
                thread.start()
                thread.join()
            with redirect_stdout(None):
                print("nowhere")
        print("afterwards")
        return f"{outer.getvalue()}|{inner.getvalue()}"

    blocks = connect(server).call_tool("report").content
    assert [block.text for block in blocks] == ["past it\nafterwards\n", "error\nboth\n|both\n"]
    with redirect_stdout(io.StringIO()) as outside:
        assert sys.stdout is outside
