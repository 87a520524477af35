"""The site's own API as tools: each call is a request, made as the user who is calling."""

from __future__ import annotations

from functools import partial
from typing import Any

from django.urls import Resolver404, resolve

from mcpgreen.contrib.callers import authorization_of, with_callers_token
from mcpgreen.contrib.django import documents
from mcpgreen.contrib.django.callers import Callers
from mcpgreen.contrib.django.handler import exchange, handler, sign_in
from mcpgreen.errors import ToolError
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.server.features.context import Context
from mcpgreen.server.principal import split
from mcpgreen.sources.openapi.requests import Request
from mcpgreen.sources.openapi.senders import Response, read_body
from mcpgreen.sources.openapi.source import GIVE_A_TOKEN, OTHER_PATH, Api, ApiOptions


def expose(server: Any, document: Any, callers: Callers, options: ApiOptions) -> None:
    """Add the site's operations to `server`."""
    handler()
    has_credentials = any(name.lower() != "host" for name in options.get("headers") or ())
    api = Api(partial(_send, callers, has_credentials), **options)
    if document is None:
        make, api.expected_count = documents.find(bool(options.get("allow_writes")))
        server.lifespan(api.generate(make))
    else:
        api.read(document)
    api.add_to(server)


def _send(
    callers: Callers, has_credentials: bool, request: Request, ctx: Context | None
) -> Response:
    authorization = authorization_of(ctx)
    request = with_callers_token(request, ctx, callers.exist)
    by_session: list[tuple[Any, Any]] = []

    def prepare(made: Any) -> None:
        user, token = callers.of(ctx, has_credentials)
        view = _view_of(made.path_info, request.variables)
        if user is None:
            return
        if documents.is_rest_framework(view):
            from mcpgreen.contrib.django.restframework import authenticate

            if authenticate(made, view, user, token, authorization.partition(" ")[2].strip()):
                sign_in(made, user)
        elif not (authorization and request.takes_a_token):
            # Otherwise the view checks the token itself, and a session would let it skip that.
            sign_in(made, user)
            by_session.append((made, user))

    with exchange(request, ctx, prepare) as response:
        body = read_body(response) if response.streaming else read_body([response.content])
        headers = {name.lower(): value for name, value in response.items()}
    if by_session and request.takes_a_token and ctx is not None and not ctx.is_remote:
        _report_if_ignored(*by_session[0])
    return Response(response.status_code, headers, body)


def _report_if_ignored(made: Any, user: Any) -> None:
    """An operation whose token is optional answers 200, and only Ninja's `auth` shows to whom."""
    if hasattr(made, "auth") and split(made.auth)[0] != user:
        report_once(
            "The API goes by a token, so --user does not say who calls it. Calls are made as the "
            f"token's user, and without one as nobody. To choose, {GIVE_A_TOKEN}"
        )


def _view_of(path: str, variables: tuple[str, ...]) -> Any:
    """Return the view for a path, or None. Raises ToolError if it is another operation's."""
    try:
        match = resolve(path)
    except Resolver404:
        return None
    captured = set(getattr(match, "captured_kwargs", match.kwargs))
    # REST framework's routers also take a suffix, as in /users/export.json, that is no argument.
    if len(match.args) + len(captured - ({"format"} - set(variables))) < len(variables):
        # An argument has matched the fixed text of a route that the document may not list.
        raise ToolError(OTHER_PATH)
    return match.func
