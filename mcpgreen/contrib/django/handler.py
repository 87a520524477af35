"""Sends a request through all of a Django site's middleware, as one of its users.

The API, the admin and the pages all reach the site in this way. Each request carries
`RequestHooks`, by which they step in around its view.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cache, partial, wraps
from typing import Any, Callable

from django.conf import settings
from django.contrib import auth
from django.contrib.sessions.backends.base import SessionBase
from django.core import signals
from django.core.exceptions import PermissionDenied
from django.core.handlers.wsgi import WSGIHandler, WSGIRequest
from django.db import connections
from django.http import parse_cookie
from django.http.request import validate_host
from django.http.response import HttpResponseBase
from django.urls import set_script_prefix
from django.utils.cache import patch_cache_control
from django.utils.http import is_same_domain
from django.utils.module_loading import import_string

from mcpgreen.contrib.django.connections import is_in_a_transaction
from mcpgreen.contrib.site_api import NOT_THE_USER, add_random_cookie, bypassing, guard_backend
from mcpgreen.errors import MissingScope, ToolError
from mcpgreen.expose.openapi.senders import ApiRequest, ApiResponse, read_body
from mcpgreen.runtime.versions import is_before
from mcpgreen.schema.results.framework_responses import django_closers
from mcpgreen.server.context import Context

# Middleware for single sign-on leaves alone a session that this backend began.
MODEL_BACKEND = "django.contrib.auth.backends.ModelBackend"

# Runs the view that a request's path leads to, and returns its response.
RunView = Callable[[], Any]


class RequestHooks:
    """The functions to run at points of one request.

    One in `on_set` or `before_view` may refuse the request, by raising ToolError or MissingScope.
    """

    def __init__(self) -> None:
        # By the name of an attribute of the request. Each is given the value that was set.
        self.on_set: dict[str, Callable[[Any], None]] = {}
        # These run after all of the middleware's `process_view`.
        self.before_view: list[Callable[[], None]] = []
        # This runs in the view's place, and returns the response.
        self.around_view: Callable[[SiteRequest, RunView], Any] | None = None
        # Each is given the view's response.
        self.after_view: list[Callable[[Any], None]] = []
        # What `send_to_site` is to raise in place of the response.
        self.refusal: Exception | None = None

    def run(self, hook: Callable[..., None], *args: Any) -> None:
        """Run a hook. If it refuses the request, stop that in a way that the site expects."""
        try:
            hook(*args)
        except (ToolError, MissingScope) as refusal:
            self.refusal = refusal
            raise PermissionDenied from None

    def run_before_view(self) -> None:
        """Run those of `before_view` that have not run."""
        while self.before_view:
            self.run(self.before_view.pop(0))


class SiteRequest(WSGIRequest):  # type: ignore[misc]
    """A request that is made for a call. Its hooks are in the attribute `mcpgreen`."""

    # There is no browser for a forged request to come through.
    _dont_enforce_csrf_checks = True

    def __init__(self, environ: dict[str, Any]) -> None:
        self.mcpgreen = RequestHooks()
        super().__init__(environ)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in self.mcpgreen.on_set:
            self.mcpgreen.run(self.mcpgreen.on_set[name], value)


class _SiteHandler(WSGIHandler):  # type: ignore[misc]
    """Django's handler, which also runs each request's hooks."""

    def __init__(self) -> None:
        super().__init__()
        self._view_middleware.append(lambda request, *view: request.mcpgreen.run_before_view())

    def resolve_request(self, request: SiteRequest) -> Any:
        match = super().resolve_request(request)
        if request.mcpgreen.around_view is None:
            return match
        return _with_around_view(match.func), match.args, match.kwargs

    def make_view_atomic(self, view: Any) -> Any:
        # Before 3.1, Django has no `resolve_request`, and this is where it takes the view from.
        is_old = is_before("django", "3.1")
        return super().make_view_atomic(_with_around_view(view) if is_old else view)

    def _get_response(self, request: SiteRequest) -> Any:
        response = super()._get_response(request)
        for hook in request.mcpgreen.after_view:
            hook(response)
        # For a middleware that keeps pages somewhere other than Django's caches.
        patch_cache_control(response, private=True, no_store=True)
        return response


def _with_around_view(view: Any) -> Any:
    """Wrap a view in the `around_view` of each request that has one."""

    # Middleware reads the view's attributes, such as `csrf_exempt`.
    @wraps(view)
    def wrapped(request: SiteRequest, /, *args: Any, **kwargs: Any) -> Any:
        run_view = partial(view, request, *args, **kwargs)
        around_view = request.mcpgreen.around_view
        return run_view() if around_view is None else around_view(request, run_view)

    return wrapped


@cache
def load_handler() -> _SiteHandler:
    """Return the one handler. The first call loads the site's middleware."""
    return _SiteHandler()


