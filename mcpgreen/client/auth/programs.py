"""The ways in which a program signs in with no person present: one class for each grant type."""

from __future__ import annotations

import base64
import hashlib
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Callable, TypedDict, Union

from mcpgreen.client.auth.discovery import Discovered, store_key
from mcpgreen.client.auth.endpoints import Credentials
from mcpgreen.client.auth.signin import SignIn
from mcpgreen.client.auth.stores import InMemory
from mcpgreen.net.fetching import Fetcher, metadata_of, shown_url, sign_in_error
from mcpgreen.net.target import HttpTarget
from mcpgreen.protocol.codec import Json, decode, encode

if TYPE_CHECKING:
    from typing_extensions import Unpack

Assertion = Union[str, Callable[[], str]]

_GRANT_TYPE = "urn:ietf:params:oauth:grant-type:"
_TOKEN_TYPE = "urn:ietf:params:oauth:token-type:"


class ProgramOptions(TypedDict, total=False):
    """The options that every way of signing in a program takes."""

    private_key: Any
    key_id: str | None
    algorithm: str | None
    assertion_audience: str | None
    scopes: Iterable[str]
    issuer: str | None
    store: Any


class _ProgramSignIn(SignIn):
    """A sign-in that needs no person. It keeps no refresh token, as it can always ask again."""

    _grant_type: str

    def __init__(
        self,
        client_id: str | None,
        client_secret: str | None,
        *,
        private_key: Any = None,
        key_id: str | None = None,
        algorithm: str | None = None,
        assertion_audience: str | None = None,
        scopes: Iterable[str] = (),
        issuer: str | None = None,
        store: Any = None,
    ) -> None:
        credentials = Credentials(
            client_id, client_secret, private_key, key_id, algorithm, assertion_audience
        )
        super().__init__(credentials, scopes, issuer, InMemory() if store is None else store)
        self._may_share_a_store = store is not None
        # An assertion is as secret as a key, and is as much for one issuer, even with no client id.
        self._is_bound_to_issuer = self._sends_secret = True

    def _key(self, server: str) -> str:
        parts = [server, self._grant_type, self.credentials.client_id]
        # A token for other scopes, or for somebody else, will not do.
        purpose = [*sorted(self._scopes), *self._subject()] if self._may_share_a_store else []
        if purpose:
            parts.append(hashlib.sha256(encode(purpose)).hexdigest()[:32])
        return " ".join(filter(None, parts))

    def _subject(self) -> list[Any]:
        """Return the identity that the tokens are for, if that is not the client's own."""
        return []

    def _refresh(self, fetcher: Fetcher, grant: Json) -> None:
        form = {"grant_type": self._grant_type, "scope": " ".join(grant["scopes"]) or None}
        self.credentials.get_tokens(fetcher, grant, {**form, **self._extra_fields(fetcher, grant)})
        grant.pop("refresh_token", None)

    def _sign_in(
        self,
        fetcher: Fetcher,
        found: Discovered,
        scopes: list[str],
        old_grant: Json,
        may_prompt: bool,
    ) -> Json:
        grant = {**self._new_grant(fetcher, found, scopes), "signed_in_at": time.time()}
        self._refresh(fetcher, grant)
        with self.store.editing() as document:
            document["grants"][self._key(store_key(fetcher.home.url))] = grant
        return grant

    def _extra_fields(self, fetcher: Fetcher, grant: Json) -> Json:
        """Return what the request needs besides the client's own credentials."""
        return {}


class ClientCredentials(_ProgramSignIn):
    """Signs a program in as itself, with its `client_secret` or its `private_key`.

    The key is PEM, or a file of it; `key_id` and `algorithm` say more about it. `issuer` is the
    only authorization server that is shown the credentials. Without it, signing in fails with the
    name of the server's issuer. Tokens stay in memory, unless there is a `store`.
    """

    _grant_type = "client_credentials"

    def __init__(
        self, client_id: str, client_secret: str | None = None, **options: Unpack[ProgramOptions]
    ) -> None:
        super().__init__(client_id, client_secret, **options)
        if not self.credentials.is_confidential:
            raise ValueError("ClientCredentials needs a client_secret or a private_key.")


