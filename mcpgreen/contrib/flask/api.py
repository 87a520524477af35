"""Finds a Flask app's OpenAPI document, and sends it requests as the user who is calling."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import functools
import re
import secrets
from typing import Any, Callable, NoReturn

import flask
from werkzeug.exceptions import Forbidden, HTTPException
from werkzeug.http import parse_cookie
from werkzeug.wrappers import Response as WerkzeugResponse

from mcpgreen.contrib.callers import authorization_of, with_callers_token
from mcpgreen.contrib.pagecaches import bypassing_page_caches, guard_backend, is_bypassing
from mcpgreen.contrib.undescribed import skipped_operation
from mcpgreen.contrib.visits import AS_NOBODY, NOT_THE_USER
from mcpgreen.errors import ConfigError, MissingScope, ToolError
from mcpgreen.expose.openapi.requests import Request
from mcpgreen.expose.openapi.senders import Response, environ_for, run_wsgi
from mcpgreen.expose.openapi.source import OTHER_PATH, Api, ApiOptions
from mcpgreen.server.auth.access import require_write_scope
from mcpgreen.server.auth.users import NO_ACTIVE_USER, UserFrom, user_and_token
from mcpgreen.server.context import Context

# In the environ of one of our requests, its `_Visit`.
_VISIT = "mcpgreen.visit"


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
            return [_from_flasgger(flasgger, each) for each in flasgger.config["specs"]]
    raise ConfigError(
        "The app uses neither flask-smorest nor flasgger. Name its document, as in "
        "--openapi /swagger.json."
    )


def _from_flasgger(flasgger: Any, spec: dict[str, Any]) -> Any:
    """Return one of flasgger's documents, in which a view that defeats it is skipped."""
    with contextlib.suppress(Exception):
        return flasgger.get_apispecs(spec["endpoint"])

    def describe(rules: list[Any]) -> Any:
        trial = copy.copy(flasgger)
        # It keeps each document, and writes into its template and its settings.
        trial.apispecs, trial.template = {}, copy.deepcopy(flasgger.template)
        trial.config = copy.deepcopy(flasgger.config)
        trial.get_url_mappings = lambda rule_filter=None: rules
        return trial.get_apispecs(spec["endpoint"])

    sound, failures = [], []
    for rule in flasgger.get_url_mappings(spec.get("rule_filter")):
        try:
            describe([rule])
            sound.append(rule)
        except Exception as error:
            failures.append((rule, skipped_operation(error)))
    document = describe(sound)
    base_path = (flasgger.template or {}).get("basePath") or ""
    for rule, skipped in failures:
        path = re.sub(r"<(?:[^<>]*:)?(\w+)>", r"{\1}", rule.rule)
        item = document["paths"].setdefault(path.removeprefix(base_path.removesuffix("/")), {})
        item.update({method.lower(): dict(skipped) for method in rule.methods})
    return document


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
        _check_before_views(app)

    def send(self, request: Request, ctx: Context | None) -> Response:
        config = self._app.config
        has_users = self._logins is not None
        request = with_callers_token(request, ctx, has_users)
        is_secure = config["PREFERRED_URL_SCHEME"] == "https" or config["SESSION_COOKIE_SECURE"]
        environ = environ_for(request, ctx, _host_of(self._app), "https" if is_secure else "http")
        self._check_route(environ, len(request.variables))
        user_id, is_by_token = self._user, False
        if has_users and ctx is not None and ctx.is_remote:
            user_id = user_and_token(ctx, self._user_from)[0].get_id()
            # The app's own loader must judge the token, since it may limit what that can do.
            has_a_loader = self._logins.request_callback and self._user_from is None
            is_by_token = bool(authorization_of(ctx) and has_a_loader)
        visit = environ[_VISIT] = _Visit(request, ctx, user_id)
        if not is_by_token:
            visit.require_write_scope()
        if user_id is not None and not is_by_token:
            visit.load_user = functools.partial(self._active_user, user_id)
            _add_a_cookie(environ, config["SESSION_COOKIE_NAME"])
        _guard_caches(self._app)
        # Outside the call's own app context, so that the request has its own `g` and teardown.
        response = contextvars.Context().run(self._run, environ)
        if visit.refusal is not None:
            raise visit.refusal
        return response._replace(notes=(AS_NOBODY,)) if visit.was_anonymous else response

    def _run(self, environ: dict[str, Any]) -> Response:
        with bypassing_page_caches():
            return run_wsgi(self._app, environ)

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


