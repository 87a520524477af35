"""Gives each caller a real session of the site's, as its user. Nothing records a sign-in.

Each session is in its Visitor's cookies, for the site at `url`.
"""

from __future__ import annotations

from email.message import Message
from importlib import import_module
from typing import Any

from django.conf import settings
from django.contrib import auth
from django.http import parse_cookie

from mcpgreen.contrib.django.handler import MODEL_BACKEND, SiteRequest, is_same_user, session_data
from mcpgreen.contrib.site_api import NOT_THE_USER
from mcpgreen.contrib.site_pages import SignedOut
from mcpgreen.expose.openapi.senders import ApiRequest
from mcpgreen.expose.pages.browsing.sites import NotSent
from mcpgreen.expose.pages.browsing.visitors import Visitor

# If this process is killed, what it has left in the site's store lapses by itself.
_SESSION_SECONDS = 3600


def begin(visitor: Visitor, user: Any, url: str) -> None:
    """Give a visitor a session of `user`'s, unless they have one. Raises NotSent."""
    if _key_of(visitor, url) is not None:
        return
    with visitor.signing_in:
        if _key_of(visitor, url) is not None:
            return
        session = _store()
        session.update(session_data(user, _backend_for(user)))
        session.set_expiry(min(_SESSION_SECONDS, settings.SESSION_COOKIE_AGE))
        session.save()
        cookie = f"{settings.SESSION_COOKIE_NAME}={session.session_key}"
        headers: Any = Message()
        # Under the site's own path, so that a cookie that it sets later replaces this one.
        headers["Set-Cookie"] = f"{cookie}; Path={_cookie_path()}"
        visitor.cookies.store(url + _cookie_path(), headers)


def was_added(plain: ApiRequest, sent: ApiRequest) -> bool:
    """Whether a visitor's cookies have given a request a session. To ask their jar is slower."""
    added = sent.headers.get("Cookie", "").removeprefix(plain.headers.get("Cookie", ""))
    return settings.SESSION_COOKIE_NAME in parse_cookie(added)


def expect(request: SiteRequest, user: Any) -> None:
    """Have a request refused with SignedOut before its view, unless it is `user`'s by then."""

    def take_the_user(session: Any) -> None:
        is_ours = session.get(auth.BACKEND_SESSION_KEY) == MODEL_BACKEND
        if is_ours and session.get(auth.SESSION_KEY) == str(user.pk):
            request.__dict__.update(_cached_user=user, _acached_user=user)

    def check() -> None:
        if not is_same_user(getattr(request, "user", None), user):
            raise SignedOut(NOT_THE_USER)

    backends = settings.AUTHENTICATION_BACKENDS
    if MODEL_BACKEND not in backends and any(map(_trusts_a_header, backends)):
        # Django would not load a user through a backend that the site does not list.
        request.mcpgreen.on_set["session"] = take_the_user
    request.mcpgreen.before_view.append(check)


def end(visitor: Visitor, url: str) -> None:
    """Delete a visitor's session, and forget all their cookies."""
    key = _key_of(visitor, url)
    visitor.cookies.clear()
    if key is not None:
        _store(key).delete()


def _store(key: str | None = None) -> Any:
    return import_module(settings.SESSION_ENGINE).SessionStore(key)


def _cookie_path() -> str:
    return str(settings.SESSION_COOKIE_PATH or "/")


def _key_of(visitor: Visitor, url: str) -> str | None:
    cookies = parse_cookie(visitor.cookies.header_for(url + _cookie_path()) or "")
    key: str | None = cookies.get(settings.SESSION_COOKIE_NAME)
    return key


def _trusts_a_header(path: str) -> bool:
    """Whether a backend is one whose middleware ends its sessions, in a request with no header."""
    from django.contrib.auth.backends import RemoteUserBackend

    return isinstance(auth.load_backend(path), RemoteUserBackend)


def _backend_for(user: Any) -> str:
    """Return the backend for a session of the user's. Raises NotSent if none will have them."""
    for path in sorted(settings.AUTHENTICATION_BACKENDS, key=_trusts_a_header):
        backend = auth.load_backend(path)
        # Some only check permissions.
        if hasattr(backend, "get_user") and is_same_user(backend.get_user(user.pk), user):
            return MODEL_BACKEND if _trusts_a_header(path) else str(path)
    raise NotSent("None of the site's authentication backends accepts the user.")
