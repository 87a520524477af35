"""Serves a Flask app's API: finds or makes its document, and sends it each call as a request.

A request goes through the app's whole WSGI stack, as the Flask-Login user who is calling.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
from typing import Any, Callable

import flask
from werkzeug.exceptions import HTTPException
from werkzeug.http import parse_cookie

from mcpgreen.contrib.flask.caches import forbid_caching, guard_caches
from mcpgreen.contrib.flask.documents import find_documents
from mcpgreen.contrib.flask.framework import host_of, scheme_of
from mcpgreen.contrib.flask.read_tracking import TRACKER, ReadTracker
from mcpgreen.contrib.flask.routes import check_rule, document_of_routes
from mcpgreen.contrib.flask.running import run_request
from mcpgreen.contrib.flask.users import has_request_loader, load_active_user, require_user
from mcpgreen.contrib.site_api import (
    NOT_THE_USER,
    SERVED_AS_ANONYMOUS,
    add_random_cookie,
    bypassing,
    with_callers_token,
)
from mcpgreen.errors import MissingScope, ToolError
from mcpgreen.expose.openapi.redirects import VIEW_DID_NOT_RUN
from mcpgreen.expose.openapi.senders import ApiRequest, ApiResponse
from mcpgreen.expose.openapi.source import OTHER_PATH, Api, ApiOptions
from mcpgreen.expose.pages.browsing.write_guard import (
    WriteGuard,
    WriteStopped,
    current_guard,
    guard_databases,
    raise_if_stopped,
)
from mcpgreen.expose.patterns import Patterns
from mcpgreen.runtime.diagnostics import report, report_once
from mcpgreen.schema.secret_names import is_secret_name
from mcpgreen.server.context import Context
from mcpgreen.server.seam import NO_ACTIVE_USER, UserFrom, require_write_scope, user_and_token

# In the environ of one of our requests, its `_UserCheck`.
_USER_CHECK = "mcpgreen.user_check"
_MAX_FLASHED_MESSAGES = 10
_WOULD_WRITE = (
    "This would change the app's data, so it was stopped. The server's operator can allow that "
    "with --allow-writes."
)


def make_api(
    app: Any,
    document: Any,
    user: str | None,
    user_from: UserFrom | None,
    show: Patterns,
    writable: Patterns,
    options: ApiOptions,
) -> Api:
    """Return the source of the app's operations. The arguments are those of `expose_api`."""
    sender = _AppSender(app, user, user_from)
    api = Api(sender.send, **options)
    api.origin = api.origin or f"{scheme_of(app)}://{host_of(app)}"
    documents = find_documents(app) if document is None else []
    if document is not None:
        api.read(document)
    elif documents:
        sender.tracks_reads = "restx" in app.extensions
        api.add_documents(documents)
    else:
        report("The app has no OpenAPI document, so its routes are served. For HTML, see --pages.")
        sender.tracks_reads = True
        # Nobody has published these routes, or promised that a GET only reads.
        sender.guard_writes(writable, options.get("allow_writes", False))
        api.is_secret = lambda name: is_secret_name(name) and not show.matches(name)
        # There is no list of the names that a view may return, or of the tables that it may write.
        for patterns in (show, writable) if api.is_in_process else (show,):
            for pattern in patterns:
                patterns.note_match(pattern)
        api.check_path = functools.partial(check_rule, app)
        api.add_documents([document_of_routes(app)])
    show.check()
    writable.check()
    return api


