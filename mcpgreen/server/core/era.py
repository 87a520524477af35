"""Decides which era a request belongs to, and what it tells us of its client.

In the handshake era a client sends `initialize` once, and the session remembers what it said.
In the stateless era each request says it again, in `_meta`. Either way a handler gets a `Peer`.
"""

from __future__ import annotations

from typing import Any

from mcpgreen.errors import INVALID_PARAMS, UNSUPPORTED_VERSION, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import (
    LOG_LEVELS,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    META_LOG_LEVEL,
    META_VERSION,
    as_object,
    as_text,
    object_at,
    parameter,
    severity,
)
from mcpgreen.protocol.revisions import Revision, Versions


def is_stateless(
    versions: Versions, method: Any, params: Json, has_session: bool, header: str | None = None
) -> bool:
    """Whether a request is of the stateless era. `header` is the version in its HTTP headers."""
    meta = params.get("_meta")
    names_version = type(meta) is dict and META_VERSION in meta
    if not versions.stateless or (method == "initialize" and not names_version):
        return False
    if not versions.handshake or method == "server/discover" or header in versions.stateless:
        return True
    if not (names_version and has_session):
        return names_version
    # Some clients repeat their session's own version in `_meta`.
    return as_text(params["_meta"][META_VERSION]) not in versions.handshake


class Peer:
    """What is known of a client. `log_level` is the lowest that it wants, or None for no logs."""

    __slots__ = ("capabilities", "info", "log_level", "revision")

    def __init__(self, revision: Revision, capabilities: Json, info: Any, log_level: str | None):
        self.revision = revision
        self.capabilities = capabilities
        self.info = info
        self.log_level = log_level

    @classmethod
    def from_initialize(cls, params: Json, versions: Versions, log_level: str) -> Peer:
        """Read `initialize`. The revision is the client's if we speak it, or else our latest."""
        spoken = versions.handshake
        if not spoken:
            raise _unsupported(as_text(params.get("protocolVersion"))[:40], versions)
        latest = next(iter(spoken.values()))
        revision = spoken.get(parameter(params, "protocolVersion", str), latest)
        return cls(revision, object_at(params, "capabilities"), params.get("clientInfo"), log_level)

    @classmethod
    def from_meta(cls, meta: Json, versions: Versions) -> Peer:
        """Read a stateless request's `_meta`, or raise RpcError."""
        version = meta.get(META_VERSION)
        if type(version) is not str:
            raise _lacks(META_VERSION)
        revision = versions.stateless.get(version)
        if revision is None:
            raise _unsupported(version, versions)
        capabilities = as_object(meta.get(META_CAPABILITIES))
        if capabilities is None:
            raise _lacks(META_CAPABILITIES)
        peer = cls(revision, capabilities, meta.get(META_CLIENT_INFO), None)
        level = meta.get(META_LOG_LEVEL)
        if level is not None:
            peer.set_log_level(level)
        return peer

    def set_log_level(self, level: Any) -> None:
        """Take a level that the client sent, or raise RpcError."""
        try:
            severity(level)
        except ValueError as error:
            raise RpcError(INVALID_PARAMS, str(error)) from None
        self.log_level = level

    def wants_log(self, level: str) -> bool:
        """Whether to send it an entry of this level. Raises ValueError for an unknown one."""
        rank = severity(level)
        return self.log_level is not None and rank >= LOG_LEVELS[self.log_level]


def _unsupported(requested: str, versions: Versions) -> RpcError:
    return RpcError(
        UNSUPPORTED_VERSION,
        f"Unsupported protocol version. This server speaks {', '.join(versions.all)}.",
        {"supported": list(versions.all), "requested": requested},
    )


def _lacks(key: str) -> RpcError:
    return RpcError(INVALID_PARAMS, f"Invalid params: _meta needs {key}.")
