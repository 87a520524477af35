"""What every way of signing in shares: when a token is renewed, and how that happens only once.

A *grant* is what a store holds for one server: its tokens, and all that renewing them takes.

    The token is           So
    about to expire        Refresh it. If that is refused, go without, to get a challenge.
    refused, with 401      Discover the issuer, which may have changed. Refresh, or else sign in.
    short of a scope       Sign in again, for the scopes asked so far and those.

Each step first looks whether another thread or process has stored a newer token.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from time import monotonic
from typing import Any

from mcpgreen.client.auth.discovery import Discovered, discover, store_key
from mcpgreen.client.auth.endpoints import DEAD_CLIENT, Credentials, OAuthError
from mcpgreen.client.auth.stores import TokenStore
from mcpgreen.errors import AuthorizationFailed, ConfigError, copy_of
from mcpgreen.net.auth import Auth, Challenge, Renewal
from mcpgreen.net.fetching import Fetcher, is_same_issuer, shown_url, sign_in_error
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import drop_none
from mcpgreen.protocol.text import redacted
from mcpgreen.runtime import native
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.runtime.waiting import FOREVER, Mutex

_EARLY_SECONDS = 30.0
# While the issuer is out of reach and the token still good, how long until the next try.
_RETRY_SECONDS = 5.0
# How long until scopes that were asked for, and not given, are asked for again.
_ASK_AGAIN_SECONDS = 600.0
_MAX_SCOPES = 200
_MAX_SERVERS = 1000


class Token(str):
    """An access token, or "" for none, and what is known of it."""

    renew_at = FOREVER
    signed_in_at: float | None = None
    # Whether it was issued because the server refused the one before.
    follows_refusal = False
    # The `SignIn._epoch` in which it was read from the store.
    epoch = 0

    def __repr__(self) -> str:
        return "<token>"


class _RenewalLock:
    """Lets one caller at a time renew a server's token. Those who waited share its failure."""

    def __init__(self) -> None:
        self.mutex = Mutex(unlocks_in_child=True)
        self.failure: AuthorizationFailed | None = None
        self.failed_at = 0.0


