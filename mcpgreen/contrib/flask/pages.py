"""A Flask app as a Site for the page tools. Each caller has a real session of Flask-Login's."""

from __future__ import annotations

import contextvars
import functools
from dataclasses import dataclass
from typing import Any

import flask

from mcpgreen.contrib.flask.caches import forbid_caching, guard_caches
from mcpgreen.contrib.flask.framework import URL_VARIABLE, host_of, scheme_of
from mcpgreen.contrib.flask.users import require_user
from mcpgreen.contrib.site_api import NOT_THE_USER, bypassing, with_callers_token
from mcpgreen.errors import ConfigError
from mcpgreen.expose.openapi.senders import ApiRequest, ApiResponse, run_wsgi
from mcpgreen.expose.pages.options import PageOptions
from mcpgreen.expose.pages.sites import NotSent, SiteRoute, WsgiSite
from mcpgreen.expose.pages.visitors import Visit
from mcpgreen.expose.pages.write_guard import current_guard
from mcpgreen.server.context import Context
from mcpgreen.server.seam import UserFrom, require_all_rights, user_and_token

# In the environ of one of our requests, its `_SignIn`.
_SIGN_IN = "mcpgreen.page_sign_in"


@dataclass
class _SignIn:
    """Whose request this is to be, or None if the app is left to say."""

    user_id: str | None
    is_refused: bool = False


class FlaskSite(WsgiSite):
    """Sends requests to the app in this process. Raises ConfigError if it has no such `user`."""

    def __init__(
        self, app: Any, user: str | None, user_from: UserFrom | None, options: PageOptions
    ) -> None:
        super().__init__(app)
        if options.get("login") and (user is not None or user_from is not None):
            raise ConfigError("A login and a user each say who is calling. Give one.")
        require_user(app, user, user_from)
        self._flask = app
        self._user_id = user
        self._user_from = user_from
        self.url = f"{scheme_of(app)}://{host_of(app)}"
        self.prefix = (app.config["APPLICATION_ROOT"] or "").rstrip("/")
        self.has_users = hasattr(app, "login_manager") and not options.get("login")
        _wrap_dispatching(app)

    def send(self, request: ApiRequest, visit: Visit) -> ApiResponse:
        ctx = visit.ctx
        sign_in = _SignIn(self._user_id)
        if self.has_users and ctx.is_remote:
            require_all_rights(ctx)
            sign_in.user_id = user_and_token(ctx, self._user_from)[0].get_id()
        environ = self.environ(with_callers_token(request, ctx, self.has_users), visit)
        environ[_SIGN_IN] = sign_in
        guard_caches(self._flask)
        # Outside the call's own app context, so that the request has its own `g` and teardown.
        context = contextvars.Context()
        context.run(bypassing.set, True)
        context.run(current_guard.set, current_guard.get())
        response = context.run(run_wsgi, self._flask, environ)
        if sign_in.is_refused:
            raise NotSent(NOT_THE_USER)
        return response

    def routes(self, ctx: Context | None) -> list[SiteRoute]:
        return [
            SiteRoute(self.prefix + URL_VARIABLE.sub(r"{\1}", rule.rule), rule.endpoint)
            for rule in self._flask.url_map.iter_rules()
            # To check a pattern, a route that only takes forms counts too.
            if ctx is None
            or ("GET" in (rule.methods or ()) and not rule.endpoint.endswith("static"))
        ]


def _wrap_dispatching(app: Any) -> None:
    """Have each of our requests signed in before the app's hooks, and checked after them."""
    dispatch = app.dispatch_request
    if hasattr(dispatch, _SIGN_IN):
        return

    @functools.wraps(dispatch)
    def dispatch_request(*args: Any, **kwargs: Any) -> Any:
        sign_in: _SignIn | None = flask.request.environ.get(_SIGN_IN)
        if sign_in is not None:
            flask.after_this_request(forbid_caching)
            _require_the_user(sign_in)
        return dispatch(*args, **kwargs)

    setattr(dispatch_request, _SIGN_IN, True)
    app.dispatch_request = dispatch_request
    if hasattr(app, "login_manager"):
        flask.request_started.connect(_fill_session, app)


def _fill_session(app: Any, **others: Any) -> None:
    """Write what `login_user` would, which would also record a sign-in.

    The session is not "fresh", so a page that wants the password again stays closed.
    """
    sign_in: _SignIn | None = flask.request.environ.get(_SIGN_IN)
    if sign_in is None or sign_in.user_id is None:
        return
    session = flask.session
    if session.get("_user_id") != sign_in.user_id:
        session.clear()
        session.update(_user_id=sign_in.user_id, _fresh=False)
    # It is made of the caller's address, which may change within a session of ours.
    identifier = app.login_manager._session_identifier_generator()  # noqa: SLF001
    if session.get("_id") != identifier:
        session["_id"] = identifier


def _require_the_user(sign_in: _SignIn) -> None:
    """Stop a request that is not the user's, with a 403 as far as the app can see."""
    if sign_in.user_id is None:
        return
    from flask_login import current_user

    is_signed_in = current_user.is_authenticated and current_user.is_active
    if not is_signed_in or flask.session.get("_user_id") != sign_in.user_id:
        sign_in.is_refused = True
        flask.abort(403)
