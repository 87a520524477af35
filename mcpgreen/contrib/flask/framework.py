"""The Framework that `install` adds, which runs a server's functions as Flask runs a view.

Each function runs in the context of a GET request that is made here. If it is one of the app's
views, the app's `before_request` and `after_request` hooks run around it, and what it returns is
read as a response. Any other function gets only the `teardown_request` hooks.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import json
import re
from collections.abc import Iterator
from typing import Any, Callable
from urllib.parse import quote

import flask
from werkzeug.datastructures import Headers
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response

from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.schema.callables import layers_of
from mcpgreen.schema.results.responses import WebResult, header_dict, needed_headers
from mcpgreen.server.core.frameworks import Framework
from mcpgreen.server.seam import as_json, expect_commits

# A variable in a URL rule, such as <int:number>. The group is its name.
URL_VARIABLE = re.compile(r"<(?:[^<>]*:)?(\w+)>")
# Marks what is made here: a request, in its environ, and the app's `url_for`.
_OURS = "mcpgreen.call"
# In the environ of a view's request. It is true until the `after_request` hooks have run.
_AWAITS_HOOKS = "mcpgreen.awaits_hooks"
# In `g`, the names that it had before the `before_request` hooks first ran.
_NAMES_BEFORE_HOOKS = "mcpgreen.names_before_hooks"
# The classes that the errors of DB-API drivers, SQLAlchemy and peewee derive from.
_DATABASE_ERRORS = ("DatabaseError", "InterfaceError", "SQLAlchemyError", "PeeweeException")


def host_of(app: Any) -> str:
    """Return a Host header that the app accepts."""
    trusted = app.config.get("TRUSTED_HOSTS") or ["localhost"]
    return str(app.config["SERVER_NAME"] or trusted[0].lstrip("."))


def scheme_of(app: Any) -> str:
    """Return the scheme by which the app expects to be reached."""
    is_secure = app.config["PREFERRED_URL_SCHEME"] == "https" or app.config["SESSION_COOKIE_SECURE"]
    return "https" if is_secure else "http"


class _HookAnswered(Exception):
    """A `before_request` hook has answered in the view's place."""

    def __init__(self, answer: WebResult) -> None:
        self.answer = answer


