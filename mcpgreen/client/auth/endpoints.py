"""Requests to an issuer's endpoints: registering a client, and getting and revoking its tokens.

`Credentials` proves who the client is. A *grant*, which `signin` describes, holds the endpoints'
URLs and receives the tokens.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import math
import os
import secrets
import time
from typing import Any
from urllib.parse import quote, quote_plus, urlencode

from mcpgreen.errors import AuthorizationFailed
from mcpgreen.net.fetching import Fetcher, JsonResponse, shown_url, sign_in_error, strings_at
from mcpgreen.net.target import origin
from mcpgreen.protocol.addresses import is_loopback
from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.messages import drop_none
from mcpgreen.runtime import libraries

_SECRET_METHODS = ("client_secret_basic", "client_secret_post")
# In order of preference. Some issuers offer Basic, and then look for the client's id in the form.
_REGISTRATION_METHODS = ("none", "client_secret_post", "client_secret_basic")
_GRANT_TYPES = ("authorization_code", "refresh_token")
_ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
_ASSERTION_SECONDS = 60
_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}
# The refusals which say that a refresh token is dead, and those which say so of its client.
DEAD_TOKEN = ("invalid_grant", "invalid_token")
DEAD_CLIENT = ("invalid_client", "unauthorized_client")
_TEMPORARY_ERRORS = ("temporarily_unavailable", "server_error", "slow_down")
# The fields of a form that are redacted from errors.
_SECRET_FIELDS = (
    *("code", "code_verifier", "refresh_token", "token", "assertion", "subject_token"),
    *("client_secret", "client_assertion"),
)


class OAuthError(AuthorizationFailed):
    """The issuer has refused a request, with the OAuth error `code`. A retry will not help."""

    code = ""


class Credentials:
    """A client's id, and its secret or its key. Raises ValueError if they do not go together."""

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
        self.client_id = client_id
        self.secret = client_secret
        self._key: Any = None if private_key is None else _read_key(private_key)
        self._headers = drop_none(kid=key_id)
        self._audience = assertion_audience
        if self._key is not None:
            self._algorithm = algorithm or _algorithm_for(self._key)
            try:
                self._assertion("", "")
            except Exception:
                raise ValueError(f"This private_key cannot sign with {self._algorithm}.") from None

    @property
    def is_confidential(self) -> bool:
        """Whether there is a secret or a key."""
        return bool(self.secret) or self._key is not None

    def secret_hash(self, issuer: str) -> str | None:
        """Return a hash by which to recognise the secret, too short to give it away."""
        text = f"{issuer} {self.secret}".encode("utf-8", "replace")
        return hashlib.sha256(text).hexdigest()[:8] if self.secret else None

    def auth_method_for(self, metadata: Json) -> str:
        """Choose how the client authenticates to the issuer that has this metadata."""
        if self._key is not None:
            return "private_key_jwt"
        offered = strings_at(metadata, "token_endpoint_auth_methods_supported")
        return _first_offered(_SECRET_METHODS, offered) if self.secret else "none"

    def post(self, fetcher: Fetcher, grant: Json, endpoint: str, form: Json) -> Json:
        """Post a form to one of a grant's endpoints, as its client, and return the JSON response.

        `endpoint` is a key of the grant. Raises AuthorizationFailed, which quotes no secret.
        """
        client_id, method = grant.get("client_id"), grant["auth_method"]
        # Another client's grant may be from another issuer, which must not be shown ours.
        is_ours = self.client_id == client_id or (
            self.client_id is None
            and grant.get("secret_check") == self.secret_hash(grant["issuer"])
        )
        our_secret = self.secret if is_ours else None
        secret = grant.get("client_secret") or our_secret or ""
        lacks_key = method == "private_key_jwt" and (self._key is None or not is_ours)
        if lacks_key or (method in _SECRET_METHODS and not secret):
            raise sign_in_error(
                f"This sign-in is that of the client {client_id!r}, and needs its secret."
            )
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        fields = drop_none(**form)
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
        return _json_or_raise(
            fetcher.post(grant[endpoint], endpoint, headers, urlencode(fields).encode()),
            grant[endpoint],
            hidden,
        )

    def get_tokens(self, fetcher: Fetcher, grant: Json, form: Json) -> None:
        """Ask for tokens for a grant's resource, and put them in the grant."""
        asked_at = time.time()
        answer = self.post(
            fetcher, grant, "token_endpoint", {**form, "resource": grant["resource"]}
        )
        token = answer.get("access_token")
        where = shown_url(grant["token_endpoint"])
        if not (type(token) is str and token and token.isascii() and token.isprintable()):
            raise sign_in_error(f"{where} gave no access token that can be sent.")
        if str(answer.get("token_type")).lower() == "dpop":
            raise sign_in_error(f"{where} gave a DPoP token, and only bearer tokens can be used.")
        grant.update(access_token=token, issued_at=asked_at)
        grant.pop("expires_at", None)
        with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
            lifetime = float(answer["expires_in"])
            # Some issuers say 0 of a token that never expires.
            if 0 < lifetime < math.inf:
                grant["expires_at"] = asked_at + lifetime
        if type(answer.get("refresh_token")) is str and answer["refresh_token"]:
            grant["refresh_token"] = answer["refresh_token"]

    def _assertion(self, client_id: str, audience: str) -> str:
        """Sign a short-lived JWT that proves who the client is, by RFC 7523."""
        import jwt

        now = int(time.time())
        claims = {
            "iss": client_id,
            "sub": client_id,
            "aud": audience,
            "iat": now,
            "exp": now + _ASSERTION_SECONDS,
            "jti": secrets.token_urlsafe(24),
        }
        return jwt.encode(claims, self._key, self._algorithm, self._headers)


