"""Signing in as a person: the authorization code flow, with PKCE.

Each attempt is written to the store as *pending*, under its `state`, and `finish` redeems it. So
the two halves need not share a process.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
import secrets
import time
from collections.abc import Iterable, Mapping
from typing import Any, Callable
from urllib.parse import quote, urlencode, urlsplit

from mcpgreen.client.auth import browser
from mcpgreen.client.auth.discovery import Discovered, canonical_url, store_key
from mcpgreen.client.auth.endpoints import (
    DEAD_CLIENT,
    DEAD_TOKEN,
    Credentials,
    OAuthError,
    register,
)
from mcpgreen.client.auth.rotation import TOKEN_FIELDS, refresh_once
from mcpgreen.client.auth.signin import SignIn
from mcpgreen.client.auth.stores import default_path
from mcpgreen.client.terminal import in_terminal_foreground
from mcpgreen.errors import AuthorizationRequired
from mcpgreen.net.auth import Challenge
from mcpgreen.net.fetching import Fetcher, shown_url, sign_in_error, strings_at
from mcpgreen.net.target import POST_HEADERS, HttpTarget, origin
from mcpgreen.protocol.addresses import is_loopback
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import drop_none, request_frame

_ANY_PORT_URI = "http://127.0.0.1:0/callback"
# Where a browser is sent when nothing listens, and its address has to be pasted.
_PASTED_REDIRECT_URI = "http://127.0.0.1:8976/callback"
_PENDING_SECONDS = 1800.0
_MAX_PENDING = 8
_NEEDS_A_STORE = "A site needs a store= for each user, or all would share one sign-in."
_ONLY_WHILE_PENDING = ("server", "url", "code_verifier", "valid_until", "expects_iss", "ca_file")
_CLIENT_FIELDS = ("client_id", "client_secret", "auth_method", "client_scopes")


class OAuth(SignIn):
    """Signs a person in when a server asks for it, and keeps their tokens fresh.

    In a terminal it opens a browser. Elsewhere the call raises `AuthorizationRequired`, unless
    `on_authorize(url)` takes the person there; it may return the URL that they came back to.

    The client is `client_id`, or else `client_metadata_url`, or else registers as `client_name`.
    `issuer` is the only authorization server to use, and a `client_secret` needs it. `store` is a
    file, a mapping, or an object with `load()`, `save(text)` and, if processes share it, `lock()`.
    `timeout` is how long the person is waited for.
    """

    # `mcpgreen login` sets these. It waits for a person even if its input is no terminal.
    opens_browser = True
    is_interactive = False

    def __init__(
        self,
        *,
        scopes: Iterable[str] = (),
        client_id: str | None = None,
        client_secret: str | None = None,
        client_metadata_url: str | None = None,
        client_name: str = "mcpgreen",
        redirect_uri: str | None = None,
        issuer: str | None = None,
        store: Any = None,
        on_authorize: Callable[[str], Any] | None = None,
        timeout: float = 300.0,
    ) -> None:
        scheme, host, _ = origin(redirect_uri or _ANY_PORT_URI)
        self._can_listen = scheme == "http" and is_loopback(host or "")
        if not (self._can_listen or (scheme == "https" and host)):
            raise ValueError("redirect_uri must be HTTPS, or HTTP on loopback.")
        if not self._can_listen and store is None:
            raise ValueError(_NEEDS_A_STORE)
        document = urlsplit(client_metadata_url or "https://any/path")
        if document.scheme != "https" or not document.path.strip("/"):
            raise ValueError("client_metadata_url must be HTTPS, and have a path.")
        super().__init__(
            Credentials(client_id, client_secret),
            scopes,
            issuer,
            default_path() if store is None else store,
        )
        # A program with a redirect_uri may be a site, whose users must not share the default file.
        self._needs_a_store = redirect_uri is not None and store is None
        self._metadata_url = client_metadata_url
        self._name = client_name
        self._redirect_uri = redirect_uri
        self._on_authorize = on_authorize
        self._timeout = timeout

    def finish(self, callback_url: str) -> str:
        """End a sign-in, given the URL that the person came back to. Returns the server's URL.

        Raises AuthorizationFailed if it was refused, or was not begun with this store.
        """
        if self._needs_a_store:
            raise ValueError(_NEEDS_A_STORE)
        server, _ = self._finish(callback_url, None)
        return canonical_url(server)

    def login(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        """Sign in to a server now, in place of any earlier sign-in."""
        fetcher = _fetcher_for(url, headers, ca_file)
        answer = fetcher.post(url, "server's URL", POST_HEADERS, request_frame(0, "ping", None))
        if answer.status == 404:
            raise sign_in_error(f"{shown_url(url)} answers 404. A server's URL often ends in /mcp.")
        header = answer.headers.get("WWW-Authenticate", "")
        challenge = Challenge.read(401, header if answer.status == 401 else "")
        found = self._discover(
            fetcher, challenge, self._grant_in(self.store.read(), store_key(url))
        )
        scopes = self._scopes_for(challenge, found, {})
        self._sign_in(fetcher, found, scopes, old_grant={}, may_prompt=True)

    def logout(self, url: str, *, ca_file: str | os.PathLike[str] | None = None) -> bool:
        """Forget a server's tokens, and have their issuer revoke them. False if there were none.

        If the issuer cannot be told, this raises AuthorizationFailed. They are forgotten anyway.
        """
        HttpTarget(url).check()
        return self.end_sign_in(store_key(url), ca_file)

    def end_sign_in(self, server: str, ca_file: str | os.PathLike[str] | None = None) -> bool:
        """Do as `logout`, for a key of the store. Only mcpgreen calls this."""
        fetcher = _fetcher_for(server, None, ca_file)
        with self.store.editing() as document:
            grant = document["grants"].pop(server, {})
            pending = document["pending"].items()
            document["pending"] = {k: v for k, v in pending if v["server"] != server}
        self._epoch += 1
        kinds = [kind for kind in ("refresh_token", "access_token") if kind in grant]
        if "revocation_endpoint" in grant:
            for kind in kinds:
                form = {"token": grant[kind], "token_type_hint": kind}
                try:
                    self._credentials_for(grant).post(fetcher, grant, "revocation_endpoint", form)
                except OAuthError:
                    # An issuer may be unable to revoke a JWT, or have revoked the client already.
                    if kind == "refresh_token":
                        raise
        return bool(kinds)

    def _credentials_for(self, grant: Json) -> Credentials:
        """Return our credentials, or none for another issuer, whose client may have the same id."""
        return self.credentials if self._trusts(grant) else Credentials(None)

    def _can_refresh(self, grant: Json) -> bool:
        return "refresh_token" in grant

    def _refresh(self, fetcher: Fetcher, grant: Json) -> None:
        form = {"grant_type": "refresh_token", "refresh_token": grant["refresh_token"]}
        try:
            tokens = refresh_once(
                grant, lambda copy: self.credentials.get_tokens(fetcher, copy, form)
            )
        except OAuthError as refusal:
            # A gateway's refusal, or a wrong secret of ours, must not cost users their sign-ins.
            is_dead_client = refusal.code in DEAD_CLIENT and not self.credentials.is_confidential
            if not (refusal.code in DEAD_TOKEN or is_dead_client):
                raise
            tokens = {}
        for name in TOKEN_FIELDS:
            grant.pop(name, None)
        grant.update(tokens)

    def _sign_in(
        self,
        fetcher: Fetcher,
        found: Discovered,
        scopes: list[str],
        old_grant: Json,
        may_prompt: bool,
    ) -> Json:
        if not may_prompt:
            return {}
        server = canonical_url(fetcher.home.url)
        listener = self._listen(old_grant)
        with contextlib.closing(listener) if listener else contextlib.nullcontext():
            uri = listener.uri if listener else self._redirect_uri or _PASTED_REDIRECT_URI
            state, url = self._begin(fetcher, found, scopes, old_grant, uri)
            if listener is not None:
                listener.state = state
            returned = None
            if self._on_authorize is not None:
                returned = self._on_authorize(url)
            elif listener is not None:
                browser.open_sign_in_page(url, server, self.opens_browser)
            if not isinstance(returned, str):
                if listener is None:
                    raise AuthorizationRequired(
                        self._how_to_sign_in(fetcher.home.url, old_grant), url
                    )
                returned = listener.wait(
                    self._timeout, self._on_authorize is None, fetcher.is_wanted
                )
        if returned is None:
            raise sign_in_error(f"Nobody signed in to {server} within {self._timeout:g} s.")
        if browser.query_of(returned).get("state") != [state]:
            raise sign_in_error("What on_authorize returned is not the URL that ends this sign-in.")
        return self._finish(returned, fetcher)[1]

    def _listen(self, old_grant: Json) -> browser.RedirectListener | None:
        """Listen for the browser, if a person can be waited for."""
        is_web_app = self._redirect_uri is not None and not self.store.is_file
        can_prompt = self.is_interactive or (in_terminal_foreground() and not is_web_app)
        if not (self._can_listen and (can_prompt or self._on_authorize is not None)):
            return None
        # The same port again, so that the same registration will do.
        earlier = old_grant.get("redirect_uri", "")
        uris = [self._redirect_uri or _ANY_PORT_URI]
        if not self._redirect_uri and earlier.startswith("http://127.0.0.1:"):
            uris.insert(0, earlier)
        for uri in uris:
            # If the port is taken, it is likely by the site that this code runs in.
            with contextlib.suppress(OSError):
                return browser.RedirectListener(uri)
        return None

    def _how_to_sign_in(self, url: str, old_grant: Json) -> str:
        """Return the message of AuthorizationRequired, which says how to sign in from here."""
        server = canonical_url(url)
        need = f"{server} needs a person to {'allow more' if old_grant else 'sign in'}."
        by_hand = "this error's url, and give OAuth.finish the URL that they come back to."
        if self._redirect_uri is None and self.store.is_file:
            query = " with the URL's query" if urlsplit(url).query else ""
            return f"{need} Run `mcpgreen login {server}`{query}, or send them to {by_hand}"
        if self._needs_a_store:
            return f"{need} Run this in a terminal. {_NEEDS_A_STORE}"
        return f"{need} Send them to {by_hand}"

    def _begin(
        self,
        fetcher: Fetcher,
        found: Discovered,
        scopes: list[str],
        old_grant: Json,
        redirect_uri: str,
    ) -> tuple[str, str]:
        """Store a pending sign-in, or find one that is just the same. Returns its state and URL."""
        metadata = found.metadata
        if "S256" not in strings_at(metadata, "code_challenge_methods_supported"):
            raise sign_in_error(f"{shown_url(metadata['issuer'])} does not declare PKCE with S256.")
        page = fetcher.checked(metadata.get("authorization_endpoint"), "authorization_endpoint")
        # With no scope at all, a server gives its default ones, which this would replace.
        if scopes and "offline_access" in strings_at(metadata, "scopes_supported"):
            scopes = list(dict.fromkeys([*scopes, "offline_access"]))
        pending = self._new_grant(fetcher, found, scopes)
        pending.update(server=store_key(fetcher.home.url), redirect_uri=redirect_uri)
        same = pending.keys() & {
            "server",
            "redirect_uri",
            "issuer",
            "resource",
            "scopes",
            "client_id",
        }
        # A program that fails again and again must not register a client each time.
        for state, other in self.store.read()["pending"].items():
            is_young = other["valid_until"] > time.time() + _PENDING_SECONDS / 2
            if is_young and all(other.get(name) == pending[name] for name in same):
                return state, other["url"]
        if "client_id" not in pending:
            pending.update(self._client_fields(fetcher, metadata, pending, old_grant))
        state = secrets.token_urlsafe(24)
        verifier = secrets.token_urlsafe(48)
        url = _authorization_url(page, pending, state, verifier)
        pending |= drop_none(
            url=url,
            code_verifier=verifier,
            valid_until=time.time() + _PENDING_SECONDS,
            ca_file=fetcher.home.ca_file and os.path.abspath(fetcher.home.ca_file),
            expects_iss=metadata.get("authorization_response_iss_parameter_supported") is True,
        )
        with self.store.editing() as document:
            others = [(k, v) for k, v in document["pending"].items() if _is_unexpired(v)]
            document["pending"] = dict([*others, (state, pending)][-_MAX_PENDING:])
        return state, url

    def _client_fields(
        self, fetcher: Fetcher, metadata: Json, pending: Json, old_grant: Json
    ) -> Json:
        """Return a grant's fields for a client with no id given: a metadata URL, or registered."""
        if self._metadata_url and metadata.get("client_id_metadata_document_supported") is True:
            return {"client_id": self._metadata_url}
        # Only a token that still works shows that the issuer has not forgotten its client.
        allowed = old_grant.get("client_scopes")
        has_scopes = type(allowed) is not list or all(s in allowed for s in pending["scopes"])
        is_reusable = has_scopes and old_grant.get("redirect_uri") == pending["redirect_uri"]
        if is_reusable and "client_id" in old_grant:
            return {name: old_grant[name] for name in _CLIENT_FIELDS if name in old_grant}
        return register(fetcher, metadata, pending, self._name)

    def _finish(self, callback_url: str, fetcher: Fetcher | None) -> tuple[str, Json]:
        """Redeem the code in a callback URL, and store the grant. Returns its key and the grant."""
        given = browser.query_of(callback_url)
        if any(len(given.get(name, ())) > 1 for name in ("state", "code", "iss", "error")):
            raise sign_in_error("The sign-in came back with a parameter twice.")
        answer = {name: values[0] for name, values in given.items()}
        with self.store.editing() as document:
            pending = document["pending"].pop(answer.get("state"), None)
        if pending is None or not _is_unexpired(pending):
            raise sign_in_error(
                "This sign-in was not begun here, or has expired or ended. Begin again."
            )
        server = pending["server"]
        grant = {name: value for name, value in pending.items() if name not in _ONLY_WHILE_PENDING}
        form = {
            "grant_type": "authorization_code",
            "code": _code_in(answer, pending),
            "code_verifier": pending["code_verifier"],
            "redirect_uri": pending["redirect_uri"],
        }
        fetcher = fetcher or _fetcher_for(server, None, pending.get("ca_file"))
        self._credentials_for(grant).get_tokens(fetcher, grant, form)
        with self.store.editing() as document:
            grant = document["grants"][server] = {**grant, "signed_in_at": time.time()}
        self._epoch += 1
        return server, grant


