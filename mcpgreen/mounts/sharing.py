"""Keeps a gateway that has users from mounting a server that would take them all for one.

A stdio server has one connection, and cannot tell a gateway's callers apart. Whatever it remembers
for one of them, the next can read. So the operator must say that they may share it.
"""

from __future__ import annotations

from mcpgreen.errors import ConfigError


class SharedUpstreams:
    """One server's part in that rule. Each method raises ConfigError if it would be broken."""

    def __init__(self) -> None:
        # Whether users may share all that this server mounts, as `--mount-shared` says.
        self.are_allowed = False
        self._has_users = False
        # The upstreams that users may not share, those of mounted Servers included.
        self.unshared: list[str] = []
        # The servers that have mounted this one without `shared=True`.
        self.gateways: list[SharedUpstreams] = []

    def expect_users(self) -> None:
        """Note that the server verifies tokens, and so has callers who must be kept apart."""
        self._refuse(self.unshared)
        self._has_users = True

    def add_clients(self, names: list[str]) -> None:
        """Note mounted clients that have one connection for all callers."""
        if self._has_users:
            self._refuse(names)
        for gateway in self.gateways:
            gateway.add_clients(names)
        self.unshared += names

    def add_server(self, inner: SharedUpstreams) -> None:
        """Note a mounted Server, whose own mounts get this server's callers."""
        self.add_clients(inner.unshared)
        inner.gateways.append(self)

    def _refuse(self, names: list[str]) -> None:
        if names and not self.are_allowed:
            raise ConfigError(
                f"All of this gateway's users would share one connection to "
                f"{', '.join(map(repr, names))}, so each could read what another leaves there. "
                "If they may, give --mount-shared, or mount(..., shared=True)."
            )
