"""Makes an OpenAPI document from the URL rules of a Flask app that has none."""

from __future__ import annotations

import contextlib
import inspect
import re
from typing import Any
from urllib.parse import unquote

from werkzeug import routing
from werkzeug.exceptions import HTTPException

from mcpgreen.contrib.flask.framework import URL_VARIABLE, host_of
from mcpgreen.contrib.flask.view_code import body_format_of, handler_of
from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.extensions import (
    EXTRA_QUERY,
    NEEDS_DECIMAL_POINT,
    TAKES_SLASHES,
    UNDOCUMENTED,
    WRITES,
    any_body,
)
from mcpgreen.expose.openapi.operations import SKIP
from mcpgreen.expose.openapi.routes import METHODS
from mcpgreen.expose.openapi.source import OTHER_PATH
from mcpgreen.expose.sensitive_paths import is_credential_path, is_sign_in_path
from mcpgreen.protocol.codec import Json
from mcpgreen.schema.results.responses import words_in

# In an operation, the endpoint and the text of the rule that it was made from.
_RULE = "x-mcpgreen-rule"
_SENSITIVE = "it seems to sign in or out, or to handle a password"
# Old sites do these things on a GET, from a plain link.
_WORDS_OF_WRITES = frozenset(
    {"delete", "del", "remove", "destroy", "drop", "purge", "clear", "flush", "wipe", "reset"}
    | {"cancel", "approve", "reject", "toggle", "enable", "disable", "activate", "deactivate"}
    | {"publish", "unpublish", "follow", "unfollow", "subscribe", "unsubscribe", "revoke", "ban"}
    | {"send", "resend", "set", "mark", "restart", "shutdown"}
)


def document_of_routes(app: Any) -> Json:
    """Return a document with an operation for each rule and method, but for static files."""
    paths: Json = {}
    # The order decides which of an endpoint's rules get a number, and werkzeug's varies by version.
    for rule in sorted(app.url_map.iter_rules(), key=lambda each: each.rule):
        is_static = rule.endpoint.rpartition(".")[2] == "static" and "filename" in rule.arguments
        # A rule with no view only builds URLs, or redirects.
        if is_static or rule.build_only or app.view_functions.get(rule.endpoint) is None:
            continue
        for method in _methods_of(rule):
            path = template = _template_of(rule)
            # Rules may differ only in their converters. A fragment tells their paths apart.
            while method in paths.get(path, {}):
                path = f"{template}#{len(path)}"
            paths.setdefault(path, {})[method] = _operation(app, rule, method)
    return {"openapi": "3.1.0", "info": {"title": app.name}, "paths": paths}


def check_rule(app: Any, operation: Json, method: str, path: str) -> None:
    """Raise ToolError if arguments have made an operation's path into one that is not its own."""
    if method != "GET" and is_credential_path(path):
        raise ToolError(f"With these arguments, the path is not served: {_SENSITIVE}.")
    # The app will answer a path that matches nothing with its own 404 or redirect.
    with contextlib.suppress(HTTPException):
        adapter = app.url_map.bind(host_of(app))
        rule, _ = adapter.match(unquote(path), method, return_rule=True)
        if [rule.endpoint, rule.rule] != operation[_RULE]:
            raise ToolError(OTHER_PATH)


def _methods_of(rule: Any) -> list[str]:
    return [method for method in METHODS if rule.methods is None or method.upper() in rule.methods]


def _template_of(rule: Any) -> str:
    """Return a rule's path as OpenAPI writes it. A default overrides its variable, so fixes it."""
    defaults = rule.defaults or {}
    return URL_VARIABLE.sub(lambda m: str(defaults.get(m[1], f"{{{m[1]}}}")), rule.rule)


