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
from collections.abc import Iterable
from time import monotonic
from typing import Any

from mcpgreen.client.auth.credentials import Credentials, Refused
from mcpgreen.client.auth.discovery import Discovered, discover, key_of
from mcpgreen.client.auth.stores import Store
from mcpgreen.errors import AuthorizationFailed, ConfigError, copy_of
from mcpgreen.net.auth import Auth, Challenge, Renewal
from mcpgreen.net.fetching import Fetcher, failure, shown
from mcpgreen.net.issuers import is_same_issuer
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import drop_none
from mcpgreen.protocol.text import redacted
from mcpgreen.runtime import fork, native
from mcpgreen.runtime.table import BoundedTable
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
    # Whether it was issued because the server refused the last.
    is_a_remedy = False
    epoch = 0

    def __repr__(self) -> str:
        return "<token>"


class _Turns:
    """Lets one caller at a time renew a server's token. Those who waited share its failure."""

    def __init__(self) -> None:
        self.mutex = Mutex()
        self.failure: AuthorizationFailed | None = None
        self.failed_at = 0.0
        fork.release_in_child(self.mutex)


class SignIn(Auth):
    """A subclass says how to get tokens at first, and how to get the next."""

    runs_in_caller = True

    def __init__(
        self, credentials: Credentials, scopes: Iterable[str], issuer: str | None, store: Any
    ) -> None:
        super().__init__()
        self.credentials = credentials
        self._scopes = scopes.split() if isinstance(scopes, str) else list(scopes)
        if not all(isinstance(scope, str) for scope in self._scopes):
            raise TypeError("scopes is a list of strings.")
        self._issuer = issuer or None
        self.store = Store(store)
        # Rises when a grant is replaced from outside, so that clients read the store again.
        self._epoch = 0
        self._lock = native.allocate_lock()
        self._turns: BoundedTable[str, _Turns] = BoundedTable(_MAX_SERVERS)

    def is_due(self, token: str | None) -> bool:
        if not isinstance(token, Token):
            return True
        return token.epoch != self._epoch or token.renew_at <= time.time()

    def answers(self, challenge: Challenge, token: str | None, renewals: int) -> bool:
        if challenge.is_for_scopes:
            return True
        # If the server refuses what has just been issued for it, another will do no better.
        return challenge.status == 401 and not (renewals and getattr(token, "is_a_remedy", False))

    def is_same_user(self, old: str | None, new: str | None) -> bool:
        signed_in_at = getattr(old, "signed_in_at", None)
        return signed_in_at is not None and signed_in_at == getattr(new, "signed_in_at", None)

    def renew(self, renewal: Renewal) -> Token:
        fetcher = Fetcher(renewal.target, renewal.is_wanted)
        key = self._key(key_of(renewal.target.url))
        with self._lock:
            self._turns.put(key, turns := self._turns.get(key) or _Turns())
        with turns.mutex:
            if turns.failure is not None and turns.failed_at > renewal.asked_at:
                raise type(turns.failure)(*turns.failure.args)
            try:
                if renewal.challenge is None:
                    return self._current(key, fetcher)
                challenge = _without(renewal.stale or "", renewal.challenge)
                return self._after_refusal(key, fetcher, renewal, challenge)
            except AuthorizationFailed as error:
                turns.failure, turns.failed_at = copy_of(error), monotonic()
                raise

    def _key(self, server: str) -> str:
        """Return what the store files this server's grant under."""
        return server

    def _can_refresh(self, grant: Json) -> bool:
        raise NotImplementedError

    def _refresh(self, fetcher: Fetcher, grant: Json) -> None:
        """Put new tokens in `grant`, or take its tokens out if it has ended."""
        raise NotImplementedError

    def _may_start_afresh(self, refusal: Refused) -> bool:
        """Whether a new sign-in might work after this refusal of a refresh."""
        return False

    def _sign_in(
        self, fetcher: Fetcher, found: Discovered, scopes: list[str], held: Json, may_prompt: bool
    ) -> Json:
        """Get, store and return a new grant. `held` is a working one that lacks a scope, or {}."""
        raise NotImplementedError

    def _grant_in(self, document: Json, key: str) -> Json:
        """Return the stored grant, or an empty one if there is none that these settings allow."""
        grant: Json = document["grants"].get(key, {})
        is_ours = self.credentials.client_id in (None, grant.get("client_id"))
        if not (grant and is_ours and self._trusts(grant)):
            return {}
        if self._is_bound and (not self._has_a_secret or self._has_seen_our_secret(grant)):
            self._issuer = grant["issuer"]
        return grant

    def _trusts(self, grant: Json) -> bool:
        return self._issuer is None or is_same_issuer(grant["issuer"], self._issuer)

    def _has_seen_our_secret(self, grant: Json) -> bool:
        """Whether the issuer of a stored grant was accepted for a secret that the user gave."""
        return "secret_check" in grant

    def _renew_at(self, grant: Json) -> float:
        if "expires_at" not in grant or not self._can_refresh(grant):
            return FOREVER
        expires_at: float = grant["expires_at"]
        lifetime: float = expires_at - grant.get("issued_at", 0)
        return expires_at - min(_EARLY_SECONDS, max(lifetime, 0) / 4)

    def _token_of(self, grant: Json, is_a_remedy: bool = False) -> Token:
        token = Token(grant.get("access_token", ""))
        token.epoch, token.is_a_remedy = self._epoch, is_a_remedy
        if token:
            token.renew_at, token.signed_in_at = self._renew_at(grant), grant["signed_in_at"]
        return token

    def _current(self, key: str, fetcher: Fetcher) -> Token:
        grant = self._grant_in(self.store.read(), key)
        if self._renew_at(grant) > time.time():
            return self._token_of(grant)
        try:
            with self.store.changing() as document:
                if self._renew_at(grant := self._grant_in(document, key)) <= time.time():
                    self._refresh(fetcher, grant)
        except (AuthorizationFailed, ConfigError) as error:
            if grant.get("expires_at", 0) <= time.time():
                if isinstance(error, Refused):
                    # The issuer may have moved, which discovery will show.
                    return self._token_of({})
                raise
            token = self._token_of(grant)
            token.renew_at = min(time.time() + _RETRY_SECONDS, grant["expires_at"])
            return token
        return self._token_of(grant)

    def _after_refusal(
        self, key: str, fetcher: Fetcher, renewal: Renewal, challenge: Challenge
    ) -> Token:
        def is_newer(grant: Json) -> bool:
            is_other = grant.get("access_token") not in (None, renewal.stale)
            return is_other and self._renew_at(grant) > time.time()

        grant = self._grant_in(self.store.read(), key)
        if is_newer(grant):
            return self._token_of(grant)
        is_step_up = challenge.is_for_scopes and "access_token" in grant
        if is_step_up and not _is_worth_asking(challenge.scopes, grant):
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
                with self.store.changing() as document:
                    if is_newer(grant := self._grant_in(document, key)):
                        return self._token_of(grant)
                    if grant and self._can_refresh(grant):
                        grant["token_endpoint"] = endpoint
                        self._refresh(fetcher, grant)
                        if "access_token" in grant:
                            return self._token_of(grant, is_a_remedy=True)
            except Refused as refusal:
                if not self._may_start_afresh(refusal):
                    raise
        scopes = self._scopes_for(challenge, found, grant)
        held = grant if is_step_up else {}
        try:
            new = self._sign_in(fetcher, found, scopes, held, renewal.may_prompt)
        except AuthorizationFailed as error:
            # The status tells the client whether its other calls can go on.
            raise error.with_status(403 if is_step_up else 401) from None
        return self._token_of(new, is_a_remedy=True) if new else self._token_of(grant)

    def _discover(self, fetcher: Fetcher, challenge: Challenge, grant: Json) -> Discovered:
        """Find the issuer, and refuse one that our credentials do not belong to."""
        expected = self._issuer or grant.get("issuer")
        found = discover(fetcher, challenge, expected)
        issuer = found.metadata["issuer"]
        if self._issuer is None and self._has_a_secret:
            raise failure(
                f"{shown(fetcher.home.url)} names the issuer {shown(issuer)}, which has not been "
                f"shown your credentials. If they are for it, pass issuer={shown(issuer)!r}. "
                'That is --issuer for `mcpgreen login`, and "issuer" under "oauth" in a config.'
            )
        if (self._issuer or self._is_bound) and expected and not is_same_issuer(issuer, expected):
            raise failure(
                f"{shown(fetcher.home.url)} names the issuer {shown(issuer)}, but these "
                f"credentials are for {shown(expected)}. "
                "If they are right for the first, pass that as issuer=."
            )
        if self._is_bound:
            self._issuer = issuer
        return found

    @property
    def _is_bound(self) -> bool:
        """Whether the credentials were issued by one authorization server, and are for no other."""
        return self.credentials.client_id is not None

    @property
    def _has_a_secret(self) -> bool:
        """Whether signing in shows the issuer a secret, a key or an assertion of the user's."""
        return self._is_bound and self.credentials.are_confidential

    def _scopes_for(self, challenge: Challenge, found: Discovered, grant: Json) -> list[str]:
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
            secret_check=self.credentials.check_for(metadata["issuer"]),
            auth_method=self.credentials.method_at(metadata),
            scopes=scopes,
        )


def _without(token: str, challenge: Challenge) -> Challenge:
    """Redact the token from a challenge, whose parameters go into URLs and errors."""
    parameters = {name: redacted(value, [token]) for name, value in challenge.parameters.items()}
    return challenge._replace(parameters=parameters)


def _is_worth_asking(scopes: list[str], grant: Json) -> bool:
    """False if a recent sign-in asked for all these scopes, since another would do no better."""
    was_asked = set(scopes) <= set(grant["scopes"])
    return not was_asked or time.time() > grant["signed_in_at"] + _ASK_AGAIN_SECONDS
