"""Dynamic client registration, by RFC 7591."""

from __future__ import annotations

from mcpgreen.client.auth.credentials import SECRET_METHODS, accepted
from mcpgreen.net.fetching import Fetcher, failure, shown
from mcpgreen.net.issuers import strings_at
from mcpgreen.net.target import origin
from mcpgreen.protocol.addresses import is_loopback
from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.messages import drop_none

# Some servers offer Basic, and then look for the client's id in the form.
_METHODS = ("none", "client_secret_post", "client_secret_basic")
_GRANT_TYPES = ("authorization_code", "refresh_token")


def register(fetcher: Fetcher, metadata: Json, grant: Json, name: str) -> Json:
    """Register a client for a grant's `redirect_uri`, and return what the grant should keep."""
    if not (url := metadata.get("registration_endpoint")):
        choices = "give its client_id, or --client-id"
        if metadata.get("client_id_metadata_document_supported") is True:
            choices += "; or give a client_metadata_url"
        raise failure(
            f"{shown(metadata['issuer'])} does not let clients register themselves. Register one "
            f"there, and {choices}."
        )
    offered = strings_at(metadata, "token_endpoint_auth_methods_supported")
    method = min(_METHODS, key=lambda each: each not in offered)
    grant_types = strings_at(metadata, "grant_types_supported") or _GRANT_TYPES
    # Some servers refuse a scope that is not their own, and others one that was not registered.
    scopes, known = grant["scopes"], strings_at(metadata, "scopes_supported")
    registered = scopes if scopes and set(scopes) <= set(known or scopes) else None
    request = drop_none(
        client_name=name,
        redirect_uris=[grant["redirect_uri"]],
        application_type="native" if is_loopback(origin(grant["redirect_uri"])[1] or "") else "web",
        grant_types=_GRANT_TYPES if "refresh_token" in grant_types else _GRANT_TYPES[:1],
        response_types=["code"],
        token_endpoint_auth_method=method,
        scope=registered and " ".join(registered),
    )
    headers = {"Content-Type": "application/json"}
    answer = accepted(fetcher.post(url, "registration_endpoint", headers, encode(request)), url, [])
    client_id, secret = answer.get("client_id"), answer.get("client_secret")
    if not (type(client_id) is str and client_id):
        raise failure(f"{shown(url)} gave no client_id.")
    if not (type(secret) is str and secret):
        secret, method = None, "none"
    elif answer.get("token_endpoint_auth_method") in _METHODS:
        method = answer["token_endpoint_auth_method"]
    elif method == "none" and "none" not in offered:
        method = SECRET_METHODS[0]
    return drop_none(
        client_id=client_id, client_secret=secret, auth_method=method, client_scopes=registered
    )


def reusable(held: Json, grant: Json) -> Json:
    """Return the registration of the grant that is held, if it will do for a new `grant`."""
    allowed = held.get("client_scopes")
    if held.get("redirect_uri") != grant["redirect_uri"] or (
        type(allowed) is list and not all(scope in allowed for scope in grant["scopes"])
    ):
        return {}
    kept = ("client_id", "client_secret", "auth_method", "client_scopes")
    return {name: held[name] for name in kept if name in held}