def _fetcher_for(url: str, headers: Mapping[str, str] | None, ca_file: Any) -> Fetcher:
    target = HttpTarget(url, headers or {}, ca_file=ca_file and os.fsdecode(ca_file))
    target.check()
    return Fetcher(target)


def _is_unexpired(pending: Json) -> bool:
    return bool(pending["valid_until"] > time.time())


def _authorization_url(page: str, pending: Json, state: str, verifier: str) -> str:
    """Return the URL of the sign-in page, keeping any query that the issuer's `page` has."""
    digest = hashlib.sha256(verifier.encode()).digest()
    query = drop_none(
        response_type="code",
        client_id=pending["client_id"],
        redirect_uri=pending["redirect_uri"],
        state=state,
        code_challenge=base64.urlsafe_b64encode(digest).decode().rstrip("="),
        code_challenge_method="S256",
        resource=pending["resource"],
        scope=" ".join(pending["scopes"]) or None,
        # Without it, OpenID Connect ignores that scope.
        prompt="consent" if "offline_access" in pending["scopes"] else None,
    )
    parts = urlsplit(page)
    return parts._replace(
        query="&".join(filter(None, [parts.query, urlencode(query, quote_via=quote)])), fragment=""
    ).geturl()


def _code_in(answer: dict[str, str], pending: Json) -> str:
    """Return the code, if the right issuer sent it. Another issuer's error is never quoted."""
    issuer = pending["issuer"]
    if answer.get("iss", None if pending.get("expects_iss") else issuer) != issuer:
        raise sign_in_error(
            f"The sign-in came back without the iss of {shown_url(issuer)}, so it is refused."
        )
    if "error" in answer or not answer.get("code"):
        words = ": ".join(filter(None, map(answer.get, ("error", "error_description"))))
        raise sign_in_error(
            f"{shown_url(issuer)} refused the sign-in: {words or 'it gave no code'}",
            [answer.get("code", "")],
        )
    return answer["code"]
