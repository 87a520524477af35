"""Treats each call as Flask treats a request from someone who has not signed in."""

from __future__ import annotations

import contextlib
import copy
import functools
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Callable
from urllib.parse import quote

import flask
from werkzeug.datastructures import Headers
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response

from mcpgreen.contrib.flask.teardown import teardown_hooks
from mcpgreen.contrib.wrappers import layers_of
from mcpgreen.schema.results.responses import WebResult, header_dict, needed_headers
from mcpgreen.server.core.frameworks import Framework, as_json, expect_commits

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from mcpgreen.app import Server
    from mcpgreen.expose.openapi.source import ApiOptions
    from mcpgreen.server.auth.users import UserFrom

__all__ = ["expose_api", "install"]

_URL_VARIABLE = re.compile(r"<(?:[^<>]*:)?(\w+)>")
# Marks what is made here, such as a request in its environ.
_OURS = "mcpgreen.call"
_AWAITS_HOOKS = "mcpgreen.awaits_hooks"


def install(server: Server, app: Any) -> None:
    """Run each call in `app`'s context, and each function as if for an anonymous request.

    The app's views return what they do on the web, and the errors that a web user would see
    reach the model.
    """
    server.around(app.app_context)
    server.add_framework(_Flask(app))


def expose_api(
    server: Server,
    app: Any,
    document: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    *,
    user: str | None = None,
    user_from: UserFrom | None = None,
    **options: Unpack[ApiOptions],
) -> None:
    """Serve the app's API, through the app itself, as the Flask-Login user who is calling.

    Over stdio, `user` is the id that its `user_loader` takes. Over HTTP it is the principal, or
    `user_from(principal)`. With no `document`, that of flask-smorest or flasgger is used. The
    options are those of `Server.expose_openapi`.
    """
    from mcpgreen.contrib.flask import api

    api.expose(server, app, document, user, user_from, options)


class _Refused(Exception):
    """A `before_request` hook has kept a view from running."""

    def __init__(self, answer: WebResult) -> None:
        self.answer = answer


