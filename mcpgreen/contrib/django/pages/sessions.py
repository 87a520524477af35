"""Gives each caller a real session of the site's, as its user. Nothing records a sign-in."""

from __future__ import annotations

from email.message import Message
from importlib import import_module
from typing import Any

from django.conf import settings
from django.contrib import auth
from django.http import parse_cookie
from django.utils.module_loading import import_string

from mcpgreen.contrib.django.handler import MODEL_BACKEND, SiteRequest, is_same_user, session_data
from mcpgreen.contrib.site_api import NOT_THE_USER
from mcpgreen.expose.pages.sites import NotSent
from mcpgreen.expose.pages.visitors import Visitor
from mcpgreen.net.cookies import Cookies

# If this process is killed, what it has left in the site's store lapses by itself.
_SESSION_SECONDS = 3600


class SignedOut(NotSent):
    """The middleware did not take a request for its user's, so its view has not run."""


class Sessions:
    """Begins, checks and ends sessions. Each is in its Visitor's cookies, for the site at `url`."""

    def begin(self, visitor: Visitor, user: Any, url: str) -> None:
        """Give a visitor a session of `user`'s, unless they have one."""
        if _key_of(visitor, url) is not None:
            return
        with visitor.signing_in:
            if _key_of(visitor, url) is not None:
                return
            session = _store()
            session.update(session_data(user, _backend_for(user) or MODEL_BACKEND))
            session.set_expiry(min(_SESSION_SECONDS, settings.SESSION_COOKIE_AGE))
            session.save()
            headers: Any = Message()
            headers["Set-Cookie"] = f"{settings.SESSION_COOKIE_NAME}={session.session_key}; Path=/"
            visitor.cookies.store(f"{url}/", headers)

    def expect(self, request: SiteRequest, user: Any) -> None:
        """Have a request refused before its view, unless it is `user`'s by then."""

        def take_the_user(session: Any) -> None:
            # No backend of the site would: it trusts only a header of its web server's.
            if session.get(auth.SESSION_KEY) == str(user.pk):
                request.__dict__.update(_cached_user=user, _acached_user=user)

        def check() -> None:
            if not is_same_user(getattr(request, "user", None), user):
                raise SignedOut(NOT_THE_USER)

        if not _ordinary_backends():
            request.mcpgreen.on_set["session"] = take_the_user
        request.mcpgreen.before_view.append(check)

    def end(self, visitor: Visitor, url: str) -> None:
        """Delete a visitor's session, and forget all their cookies."""
        key = _key_of(visitor, url)
        visitor.cookies = Cookies()
        if key is not None:
            _store(key).delete()


def _store(key: str | None = None) -> Any:
    return import_module(settings.SESSION_ENGINE).SessionStore(key)


def _key_of(visitor: Visitor, url: str) -> str | None:
    path = settings.SESSION_COOKIE_PATH or "/"
    cookies = parse_cookie(visitor.cookies.header_for(url + path) or "")
    key: str | None = cookies.get(settings.SESSION_COOKIE_NAME)
    return key


def _ordinary_backends() -> list[str]:
    """Return the site's backends, but for those whose middleware ends a session with no header."""
    from django.contrib.auth.backends import RemoteUserBackend

    paths = settings.AUTHENTICATION_BACKENDS
    backends = {path: import_string(path) for path in paths}
    return [
        path
        for path, backend in backends.items()
        if hasattr(backend, "get_user") and not issubclass(backend, RemoteUserBackend)
    ]


def _backend_for(user: Any) -> str | None:
    """Return a backend that finds the user. Some only check permissions."""
    for path in _ordinary_backends():
        if is_same_user(auth.load_backend(path).get_user(user.pk), user):
            return path
    return None