def _operation(app: Any, rule: Any, method: str) -> Json:
    view = app.view_functions[rule.endpoint]
    siblings = list(app.url_map.iter_rules(rule.endpoint))
    name = rule.endpoint.replace(".", "_")
    if any(_methods_of(sibling) != [method] for sibling in siblings):
        name = f"{name}_{method}"
    blueprint = rule.endpoint.rpartition(".")[0]
    converters = rule._converters  # noqa: SLF001
    variables = [
        each for each in URL_VARIABLE.findall(rule.rule) if each not in (rule.defaults or {})
    ]
    operation = {
        "operationId": name,
        "description": f"{_docstring_of(view, method)}\n\n{_defaults_of(rule, siblings)}",
        "tags": [blueprint] if blueprint else [],
        "parameters": [*(_parameter(each, converters[each]) for each in variables), EXTRA_QUERY],
        UNDOCUMENTED: True,
        _RULE: [rule.endpoint, rule.rule],
    }
    fixed_path = URL_VARIABLE.sub("-", rule.rule)
    if method != "get":
        operation.update(any_body(body_format_of(view, method)))
    elif _WORDS_OF_WRITES.intersection(words_in(f"{fixed_path} {name.removeprefix(blueprint)}")):
        operation[WRITES] = True
    if _is_sensitive(app, rule.endpoint, fixed_path):
        operation[SKIP] = _SENSITIVE
    elif getattr(rule, "websocket", False):
        operation[SKIP] = "it is a WebSocket"
    elif (rule.subdomain or "") != app.url_map.default_subdomain or rule.host not in (
        None,
        host_of(app),
    ):
        operation[SKIP] = "it is on another host or subdomain"
    return operation


def _is_sensitive(app: Any, endpoint: str, path: str) -> bool:
    """Whether a route signs in or out or handles credentials, by its path or its view's name."""
    login_view = getattr(getattr(app, "login_manager", None), "login_view", None)
    view_name = endpoint.rpartition(".")[2]
    names = (path, view_name, view_name.replace("_", "/"))
    return login_view in (endpoint, path) or any(
        is_sign_in_path(name) or is_credential_path(name) for name in names
    )


def _docstring_of(view: Any, method: str) -> str:
    """Return a view's words. What follows `---` is YAML for a generator."""
    handler = handler_of(view, method)
    owner = getattr(view, "view_class", None)
    # Not `inspect.getdoc`, which would give the words of Flask's own base classes.
    text = handler.__doc__ or (owner and owner.__doc__) or ""
    return re.split(r"(?m)^---\s*$", inspect.cleandoc(str(text)))[0].strip()


def _defaults_of(rule: Any, siblings: list[Any]) -> str:
    """Say which values a rule fixes, of those that the endpoint's other rules take in the path."""
    variables = {name for sibling in siblings for name in URL_VARIABLE.findall(sibling.rule)}
    fixed = [f"{k}={v!r}" for k, v in (rule.defaults or {}).items() if k in variables]
    return f"Called with {', '.join(fixed)}." if fixed else ""


def _parameter(name: str, converter: Any) -> Json:
    """Return the parameter for a variable in a rule."""
    schema: Json = {"type": "string"}
    parameter = {"name": name, "in": "path", "required": True, "schema": schema}
    if isinstance(converter, (routing.IntegerConverter, routing.FloatConverter)):
        is_float = isinstance(converter, routing.FloatConverter)
        least = 0 if converter.min is None and not converter.signed else converter.min
        if converter.fixed_digits:
            schema["pattern"] = f"^[0-9]{{{converter.fixed_digits}}}$"
        else:
            schema.update(
                type="number" if is_float else "integer", minimum=least, maximum=converter.max
            )
        parameter[NEEDS_DECIMAL_POINT] = is_float
    elif isinstance(converter, routing.UUIDConverter):
        schema["format"] = "uuid"
    elif isinstance(converter, routing.AnyConverter) and hasattr(converter, "items"):
        schema["enum"] = sorted(map(str, converter.items))
    elif isinstance(converter, routing.PathConverter):
        parameter.update({"description": "It may hold slashes.", TAKES_SLASHES: True})
    elif not converter.regex.startswith("[^/]"):
        schema["pattern"] = f"^(?:{converter.regex})$"
    return parameter
