"""Checks Host and Origin, so that a web page cannot reach the server by DNS rebinding."""

from __future__ import annotations

from collections.abc import Iterable

from mcpgreen.errors import ConfigError
from mcpgreen.protocol.addresses import is_loopback
from mcpgreen.protocol.messages import as_list
from mcpgreen.server.http.wsgi import Environ, HttpError

_GIVE_A_VERIFIER = (
    "and no token is verified. Give verify_token (--verify-token, --jwt-issuer or --django-auth), "
    "or allow_unauthenticated=True (--allow-unauthenticated) to let in anyone who can reach it."
)


class OriginPolicy:
    """The `allowed_hosts` and `allowed_origins` of an application.

    Loopback names are always good hosts, and good origins for a request made to one.
    """

    def __init__(self, hosts: Iterable[str] | None, origins: Iterable[str] | None) -> None:
        self._hosts = _normalize(hosts)
        self._origins = _normalize(origins)

    def require_local(self) -> None:
        """Raise ConfigError if an allowed host or origin lets in callers from other machines."""
        for host in sorted(self._hosts):
            name = _without_port(host.removesuffix(":*"))
            if not (is_loopback(name) or name.endswith(".localhost")):
                raise ConfigError(f"The allowed host {name} is beyond loopback, {_GIVE_A_VERIFIER}")
        if "*" in self._origins:
            raise ConfigError(f"The allowed origin * lets any web page call, {_GIVE_A_VERIFIER}")

    def check(self, environ: Environ) -> None:
        """Raise HttpError for a host or an origin that is not allowed."""
        host = environ.get("HTTP_HOST", "").lower()
        name = _without_port(host)
        if not (is_loopback(name) or self._lists_host(host, name)):
            raise HttpError(403, "This Host is not among the server's allowed_hosts.")
        origin = environ.get("HTTP_ORIGIN")
        if origin is None or self.lists_origin(origin):
            return
        authority = origin.lower().partition("://")[2]
        is_local = is_loopback(name) and is_loopback(_without_port(authority))
        # With any host allowed, a rebound name would be its own origin.
        is_same_origin = authority == host and "*" not in self._hosts
        if not (is_local or is_same_origin):
            raise HttpError(403, "This Origin is not among the server's allowed_origins.")

    def lists_origin(self, origin: str) -> bool:
        """Whether `origin` is among the allowed ones, whose pages may read our responses."""
        origin = origin.lower()
        return not self._origins.isdisjoint({"*", origin, f"{_without_port(origin)}:*"})

    def _lists_host(self, host: str, name: str) -> bool:
        if not self._hosts.isdisjoint({"*", host, name, f"{name}:*"}):
            return True
        return any(each.startswith("*.") and name.endswith(each[1:]) for each in self._hosts)


def _normalize(patterns: Iterable[str] | None) -> set[str]:
    return {pattern.lower().rstrip("/") for pattern in as_list(patterns or ())}


def _without_port(authority: str) -> str:
    name, colon, port = authority.rpartition(":")
    return name if colon and port.isdecimal() else authority