def register(fetcher: Fetcher, metadata: Json, grant: Json, name: str) -> Json:
    """Register a client for a grant, by RFC 7591, and return the fields to add to the grant."""
    url = metadata.get("registration_endpoint")
    if not url:
        raise sign_in_error(
            f"{shown_url(metadata['issuer'])} does not let clients register themselves. "
            "Register one there, and give its client_id, or --client-id. Some issuers take a "
            "client_metadata_url instead."
        )
    offered = strings_at(metadata, "token_endpoint_auth_methods_supported")
    method = _first_offered(_REGISTRATION_METHODS, offered)
    grant_types = strings_at(metadata, "grant_types_supported") or _GRANT_TYPES
    # Some servers refuse a scope that is not their own, and others one that was not registered.
    scopes = grant["scopes"]
    known = strings_at(metadata, "scopes_supported") or scopes
    registered = scopes if scopes and set(scopes) <= set(known) else None
    request = drop_none(
        client_name=name,
        redirect_uris=[grant["redirect_uri"]],
        application_type="native" if is_loopback(origin(grant["redirect_uri"])[1] or "") else "web",
        grant_types=_GRANT_TYPES if "refresh_token" in grant_types else _GRANT_TYPES[:1],
        response_types=["code"],
        token_endpoint_auth_method=method,
        scope=" ".join(registered) if registered else None,
    )
    answer = _json_or_raise(
        fetcher.post(
            url, "registration_endpoint", {"Content-Type": "application/json"}, encode(request)
        ),
        url,
        [],
    )
    client_id, secret = answer.get("client_id"), answer.get("client_secret")
    if not (type(client_id) is str and client_id):
        raise sign_in_error(f"{shown_url(url)} gave no client_id.")
    if not (type(secret) is str and secret):
        secret, method = None, "none"
    elif answer.get("token_endpoint_auth_method") in _REGISTRATION_METHODS:
        method = answer["token_endpoint_auth_method"]
    elif method == "none" and "none" not in offered:
        method = _SECRET_METHODS[0]
    return drop_none(
        client_id=client_id, client_secret=secret, auth_method=method, client_scopes=registered
    )


def _first_offered(methods: tuple[str, ...], offered: list[str]) -> str:
    """Return the first of these ways to authenticate that is offered, or else the very first."""
    return next((method for method in methods if method in offered), methods[0])


def _json_or_raise(answer: JsonResponse, url: str, hidden: list[str]) -> Json:
    """Return the JSON of a successful response. Errors do not quote what is `hidden`.

    Raises `OAuthError`, or a plain AuthorizationFailed if the failure may be temporary.
    """
    code = answer.document.get("error")
    if answer.status < 300 and not code:
        return answer.document
    description = answer.document.get("error_description")
    reason = f"refused: {code}" + (f" ({description})" if description else "")
    if type(code) is not str:
        code, reason = "", f"answered HTTP {answer.status}"
    error = sign_in_error(f"{shown_url(url)} {reason}.", hidden)
    if answer.status >= 500 or answer.status in (408, 429) or code in _TEMPORARY_ERRORS:
        raise error
    refusal = OAuthError(*error.args)
    refusal.code = code
    raise refusal


def _read_key(given: Any) -> Any:
    """Return a key object of `cryptography`, given PEM, a file of it, or such an object."""
    libraries.require("jwt", "A private_key", "oauth")
    libraries.require("cryptography", "A private_key", "oauth")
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
    """Return the usual JWT algorithm for a key's type."""
    if hasattr(key, "curve"):
        return _CURVES.get(key.curve.name, "ES256")
    return "RS256" if hasattr(key, "key_size") else "EdDSA"