def send_to_site(
    request: ApiRequest,
    ctx: Context | None,
    prepare: Callable[[SiteRequest], None],
    url: str | None = None,
) -> ApiResponse:
    """Return the site's response, or raise what a hook has refused the request with.

    `prepare` is given Django's request before any middleware is. `url` takes the place of
    `site_url()`. No page cache answers the request or keeps its response.
    """
    scheme, _, host = (url or site_url()).partition("://")
    environ = request.environ(ctx, host, scheme)
    if scheme == "https" and settings.SECURE_PROXY_SSL_HEADER:
        environ.setdefault(*settings.SECURE_PROXY_SSL_HEADER)
    for options in settings.CACHES.values():
        _guard_cache(options["BACKEND"])
    set_script_prefix(settings.FORCE_SCRIPT_NAME or "/")
    with contextlib.ExitStack() as cleanup:
        # Either signal would close a connection that is in a transaction, as a test's is.
        if not is_in_a_transaction():
            with _keeping_connections():
                signals.request_started.send(sender=WSGIHandler, environ=environ)
            cleanup.callback(signals.request_finished.send, sender=WSGIHandler)
        site_request = SiteRequest(environ)
        prepare(site_request)
        cleanup.callback(bypassing.reset, bypassing.set(True))
        response = load_handler().get_response(site_request)
        cleanup.callback(_close_resources, response)
        # A redirect from before the site has looked for a user is the same for everyone.
        if hasattr(site_request, "user") or not 300 <= response.status_code < 400:
            with contextlib.suppress(PermissionDenied):
                # A middleware may have answered in the view's place, and not for this user.
                site_request.mcpgreen.run_before_view()
        if site_request.mcpgreen.refusal is not None:
            raise site_request.mcpgreen.refusal
        body = read_body(response if response.streaming else [response.content])
        headers = {name.lower(): value for name, value in response.items()}
        cookies = tuple(cookie.OutputString() for cookie in response.cookies.values())
        return ApiResponse(response.status_code, headers, body, cookies=cookies)


@contextlib.contextmanager
def _keeping_connections() -> Iterator[None]:
    """Keep the connection that has just found the user, which CONN_MAX_AGE = 0 would close."""
    kept = {
        each: each.close_at
        for each in connections.all()
        if each.connection is not None and each.settings_dict["CONN_MAX_AGE"] == 0
    }
    for connection in kept:
        connection.close_at = None
    try:
        yield
    finally:
        for connection, close_at in kept.items():
            connection.close_at = close_at


def _close_resources(response: Any) -> None:
    """Do what a response's `close` does, but for sending `request_finished`."""
    for close in django_closers(response):
        with contextlib.suppress(Exception):
            close()


def sign_in(request: SiteRequest, user: Any) -> None:
    """Make a request `user`'s, and refuse it if the middleware does not leave it so."""
    fake_session(request, user)

    def check() -> None:
        if not is_same_user(request.user, user):
            raise ToolError(NOT_THE_USER)

    request.mcpgreen.before_view.append(check)


def fake_session(request: SiteRequest, user: Any) -> None:
    """Have the middleware find `user`, as if by a session. Nothing records a sign-in."""
    request.user = user
    request.__dict__.update(_cached_user=user, _acached_user=user)
    if settings.SESSION_COOKIE_NAME not in parse_cookie(request.META.get("HTTP_COOKIE", "")):
        add_random_cookie(request.META, settings.SESSION_COOKIE_NAME)
        # Django caches both from META.
        request.__dict__.pop("COOKIES", None)
        request.__dict__.pop("headers", None)
        request.mcpgreen.on_set["session"] = partial(_fill_session, user)


def is_same_user(found: Any, user: Any) -> bool:
    """Whether `found` is `user`, though it may be lazy, or of a proxy model."""
    return bool(getattr(found, "is_authenticated", False) and found.pk == user.pk)


def _fill_session(user: Any, session: Any) -> None:
    """Make a new session one of `user`'s that is never stored."""
    if not isinstance(session, SessionBase):
        return
    data = session_data(user, MODEL_BACKEND)
    vars(session).update(_session_cache=data, accessed=True, save=lambda must_create=False: None)


def session_data(user: Any, backend: str) -> dict[str, str]:
    """Return what the session of a user holds, if `backend` has signed them in."""
    data = {auth.SESSION_KEY: str(user.pk), auth.BACKEND_SESSION_KEY: backend}
    if callable(getattr(user, "get_session_auth_hash", None)):
        data[auth.HASH_SESSION_KEY] = user.get_session_auth_hash()
    return data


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


def site_url() -> str:
    """Return a scheme and a host that the site accepts."""
    is_secure = settings.SECURE_SSL_REDIRECT or settings.SESSION_COOKIE_SECURE
    hosts = [host.lstrip(".") for host in settings.ALLOWED_HOSTS if host != "*"]
    # Over HTTPS, the CSRF check wants a form to come from a host under its cookie's domain.
    uses_sessions = settings.CSRF_USE_SESSIONS
    domain = settings.SESSION_COOKIE_DOMAIN if uses_sessions else settings.CSRF_COOKIE_DOMAIN
    if domain:
        others = [domain.lstrip(".")] if "*" in settings.ALLOWED_HOSTS else []
        hosts = sorted(hosts + others, key=lambda host: not is_same_domain(host, domain))
    hosts = hosts or ["localhost"]
    if settings.PREPEND_WWW:
        hosts = [f"www.{host.removeprefix('www.')}" for host in hosts]
        hosts.sort(key=lambda host: not validate_host(host, settings.ALLOWED_HOSTS))
    return f"{'https' if is_secure else 'http'}://{hosts[0]}"
