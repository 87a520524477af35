"""Requests to an authorization server's endpoints, as a client that proves who it is."""

from __future__ import annotations

import base64
import hashlib
import math
import os
import secrets
import time
from typing import Any
from urllib.parse import quote, quote_plus, urlencode

from mcpgreen.errors import AuthorizationFailed
from mcpgreen.net.fetching import Answer, Fetcher, failure, shown
from mcpgreen.net.issuers import strings_at
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import drop_none
from mcpgreen.runtime import extras

SECRET_METHODS = ("client_secret_basic", "client_secret_post")
_ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
_ASSERTION_SECONDS = 60
_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}
_PASSING_ERRORS = ("temporarily_unavailable", "server_error", "slow_down")
_SECRET_FIELDS = (
    *("code", "code_verifier", "refresh_token", "token", "assertion", "subject_token"),
    *("client_secret", "client_assertion"),
)


class Refused(AuthorizationFailed):
    """The authorization server has said no, with the OAuth error `code`."""

    code = ""


class Credentials:
    """A client's id, and its secret or its key."""

    def __init__(
        self,
        client_id: str | None,
        client_secret: str | None = None,
        private_key: Any = None,
        key_id: str | None = None,
        algorithm: str | None = None,
        assertion_audience: str | None = None,
    ) -> None:
        for label, text in (("client_id", client_id), ("client_secret", client_secret)):
            if text is not None and not (isinstance(text, str) and text):
                raise ValueError(f"{label} must be a string, and not an empty one.")
        if client_secret and private_key is not None:
            raise ValueError("Give client_secret or private_key, not both.")
        if (client_secret or private_key is not None) and not client_id:
            raise ValueError("A client_secret or a private_key needs its client_id.")
        self.client_id, self.secret = client_id, client_secret
        self._key = None if private_key is None else _read_key(private_key)
        self._headers = drop_none(kid=key_id)
        self._audience = assertion_audience
        if self._key is not None:
            self._algorithm = algorithm or _algorithm_for(self._key)
            try:
                self._assertion("", "")
            except Exception:
                raise ValueError(f"This private_key cannot sign with {self._algorithm}.") from None

    @property
    def are_confidential(self) -> bool:
        """Whether there is a secret or a key."""
        return bool(self.secret) or self._key is not None

    def check_for(self, issuer: str) -> str | None:
        """Return a hash by which to recognise the secret, too short to give it away."""
        text = f"{issuer} {self.secret}".encode("utf-8", "replace")
        return hashlib.sha256(text).hexdigest()[:8] if self.secret else None

    def method_at(self, metadata: Json) -> str:
        """Choose how the client authenticates to the issuer that has this metadata."""
        if self._key is not None:
            return "private_key_jwt"
        offered = strings_at(metadata, "token_endpoint_auth_methods_supported")
        return min(SECRET_METHODS, key=lambda each: each not in offered) if self.secret else "none"

    def post(self, fetcher: Fetcher, grant: Json, endpoint: str, form: Json) -> Json:
        """Post a form to one of a grant's endpoints, as its client. Returns the answer."""
        client_id, method = grant.get("client_id"), grant["auth_method"]
        # Another client's grant may be from another issuer, which must not be shown ours.
        is_ours = self.client_id == client_id or (
            self.client_id is None and grant.get("secret_check") == self.check_for(grant["issuer"])
        )
        secret = grant.get("client_secret") or (is_ours and self.secret) or ""
        lacks_key = method == "private_key_jwt" and (self._key is None or not is_ours)
        if lacks_key or (method in SECRET_METHODS and not secret):
            raise failure(
                f"This sign-in is that of the client {client_id!r}, and needs its secret."
            )
        headers, fields = {"Content-Type": "application/x-www-form-urlencoded"}, drop_none(**form)
        basic = ""
        if method == "client_secret_basic":
            login = f"{quote(str(client_id), safe='')}:{quote(secret, safe='')}"
            basic = base64.b64encode(login.encode()).decode()
            headers["Authorization"] = f"Basic {basic}"
        elif client_id:
            fields["client_id"] = client_id
        if method == "client_secret_post":
            fields["client_secret"] = secret
        elif method == "private_key_jwt":
            assertion = self._assertion(str(client_id), self._audience or grant["issuer"])
            fields.update(client_assertion_type=_ASSERTION_TYPE, client_assertion=assertion)
        hidden = [secret, basic, *(fields[name] for name in _SECRET_FIELDS if name in fields)]
        hidden += [*map(quote_plus, hidden), quote(secret, safe=""), grant.get("access_token", "")]
        url = grant[endpoint]
        answer = fetcher.post(url, endpoint, headers, urlencode(fields).encode())
        return accepted(answer, url, hidden)

    def get_tokens(self, fetcher: Fetcher, grant: Json, form: Json) -> None:
        """Ask for tokens for a grant's resource, and put them in the grant."""
        asked_at = time.time()
        answer = self.post(
            fetcher, grant, "token_endpoint", {**form, "resource": grant["resource"]}
        )
        token, where = answer.get("access_token"), shown(grant["token_endpoint"])
        if not (type(token) is str and token and token.isascii() and token.isprintable()):
            raise failure(f"{where} gave no access token that can be sent.")
        if str(answer.get("token_type")).lower() == "dpop":
            raise failure(f"{where} gave a DPoP token, and only bearer tokens can be used.")
        grant.update(access_token=token, issued_at=asked_at)
        grant.pop("expires_at", None)
        if (lifetime := _seconds(answer.get("expires_in"))) is not None:
            grant["expires_at"] = asked_at + lifetime
        if type(refresh_token := answer.get("refresh_token")) is str and refresh_token:
            grant["refresh_token"] = refresh_token

    def _assertion(self, client_id: str, audience: str) -> str:
        import jwt

        now = int(time.time())
        claims = {"iss": client_id, "sub": client_id, "aud": audience, "iat": now}
        claims.update(exp=now + _ASSERTION_SECONDS, jti=secrets.token_urlsafe(24))
        key: Any = self._key
        return jwt.encode(claims, key, self._algorithm, self._headers)


