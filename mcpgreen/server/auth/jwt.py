"""`JwtVerifier`: checks JWT access tokens with PyJWT, against the keys that `keys.py` fetches."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
from collections.abc import Iterable
from typing import NamedTuple

from mcpgreen.errors import AuthorizationFailed
from mcpgreen.net.fetching import Fetcher, shown_url
from mcpgreen.net.target import HttpTarget
from mcpgreen.protocol.codec import Json, decode, encode
from mcpgreen.protocol.messages import as_list
from mcpgreen.runtime import libraries
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.server.auth.keys import Key, KeySet
from mcpgreen.server.auth.principal import Principal
from mcpgreen.server.auth.verifiers import CannotVerify, Verifier

# Each algorithm, and the type of key that it takes. With a symmetric one, a public key could sign.
_KEY_TYPES = {
    **dict.fromkeys(("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"), "RSA"),
    **dict.fromkeys(("ES256", "ES384", "ES512"), "EC"),
    "EdDSA": "OKP",
}
# What the header of an access token may have in `typ`, less any "application/".
_ACCESS_TYPES = ("jwt", "jose", "at+jwt", "okta-internal-at+jwt")
# The claims in which issuers say what a token is for, and their words for other purposes. Some use
# these claims for a kind of user, so a word that is not known refuses nothing.
_PURPOSE_CLAIMS = ("typ", "type", "token_type", "tokenName")
_OTHER_PURPOSES = ("id", "refresh", "offline", "logout", "id+jwt", "logout+jwt", "secevent+jwt")
# OpenID Connect puts the first three in ID tokens only. The last makes a security event.
_OTHER_TOKENS_CLAIMS = ("at_hash", "c_hash", "s_hash", "events")
_MAX_TOKEN_LENGTH = 32_768
_MAX_CACHED = 10_000
_MAX_CACHED_BYTES = 16 << 20


class _VerifiedToken(NamedTuple):
    """A cached result. It holds until the token expires, or the issuer's keys change."""

    subject: str
    scopes: tuple[str, ...]
    # As JSON, so that what one call does to them is not seen by the next.
    claims: bytes
    expires_at: float
    keys: list[Key]


