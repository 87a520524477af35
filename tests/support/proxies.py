"""What stands between a client and its server: HAProxy, and small relays on loopback."""

import contextlib
import select
import socket
import socketserver
import subprocess
import tempfile
import threading
from pathlib import Path

from tests.support import program

_DEFAULTS = """
global
    maxconn 400
    nbthread 1
defaults
    mode http
    timeout connect 5s
    timeout client 120s
    timeout server 120s
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def haproxy(*lines, bind=""):
    """Run HAProxy with one `listen` section, and give its port."""
    server = program("haproxy")
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as tmp:
        section = ["listen front", f"bind fd@{listener.fileno()} {bind}", *lines]
        (config := Path(tmp, "haproxy.cfg")).write_text(_DEFAULTS + "\n    ".join(section) + "\n")
        command = [server, "-db", "-q", "-f", config]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield listener.getsockname()[1]
            finally:
                process.kill()


def round_robin(ports, *lines, check=""):
    """Give each request to the next server, whichever connection it came on."""
    servers = [f"server s{n} 127.0.0.1:{port} {check}" for n, port in enumerate(ports)]
    return haproxy("balance roundrobin", "option http-server-close", *lines, *servers)


def sticky_balancer(ports, *lines, check=""):
    """Share requests out in turn, but keep each client that returns the cookie on one server."""
    servers = [f"server s{n} 127.0.0.1:{port} cookie s{n} {check}" for n, port in enumerate(ports)]
    return haproxy("balance roundrobin", "cookie ROUTE insert indirect", *lines, *servers)


def read_connect(connection):
    """Take an HTTP CONNECT, and return its port."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += connection.recv(1) or b"\r\n\r\n"
    connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    return int(head.split()[1].rpartition(b":")[2])


def read_socks5(connection):
    """Take a SOCKS 5 request for an IPv4 address, and return its port."""
    connection.recv(257)
    connection.sendall(b"\x05\x00")
    request = connection.recv(10)
    connection.sendall(b"\x05\x00" + request[2:])
    return int.from_bytes(request[-2:], "big")


@contextlib.contextmanager
def relay(choose_port):
    """Pass each connection to the loopback port that `choose_port(connection)` gives.

    After `freeze()`, the connections made so far stay open and carry nothing. `answers` has the
    bytes that came back on each.
    """

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            port = choose_port(self.request)
            number = len(server.ports)
            server.ports.append(port)
            server.answers.append(answer := bytearray())
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                other = {self.request: far, far: self.request}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(65_536):
                    if source is far:
                        answer += data
                    if number >= server.frozen:
                        other[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.block_on_close = True, False
        server.port, server.ports, server.frozen = server.server_address[1], [], 0
        server.answers = []
        server.freeze = lambda: setattr(server, "frozen", len(server.ports))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
