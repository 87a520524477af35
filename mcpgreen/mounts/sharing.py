"""Keeps a gateway that has users from mounting a server that would take them all for one.

A stdio server has one connection, and cannot tell a gateway's callers apart. Whatever it remembers
for one of them, the next can read. So the operator must say that they may share it.
"""

from __future__ import annotations

from mcpgreen.errors import ConfigError


class SharedUpstreams:
    """One server's part in that rule. Each check raises ConfigError before anything changes."""

    def __init__(self) -> None:
        # Whether users may share all that this server mounts, as `--mount-shared` says.
        self.are_allowed = False
        self._has_users = False
        # What was mounted without `shared=True`: clients by name, and Servers.
        self._clients: list[str] = []
        self._inner: list[SharedUpstreams] = []
        self._outer: list[SharedUpstreams] = []

    def expect_users(self) -> None:
        """Note that the server verifies tokens, and so has callers who must be kept apart."""
        _refuse(self.unshared())
        self._has_users = True

    def add_clients(self, names: list[str]) -> None:
        """Note mounted clients that have one connection for all callers."""
        if self.keeps_users_apart():
            _refuse(names)
        self._clients += names

    def add_server(self, inner: SharedUpstreams) -> None:
        """Note a mounted Server, whose own mounts get this server's callers."""
        if self.keeps_users_apart():
            _refuse(inner.unshared())
        self._inner.append(inner)
        inner._outer.append(self)

    def keeps_users_apart(self) -> bool:
        """Whether this server, or one that mounts it, has users who may not share."""
        if self.are_allowed:
            return False
        return self._has_users or any(outer.keeps_users_apart() for outer in self._outer)

    def unshared(self) -> list[str]:
        """Name the servers, here and in mounted Servers, that users may not share."""
        if self.are_allowed:
            return []
        return self._clients + [name for inner in self._inner for name in inner.unshared()]


def _refuse(names: list[str]) -> None:
    if names:
        raise ConfigError(
            f"All of this gateway's users would share one connection to "
            f"{', '.join(map(repr, names))}, so each could read what another leaves there. "
            "If they may, give --mount-shared, or mount(..., shared=True)."
        )