class JwtBearer(_ProgramSignIn):
    """Signs in with a JWT that the authorization server trusts, such as a workload's identity.

    `assertion` is the JWT, or a function that gives the present one. The other options are those
    of `ClientCredentials`.
    """

    _grant_type = _GRANT_TYPE + "jwt-bearer"

    def __init__(
        self,
        assertion: Assertion,
        *,
        client_id: str | None = None,
        client_secret: str | None = None,
        **options: Unpack[ProgramOptions],
    ) -> None:
        if not (callable(assertion) or (isinstance(assertion, str) and assertion)):
            raise TypeError(f"{type(self).__name__} takes a JWT, or a function that gives one.")
        super().__init__(client_id, client_secret, **options)
        self._assertion = assertion if callable(assertion) else lambda: assertion

    def _extra_fields(self, fetcher: Fetcher, grant: Json) -> Json:
        return {"assertion": self._current_jwt()}

    def _subject(self) -> list[Any]:
        given = self._current_jwt()
        try:
            claims = decode(base64.urlsafe_b64decode(given.split(".")[1] + "=="))
            return [[claims["iss"], claims["sub"]]]
        except (LookupError, TypeError, ValueError):
            return [[given]]

    def _current_jwt(self) -> str:
        """Return the JWT that the user gave, or that their function gives now."""
        given = self._assertion()
        if not (isinstance(given, str) and given.strip()):
            raise sign_in_error(
                f"The function that {type(self).__name__} was given returned no JWT."
            )
        return given.strip()


class EnterpriseExchange(JwtBearer):
    """Signs in as a user of your company's identity provider, by enterprise-managed authorization.

    `id_token`, or a function that gives it, is the user's from `idp_issuer`, where this program is
    `idp_client_id`. The provider exchanges it for a JWT that the server's own issuer accepts from
    `client_id`. The other options are those of `ClientCredentials`.
    """

    def __init__(
        self,
        id_token: Assertion,
        *,
        idp_issuer: str,
        idp_client_id: str,
        idp_client_secret: str | None = None,
        client_id: str,
        client_secret: str | None = None,
        **options: Unpack[ProgramOptions],
    ) -> None:
        super().__init__(id_token, client_id=client_id, client_secret=client_secret, **options)
        self._provider = HttpTarget(idp_issuer)
        self._provider.check()
        self._provider_credentials = Credentials(idp_client_id, idp_client_secret)

    def _extra_fields(self, fetcher: Fetcher, grant: Json) -> Json:
        provider = Fetcher(self._provider._replace(ca_file=fetcher.home.ca_file))
        metadata = metadata_of(self._provider.url, provider)
        client = {
            "client_id": self._provider_credentials.client_id,
            "auth_method": self._provider_credentials.auth_method_for(metadata),
            "token_endpoint": metadata["token_endpoint"],
        }
        form = {
            "grant_type": _GRANT_TYPE + "token-exchange",
            "requested_token_type": _TOKEN_TYPE + "id-jag",
            "subject_token_type": _TOKEN_TYPE + "id_token",
            "subject_token": self._current_jwt(),
            "audience": grant["issuer"],
            "resource": grant["resource"],
            "scope": " ".join(grant["scopes"]) or None,
        }
        answer = self._provider_credentials.post(provider, client, "token_endpoint", form)
        assertion = answer.get("access_token")
        # Any other kind of token is for the provider's eyes, and must not be passed on.
        if answer.get("issued_token_type") != _TOKEN_TYPE + "id-jag" or type(assertion) is not str:
            raise sign_in_error(
                f"{shown_url(self._provider.url)} gave no identity assertion (ID-JAG)."
            )
        return {"assertion": assertion}
