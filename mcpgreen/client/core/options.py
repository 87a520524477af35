"""A client's options, and the TypedDicts that describe them to editors and type checkers."""

from __future__ import annotations

import logging
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Callable, TypedDict

from mcpgreen._version import __version__
from mcpgreen.client.core.callbacks import Callbacks, OnElicit, OnNotice, Roots
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.questions import (
    LogMessage,
    SampleRequest,
)
from mcpgreen.protocol.revisions import Versions
from mcpgreen.rpc.extension import Extension
from mcpgreen.runtime.diagnostics import LogLimit, server_output_limit
from mcpgreen.runtime.waiting import FOREVER

if TYPE_CHECKING:
    from mcpgreen.net.auth import AuthSource

CONNECT_TIMEOUT = 20.0
IDLE_TIMEOUT = 300.0


class _SharedOptions(TypedDict, total=False):
    timeout: float | None
    max_timeout: float | None
    connect_timeout: float | None
    protocol_versions: Iterable[str] | None
    max_frame_bytes: int
    max_rounds: int
    reconnect: bool
    disabled: bool
    validate_results: bool | None
    client_info: Json | None
    roots: Roots | None
    extensions: Sequence[Extension] | None
    on_elicit: OnElicit | None
    on_elicit_url: OnElicit | None
    on_elicitation_complete: OnNotice | None
    on_sample: Callable[[SampleRequest], Any] | None
    on_log: Callable[[LogMessage], Any] | None
    on_list_changed: OnNotice | None
    on_notification: Callable[[str, Json], Any] | None


class ClientOptions(_SharedOptions, total=False):
    """What every way of making a Client takes."""

    name: str | None


class _HttpOnlyOptions(TypedDict, total=False):
    headers: Mapping[str, Any] | None
    auth: AuthSource
    ca_file: str | os.PathLike[str] | None
    cert_file: str | os.PathLike[str] | None
    key_file: str | os.PathLike[str] | None
    key_password: str | None
    idle_timeout: float | None


class HttpOptions(ClientOptions, _HttpOnlyOptions, total=False):
    """What `Client.http` and `Client.sse` take."""


HTTP_ONLY_OPTIONS = tuple(_HttpOnlyOptions.__annotations__)


class ManagerOptions(_SharedOptions, _HttpOnlyOptions, total=False):
    """What a ClientManager takes. Each option goes to the clients that it applies to."""

    inputs: Mapping[str, Any] | Callable[[str], Any] | None
    approve: Callable[[str, str, Any], Any] | None
    env: Mapping[str, Any] | None
    inherit_env: bool
    cwd: str | os.PathLike[str] | None
    shutdown_grace: float


class Options:
    """A Client's keyword arguments, less its Callbacks. A timeout of None or 0 is no limit."""

    def __init__(
        self,
        callbacks: Callbacks,
        *,
        timeout: float | None = 60.0,
        max_timeout: float | None = None,
        connect_timeout: float | None = CONNECT_TIMEOUT,
        protocol_versions: Iterable[str] | None = None,
        max_frame_bytes: int = 64 << 20,
        max_rounds: int = 16,
        reconnect: bool = True,
        disabled: bool = False,
        validate_results: bool | None = None,
        client_info: Json | None = None,
    ) -> None:
        self.timeout = parse_timeout(timeout)
        self.max_timeout = (
            None if max_timeout is None else parse_timeout(max_timeout, "max_timeout")
        )
        self.connect_timeout = parse_timeout(connect_timeout, "connect_timeout")
        self.versions = Versions(protocol_versions)
        self.max_frame_bytes = max_frame_bytes
        self.max_rounds = max_rounds
        self.reconnect = reconnect
        self.disabled = disabled
        self.validate_results = validate_results
        self.client_info = {"name": "mcpgreen", "version": __version__, **(client_info or {})}
        # Set later, and kept across reconnections.
        self.log_level: str | None = None
        # These bound what is logged of the server's faults, and of its own log messages.
        self.warnings = LogLimit()
        self.log_messages = server_output_limit()
        self.callbacks_ref = weakref.ref(callbacks)

    @property
    def callbacks(self) -> Callbacks:
        """The Client's callbacks, or an empty set of them once the Client has been freed."""
        return self.callbacks_ref() or Callbacks({})

    def warn(self, text: str, *values: object) -> None:
        """Log a warning about the server, within the bound. A log handler may block."""
        self.warnings.log(logging.WARNING, text, *values)


def parse_timeout(value: float | None, option: str = "timeout") -> float:
    """Return a timeout in seconds, with FOREVER for None and 0. Raises ValueError if it is bad."""
    if value is not None and not (isinstance(value, (int, float)) and value >= 0):
        raise ValueError(f"{option} is a number of seconds, or None; got {value!r}.")
    return value or FOREVER