class _AppSender:
    """Sends requests to the app, in this process.

    Raises ConfigError if the app cannot be called as `user`, or has no users for `user_from`.
    """

    def __init__(self, app: Any, user: str | None, user_from: UserFrom | None) -> None:
        self._app = app
        self._user_id = user
        self._user_from = user_from
        # Whether operations take arguments that no document declares, which a view may not read.
        self.tracks_reads = False
        # The tables that any GET may write, or None if no request is stopped at a write.
        self._writable: list[str] | None = None
        self._allows_writes = False
        self._login_manager: Any = getattr(app, "login_manager", None)
        require_user(app, user, user_from)
        _wrap_dispatching(app)

    def guard_writes(self, writable: Patterns, allows_writes: bool) -> None:
        """Stop a request at its first write to the database, unless its caller may write."""
        guard_databases()
        self._writable, self._allows_writes = list(writable), allows_writes

    def send(self, request: ApiRequest, ctx: Context | None) -> ApiResponse:
        """Return the app's response. Raises ToolError or MissingScope for a call that it bars."""
        config = self._app.config
        has_users = self._login_manager is not None
        request = with_callers_token(request, ctx, has_users)
        environ = request.environ(ctx, host_of(self._app), scheme_of(self._app))
        self._check_route(environ, len(request.variables))

        user_id = self._user_id
        app_checks_token = False
        if has_users and ctx is not None and ctx.is_remote:
            user_id = user_and_token(ctx, self._user_from)[0].get_id()
            # The app's own loader must check the token, since it may limit what that can do.
            has_loader = has_request_loader(self._login_manager) and self._user_from is None
            app_checks_token = bool(request.callers_authorization and has_loader)
        check = environ[_USER_CHECK] = _UserCheck(request, ctx, user_id)
        if not app_checks_token:
            request.require_scope(ctx)
            if user_id is not None:
                check.load_user = functools.partial(load_active_user, self._login_manager, user_id)
                if config["SESSION_COOKIE_NAME"] not in parse_cookie(environ):
                    add_random_cookie(environ, config["SESSION_COOKIE_NAME"])

        has_arguments = request.query_arguments or request.body
        tracker = ReadTracker(request, environ) if self.tracks_reads and has_arguments else None
        guard_caches(self._app)
        context = contextvars.Context()
        context.run(bypassing.set, True)
        response = self._run(context, environ, ctx)
        if check.refusal is not None:
            raise check.refusal
        notes = [SERVED_AS_ANONYMOUS] if check.was_anonymous and response.status < 400 else []
        if not check.has_reached_view:
            notes += [VIEW_DID_NOT_RUN] if 300 <= response.status < 400 else []
        elif tracker is not None and response.status not in (401, 403, 404):
            notes += tracker.notes(response.status)
        return response._replace(notes=(*notes, *check.flashed))

    def _run(
        self, context: contextvars.Context, environ: dict[str, Any], ctx: Context | None
    ) -> ApiResponse:
        """Run a request, under a write guard if it may not write."""
        if self._writable is None or environ["REQUEST_METHOD"] != "GET":
            return run_request(context, self._app, environ)
        refusal = self._refusal_of_a_write(ctx)
        if refusal is None:
            return run_request(context, self._app, environ)
        guard = WriteGuard(self._writable)
        context.run(current_guard.set, guard)
        try:
            response = run_request(context, self._app, environ)
        except (WriteStopped, Exception):
            # The view may have caught the stop, and failed in some other way.
            if guard.stopped_at is None:
                raise
        if guard.stopped_at is not None:
            report_once(guard.advice("A GET"))
            raise refusal
        return response

    def _refusal_of_a_write(self, ctx: Context | None) -> Exception | None:
        if not self._allows_writes or ctx is None:
            return ToolError(_WOULD_WRITE)
        try:
            require_write_scope(ctx)
        except MissingScope as refusal:
            return refusal
        return None

    def _check_route(self, environ: dict[str, Any], variable_count: int) -> None:
        """Raise ToolError if an argument matches the fixed text of a route, listed or not."""
        with contextlib.suppress(HTTPException):
            rule, captured = self._app.url_map.bind_to_environ(environ).match(return_rule=True)
            if len(captured.keys() - (rule.defaults or {})) < variable_count:
                raise ToolError(OTHER_PATH)


