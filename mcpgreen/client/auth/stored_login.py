"""Uses the tokens that `mcpgreen login` has stored, and never begins a sign-in.

Every command imports this, so it imports the rest of the folder only when it needs a token.
"""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING

from mcpgreen.errors import ConfigError
from mcpgreen.net.auth import Auth, Challenge, Renewal

if TYPE_CHECKING:
    from mcpgreen.client.auth.oauth import OAuth

SECRET_VARIABLE = "MCPGREEN_CLIENT_SECRET"


class StoredLogin(Auth):
    """The `auth` of the commands. A request that has its own Authorization header keeps it."""

    @cached_property
    def oauth(self) -> OAuth:
        """The OAuth that does the work, on the default file of tokens."""
        from mcpgreen.client.auth.oauth import OAuth

        oauth = OAuth()
        oauth.credentials.secret = os.environ.get(SECRET_VARIABLE)
        return oauth

    def servers(self) -> list[str]:
        """Return the store's key of each server that a person has signed in to."""
        # The key of a program's grant has spaces in it.
        return [key for key in self.oauth.store.read()["grants"] if " " not in key]

    def is_due(self, token: str | None) -> bool:
        # "" stands for a server that nobody has signed in to.
        return token is None or (bool(token) and self.oauth.is_due(token))

    def should_renew(self, challenge: Challenge, token: str | None, renewals: int) -> bool:
        return self.oauth.should_renew(challenge, token, renewals)

    def is_same_user(self, old: str | None, new: str | None) -> bool:
        return self.oauth.is_same_user(old, new)

    def renew(self, renewal: Renewal) -> str:
        from mcpgreen.client.auth.discovery import store_key

        has_own_header = "authorization" in map(str.lower, renewal.target.headers)
        try:
            if has_own_header or store_key(renewal.target.url) not in self.servers():
                return ""
        except ConfigError:
            # A server that needs no token must not need the file either.
            if renewal.challenge is None:
                return ""
            raise
        return self.oauth.renew(renewal._replace(may_prompt=False))
