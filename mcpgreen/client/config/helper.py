"""Runs an entry's `headersHelper`: a shell command that prints HTTP headers as JSON."""

from __future__ import annotations

import os
import subprocess

from mcpgreen.errors import ConfigError
from mcpgreen.net.auth import Auth, AuthSource
from mcpgreen.net.target import HeaderToken, headers_of
from mcpgreen.protocol.codec import decode_object
from mcpgreen.protocol.headers import HEADER_NAME, HEADER_VALUE
from mcpgreen.rpc.process import ProcessGroup, close_all, open_pipes
from mcpgreen.runtime import native
from mcpgreen.runtime.reactor import choose_reactor
from mcpgreen.runtime.waiting import Outcome

_SECONDS = 10
_MAX_OUTPUT_BYTES = 65_536


class HeadersHelper:
    """Gets headers from a shell command. As a client's `auth`, it runs first and after a 401.

    The headers are added to any token from `auth`. If the command fails, so does the request.
    """

    def __init__(self, command: str, cwd: str | None, server: str, url: str, auth: AuthSource):
        self._command = command
        self._cwd = cwd
        self._server = server
        self._env = {"CLAUDE_CODE_MCP_SERVER_NAME": server, "CLAUDE_CODE_MCP_SERVER_URL": url}
        # A sign-in, such as OAuth(), is not used for an entry that has a helper.
        self._auth = None if isinstance(auth, Auth) else auth

    def __call__(self) -> HeaderToken:
        token = self._auth() if callable(self._auth) else self._auth
        # A token that was read from a file often ends in a newline.
        headers = dict(headers_of(token.strip() if type(token) is str else token))
        # A child is watched from the reactor's own hub.
        output: Outcome[bytes] = Outcome()
        choose_reactor().spawn(lambda: output.capture(self._run))
        try:
            headers.update(_headers_in(output.get()))
        except (ConfigError, OSError, ValueError) as error:
            raise ConfigError(
                f"The headersHelper of server {self._server!r} failed: {error}."
            ) from None
        return HeaderToken(headers)

    def _run(self) -> bytes:
        """Run the command, end whatever it leaves running, and return what it printed."""
        [(ours, theirs)] = open_pipes(1)
        try:
            group = ProcessGroup(
                ["/bin/sh", "-c", self._command],
                stdin=subprocess.DEVNULL,
                stdout=theirs,
                # A failing script may print the secret that it was fetching.
                stderr=subprocess.DEVNULL,
                env={**os.environ, **self._env},
                cwd=self._cwd,
            )
            has_exited = group.wait(_SECONDS)
            group.end(0)
            if not has_exited:
                raise ConfigError(f"it did not finish in {_SECONDS} s")
            if group.exit_code:
                raise ConfigError(f"it exited with code {group.exit_code}")
            return os.read(ours, _MAX_OUTPUT_BYTES) if native.readable(ours) else b""
        finally:
            close_all([ours, theirs])


def _headers_in(output: bytes) -> dict[str, str]:
    """Parse the command's output, or raise ConfigError without quoting it."""
    headers = decode_object(output)
    if headers is None or not all(
        HEADER_NAME.fullmatch(name) and isinstance(value, str) and HEADER_VALUE.fullmatch(value)
        for name, value in headers.items()
    ):
        raise ConfigError("it did not print a JSON object of header names and values")
    return headers
