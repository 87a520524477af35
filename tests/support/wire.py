"""A raw client on real pipes. Every frame that the server writes is checked against the schema."""

import contextlib
import itertools
import json
import queue
import subprocess
import tempfile
import threading

from tests.support import HANDSHAKE, PATIENCE, STATELESS, eventually
from tests.support.schemas import Conversation

EVERYTHING = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}


def stateless_meta(capabilities=EVERYTHING, version=STATELESS):
    return {
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": capabilities,
        "io.modelcontextprotocol/clientInfo": {"name": "wire", "version": "1"},
        "io.modelcontextprotocol/logLevel": "info",
    }


def hello(version=HANDSHAKE, capabilities=EVERYTHING):
    client = {"name": "wire", "version": "1"}
    return {"protocolVersion": version, "capabilities": capabilities, "clientInfo": client}


def text(reply):
    return reply["result"]["content"][0]["text"]


def code(reply):
    return reply["error"]["code"]


class Wire:
    def __init__(self, command, version=HANDSHAKE, reading=True, **options):
        self._stderr = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            **options,
        )
        self.version = version
        self.capabilities = EVERYTHING
        # What arrived while something else was awaited.
        self.others = []
        self._conversation = Conversation(version)
        self._ids = itertools.count(1000)
        self._lines = queue.Queue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        if reading:
            self.start_reading()

    def start_reading(self):
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(None)

    @property
    def stderr(self):
        with open(self._stderr.name, errors="replace") as file:
            return file.read()

    def wait_for_stderr(self, words):
        eventually(lambda: words in self.stderr)

    def open(self, capabilities=EVERYTHING):
        self.capabilities = capabilities
        if self.version == STATELESS:
            self.greeting = self.ask("server/discover")["result"]
        else:
            self.greeting = self.ask("initialize", **hello(self.version, capabilities))["result"]
            self.notify("notifications/initialized")
        return self

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, message):
        for each in message if isinstance(message, list) else [message]:
            self._conversation.note(each)
        self.write(json.dumps(message).encode() + b"\n")

    def message(self, method, /, id=None, **params):
        if self.version == STATELESS:
            params["_meta"] = {**stateless_meta(self.capabilities), **params.get("_meta", {})}
        id = next(self._ids) if id is None else id
        return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}

    def request(self, method, /, **params):
        message = self.message(method, **params)
        self.send(message)
        return message["id"]

    def notify(self, method, **params):
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def read(self):
        line = self._lines.get(timeout=PATIENCE)
        assert line is not None, f"The server's output ended.\n{self.stderr}"
        message = json.loads(line)
        self._conversation.check(message)
        return message

    def take(self, wanted):
        for message in self.others:
            if wanted(message):
                self.others.remove(message)
                return message
        while not wanted(message := self.read()):
            self.others.append(message)
        return message

    def reply(self, id):
        return self.take(lambda message: "method" not in message and message.get("id") == id)

    def incoming(self, method):
        return self.take(lambda message: message.get("method") == method)

    def heard(self, method):
        return [m.get("params") for m in self.others if m.get("method") == method]

    def ask(self, method, /, **params):
        return self.reply(self.request(method, **params))

    def start(self, tool, /, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)

    def begin(self, tool, /, **arguments):
        """Start a tool that logs as it begins, and wait until it has."""
        id = self.start(tool, **arguments)
        self.incoming("notifications/message")
        return id

    def call(self, tool, /, **arguments):
        return self.reply(self.start(tool, **arguments))

    def ping(self):
        assert "result" in self.ask("server/discover" if self.version == STATELESS else "ping")

    def cancel(self, id):
        self.notify("notifications/cancelled", requestId=id)

    def finish(self):
        """End the input, and return every frame not yet taken."""
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0, self.stderr
        self._reader.join(PATIENCE)
        while self._lines.qsize() > 1:
            self.others.append(self.read())
        return self.others

    def kill(self):
        self.process.kill()
        self.process.wait()
        if self._reader.is_alive():
            self._reader.join(1)
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        if not self._reader.is_alive():
            self.process.stdout.close()
        self._stderr.close()


class CheckedPipes:
    """A Transport to a child, which checks what each end writes against the schema."""

    def __init__(self, command, version):
        self.frames_out, self.frames_in = [], []
        self._command, self._version = list(map(str, command)), version

    def open(self):
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def read(self):
        if line := self._process.stdout.readline():
            self.frames_in.append(json.loads(line))
        else:
            self._process.stdout.close()
        return line

    def write(self, frame):
        self.frames_out.append(json.loads(frame))
        self._process.stdin.write(frame + b"\n")
        self._process.stdin.flush()

    def close(self):
        self._process.stdin.close()
        self._process.wait(PATIENCE)

    def check(self):
        for said, heard in ((self.frames_out, self.frames_in), (self.frames_in, self.frames_out)):
            conversation = Conversation(self._version)
            for message in heard:
                conversation.note(message)
            for message in said:
                conversation.check(message)
