"""Gets a person to the sign-in page, and learns where their browser was sent back to."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from time import monotonic
from typing import Any, Callable
from urllib.parse import parse_qs, urlsplit

from mcpgreen.protocol.text import replace_control_chars
from mcpgreen.runtime import native
from mcpgreen.runtime.background import on_new_thread
from mcpgreen.runtime.scope import wait_safely
from mcpgreen.runtime.waiting import Outcome

_POLL_SECONDS = 0.05
# A browser may open a connection that it does not use.
_IDLE_SECONDS = 1.0
_PAGE = b"Go back to the program that opened this page. It will say how the sign-in went.\n"


def query_of(url: str) -> dict[str, list[str]]:
    """Return the query of a URL, or of a path, as a browser came back with it."""
    return parse_qs(url.strip().partition("#")[0].partition("?")[2], keep_blank_values=True)


class RedirectListener:
    """Listens on loopback, at `uri`, for the browser to come back from the sign-in page.

    Port 0 is any free one, which the attribute `uri` then holds. Raises OSError if it cannot
    listen. Only a request with the attribute `state` in its query is taken.
    """

    def __init__(self, uri: str) -> None:
        parts = urlsplit(uri)
        self.state = ""
        self._arrived: Outcome[str] = Outcome()
        self._is_closed = False
        host = "127.0.0.1" if parts.hostname == "localhost" else str(parts.hostname)
        port: Outcome[int] = Outcome()
        # On a thread, since `on_authorize` may block this one until the redirect is answered.
        self._serving = on_new_thread(
            lambda: self._serve(host, 80 if parts.port is None else parts.port, port)
        )
        self._serving.ready.when_set(lambda: port.settle(None, self._serving.error))
        netloc = f"{parts.netloc.removesuffix(':0')}:{port.get()}"
        self.uri = parts._replace(netloc=netloc).geturl() if parts.port == 0 else uri

    def close(self) -> None:
        """Stop listening, once a page that is being sent has gone."""
        self._is_closed = True
        self._serving.ready.wait(2 * _IDLE_SECONDS)

    def wait(self, seconds: float, reads_input: bool, is_wanted: Callable[[], bool]) -> str | None:
        """Return where the browser came back to. None after `seconds`, or once not `is_wanted()`.

        With `reads_input`, the address may be pasted into the terminal instead.
        """
        deadline = monotonic() + seconds
        typed = b""
        while not wait_safely(self._arrived.ready, _POLL_SECONDS):
            if monotonic() > deadline or not is_wanted():
                return None
            if reads_input and native.readable(0):
                data = os.read(0, 4096)
                reads_input = bool(data)
                lines, _, typed = (typed[-65_536:] + data).rpartition(b"\n")
                for pasted in filter(str.strip, lines.decode(errors="replace").splitlines()):
                    if self._is_callback(pasted):
                        return pasted
                    _say("That is not it. Paste the whole address of the page that you ended on.")
        return self._arrived.get()

    def _is_callback(self, url: str) -> bool:
        return bool(self.state) and self.state in query_of(url).get("state", ())

    def _serve(self, host: str, port: int, bound: Outcome[int]) -> None:
        """Answer the browser until closed. `bound` is given the port, once it is listening."""
        is_callback, arrived = self._is_callback, self._arrived

        class Handler(BaseHTTPRequestHandler):
            timeout = _IDLE_SECONDS

            def do_GET(self) -> None:
                if not is_callback(self.path):
                    self.send_error(404)
                    return
                arrived.settle(self.path)
                self.send_response(200)
                self.send_header("Content-Type", "text/plain")
                self.send_header("Cache-Control", "no-store")
                self.end_headers()
                self.wfile.write(_PAGE)

            def log_message(self, *arguments: Any) -> None:
                """Log nothing, because the path holds the authorization code."""

        class CallbackServer(TCPServer):
            address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
            allow_reuse_address = True
            timeout = _POLL_SECONDS

            def handle_error(self, *arguments: Any) -> None:
                """Print nothing when a browser hangs up."""

        with CallbackServer((host, port), Handler) as server:
            bound.settle(server.server_address[1])
            while not self._is_closed:
                server.handle_request()


def open_sign_in_page(url: str, server: str, opens_browser: bool) -> None:
    """Print the sign-in page's address, and open it if this machine has a screen."""
    has_screen = sys.platform == "darwin" or os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")
    if opens_browser and (os.getenv("BROWSER") or (has_screen and "SSH_TTY" not in os.environ)):
        import webbrowser

        # It may wait until the browser exits.
        on_new_thread(lambda: webbrowser.open(url))
    _say(
        f"To sign in to {server}, open this page:\n\n    {url}\n\n"
        "If your browser is on another machine, its last page will fail to load. "
        "Paste that page's address here."
    )


def _say(text: str) -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):
        print(replace_control_chars(text), file=sys.stderr, flush=True)
