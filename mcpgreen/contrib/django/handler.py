"""Sends a request through all of the site's middleware, as one of its users."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, Callable, NoReturn

from django.conf import settings
from django.core import signals
from django.core.exceptions import PermissionDenied
from django.core.handlers.wsgi import WSGIHandler, WSGIRequest
from django.http import parse_cookie
from django.http.response import HttpResponseBase
from django.urls import set_script_prefix
from django.utils.cache import patch_cache_control
from django.utils.module_loading import import_string

from mcpgreen.contrib.django.connections import is_in_a_transaction
from mcpgreen.contrib.pagecaches import bypassing_page_caches, guard_backend
from mcpgreen.contrib.visits import NOT_THE_USER
from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.requests import Request
from mcpgreen.expose.openapi.senders import environ_for
from mcpgreen.server.context import Context

# On a request, a function that is given the view which its path leads to, and returns another.
REPLACE_VIEW = "mcpgreen_replace_view"
# Middleware for single sign-on leaves alone a session that this backend began.
_BACKEND = "django.contrib.auth.backends.ModelBackend"


class Hooks:
    """What is to be run at points of one request. It is the request's `mcpgreen`."""

    def __init__(self) -> None:
        # By the name of an attribute of the request. Each is given the value that was set.
        self.on_set: dict[str, Callable[[Any], None]] = {}
        self.before_view: list[Callable[[], None]] = []
        # Each is given the view's response.
        self.after_view: list[Callable[[Any], None]] = []
        self.refusal: Exception | None = None

    def refuse(self, error: Exception) -> NoReturn:
        """Stop the request in a way that the site expects. `exchange` then raises `error`."""
        self.refusal = error
        raise PermissionDenied

    def run_before_view(self) -> None:
        """Run those of `before_view` that have not run."""
        while self.before_view:
            self.before_view.pop(0)()


class _Request(WSGIRequest):  # type: ignore[misc]
    # There is no browser for a forged request to come through.
    _dont_enforce_csrf_checks = True

    def __init__(self, environ: dict[str, Any]) -> None:
        object.__setattr__(self, "mcpgreen", Hooks())
        super().__init__(environ)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in self.mcpgreen.on_set:
            self.mcpgreen.on_set[name](value)


class _Handler(WSGIHandler):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._view_middleware.append(lambda request, *view: request.mcpgreen.run_before_view())

    def resolve_request(self, request: Any) -> Any:
        match = super().resolve_request(request)
        replace = getattr(request, REPLACE_VIEW, None)
        return match if replace is None else (replace(match), match.args, match.kwargs)

    def _get_response(self, request: Any) -> Any:
        response = super()._get_response(request)
        for hook in request.mcpgreen.after_view:
            hook(response)
        # For a middleware that keeps pages somewhere other than Django's caches.
        patch_cache_control(response, private=True, no_store=True)
        return response


@cache
def handler() -> Any:
    """Return the one handler, whose middleware is loaded on first use."""
    return _Handler()


@contextlib.contextmanager
def exchange(
    request: Request, ctx: Context | None, prepare: Callable[[Any], None]
) -> Iterator[Any]:
    """Give the site's response. `prepare(request)` runs first, once the request has started.

    No page cache answers the request or keeps its response. Raises what a hook refused it with.
    """
    is_secure = settings.SECURE_SSL_REDIRECT or settings.SESSION_COOKIE_SECURE
    environ = environ_for(request, ctx, _host(), "https" if is_secure else "http")
    if is_secure and settings.SECURE_PROXY_SSL_HEADER:
        environ.setdefault(*settings.SECURE_PROXY_SSL_HEADER)
    for each in settings.CACHES.values():
        _guard_cache(each["BACKEND"])
    # Either signal would close a connection that is in a transaction, as a test's is.
    is_signalled = not is_in_a_transaction()
    set_script_prefix(settings.FORCE_SCRIPT_NAME or "/")
    if is_signalled:
        signals.request_started.send(sender=WSGIHandler, environ=environ)
    response = None
    try:
        made = _Request(environ)
        prepare(made)
        with bypassing_page_caches():
            response = handler().get_response(made)
            with contextlib.suppress(PermissionDenied):
                # A middleware may have answered in the view's place, and for nobody.
                made.mcpgreen.run_before_view()
            if made.mcpgreen.refusal is not None:
                raise made.mcpgreen.refusal
            yield response
    finally:
        for close in getattr(response, "_resource_closers", ()):
            with contextlib.suppress(Exception):
                close()
        if is_signalled:
            signals.request_finished.send(sender=WSGIHandler)


def sign_in(request: Any, user: Any) -> None:
    """Make a request `user`'s, and refuse it if the middleware does not leave it so."""
    show_to_middleware(request, user)

    def check() -> None:
        if not is_same_user(request.user, user):
            request.mcpgreen.refuse(ToolError(NOT_THE_USER))

    request.mcpgreen.before_view.append(check)


def show_to_middleware(request: Any, user: Any) -> None:
    """Have the middleware find `user`, as if it had a session. Nothing records a sign-in."""
    request.user = user
    vars(request).update(_cached_user=user, _acached_user=user)
    cookies = request.META.get("HTTP_COOKIE", "")
    if settings.SESSION_COOKIE_NAME not in parse_cookie(cookies):
        # Whatever the site keeps by cookie or by session is then kept for nobody else.
        ours = f"{settings.SESSION_COOKIE_NAME}={secrets.token_hex(16)}"
        request.META["HTTP_COOKIE"] = f"{cookies}; {ours}" if cookies else ours
        vars(request).pop("COOKIES", None)
        vars(request).pop("headers", None)
        request.mcpgreen.on_set["session"] = partial(_fill_session, user)


def is_same_user(found: Any, user: Any) -> bool:
    """Whether `found` is `user`, though it may be lazy, or of a proxy model."""
    return bool(getattr(found, "is_authenticated", False) and found.pk == user.pk)


def _fill_session(user: Any, session: Any) -> None:
    """Make a new session one of `user`'s that is never stored."""
    from django.contrib import auth
    from django.contrib.sessions.backends.base import SessionBase

    if not isinstance(session, SessionBase):
        return
    data = {auth.SESSION_KEY: str(user.pk), auth.BACKEND_SESSION_KEY: _BACKEND}
    if callable(getattr(user, "get_session_auth_hash", None)):
        data[auth.HASH_SESSION_KEY] = user.get_session_auth_hash()
    vars(session).update(_session_cache=data, accessed=True, save=lambda must_create=False: None)


@cache
def _guard_cache(backend: str) -> None:
    # The site cannot use a backend that is not installed either.
    with contextlib.suppress(ImportError):
        guard_backend(import_string(backend), _is_page)


def _is_page(key: Any, value: Any) -> bool:
    if str(key).startswith("views.decorators.cache.") or isinstance(value, HttpResponseBase):
        return True
    # drf-extensions keeps a response as its body, its status and its headers.
    return type(value) is tuple and tuple(map(type, value)) == (bytes, int, dict)


def _host() -> str:
    named = [host.lstrip(".") for host in settings.ALLOWED_HOSTS if host != "*"]
    return str(next(iter(named), "localhost"))
