"""A program whose signal handler closes its client. Arguments: a transport, how to close, a URL.

The signal is first raised at each line of FOLDERS that the main thread runs while
it connects, calls and closes. Then it comes from a timer, which also finds the program waiting.
"""

import contextlib
import faulthandler
import os
import queue
import random
import signal
import sys

import gevent.queue
import psutil
from gevent import monkey

from mcpgreen import Client, ClientManager, ConnectionFailed, Server
from mcpgreen.client.transports import connection, custom, http as base, streamable
from tests.support import HANDSHAKE, PATIENCE, SERVERS, eventually, size

kind, how, url = sys.argv[1:]
PATCHED = monkey.is_module_patched("socket")
FOLDERS = tuple(
    f"mcpgreen{os.sep}{name}{os.sep}" for name in ("runtime", "client/transports", "net")
)
ODD = ["-S", str(SERVERS / "odd.py")]
# Each try over stdio or HTTP starts a child or a session, so a usual run samples the lines.
STRIDE = size(5, 1) if kind in ("stdio", "http") else 1
if kind != "stdio":
    # A close that needs the work beneath its handler waits one of these out, each time. A child
    # keeps the real allowance, because `on_signal` checks that it has gone by then.
    assert connection._BRIEF_CLOSE_SECONDS and custom._LAST_WRITES_SECONDS
    assert base.CLOSE_SECONDS and streamable.CLOSE_SECONDS
    connection._BRIEF_CLOSE_SECONDS = custom._LAST_WRITES_SECONDS = 0.1
    base.CLOSE_SECONDS = streamable.CLOSE_SECONDS = 0.1
server, running = Server("inner"), []
server.tool(lambda: 1, name="whoami")


@server.lifespan
def lifespan():
    running.append(1)
    yield
    running.pop()


class Echo:
    """Answers every request with what will do for a handshake and for a tool call alike."""

    RESULT = b'{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"content":[],' + (
        b'"serverInfo":{"name":"echo","version":"1"}}'
    )

    def open(self):
        # Before gevent 25.4, the patched one has a lock, which the signal may find held.
        self.frames = gevent.queue.Queue() if PATCHED else queue.SimpleQueue()
        running.append(1)

    def read(self):
        return self.frames.get()

    def write(self, frame):
        if b'"id":' in frame:
            number = frame.split(b'"id":')[1].split(b",")[0]
            self.frames.put(b'{"jsonrpc":"2.0","id":%s,"result":%s}' % (number, self.RESULT))

    def close(self):
        self.frames.put(None)
        running.pop()


def make():
    """Return a client, and the function that closes it."""
    options = {"protocol_versions": [HANDSHAKE]}
    if how == "close_all":
        entry = {"command": sys.executable, "args": ODD} if kind == "stdio" else {"url": url}
        manager = ClientManager({"mcpServers": {"one": entry}}, **options)
        return manager.client("one"), manager.close_all
    client = {
        "stdio": lambda: Client.stdio(sys.executable, ODD, **options),
        "http": lambda: Client.http(url, **options),
        "in_process": lambda: Client.in_process(server, **options),
        "custom": lambda: Client(Echo(), **options),
    }[kind]()
    return client, client.close


def is_clean():
    return not running and not psutil.Process().children()


def is_over():
    return handled and is_clean()


def on_signal(number, frame):
    close()
    handled.append(True)
    if calling and kind == "stdio" and not PATCHED:
        assert is_clean(), f"The child outlived close() at {frame}."


def raise_at_a_new_line(frame, event, argument):
    place = (frame.f_code.co_filename, frame.f_lineno)
    if raised or not any(folder in place[0] for folder in FOLDERS):
        return None
    if event == "line" and (calling, place) not in visited:
        visited.add((calling, place))
        if len(visited) % STRIDE == 0:
            raised.append(place)
            signal.raise_signal(signal.SIGALRM)
    return raise_at_a_new_line


def use(until):
    global calling
    with contextlib.suppress(ConnectionFailed):
        client.connect()
        calling = True
        client.call_tool("whoami")
        while not until():
            client.call_tool("whoami")
    calling = False
    close()


signal.signal(signal.SIGALRM, on_signal)
# Loads what is loaded on first use.
calling, visited, (client, close) = False, set(), make()
use(lambda: True)
while True:
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    handled, raised, (client, close) = [], [], make()
    sys.settrace(raise_at_a_new_line)
    use(lambda: True)
    sys.settrace(None)
    if not raised:
        break
    eventually(is_over)

delays = random.Random(1)
for _ in range(size(15, 40)):
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    handled, (client, close) = [], make()
    client.connect()
    signal.setitimer(signal.ITIMER_REAL, delays.uniform(0.0001, 0.005))
    use(lambda: handled)  # noqa: B023
    eventually(is_over)
faulthandler.cancel_dump_traceback_later()
print(len(visited))
