"""The cache of an issuer's signing keys (its JWKS), for `JwtVerifier`."""

from __future__ import annotations

from time import monotonic
from typing import Any, NamedTuple

from mcpgreen.net.fetching import SECONDS, Fetcher, metadata_of, shown_url, sign_in_error
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime import fork, native
from mcpgreen.runtime.background import in_background
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.waiting import FOREVER, Event

# A key that the issuer has withdrawn is trusted for this long at most, while it can be reached.
_FRESH_SECONDS = 300.0
# How long the old keys are still trusted once fetches have begun to fail.
_OUTAGE_SECONDS = 3600.0
# The least time between fetches, so that unknown keys cannot flood the issuer. The second fetch may
# follow the first at once.
_PAUSE_SECONDS = 5.0
# How long a request waits for newer keys, when the old ones would do.
_SHORT_WAIT_SECONDS = 2.0
_MAX_KEYS = 100
_KEY_TYPES = ("RSA", "EC", "OKP")
_MIN_RSA_BITS = 2048


class Key(NamedTuple):
    """A public key, and the JWK that it came as."""

    jwk: Json
    public: Any


class KeySet:
    """An issuer's keys, which are fetched when needed and kept through an outage.

    They are at `url`, or else where the issuer's metadata says. Any thread may call any method.
    One fetch runs at a time, in the background, and callers wait for it for a bounded time.
    """

    def __init__(self, issuer: str, url: str | None, fetcher: Fetcher) -> None:
        self._issuer, self._url, self._fetcher = issuer, url, fetcher
        # Replaced only when it has changed, so that a reader can tell by its identity.
        self._keys: list[Key] = []
        self._fresh_until = self._next_fetch_at = -FOREVER
        self._failing_since: float | None = None
        self.after_fork()
        fork.release_in_child(self)

    def after_fork(self) -> None:
        """Forget any fetch that is under way, since it runs only in the parent."""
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
        self._fetch_if_allowed().wait(_SHORT_WAIT_SECONDS if since is None else 0)
        return self._keys

    def newest(self) -> list[Key]:
        """Fetch the keys again if that is allowed yet, for a token that no current key signed."""
        self._fetch_if_allowed().wait(SECONDS if self.is_reachable else _SHORT_WAIT_SECONDS)
        return self._keys

    def _fetch_if_allowed(self) -> Event:
        """Start a fetch unless one is running or too recent. Returns the latest one's event."""
        with self._lock:
            if self._fetched.is_set and monotonic() >= self._next_fetch_at:
                self._fetched = in_background(self._fetch).ready
            return self._fetched

    def _fetch(self) -> None:
        is_first = self._next_fetch_at == -FOREVER
        try:
            keys = self._download()
        except Exception as error:
            self._failing_since = self._failing_since or monotonic()
            report_once(f"The keys of {shown_url(self._issuer)} cannot be fetched. {error}")
        else:
            if [key.jwk for key in keys] != [key.jwk for key in self._keys]:
                self._keys = keys
            self._failing_since = None
            self._fresh_until = monotonic() + _FRESH_SECONDS
        self._next_fetch_at = monotonic() + (0 if is_first else _PAUSE_SECONDS)

    def _download(self) -> list[Key]:
        url = self._url or metadata_of(self._issuer, self._fetcher, "jwks_uri")["jwks_uri"]
        response = self._fetcher.get(url, "jwks_uri")
        listed = response.document.get("keys")
        if response.status != 200 or type(listed) is not list:
            raise sign_in_error(f"{shown_url(url)} has no set of keys (HTTP {response.status}).")
        return list(filter(None, map(_signing_key, listed[:_MAX_KEYS])))


def _signing_key(jwk: Any) -> Key | None:
    """Load a JWK. Returns None unless it is a sound public key for checking signatures."""
    # This is an optional dependency. `JwtVerifier` has checked that it is installed.
    import jwt

    if type(jwk) is not dict or jwk.get("kty") not in _KEY_TYPES or jwk.get("use", "sig") != "sig":
        return None
    try:
        public = jwt.PyJWK({name: jwk[name] for name in jwk if name != "alg"}).key
    except Exception:
        # One key of a kind that we do not know must not cost the others.
        return None
    is_weak = jwk["kty"] == "RSA" and public.key_size < _MIN_RSA_BITS
    # With "d", the issuer has published the private key, so anyone could sign.
    return None if is_weak or "d" in jwk else Key(jwk, public)