class _UserCheck:
    """Signs one request in as the calling user, and checks that it reaches its view as theirs."""

    def __init__(self, request: ApiRequest, ctx: Context | None, user_id: str | None) -> None:
        self._request = request
        self._ctx = ctx
        self._user_id = user_id
        # None if it is for the app to find the user, by the token.
        self.load_user: Callable[[], Any] | None = None
        self.was_anonymous = False
        self.has_reached_view = False
        # A note for each message that the app has left for the user's next page.
        self.flashed: list[str] = []
        # What the call is to raise in place of the app's response.
        self.refusal: Exception | None = None

    def sign_in(self, login_manager: Any) -> None:
        """Make the request its user's. `login_user` would also record a sign-in."""
        if self.load_user is not None:
            user = self.load_user() or flask.abort(403, NO_ACTIVE_USER)
            self._user_id = user.get_id()
            # Where it keeps the user differs from version to version.
            login_manager._update_request_context_with_user(user)  # noqa: SLF001

    def before_view(self) -> None:
        """Stop a request that is not the user's, with a 403 as far as the app can see."""
        if self._user_id is None:
            return
        from flask_login import current_user

        try:
            if not current_user.is_authenticated and self.load_user is None:
                # The app's loader does not know the token, so it has not limited what that may do.
                self.was_anonymous = True
                self._request.require_scope(self._ctx)
            elif not current_user.is_authenticated or current_user.get_id() != self._user_id:
                raise ToolError(NOT_THE_USER)
        except (ToolError, MissingScope) as refusal:
            self.refusal = refusal
            flask.abort(403)

    def after_view(self, response: Any) -> Any:
        """Keep the flashed messages. Before a redirect, they alone say whether a write worked."""
        # Before the session can store a message, if the view has caught the stop.
        raise_if_stopped(current_guard.get())
        for category, message in flask.session.get("_flashes", [])[:_MAX_FLASHED_MESSAGES]:
            self.flashed.append(f"The app's message ({category}): {message}")
        return forbid_caching(response)


def _noting_turned_away(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method by which `login_required` answers for a view, with a page of any path."""

    @functools.wraps(method)
    def turn_away(*args: Any, **kwargs: Any) -> Any:
        check: _UserCheck | None = flask.request.environ.get(_USER_CHECK)
        if check is not None:
            check.has_reached_view = False
        return method(*args, **kwargs)

    return turn_away


def _wrap_dispatching(app: Any) -> None:
    """Wrap the app's `preprocess_request` and `dispatch_request`, and its login manager, once.

    A blueprint's hook may sign the user out, and Flask has no hook that comes after those. Its
    signals need blinker, which an app may lack before Flask 2.3.
    """
    preprocess, dispatch = app.preprocess_request, app.dispatch_request
    if hasattr(dispatch, _USER_CHECK):
        return
    login_manager = getattr(app, "login_manager", None)
    if login_manager is not None:
        login_manager.unauthorized = _noting_turned_away(login_manager.unauthorized)
        login_manager.needs_refresh = _noting_turned_away(login_manager.needs_refresh)

    @functools.wraps(preprocess)
    def preprocess_request(*args: Any, **kwargs: Any) -> Any:
        if _USER_CHECK in flask.request.environ:
            flask.request.environ[_USER_CHECK].sign_in(login_manager)
        if TRACKER in flask.request.environ:
            request = flask.request._get_current_object()  # noqa: SLF001
            request.environ[TRACKER].start(app, request)
        return preprocess(*args, **kwargs)

    @functools.wraps(dispatch)
    def dispatch_request(*args: Any, **kwargs: Any) -> Any:
        check: _UserCheck | None = flask.request.environ.get(_USER_CHECK)
        if check is not None:
            flask.after_this_request(check.after_view)
            check.before_view()
            check.has_reached_view = flask.request.routing_exception is None
        if TRACKER in flask.request.environ:
            flask.request.environ[TRACKER].before_view()
        return dispatch(*args, **kwargs)

    setattr(dispatch_request, _USER_CHECK, True)
    app.preprocess_request, app.dispatch_request = preprocess_request, dispatch_request
