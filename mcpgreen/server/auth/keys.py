"""An issuer's signing keys: fetched when needed, never often, and kept through an outage."""

from __future__ import annotations

from time import monotonic
from typing import Any, NamedTuple

import jwt

from mcpgreen.net.fetching import SECONDS, Fetcher, failure, shown
from mcpgreen.net.issuers import metadata_of
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime import fork, native
from mcpgreen.runtime.background import in_background
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.waiting import FOREVER, Event

# A key that the issuer has withdrawn is trusted for this long at most, while it can be reached.
_FRESH_SECONDS = 300.0
_OUTAGE_SECONDS = 3600.0
# The least time between fetches, but for the second.
_PAUSE_SECONDS = 5.0
# How long a request waits for newer keys, when the old ones would do.
_BRIEF_SECONDS = 2.0
_MAX_KEYS = 100
_KEY_TYPES = ("RSA", "EC", "OKP")
_LEAST_RSA_BITS = 2048


class Key(NamedTuple):
    """A public key, and the JWK that it came as."""

    jwk: Json
    public: Any


class KeySet:
    """Any thread may call any method. One fetch runs at a time, beside those who wait for it."""

    def __init__(self, issuer: str, url: str | None, fetcher: Fetcher) -> None:
        self._issuer, self._url, self._fetcher = issuer, url, fetcher
        # Replaced only when it has changed, so that a reader can tell by its identity.
        self._keys: list[Key] = []
        self._fresh_until = self._next_fetch_at = -FOREVER
        self._failing_since: float | None = None
        self.after_fork()
        fork.release_in_child(self)

    def after_fork(self) -> None:
        """A fetch that was under way is the parent's."""
        self._lock = native.allocate_lock()
        self._fetched = Event()
        self._fetched.set()

    @property
    def is_reachable(self) -> bool:
        """Whether a fetch has ended, and the last one worked."""
        return self._failing_since is None and self._fresh_until > -FOREVER

    def current(self) -> list[Key]:
        """Return the keys to trust, which are none if the issuer has been out of reach for long."""
        if monotonic() < self._fresh_until:
            return self._keys
        since = self._failing_since
        if not self._keys or (since is not None and monotonic() > since + _OUTAGE_SECONDS):
            self._fetch_if_allowed().wait(2 * SECONDS)
            return self._keys if self.is_reachable else []
        self._fetch_if_allowed().wait(_BRIEF_SECONDS if since is None else 0)
        return self._keys

    def newest(self) -> list[Key]:
        """Do the same for a token that none of them fits, as the issuer may have a new one."""
        self._fetch_if_allowed().wait(SECONDS if self.is_reachable else _BRIEF_SECONDS)
        return self._keys

    def _fetch_if_allowed(self) -> Event:
        with self._lock:
            if self._fetched.is_set and monotonic() >= self._next_fetch_at:
                self._fetched = in_background(self._fetch).ready
            return self._fetched

    def _fetch(self) -> None:
        is_first = self._next_fetch_at == -FOREVER
        try:
            keys = self._read()
        except Exception as error:
            self._failing_since = self._failing_since or monotonic()
            report_once(f"The keys of {shown(self._issuer)} cannot be fetched. {error}")
        else:
            if [key.jwk for key in keys] != [key.jwk for key in self._keys]:
                self._keys = keys
            self._failing_since, self._fresh_until = None, monotonic() + _FRESH_SECONDS
        self._next_fetch_at = monotonic() + (0 if is_first else _PAUSE_SECONDS)

    def _read(self) -> list[Key]:
        url = self._url or metadata_of(self._issuer, self._fetcher, "jwks_uri")["jwks_uri"]
        answer = self._fetcher.get(url, "jwks_uri")
        listed = answer.document.get("keys")
        if answer.status != 200 or type(listed) is not list:
            raise failure(f"{shown(url)} has no set of keys (HTTP {answer.status}).")
        return list(filter(None, map(_signing_key, listed[:_MAX_KEYS])))


def _signing_key(jwk: Any) -> Key | None:
    if type(jwk) is not dict or jwk.get("kty") not in _KEY_TYPES or jwk.get("use", "sig") != "sig":
        return None
    try:
        public = jwt.PyJWK({name: jwk[name] for name in jwk if name != "alg"}).key
    except Exception:
        # One key of a kind that we do not know must not cost the others.
        return None
    is_weak = jwk["kty"] == "RSA" and public.key_size < _LEAST_RSA_BITS
    return None if is_weak or "d" in jwk else Key(jwk, public)
