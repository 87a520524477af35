"""The site's own API as tools: each call is a request, made as the user who is calling."""

from __future__ import annotations

from functools import partial
from typing import Any

from django.urls import Resolver404, resolve

from mcpgreen.contrib.callers import authorization_of, with_callers_token
from mcpgreen.contrib.django import documents
from mcpgreen.contrib.django.callers import Callers
from mcpgreen.contrib.django.handler import exchange, handler, is_same_user, sign_in
from mcpgreen.contrib.django.queries import QueryWatch
from mcpgreen.contrib.django.shown import ModelsShown
from mcpgreen.contrib.visits import AS_NOBODY, NOT_THE_USER
from mcpgreen.errors import MissingScope, ToolError
from mcpgreen.expose.openapi.requests import Request
from mcpgreen.expose.openapi.senders import Response, read_body
from mcpgreen.expose.openapi.source import GIVE_A_TOKEN, OTHER_PATH, Api, ApiOptions
from mcpgreen.server.auth.access import require_write_scope
from mcpgreen.server.auth.principal import split
from mcpgreen.server.context import Context

_NEEDS_A_TOKEN = (
    "The operation goes by a token, so --user does not say who calls it, and nothing was done. "
    f"To call it, {GIVE_A_TOKEN}"
)


def expose(server: Any, document: Any, callers: Callers, options: ApiOptions) -> None:
    """Add the site's operations to `server`."""
    handler()
    has_credentials = any(name.lower() != "host" for name in options.get("headers") or ())
    api = Api(partial(_send, callers, has_credentials), **options)
    api.models_of = ModelsShown()
    if document is None:
        make, api.expected_count = documents.find(bool(options.get("allow_writes")))
        server.lifespan(api.generate(make))
    else:
        api.read(document)
    api.add_to(server)


def _send(
    callers: Callers, has_credentials: bool, request: Request, ctx: Context | None
) -> Response:
    request = with_callers_token(request, ctx, callers.exist)
    visit = _Visit(callers, has_credentials, request, ctx)
    with exchange(request, ctx, visit.prepare) as response:
        body = read_body(response) if response.streaming else read_body([response.content])
        headers = {name.lower(): value for name, value in response.items()}
    notes = visit.notes() if response.status_code < 300 else []
    return Response(response.status_code, headers, body, tuple(notes))


class _Visit:
    """One call's request: who makes it, whether it may write, and what its view made of it."""

    def __init__(
        self, callers: Callers, has_credentials: bool, request: Request, ctx: Context | None
    ) -> None:
        self._callers = callers
        self._has_credentials = has_credentials
        self._request = request
        self._ctx = ctx
        self._bearer = authorization_of(ctx).partition(" ")[2].strip()
        self._query: QueryWatch | None = None
        self._was_anonymous = False

    def prepare(self, made: Any) -> None:
        """Make the request its user's. Raises MissingScope for a write that nobody would judge."""
        self._made = made
        self._user, token = self._callers.of(self._ctx, self._has_credentials)
        view = _view_of(made.path_info, self._request.variables)
        if self._user is None:
            is_judged = False
        elif documents.is_rest_framework(view):
            is_judged = self._prepare_for_rest_framework(view, token)
        elif self._bearer and self._request.takes_a_token:
            # The view checks the token itself, and a session would let it skip that.
            made.mcpgreen.on_set["auth"] = self._check_what_the_token_gave
            # It might go by a header of the operator's instead.
            is_judged = not self._has_credentials
        else:
            sign_in(made, self._user)
            made.mcpgreen.on_set["auth"] = self._check_what_the_session_gave
            is_judged = False
        if not is_judged:
            self._require_write_scope()
        if self._request.query_arguments:
            self._query = QueryWatch(made)

    def notes(self) -> list[str]:
        """Return what the model must learn with a success. May raise ToolError in its place."""
        notes = [] if self._query is None else self._query.notes_for(self._request)
        if self._was_anonymous:
            notes.append(AS_NOBODY)
        return notes

    def _prepare_for_rest_framework(self, view: Any, token: Any) -> bool:
        from mcpgreen.contrib.django import restframework

        made = self._made
        is_judged = restframework.authenticate(made, view, self._user, token, self._bearer)
        # A view with no classes takes everybody for a visitor.
        if restframework.classes_of(view):
            # REST framework sets `user` just before `auth`.
            made.mcpgreen.on_set["auth"] = lambda auth: self._check_user(made.user)
        return is_judged

    def _check_what_the_token_gave(self, auth: Any) -> None:
        """Look at Ninja's `auth`. Where a token is optional, a stand-in such as True is there."""
        self._check_user(split(auth)[0])
        names = (self._bearer, str(self._user.pk), self._user.get_username())
        if self._was_anonymous or (isinstance(auth, (int, str)) and str(auth) not in names):
            try:
                self._require_write_scope()
            except MissingScope as refusal:
                self._made.mcpgreen.refuse(refusal)

    def _check_what_the_session_gave(self, auth: Any) -> None:
        found = split(auth)[0]
        self._check_user(found)
        has_no_token = self._was_anonymous or not self._has_credentials
        if self._request.takes_a_token and has_no_token and not is_same_user(found, self._user):
            self._made.mcpgreen.refuse(ToolError(_NEEDS_A_TOKEN))

    def _check_user(self, found: Any) -> None:
        """Refuse a call that the view takes for another user's, before its own code runs."""
        from django.contrib.auth import get_user_model

        if isinstance(found, get_user_model()) and not is_same_user(found, self._user):
            self._made.mcpgreen.refuse(ToolError(NOT_THE_USER))
        self._was_anonymous = getattr(found, "is_anonymous", False) is True

    def _require_write_scope(self) -> None:
        if self._ctx is not None and self._request.method != "GET":
            require_write_scope(self._ctx)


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
