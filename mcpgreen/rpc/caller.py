"""The Caller: who is at the other end of a route, as far as the transport knows."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple


class Account(NamedTuple):
    """Who is behind a principal. All of one user's tokens have the same account."""

    # As `identity_of` writes it.
    identity: str
    # For people to read. Empty if it would show a secret.
    name: str


class Caller:
    """The sender of an HTTP request, or whom the operator or a test has named in its place."""

    # What `verify_token` returned. Read it through `principal_for`.
    principal: Any = None
    # Sessions and tasks go by this, so a token with few rights cannot reach what its user began
    # with another. It is empty without a token.
    identity = ""
    # Rate limits and the access log go by this.
    account: Account | None = None
    headers: Mapping[str, str] = MappingProxyType({})
    address: str | None = None
    is_remote = True
    is_http = False
    # Whether the WSGI server has other processes, one of which may get the caller's next request.
    is_multiprocess = False
    # Whether its token has shown a scope that the operator has chosen for this endpoint.
    has_required_scopes = False

    def principal_for(self, request: object) -> Any:
        """Return who is calling. A subclass may look that up afresh, once for each `request`."""
        return self.principal

    def is_principal(self, principal: Any) -> bool:
        """Whether this caller is that principal."""
        raise NotImplementedError

    def headers_without_credentials(self) -> Mapping[str, str]:
        """Return the headers, less those that prove who is calling."""
        return self.headers
