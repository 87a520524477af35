"""Checks Host and Origin, so that a web page cannot reach the server by DNS rebinding."""

from __future__ import annotations

from collections.abc import Iterable

from mcpgreen.errors import ConfigError
from mcpgreen.protocol.addresses import is_loopback
from mcpgreen.server.http.environ import Environ
from mcpgreen.server.http.refusal import Refusal


class Guard:
    """Loopback names are always good hosts, and good origins for a request made to one."""

    def __init__(self, hosts: Iterable[str] | None, origins: Iterable[str] | None) -> None:
        self.hosts = _patterns(hosts)
        self._origins = _patterns(origins)

    def require_local(self) -> None:
        """Raise ConfigError if a name or an origin that lets strangers in is allowed."""
        names = (_without_port(host.removesuffix(":*")) for host in sorted(self.hosts))
        public = [name for name in names if not (is_loopback(name) or name.endswith(".localhost"))]
        if public:
            fault = f"The allowed host {public[0]} is beyond loopback"
        elif "*" in self._origins:
            fault = "The allowed origin * lets any web page call"
        else:
            return
        raise ConfigError(
            f"{fault}, and no token is verified. Give verify_token (--verify-token, --jwt-issuer "
            "or --django-auth), or allow_unauthenticated=True (--allow-unauthenticated) to let in "
            "anyone who can reach it."
        )

    def check(self, environ: Environ) -> None:
        """Raise Refusal for a host or an origin that is not allowed."""
        host = environ.get("HTTP_HOST", "").lower()
        name = _without_port(host)
        if not (is_loopback(name) or _fits(self.hosts, host, name)):
            raise Refusal(403, "This Host is not among the server's allowed_hosts.")
        origin = environ.get("HTTP_ORIGIN")
        if origin is None or self.shares_with(origin):
            return
        authority = origin.lower().partition("://")[2]
        is_local = is_loopback(name) and is_loopback(_without_port(authority))
        # With any host allowed, a rebound name would be its own origin.
        is_own = authority == host and "*" not in self.hosts
        if not (is_local or is_own):
            raise Refusal(403, "This Origin is not among the server's allowed_origins.")

    def shares_with(self, origin: str) -> bool:
        """Whether pages from `origin` may read our responses."""
        origin = origin.lower()
        return not self._origins.isdisjoint({"*", origin, f"{_without_port(origin)}:*"})


def _patterns(given: Iterable[str] | None) -> set[str]:
    return {
        item.lower().rstrip("/") for item in ([given] if isinstance(given, str) else given or ())
    }


def _without_port(authority: str) -> str:
    name, colon, port = authority.rpartition(":")
    return name if colon and port.isdecimal() else authority


def _fits(patterns: set[str], host: str, name: str) -> bool:
    if not patterns.isdisjoint({"*", host, name, f"{name}:*"}):
        return True
    return any(pattern.startswith("*.") and name.endswith(pattern[1:]) for pattern in patterns)
