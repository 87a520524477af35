"""Finds a Flask app's OpenAPI document, and sends it requests as the user who is calling."""

from __future__ import annotations

import contextlib
import contextvars
from typing import Any

import flask
from werkzeug.exceptions import HTTPException

from mcpgreen.contrib.callers import (
    NO_ACTIVE_USER,
    UserFrom,
    authorization_of,
    user_and_token,
    with_callers_token,
)
from mcpgreen.errors import ConfigError, ToolError
from mcpgreen.server.features.context import Context
from mcpgreen.sources.openapi.requests import Request
from mcpgreen.sources.openapi.senders import Response, environ_for, run_wsgi
from mcpgreen.sources.openapi.source import OTHER_PATH, Api, ApiOptions

# In a request's environ, what loads the user that it is made as.
_USER = "mcpgreen.user"


def expose(
    server: Any,
    app: Any,
    document: Any,
    user: str | None,
    user_from: UserFrom | None,
    options: ApiOptions,
) -> None:
    """Add the app's operations to `server`."""
    api = Api(_Site(app, user, user_from).send, **options)
    if document is None:
        api.take(_documents_of(app))
    else:
        api.read(document)
    api.add_to(server)


def _documents_of(app: Any) -> list[Any]:
    with app.test_request_context(headers={"Host": _host_of(app)}):
        if smorest := app.extensions.get("flask-smorest"):
            apis = smorest["apis"].values() if "apis" in smorest else [smorest]
            return [each["ext_obj"].spec.to_dict() for each in apis]
        if flasgger := getattr(app, "swag", None):
            return [flasgger.get_apispecs(each["endpoint"]) for each in flasgger.config["specs"]]
    raise ConfigError(
        "The app uses neither flask-smorest nor flasgger. Name its document, as in "
        "--openapi /swagger.json."
    )


def _host_of(app: Any) -> str:
    trusted = app.config.get("TRUSTED_HOSTS") or ["localhost"]
    return str(app.config["SERVER_NAME"] or trusted[0].lstrip("."))


class _Site:
    def __init__(self, app: Any, user: str | None, user_from: UserFrom | None) -> None:
        self._app, self._user, self._user_from = app, user, user_from
        self._logins: Any = getattr(app, "login_manager", None)
        if self._logins is None and (user is not None or user_from is not None):
            raise ConfigError("The app does not use Flask-Login, so it has no users to call as.")
        if user is not None:
            with app.app_context():
                if self._active_user(user) is None:
                    raise ConfigError(f"The app's user_loader has no active user {user!r}.")
        if self._logins is not None:
            flask.request_started.connect(_sign_in, app)

    def send(self, request: Request, ctx: Context | None) -> Response:
        config = self._app.config
        has_users = self._logins is not None
        request = with_callers_token(request, ctx, has_users)
        is_secure = config["PREFERRED_URL_SCHEME"] == "https" or config["SESSION_COOKIE_SECURE"]
        environ = environ_for(request, ctx, _host_of(self._app), "https" if is_secure else "http")
        self._check_route(environ, len(request.variables))
        user_id = self._user
        if has_users and ctx is not None and ctx.is_remote:
            user_id = user_and_token(ctx, self._user_from)[0].get_id()
            if authorization_of(ctx) and self._logins.request_callback and self._user_from is None:
                # The app's own loader must judge the token, since it may limit what that can do.
                user_id = None
        if user_id is not None:
            environ[_USER] = lambda: self._active_user(user_id)
        # Outside the call's own app context, so that the request has its own `g` and teardown.
        return contextvars.Context().run(run_wsgi, self._app, environ)

    def _active_user(self, user_id: str) -> Any:
        try:
            user = self._logins.user_callback and self._logins.user_callback(user_id)
        except ValueError:
            # As `int(user_id)` does, for a name.
            return None
        return user if getattr(user, "is_active", False) else None

    def _check_route(self, environ: dict[str, Any], variables: int) -> None:
        """Refuse an argument that matches the fixed text of a route, listed or not."""
        with contextlib.suppress(HTTPException):
            rule, captured = self._app.url_map.bind_to_environ(environ).match(return_rule=True)
            if len(captured.keys() - (rule.defaults or {})) < variables:
                raise ToolError(OTHER_PATH)


def _sign_in(app: Any, **others: Any) -> None:
    if (load := flask.request.environ.get(_USER)) is not None:
        user = load() or flask.abort(403, NO_ACTIVE_USER)
        # Where Flask-Login keeps the request's user. `login_user` would also record a sign-in.
        vars(flask.g)["_login_user"] = user