class FlaskFramework(Framework):
    """Runs functions inside requests of one Flask app."""

    is_concurrent = True

    def __init__(self, app: Any) -> None:
        self.app = app
        # The endpoint of each function in the app's views, by its id, and how many views that
        # covers. The app may gain views later.
        self._endpoints: dict[int, str] = {}
        self._view_count = 0
        _keep_urls_absolute(app)

    def __reduce__(self) -> tuple[Any, ...]:
        # The ids in `_endpoints` would mean nothing in a worker process.
        return FlaskFramework, (self.app,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FlaskFramework) and other.app is self.app

    @contextlib.contextmanager
    def enclose(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Iterator[None]:
        if flask.has_request_context() and not _in_our_request():
            # The program has entered a request itself, perhaps to sign someone in.
            yield
            return
        self.run_first_request_hooks()
        rule = self._rule_of(function)
        if rule is None:
            with self._request_for_no_view(self.app.teardown_request_funcs.get(None, [])):
                yield
                # On the web the view that called it would commit, or an `after_request` hook.
                expect_commits()
        else:
            with self._request(rule, arguments):
                self._run_before_request_hooks()
                yield

    def adapt_result(self, function: Callable[..., Any], value: Any) -> Any:
        if self._rule_of(function) is None:
            return value
        if _has_status_or_headers(value) or isinstance(value, (Iterator, Response)):
            return self._web_result(value)
        if not _awaits_hooks():
            return value
        if isinstance(value, (dict, list)):
            result = self._web_result(value)
            # The data goes out bare, unless a hook has replaced it or added a header about paging.
            headers = needed_headers(header_dict(result.headers.items()))
            return result if headers or isinstance(result.body, Response) else result.body
        if isinstance(value, (str, bytes)):
            result = self._web_result(value)
            is_plain = result.status == 200 and result.body.is_sequence
            is_unchanged = (
                is_plain and result.body.get_data(as_text=isinstance(value, str)) == value
            )
            return value if is_unchanged else result
        # Flask could make no response of this, so the hooks get an empty one, and can only refuse.
        result = self._web_result("")
        return value if result.status < 300 else result

    def explain_error(self, error: Exception) -> WebResult | None:
        if isinstance(error, _HookAnswered):
            return error.answer
        # Outside our request no function has run, so there is nothing for a teardown to release.
        with contextlib.nullcontext() if _in_our_request() else self._request_for_no_view([]):
            return self._run_error_handlers(error)

    def run_first_request_hooks(self) -> None:
        """Run the app's `before_first_request` hooks, which Flask had until 2.3, if none has."""
        app = self.app
        if not getattr(app, "before_first_request_funcs", None) or app.got_first_request:
            return
        # Flask 2.2 has no method for this, so we do as its `full_dispatch_request` does.
        with app._before_request_lock:  # noqa: SLF001
            if app.got_first_request:
                return
            with self._request_for_no_view(app.teardown_request_funcs.get(None, [])):
                for hook in app.before_first_request_funcs:
                    self._as_sync(hook)()
            app._got_first_request = True  # noqa: SLF001

    def _as_sync(self, hook: Callable[..., Any]) -> Any:
        # Flask 2 has this, for hooks that are `async def`.
        return getattr(self.app, "ensure_sync", lambda hook: hook)(hook)

    def _rule_of(self, function: Callable[..., Any]) -> Any:
        """Return the URL rule of a function that is one of the app's views, or None."""
        if self._view_count != len(self.app.view_functions):
            views = dict(self.app.view_functions)
            self._endpoints = {
                id(part): endpoint for endpoint in views for part in _functions_of(views[endpoint])
            }
            self._view_count = len(views)
        for layer in layers_of(function):
            if id(layer) in self._endpoints:
                # An endpoint may have no rule.
                with contextlib.suppress(KeyError):
                    return next(self.app.url_map.iter_rules(self._endpoints[id(layer)]))
        return None

    @contextlib.contextmanager
    def _request(self, rule: Any, arguments: dict[str, Any]) -> Iterator[Any]:
        """Enter and give the context of a GET request for a view's rule, or for none."""
        path = "/"
        if rule is not None:
            path = URL_VARIABLE.sub(lambda m: quote(str(arguments.get(m[1], "-"))), rule.rule)
        marks = {_OURS: True, _AWAITS_HOOKS: rule is not None}
        headers = {"Host": host_of(self.app)}
        context = self.app.test_request_context(path, headers=headers, environ_base=marks)
        with _entered(context):
            request = context.request
            if request.url_rule is not rule:
                request.url_rule = rule
                request.routing_exception = None
                request.view_args = (
                    None if rule is None else {name: arguments.get(name) for name in rule.arguments}
                )
            yield context

    @contextlib.contextmanager
    def _request_for_no_view(self, teardown_hooks: list[Callable[..., Any]]) -> Iterator[None]:
        """Enter the context of a request that matches no rule, and that ends with these hooks."""
        with self._request(None, {}) as context:
            hooks = [functools.partial(self._run_teardown_hook, hook) for hook in teardown_hooks]
            # The app serves other requests meanwhile, so only a copy of it gets other hooks.
            context.app = copy.copy(self.app)
            context.app.teardown_request_funcs = {None: hooks}
            yield

    def _run_teardown_hook(self, hook: Callable[..., Any], error: BaseException | None) -> None:
        """Run a `teardown_request` hook after a function that is no view.

        The hook releases what the function has opened, such as peewee's connection. But no
        `before_request` hook has run, so it may look for something that is not there.
        """
        try:
            self._as_sync(hook)(error)
        except Exception as failure:
            # A commit that failed has lost the call's writes, and the client must hear of that.
            if any(base.__name__ in _DATABASE_ERRORS for base in type(failure).__mro__):
                raise
            report_once(
                f"The teardown_request hook {getattr(hook, '__name__', type(hook).__name__)} "
                f"raised {type(failure).__name__} after a function that is no view, for which no "
                "before_request hook runs. That is ignored."
            )

    def _run_before_request_hooks(self) -> None:
        """Run the `before_request` hooks. Raises _HookAnswered if one refuses the request."""
        # The hooks see an anonymous request, and must not replace a `g.user` that middleware has
        # set. The names are noted once, so that a second `proceed()` gets the hooks' new values.
        in_g = vars(flask.g)
        names = in_g.setdefault(_NAMES_BEFORE_HOOKS, set(in_g))
        set_by_middleware = {name: value for name, value in in_g.items() if name in names}
        try:
            answer = self.app.preprocess_request()
        except Exception as error:
            result = self._run_error_handlers(error)
            if result is None or result.status >= 500:
                raise
            raise _HookAnswered(result) from error
        if answer is not None:
            raise _HookAnswered(self._web_result(answer))
        in_g.update(set_by_middleware)

    def _run_error_handlers(self, error: Exception) -> WebResult | None:
        """Return what the app would show a web user for `error`, or None if it would crash."""
        answer = _handle_user_exception(self.app, error)
        if not isinstance(answer, HTTPException):
            return None if answer is error else self._web_result(answer, is_error=True)
        if answer.response is not None or answer.code is None or answer.code < 400:
            return self._web_result(answer.get_response(), is_error=True)
        # In debug mode, Flask has asked for the missing key to be named.
        vars(answer).pop("show_exception", None)
        description = answer.description
        if description is None or isinstance(description, str):
            description = f"{answer.code} {answer.name}: {description or ''}".rstrip(": ")
        result = WebResult(description, answer.code)
        return self._run_after_request_hooks(result, answer.get_response(), is_error=True)

    def _web_result(self, value: Any, is_error: bool = False) -> WebResult:
        """Read what a view, a hook or an error handler has returned, as Flask would."""
        is_tuple = type(value) is tuple
        body = value[0] if is_tuple else value
        if not isinstance(body, (dict, list)):
            response = self.app.make_response(value)
            result = WebResult(response, response.status_code)
            return self._run_after_request_hooks(result, response, is_error)
        # Flask's own JSON would give away every field of a dataclass, a model's included.
        response = self.app.make_response(("", *value[1:]) if is_tuple and value[1:] else "")
        if _awaits_hooks():
            # What is lazy is read now, before a hook commits or closes what it reads from.
            body = as_json(body)
            response.set_data(json.dumps(body))
            response.mimetype = "application/json"
        if 300 <= response.status_code < 400:
            result = WebResult(response, response.status_code)
        else:
            result = WebResult(body, response.status_code, response.headers)
        return self._run_after_request_hooks(result, response, is_error)

    def _run_after_request_hooks(
        self, result: WebResult, response: Any, is_error: bool
    ) -> WebResult:
        """Run the `after_request` hooks, once, on the Flask response that stands for `result`.

        Returns `result`, unless they have changed the status or the body.
        """
        if not _awaits_hooks():
            return result
        flask.request.environ[_AWAITS_HOOKS] = False
        if is_error and result.status >= 500:
            # A hook that commits whatever the status would keep half of a crashed view's work.
            return result
        body = list(response.response) if response.is_sequence else response.response
        processed = self.app.process_response(response)
        if processed.status_code == result.status and processed.response == body:
            return result
        return WebResult(processed, processed.status_code)


@contextlib.contextmanager
def _entered(context: Any) -> Iterator[None]:
    """Enter a request's context. In debug mode, Flask before 2.2 would not end one that fails."""
    context.push()
    try:
        yield
    except BaseException as error:
        context.pop(error)
        raise
    context.pop(None)


def _in_our_request() -> bool:
    return flask.has_request_context() and _OURS in flask.request.environ


def _awaits_hooks() -> bool:
    """Whether this is a view's request, whose `after_request` hooks have yet to run."""
    return flask.has_request_context() and bool(flask.request.environ.get(_AWAITS_HOOKS))


def _keep_urls_absolute(app: Any) -> None:
    """Have `url_for` name the host in our requests, since a client has no page to take it from."""
    original = getattr(app, "url_for", None)
    if original is None or hasattr(original, _OURS):
        return

    @functools.wraps(original)
    def url_for(endpoint: str, /, **values: Any) -> Any:
        if values.get("_external") is None and app.config["SERVER_NAME"] and _in_our_request():
            values["_external"] = True
        return original(endpoint, **values)

    setattr(url_for, _OURS, True)
    app.url_for = url_for
    if "jinja_env" in vars(app) and app.jinja_env.globals.get("url_for") == original:
        app.jinja_env.globals["url_for"] = url_for


def _handle_user_exception(app: Any, error: Exception) -> Any:
    """Return the answer of the app's handler for `error`, or `error` itself if it has none."""
    traceback = error.__traceback__
    try:
        # Flask passes an error on with a bare `raise`, so it must be asked inside an `except`.
        raise error
    except Exception:
        try:
            return app.handle_user_exception(error.with_traceback(traceback))
        except Exception as unhandled:
            if unhandled is not error:
                raise
            return error
    finally:
        error.__traceback__ = traceback


def _functions_of(view: Any) -> list[Any]:
    """Return the functions that a view is made of, the methods of its class included."""
    functions = layers_of(view)
    if hasattr(view, "view_class"):
        for name in ("get", "post", "put", "patch", "delete", "dispatch_request"):
            functions += layers_of(getattr(view.view_class, name, None))
    return functions


def _has_status_or_headers(value: Any) -> bool:
    """Whether `value` has the form `body, status`, `body, headers` or `body, status, headers`."""
    if type(value) is not tuple or len(value) not in (2, 3):
        return False
    if isinstance(value[1], int):
        return 100 <= value[1] < 600
    if isinstance(value[1], str):
        return re.match(r"[1-5]\d\d\b", value[1]) is not None
    return len(value) == 2 and isinstance(value[1], (dict, list, tuple, Headers))