class _Flask(Framework):
    is_concurrent = True

    def __init__(self, app: Any) -> None:
        self.app = app
        # How many views the app had, and the endpoint of each function in them, by its id.
        self._index: tuple[int, dict[int, str]] = (0, {})
        _keep_urls_absolute(app)

    def __reduce__(self) -> tuple[Any, ...]:
        # The index is by id, which means nothing in a worker process.
        return _Flask, (self.app,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Flask) and other.app is self.app

    @contextlib.contextmanager
    def enclose(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Iterator[None]:
        if flask.has_request_context() and not _in_our_request():
            # The program has entered a request itself, perhaps to sign someone in.
            yield
            return
        rule = self._rule_of(function)
        with self._request(rule, arguments, teardown_hooks(self.app)):
            if rule is not None:
                flask.request.environ[_AWAITS_HOOKS] = True
                self._prepare_for_view()
            yield
            if rule is None:
                # On the web the view that called it would commit, or else an `after_request` hook.
                expect_commits()

    def adapt_result(self, function: Callable[..., Any], value: Any) -> Any:
        if self._rule_of(function) is None:
            return value
        if _has_status_or_headers(value) or isinstance(value, (Iterator, Response)):
            return self._web_result(value)
        if not _awaits_hooks():
            return value
        if isinstance(value, (dict, list)):
            result = self._web_result(value)
            return result if _says_more_than_its_body(result) else result.body
        if isinstance(value, (str, bytes)):
            result = self._web_result(value)
            return value if _holds(result, value) else result
        # Flask could make no response of this, so the hooks get an empty one, and can only refuse.
        result = self._web_result("")
        return value if result.status < 300 else result

    def explain_error(self, error: Exception) -> WebResult | None:
        if isinstance(error, _Refused):
            return error.answer
        # No function has run, so there is nothing for a `teardown_request` hook to release.
        with contextlib.nullcontext() if _in_our_request() else self._request(None, {}, []):
            return self._handle(error)

    @contextlib.contextmanager
    def _request(self, rule: Any, arguments: dict[str, Any], teardown: list[Any]) -> Iterator[None]:
        """Enter the context of a GET request for a view's rule or, given None, for no page.

        The latter ends with the hooks in `teardown`, in place of the app's.
        """
        path, config = "/", self.app.config
        if rule is not None:
            path = _URL_VARIABLE.sub(lambda m: quote(str(arguments.get(m[1], "-"))), rule.rule)
        headers = {}
        if config.get("TRUSTED_HOSTS") and not config["SERVER_NAME"]:
            headers["Host"] = config["TRUSTED_HOSTS"][0].lstrip(".")
        context = self.app.test_request_context(path, headers=headers, environ_base={_OURS: True})
        with context:
            request = context.request
            if request.url_rule is not rule:
                request.url_rule, request.routing_exception = rule, None
                request.view_args = rule and {name: arguments.get(name) for name in rule.arguments}
            if rule is None:
                context.app = copy.copy(self.app)
                context.app.teardown_request_funcs = {None: teardown}
            yield

    def _prepare_for_view(self) -> None:
        """Run the `before_request` hooks, which may answer in the view's place."""
        # The hooks know of nobody, and must not replace a `g.user` that middleware has set.
        # The names are noted once, so that a second `proceed()` gets the hooks' new values.
        in_g = vars(flask.g)
        names = in_g.setdefault(_OURS, set(in_g))
        earlier = {name: value for name, value in in_g.items() if name in names}
        try:
            answer = self.app.preprocess_request()
        except Exception as error:
            if (shown := self._handle(error)) is None or shown.status >= 500:
                raise
            raise _Refused(shown) from error
        if answer is not None:
            raise _Refused(self._web_result(answer))
        in_g.update(earlier)

    def _handle(self, error: Exception) -> WebResult | None:
        try:
            answer = _while_handling(error, self.app.handle_user_exception)
        except Exception as unhandled:
            if unhandled is not error:
                raise
            answer = error
        if not isinstance(answer, HTTPException):
            return None if answer is error else self._web_result(answer, is_for_an_error=True)
        if answer.response is not None or answer.code is None or answer.code < 400:
            return self._web_result(answer.get_response(), is_for_an_error=True)
        # In debug mode, Flask has asked for the missing key to be named.
        vars(answer).pop("show_exception", None)
        description = answer.description
        if description is None or isinstance(description, str):
            description = f"{answer.code} {answer.name}: {description or ''}".rstrip(": ")
        shown = WebResult(description, answer.code)
        return self._after_request(shown, answer.get_response(), is_for_an_error=True)

    def _web_result(self, value: Any, is_for_an_error: bool = False) -> WebResult:
        body, *rest = value if type(value) is tuple else (value,)
        # Flask's own JSON would give away every field of a dataclass, a model's included.
        is_data = isinstance(body, (dict, list))
        response = self.app.make_response((("", *rest) if rest else "") if is_data else value)
        if is_data and _awaits_hooks():
            # What is lazy is read now, before a hook commits or closes what it reads from.
            body = as_json(body)
            response.set_data(json.dumps(body))
            response.mimetype = "application/json"
        is_redirect = 300 <= response.status_code < 400
        result = WebResult(response, response.status_code)
        if is_data and not is_redirect:
            result = WebResult(body, response.status_code, response.headers)
        return self._after_request(result, response, is_for_an_error)

    def _after_request(self, result: WebResult, response: Any, is_for_an_error: bool) -> WebResult:
        """Run the `after_request` hooks on the response that stands for `result`.

        Returns `result`, unless they have changed the status or the body.
        """
        if not _awaits_hooks():
            return result
        flask.request.environ[_AWAITS_HOOKS] = False
        if result.status >= 500 and is_for_an_error:
            # A hook that commits whatever the status would keep half of a crashed view's work.
            return result
        body = list(response.response) if response.is_sequence else response.response
        processed = self.app.process_response(response)
        if processed.status_code == result.status and processed.response == body:
            return result
        return WebResult(processed, processed.status_code)

    def _rule_of(self, function: Any) -> Any:
        """Return the URL rule of a function that is one of the app's views, or None."""
        count, endpoints = self._index
        if count != len(self.app.view_functions):
            views = dict(self.app.view_functions)
            endpoints = {id(f): name for name, view in views.items() for f in _functions_of(view)}
            self._index = (len(views), endpoints)
        for layer in layers_of(function):
            if id(layer) in endpoints:
                with contextlib.suppress(KeyError):
                    return next(self.app.url_map.iter_rules(endpoints[id(layer)]))
        return None


def _in_our_request() -> bool:
    return flask.has_request_context() and _OURS in flask.request.environ


def _awaits_hooks() -> bool:
    """Whether this is a view's request, whose `after_request` hooks have yet to run."""
    return flask.has_request_context() and bool(flask.request.environ.get(_AWAITS_HOOKS))


def _says_more_than_its_body(result: WebResult) -> bool:
    """Whether a hook has replaced a view's data, or added a header about paging."""
    headers = header_dict(result.headers.items())
    return isinstance(result.body, Response) or bool(needed_headers(headers))


def _holds(result: WebResult, text: str | bytes) -> bool:
    """Whether a result is a plain success whose response has this body."""
    response = result.body
    if result.status != 200 or not response.is_sequence:
        return False
    return bool(response.get_data(as_text=isinstance(text, str)) == text)


def _keep_urls_absolute(app: Any) -> None:
    """In a request Flask leaves out the host, but a client has no page to take it from."""
    own = getattr(app, "url_for", None)
    if own is None or hasattr(own, _OURS):
        return

    @functools.wraps(own)
    def url_for(endpoint: str, /, **values: Any) -> Any:
        if values.get("_external") is None and app.config["SERVER_NAME"] and _in_our_request():
            values["_external"] = True
        return own(endpoint, **values)

    setattr(url_for, _OURS, True)
    app.url_for = url_for
    if "jinja_env" in vars(app) and app.jinja_env.globals.get("url_for") == own:
        app.jinja_env.globals["url_for"] = url_for


def _while_handling(error: Exception, handle: Callable[[Exception], Any]) -> Any:
    """Call `handle` inside an `except`, since Flask passes an error on with a bare `raise`."""
    traceback = error.__traceback__
    try:
        raise error
    except Exception:
        return handle(error.with_traceback(traceback))
    finally:
        error.__traceback__ = traceback


def _functions_of(view: Any) -> list[Any]:
    """Return the functions that a view is made of, a class's methods included."""
    layers = layers_of(view)
    if (kind := getattr(view, "view_class", None)) is not None:
        for name in ("get", "post", "put", "patch", "delete", "dispatch_request"):
            layers += layers_of(getattr(kind, name, None))
    return layers


def _has_status_or_headers(value: Any) -> bool:
    """Whether `value` has the form `body, status`, `body, headers` or `body, status, headers`."""
    if type(value) is not tuple or len(value) not in (2, 3):
        return False
    if isinstance(value[1], int):
        return 100 <= value[1] < 600
    if isinstance(value[1], str):
        return re.match(r"[1-5]\d\d\b", value[1]) is not None
    return len(value) == 2 and isinstance(value[1], (dict, list, tuple, Headers))