class JwtVerifier(Verifier):
    """A `verify_token` for the JWTs that `issuer` makes for `audience`, which may be a list.

    It returns a `Principal`, or None. The issuer's metadata says where its keys are, unless
    `jwks_url` does. `leeway` is how many seconds the clocks may differ by.
    """

    def __init__(
        self,
        issuer: str,
        audience: str | Iterable[str],
        *,
        jwks_url: str | None = None,
        algorithms: Iterable[str] = tuple(_KEY_TYPES),
        leeway: float = 5.0,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        self._jwt = libraries.require("jwt", "JwtVerifier", "oauth")
        libraries.require("cryptography", "JwtVerifier", "oauth")
        self.issuer = issuer
        self._leeway = leeway
        self._audiences = as_list(audience or ())
        if not (self._audiences and all(type(each) is str and each for each in self._audiences)):
            raise ValueError("audience is what this server's tokens have in aud: usually its URL.")
        self._algorithms = as_list(algorithms)
        if not (self._algorithms and set(self._algorithms) <= set(_KEY_TYPES)):
            raise ValueError(f"algorithms must be asymmetric: some of {', '.join(_KEY_TYPES)}.")
        home = HttpTarget(jwks_url or issuer, ca_file=os.fsdecode(ca_file) if ca_file else None)
        label = "jwks_url" if jwks_url else "issuer"
        try:
            home.check()
            Fetcher(home).checked(home.url, label)
        except (AuthorizationFailed, ValueError):
            raise ValueError(f"{label} must be an HTTPS URL, or one on loopback.") from None
        self._keys = KeySet(issuer, jwks_url, Fetcher(home))
        # By each token's digest.
        self._cache: BoundedTable[bytes, _VerifiedToken] = BoundedTable(
            _MAX_CACHED, _MAX_CACHED_BYTES
        )
        self.authorization_servers = [issuer] if issuer.startswith(("https:", "http:")) else []
        urls = [each for each in self._audiences if each.startswith(("https:", "http:"))]
        self.resource_url = urls[0] if urls else None

    @property
    def needs_hooks(self) -> bool:
        """Only a subclass has code of the user's."""
        return type(self) is not JwtVerifier

    def __call__(self, token: str) -> Principal | None:
        """Return the token's principal, or None. Raises MCPError if there are no keys to go by."""
        if len(token) > _MAX_TOKEN_LENGTH or not token.isascii():
            return None
        digest = hashlib.sha256(token.encode()).digest()
        known = self._cache.get(digest)
        if not (known and time.time() < known.expires_at and known.keys is self._keys.current()):
            known = self._verify(token)
            if known is None:
                return None
            self._cache.put(digest, known, len(token))
        return Principal(known.subject, known.scopes, decode(known.claims))

    def _verify(self, token: str) -> _VerifiedToken | None:
        """Check a token in full. Returns None if it is invalid. Raises CannotVerify."""
        jwt = self._jwt
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in self._algorithms:
                return None
            keys = self._keys.current()
            if not (keys or self._keys.is_reachable):
                raise CannotVerify(f"The keys of {shown_url(self.issuer)} cannot be fetched.")
            claims = self._decode(token, header, keys)
            if claims is None:
                # With no kid, or one that is used again, only the signature shows a key to be new.
                keys = self._keys.newest()
                claims = self._decode(token, header, keys)
        except (
            jwt.InvalidAudienceError,
            jwt.InvalidIssuerError,
            jwt.MissingRequiredClaimError,
        ) as error:
            # The signature was good, so the settings are more likely at fault than the caller.
            given = jwt.decode(token, options={"verify_signature": False})
            report_once(
                f"A token was refused: {error}. Its iss is {given.get('iss')!r:.200} and its aud "
                f"{given.get('aud')!r:.200}, where {self.issuer} and "
                f"{' or '.join(self._audiences)} are expected.",
                (self, str(error)),
            )
            return None
        except (jwt.PyJWTError, RecursionError, OverflowError, TypeError):
            # Older PyJWT raises the last two for a time that is no number.
            return None
        # A token with `cnf` is bound to a key, so it is no bearer token.
        if claims is None or "cnf" in claims:
            return None
        subject = claims.get("sub") or claims.get("client_id") or claims.get("azp")
        if not isinstance(subject, str):
            return None
        if not _is_an_access_token(header, claims):
            report_once("A token was refused: it is not an access token, by its typ or its claims.")
            return None
        expires_at = float(claims["exp"]) + self._leeway
        return _VerifiedToken(subject, _scopes_in(claims), encode(claims), expires_at, keys)

    def _decode(self, token: str, header: Json, keys: list[Key]) -> Json | None:
        """Return the claims, or None if none of the keys signed them. Raises PyJWTError."""
        algorithm = header["alg"]
        for jwk, public in keys:
            fits_kid = "kid" not in header or jwk.get("kid", header["kid"]) == header["kid"]
            fits_algorithm = (
                jwk["kty"] == _KEY_TYPES[algorithm] and jwk.get("alg", algorithm) == algorithm
            )
            if fits_kid and fits_algorithm:
                with contextlib.suppress(
                    self._jwt.InvalidSignatureError, self._jwt.InvalidKeyError
                ):
                    claims: Json = self._jwt.decode(
                        token,
                        public,
                        [algorithm],
                        options={"require": ["exp", "iss", "aud"]},
                        audience=self._audiences,
                        issuer=[self.issuer],
                        leeway=self._leeway,
                    )
                    return claims
        return None


def _is_an_access_token(header: Json, claims: Json) -> bool:
    """Tell an access token from the ID tokens, refresh tokens and events that one key signs."""
    kind = str(header.get("typ", "jwt")).lower().removeprefix("application/")
    if kind not in _ACCESS_TYPES or claims.get("token_use", "access") != "access":
        return False
    if any(name in claims for name in _OTHER_TOKENS_CLAIMS):
        return False
    purposes = [str(claims[name]).lower() for name in _PURPOSE_CLAIMS if name in claims]
    if any(purpose.removesuffix("token").rstrip("_- ") in _OTHER_PURPOSES for purpose in purposes):
        return False
    # Some issuers repeat an ID token's nonce in the access token, which then has other marks.
    is_marked = kind.endswith("at+jwt") or "bearer" in purposes or "token_use" in claims
    has_scopes = any(name in claims for name in ("scope", "scp", "scopes"))
    return "nonce" not in claims or is_marked or has_scopes


def _scopes_in(claims: Json) -> tuple[str, ...]:
    scopes = claims.get("scope") or claims.get("scp") or claims.get("scopes")
    if isinstance(scopes, list):
        return tuple(each for each in scopes if type(each) is str)
    return tuple(scopes.split()) if isinstance(scopes, str) else ()