def accepted(answer: Answer, url: str, hidden: list[str]) -> Json:
    """Return an endpoint's answer, or raise Refused or AuthorizationFailed."""
    code = answer.document.get("error")
    if answer.status < 300 and not code:
        return answer.document
    words = answer.document.get("error_description")
    reason = f"refused: {code}" + (f" ({words})" if words else "")
    if type(code) is not str:
        code, reason = "", f"answered HTTP {answer.status}"
    error = failure(f"{shown(url)} {reason}.", hidden)
    if answer.status >= 500 or answer.status in (408, 429) or code in _PASSING_ERRORS:
        raise error
    refusal = Refused(*error.args)
    refusal.code = code
    raise refusal


def _seconds(given: Any) -> float | None:
    try:
        seconds = float(given)
    except (TypeError, ValueError, OverflowError):
        return None
    # Some servers say 0 of a token that never expires.
    return seconds if 0 < seconds < math.inf else None


def _read_key(given: Any) -> Any:
    extras.require("jwt", "A private_key", "oauth")
    extras.require("cryptography", "A private_key", "oauth")
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    if not isinstance(given, (str, bytes, os.PathLike)):
        return given
    try:
        if isinstance(given, os.PathLike) or b"-----BEGIN" not in os.fsencode(given):
            with open(os.path.expanduser(given), "rb") as file:
                given = file.read()
        return load_pem_private_key(os.fsencode(given), None)
    except (OSError, TypeError, ValueError):
        # Neither it nor the cause is shown, since what was taken for a path may be a key.
        raise ValueError(
            "private_key is neither an unencrypted PEM key, nor a file that exists and holds one."
        ) from None


def _algorithm_for(key: Any) -> str:
    if (curve := getattr(key, "curve", None)) is not None:
        return _CURVES.get(curve.name, "ES256")
    return "RS256" if hasattr(key, "key_size") else "EdDSA"
