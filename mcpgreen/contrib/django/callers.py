"""Finds which of a Django site's users is behind a call.

Over HTTP that follows from the principal. Over stdio it is the user whom the operator has named.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from django.apps import apps
from django.core.exceptions import ObjectDoesNotExist, ValidationError

from mcpgreen.contrib.django.connections import closing_new_connections
from mcpgreen.errors import ConfigError, ToolError
from mcpgreen.server.context import Context
from mcpgreen.server.seam import NO_ACTIVE_USER, Credential, NamedCaller, UserFrom, user_and_token


def require_users() -> None:
    """Raise ConfigError if the site has no users."""
    if not apps.is_installed("django.contrib.auth"):
        raise ConfigError("The site does not use django.contrib.auth, so it has no users.")


class SiteUsers:
    """Gives the API and the admin their user. `name` is for stdio, and `user_from` for HTTP.

    Raises ConfigError if `name` is no active user's.
    """

    def __init__(self, name: str | None, user_from: UserFrom | None) -> None:
        self._name = name
        self.is_named = name is not None or user_from is not None
        self._user_from = user_from
        self.exist = apps.is_installed("django.contrib.auth")
        if name is not None:
            _user_at_start(name)

    def calling(self, ctx: Context | None, has_credentials: bool = False) -> tuple[Any, Any]:
        """Return the calling user and any token's object, or raise ToolError.

        The user is None where none is needed: the site has no users, the request is for the API's
        document, or `has_credentials` says that the operator's headers may sign it in.
        """
        if not self.exist:
            return None, None
        if ctx is not None and ctx.is_remote:
            return user_and_token(ctx, self._user_from)
        if self._name is None:
            if ctx is None or has_credentials:
                return None, None
            raise ToolError("Nobody is calling. Start the server with --user NAME, or user=.")
        # Read for each call, so that a change to the user or its permissions applies at once.
        caller = None if ctx is None else ctx.call.request.caller
        if ctx is not None and isinstance(caller, NamedUser) and caller.name == self._name:
            user = ctx.principal
        else:
            user = _active_user(self._name)
        if user is None:
            raise ToolError(NO_ACTIVE_USER)
        return user, None


class NamedUser(NamedCaller):
    """Makes the user of `--user` the principal over stdio. It is read again for each call."""

    def __init__(self, name: str, scopes: Iterable[str]) -> None:
        self.name = name
        self._credential = Credential(frozenset(scopes))
        self._by_request: WeakKeyDictionary[object, Any] = WeakKeyDictionary()
        super().__init__(_user_at_start(name), is_remote=False)

    def principal_for(self, request: object) -> Any:
        if request not in self._by_request:
            user = _active_user(self.name)
            if user is not None:
                self._credential.attach_to(user)
            self._by_request[request] = user
        return self._by_request[request]


def _active_user(name: str) -> Any:
    """Return the user of that name, or None unless there is an active one."""
    from django.contrib.auth import get_user_model

    try:
        user = get_user_model()._default_manager.get_by_natural_key(name)
    except (ObjectDoesNotExist, ValidationError):
        return None
    return user if user.is_active else None


def _user_at_start(name: str) -> Any:
    """Return the active user of that name, outside any call. Raises ConfigError."""
    require_users()
    with closing_new_connections():
        user = _active_user(name)
    if user is None:
        raise ConfigError(f"The site has no active user named {name!r}.")
    return user