class _Visit:
    """One call's request. With no `load_user`, it is for the app to find the user by the token."""

    def __init__(self, request: Request, ctx: Context | None, user_id: str | None) -> None:
        self._request = request
        self._ctx = ctx
        self._user_id = user_id
        self.load_user: Callable[[], Any] | None = None
        self.was_anonymous = False
        self.refusal: Exception | None = None

    def require_write_scope(self) -> None:
        """Raise MissingScope if the request is a write, and the caller's token may not write."""
        if self._ctx is not None and self._request.method != "GET":
            require_write_scope(self._ctx)

    def sign_in(self, logins: Any) -> None:
        """Make the request its user's. `login_user` would also record a sign-in."""
        if self.load_user is not None:
            user = self.load_user() or flask.abort(403, NO_ACTIVE_USER)
            self._user_id = user.get_id()
            # Where it keeps the user differs from version to version.
            logins._update_request_context_with_user(user)  # noqa: SLF001

    def check_user(self) -> None:
        """Just before the view, refuse a request that is not the user's."""
        if self._user_id is None:
            return
        from flask_login import current_user

        if current_user.is_authenticated:
            if current_user.get_id() != self._user_id:
                self._refuse(ToolError(NOT_THE_USER))
        elif self.load_user is not None:
            self._refuse(ToolError(NOT_THE_USER))
        else:
            # The loader does not know the token, so it has not judged what that may do.
            self.was_anonymous = True
            try:
                self.require_write_scope()
            except MissingScope as refusal:
                self._refuse(refusal)

    def _refuse(self, error: Exception) -> NoReturn:
        self.refusal = error
        raise Forbidden


def _sign_in(app: Any, **others: Any) -> None:
    if _VISIT in flask.request.environ:
        flask.request.environ[_VISIT].sign_in(app.login_manager)


def _check_before_views(app: Any) -> None:
    """No hook of Flask's comes after those of a blueprint, any of which may sign the user out."""
    dispatch = app.dispatch_request
    if hasattr(dispatch, _VISIT):
        return

    @functools.wraps(dispatch)
    def dispatch_request(*arguments: Any, **options: Any) -> Any:
        if _VISIT in flask.request.environ:
            flask.after_this_request(_keep_private)
            flask.request.environ[_VISIT].check_user()
        return dispatch(*arguments, **options)

    setattr(dispatch_request, _VISIT, True)
    app.dispatch_request = dispatch_request


def _keep_private(response: Any) -> Any:
    """This is for a cache in a hook or in WSGI middleware."""
    response.cache_control.private = True
    response.cache_control.no_store = True
    return response


def _add_a_cookie(environ: dict[str, Any], name: str) -> None:
    """Whatever the app keeps by cookie is then kept for nobody else. It opens no session."""
    cookies = environ.get("HTTP_COOKIE", "")
    if name not in parse_cookie(cookies):
        ours = f"{name}={secrets.token_hex(16)}"
        environ["HTTP_COOKIE"] = f"{cookies}; {ours}" if cookies else ours


def _guard_caches(app: Any) -> None:
    """Have Flask-Caching's decorators stand aside for our requests, and its backends hide pages."""
    caches = app.extensions.get("cache")
    if isinstance(caches, dict):
        for cache, backend in caches.items():
            _guard_decorators(cache.__class__)
            guard_backend(backend.__class__, _is_page)


@functools.cache
def _guard_decorators(kind: Any) -> None:
    # What `cached` and `memoize` ask about their `unless`.
    bypass = kind._bypass_cache  # noqa: SLF001

    def bypass_cache(*arguments: Any, **options: Any) -> Any:
        return is_bypassing() or bypass(*arguments, **options)

    kind._bypass_cache = bypass_cache  # noqa: SLF001


def _is_page(key: Any, value: Any) -> bool:
    return isinstance(value, WerkzeugResponse)