class SignIn(Auth, ABC):
    """An `Auth` that gets its tokens from an issuer, and keeps them in a store.

    A subclass says how to get tokens at first, in `_sign_in`, and the next ones, in `_refresh`.
    """

    runs_in_caller = True

    def __init__(
        self, credentials: Credentials, scopes: Iterable[str], issuer: str | None, store: Any
    ) -> None:
        super().__init__()
        self.credentials = credentials
        self._scopes = scopes.split() if isinstance(scopes, str) else list(scopes)
        self._issuer = issuer or None
        # Whether the credentials come from one issuer, and are for no other.
        self._is_bound_to_issuer = credentials.client_id is not None
        # Whether signing in shows the issuer a secret, a key or an assertion of the user's.
        self._sends_secret = credentials.is_confidential
        self.store = TokenStore(store)
        # Rises when a grant is replaced from outside, so that clients read the store again.
        self._epoch = 0
        self._lock = native.allocate_lock()
        self._renewal_locks: BoundedTable[str, _RenewalLock] = BoundedTable(_MAX_SERVERS)

    def is_due(self, token: str | None) -> bool:
        return (
            not isinstance(token, Token)
            or token.epoch != self._epoch
            or token.renew_at <= time.time()
        )

    def should_renew(self, challenge: Challenge, token: str | None, renewals: int) -> bool:
        if challenge.is_for_scopes:
            return True
        # If the server refuses what has just been issued for it, another will do no better.
        is_hopeless = renewals and isinstance(token, Token) and token.follows_refusal
        return challenge.status == 401 and not is_hopeless

    def is_same_user(self, old: str | None, new: str | None) -> bool:
        return (
            isinstance(old, Token)
            and isinstance(new, Token)
            and old.signed_in_at is not None
            and old.signed_in_at == new.signed_in_at
        )

    def renew(self, renewal: Renewal) -> Token:
        fetcher = Fetcher(renewal.target, renewal.is_wanted)
        key = self._key(store_key(renewal.target.url))
        with self._lock:
            lock = self._renewal_locks.get(key) or _RenewalLock()
            self._renewal_locks.put(key, lock)
        with lock.mutex:
            if lock.failure is not None and lock.failed_at > renewal.asked_at:
                raise copy_of(lock.failure)
            try:
                if renewal.challenge is None:
                    return self._current_token(key, fetcher)
                # A challenge's parameters go into URLs and errors, and may repeat the token.
                status, given = renewal.challenge
                safe = {name: redacted(given[name], [renewal.stale or ""]) for name in given}
                return self._token_after_refusal(key, fetcher, renewal, Challenge(status, safe))
            except AuthorizationFailed as error:
                lock.failure, lock.failed_at = copy_of(error), monotonic()
                raise

    def _key(self, server: str) -> str:
        """Return the store's key for this sign-in's grant, given the key of its server."""
        return server

    def _can_refresh(self, grant: Json) -> bool:
        """Whether `_refresh` can get new tokens for a grant."""
        return True

    @abstractmethod
    def _refresh(self, fetcher: Fetcher, grant: Json) -> None:
        """Put new tokens in `grant`, or take its tokens out if it has ended."""

    @abstractmethod
    def _sign_in(
        self,
        fetcher: Fetcher,
        found: Discovered,
        scopes: list[str],
        old_grant: Json,
        may_prompt: bool,
    ) -> Json:
        """Get, store and return a new grant. Returns {} if that needs a prompt, and may not.

        `old_grant` is a working grant that lacks a scope, or {}.
        """

    def _grant_in(self, document: Json, key: str) -> Json:
        """Return the stored grant, or an empty one if there is none that these settings allow."""
        grant: Json = document["grants"].get(key, {})
        is_ours = self.credentials.client_id in (None, grant.get("client_id"))
        if not (grant and is_ours and self._trusts(grant)):
            return {}
        # Only a person's grant has a redirect_uri, and only that can be had without a secret.
        was_sent_a_secret = "secret_check" in grant or "redirect_uri" not in grant
        if self._is_bound_to_issuer and (was_sent_a_secret or not self._sends_secret):
            self._issuer = grant["issuer"]
        return grant

    def _trusts(self, grant: Json) -> bool:
        """Whether a grant is from our issuer, if we have one yet."""
        return self._issuer is None or is_same_issuer(grant["issuer"], self._issuer)

    def _renew_at(self, grant: Json) -> float:
        """Return the time at which to refresh a grant's token: a little before it expires."""
        if "expires_at" not in grant or not self._can_refresh(grant):
            return FOREVER
        expires_at: float = grant["expires_at"]
        lifetime: float = expires_at - grant.get("issued_at", 0)
        return expires_at - min(_EARLY_SECONDS, max(lifetime, 0) / 4)

    def _token_of(self, grant: Json, follows_refusal: bool = False) -> Token:
        token = Token(grant.get("access_token", ""))
        token.epoch, token.follows_refusal = self._epoch, follows_refusal
        if token:
            token.renew_at, token.signed_in_at = self._renew_at(grant), grant["signed_in_at"]
        return token

    def _current_token(self, key: str, fetcher: Fetcher) -> Token:
        """Return the stored token, refreshed if it is about to expire."""
        grant = self._grant_in(self.store.read(), key)
        try:
            if self._renew_at(grant) <= time.time():
                with self.store.editing() as document:
                    grant = self._grant_in(document, key)
                    if self._renew_at(grant) <= time.time():
                        self._refresh(fetcher, grant)
        except (AuthorizationFailed, ConfigError) as error:
            if grant.get("expires_at", 0) <= time.time():
                if isinstance(error, OAuthError):
                    # The issuer may have moved, which discovery will show.
                    return self._token_of({})
                raise
            # The token is still good, so it is used meanwhile.
            token = self._token_of(grant)
            token.renew_at = min(time.time() + _RETRY_SECONDS, grant["expires_at"])
            return token
        return self._token_of(grant)

    def _token_after_refusal(
        self, key: str, fetcher: Fetcher, renewal: Renewal, challenge: Challenge
    ) -> Token:
        """Return a token in place of a refused one: a newer one, a refreshed one or a new one."""

        def is_newer(grant: Json) -> bool:
            is_other = grant.get("access_token") not in (None, renewal.stale)
            return is_other and self._renew_at(grant) > time.time()

        grant = self._grant_in(self.store.read(), key)
        # A step-up is a new sign-in for more scopes, while the token still works.
        is_step_up = challenge.is_for_scopes and "access_token" in grant
        if is_newer(grant) or (is_step_up and not _is_worth_asking(challenge.scopes, grant)):
            return self._token_of(grant)
        found = self._discover(fetcher, challenge, grant)
        if not (
            is_same_issuer(grant.get("issuer"), found.metadata["issuer"])
            and grant["resource"] == found.resource
        ):
            grant, is_step_up = {}, False
        elif not is_step_up and self._can_refresh(grant):
            endpoint = fetcher.checked(found.metadata["token_endpoint"], "token_endpoint")
            try:
                with self.store.editing() as document:
                    grant = self._grant_in(document, key)
                    if is_newer(grant):
                        return self._token_of(grant)
                    if grant and self._can_refresh(grant):
                        grant["token_endpoint"] = endpoint
                        self._refresh(fetcher, grant)
                        if "access_token" in grant:
                            return self._token_of(grant, follows_refusal=True)
            except OAuthError as refusal:
                # A new sign-in would be refused in the same way.
                if refusal.code in DEAD_CLIENT:
                    raise
        scopes = self._scopes_for(challenge, found, grant)
        old_grant = grant if is_step_up else {}
        try:
            new = self._sign_in(fetcher, found, scopes, old_grant, renewal.may_prompt)
        except AuthorizationFailed as error:
            # The status tells the client whether its other calls can go on.
            raise error.with_status(403 if is_step_up else 401) from None
        return self._token_of(new, follows_refusal=True) if new else self._token_of(grant)

    def _discover(self, fetcher: Fetcher, challenge: Challenge, grant: Json) -> Discovered:
        """Find the issuer, and refuse one that our credentials do not belong to."""
        expected = self._issuer or grant.get("issuer")
        found = discover(fetcher, challenge, expected)
        issuer = found.metadata["issuer"]
        if self._issuer is None and self._sends_secret:
            raise sign_in_error(
                f"{shown_url(fetcher.home.url)} names the issuer {shown_url(issuer)}, which has "
                "not been shown your credentials. If they are for it, pass "
                f"issuer={shown_url(issuer)!r}. "
                'That is --issuer for `mcpgreen login`, and "issuer" under "oauth" in a config.'
            )
        is_pinned = self._issuer or self._is_bound_to_issuer
        if is_pinned and expected and not is_same_issuer(issuer, expected):
            raise sign_in_error(
                f"{shown_url(fetcher.home.url)} names the issuer {shown_url(issuer)}, but these "
                f"credentials are for {shown_url(expected)}. "
                "If they are right for the first, pass that as issuer=."
            )
        if self._is_bound_to_issuer:
            self._issuer = issuer
        return found

    def _scopes_for(self, challenge: Challenge, found: Discovered, grant: Json) -> list[str]:
        """Return the scopes to ask for: ours and the challenge's, and those that `grant` has."""
        wanted = [*self._scopes, *challenge.scopes] or found.scopes
        return list(dict.fromkeys([*wanted, *grant.get("scopes", ())]))[:_MAX_SCOPES]

    def _new_grant(self, fetcher: Fetcher, found: Discovered, scopes: list[str]) -> Json:
        """Return a grant that has no tokens yet."""
        metadata = found.metadata
        revocation = metadata.get("revocation_endpoint")
        return drop_none(
            issuer=metadata["issuer"],
            resource=found.resource,
            token_endpoint=fetcher.checked(metadata["token_endpoint"], "token_endpoint"),
            revocation_endpoint=revocation if type(revocation) is str else None,
            client_id=self.credentials.client_id,
            secret_check=self.credentials.secret_hash(metadata["issuer"]),
            auth_method=self.credentials.auth_method_for(metadata),
            scopes=scopes,
        )


def _is_worth_asking(scopes: list[str], grant: Json) -> bool:
    """False if a recent sign-in asked for all these scopes, since another would do no better."""
    was_asked = set(scopes) <= set(grant["scopes"])
    return not was_asked or time.time() > grant["signed_in_at"] + _ASK_AGAIN_SECONDS
