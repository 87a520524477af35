"""A Flask app as a Site for the page tools. Each caller has a real session of Flask-Login's."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import flask
from werkzeug.exceptions import HTTPException

from mcpgreen.contrib.flask.caches import forbid_caching, guard_caches
from mcpgreen.contrib.flask.framework import URL_VARIABLE, host_of, scheme_of
from mcpgreen.contrib.flask.hiding import Findings, current_findings, watch_sqlalchemy
from mcpgreen.contrib.flask.running import run_request
from mcpgreen.contrib.flask.users import load_active_user, require_user
from mcpgreen.contrib.site_api import NOT_THE_USER, bypassing, with_callers_token
from mcpgreen.contrib.site_pages import SignedOut, require_login_or_user, send_signed_in
from mcpgreen.expose.openapi.senders import ApiRequest, ApiResponse
from mcpgreen.expose.pages.browsing.sites import SiteRoute, WsgiSite
from mcpgreen.expose.pages.browsing.visitors import Visit, Visitor
from mcpgreen.expose.pages.browsing.write_guard import (
    current_guard,
    guard_databases,
    raise_if_stopped,
)
from mcpgreen.expose.pages.options import PageOptions
from mcpgreen.expose.pages.parsing.addresses import path_of, query_of
from mcpgreen.expose.patterns import Patterns
from mcpgreen.expose.sensitive_paths import is_credential_path
from mcpgreen.server.context import Context
from mcpgreen.server.seam import UserFrom, require_all_rights, user_and_token

# In the environ of one of our requests, its `_SignIn`.
_SIGN_IN = "mcpgreen.page_sign_in"
# Its panels have the configuration and each query.
_DEBUG_TOOLBAR_ID = "flDebug"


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
        require_login_or_user(bool(options.get("login")), user is not None or user_from is not None)
        require_user(app, user, user_from)
        self._flask = app
        self._user_id = user
        self._user_from = user_from
        self.url = f"{scheme_of(app)}://{host_of(app)}"
        self.prefix = (app.config["APPLICATION_ROOT"] or "").rstrip("/")
        self.has_users = hasattr(app, "login_manager") and not options.get("login")
        # Before its version 3, Flask-SQLAlchemy makes its Engine only for the first query.
        self.has_write_guard = guard_databases(expects_engine="sqlalchemy" in app.extensions)
        _wrap_dispatching(app)
        watch_sqlalchemy()

    def hide(self, exclude: Patterns, show: Patterns) -> None:
        super().hide(exclude, show)
        self._show = show

    def shows_credentials(self, address: str) -> bool:
        # A path may be in any language, and an endpoint's name is mostly in English.
        adapter = self._flask.url_map.bind(host_of(self._flask))
        path = unquote(path_of(address)).removeprefix(self.prefix)
        for method in ("GET", "POST"):
            with contextlib.suppress(HTTPException):
                if is_credential_path(adapter.match(path, method)[0].rpartition(".")[2]):
                    return True
        return super().shows_credentials(address)

    def routes(self, ctx: Context | None) -> list[SiteRoute]:
        return [
            SiteRoute(self.prefix + URL_VARIABLE.sub(r"{\1}", rule.rule), rule.endpoint)
            for rule in self._flask.url_map.iter_rules()
            # To check a pattern, a route that only takes forms counts too.
            if ctx is None
            or ("GET" in (rule.methods or ()) and not rule.endpoint.endswith("static"))
        ]

    def end_session(self, visitor: Visitor) -> None:
        app = self._flask
        cookies = visitor.cookies.header_for(f"{self.url}{self.prefix}/")
        visitor.cookies.clear()
        is_all_in_the_cookie = type(app.session_interface) is type(flask.Flask.session_interface)
        if not cookies or is_all_in_the_cookie:
            return
        scheme, _, host = self.url.partition("://")
        environ = ApiRequest("GET", "/", "", {"Cookie": cookies}).environ(None, host, scheme)
        with app.app_context():
            session = app.session_interface.open_session(app, app.request_class(environ))
            if session:
                # A store on the server deletes a session that has been emptied.
                session.clear()
                app.session_interface.save_session(app, session, app.response_class())

    def send(self, request: ApiRequest, visit: Visit) -> ApiResponse:
        user_id = self._user_id
        if self.has_users and visit.ctx.is_remote:
            require_all_rights(visit.ctx)
            user_id = user_and_token(visit.ctx, self._user_from)[0].get_id()
        if "debugtoolbar" in self._flask.blueprints:
            visit.hidden_ids.add(_DEBUG_TOOLBAR_ID)
        return send_signed_in(request, functools.partial(self._send_once, request, visit, user_id))

    def _send_once(self, request: ApiRequest, visit: Visit, user_id: str | None) -> ApiResponse:
        environ = self.environ(with_callers_token(request, visit.ctx, self.has_users), visit)
        sign_in = environ[_SIGN_IN] = _SignIn(user_id)
        findings = Findings(self._show, query_of(f"?{request.query}"))
        guard_caches(self._flask)
        context = contextvars.Context()
        context.run(bypassing.set, True)
        context.run(current_guard.set, current_guard.get())
        context.run(current_findings.set, findings)
        response = run_request(context, self._flask, environ)
        visit.secrets |= findings.secrets
        if sign_in.is_refused:
            self.end_session(visit.visitor)
            raise SignedOut(NOT_THE_USER)
        findings.judge(response)
        return response


def _wrap_dispatching(app: Any) -> None:
    """Have each of our requests signed in before the app's hooks, and checked after them."""
    preprocess = app.preprocess_request
    if hasattr(preprocess, _SIGN_IN):
        return

    @functools.wraps(preprocess)
    def preprocess_request(*args: Any, **kwargs: Any) -> Any:
        sign_in: _SignIn | None = flask.request.environ.get(_SIGN_IN)
        if sign_in is None:
            return preprocess(*args, **kwargs)
        flask.after_this_request(_after_view)
        if sign_in.user_id is not None:
            _fill_session(app, sign_in.user_id)
        # A hook may answer in the view's place, and not for this user.
        answer = preprocess(*args, **kwargs)
        if sign_in.user_id is not None and not _is_the_users(app, sign_in.user_id):
            sign_in.is_refused = True
            flask.abort(403)
        findings = current_findings.get()
        if findings is not None:
            findings.request = flask.request._get_current_object()  # noqa: SLF001
        return answer

    setattr(preprocess_request, _SIGN_IN, True)
    app.preprocess_request = preprocess_request


def _after_view(response: Any) -> Any:
    # Before the session can store a message, if the view has caught the stop.
    raise_if_stopped(current_guard.get())
    return forbid_caching(response)


def _fill_session(app: Any, user_id: str) -> None:
    """Write what `login_user` would, which would also record a sign-in.

    The session is not "fresh", so a page that wants the password again stays closed.
    """
    session = flask.session
    if session.get("_user_id") != user_id:
        session.clear()
        session.update(_user_id=user_id, _fresh=False)
    # It is made of the caller's address, which may change within a session of ours.
    identifier = app.login_manager._session_identifier_generator()  # noqa: SLF001
    if session.get("_id") != identifier:
        session["_id"] = identifier


def _is_the_users(app: Any, user_id: str) -> bool:
    """Whether the request is still that of the active user whom `user_id` loads."""
    from flask_login import current_user

    if not (current_user.is_authenticated and current_user.is_active):
        return False
    if current_user.get_id() == user_id:
        return True
    # The loader may take more than one id for a user.
    user = load_active_user(app.login_manager, user_id)
    return user is not None and bool(user.get_id() == current_user.get_id())
