"""Which of the site's users is calling."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from django.apps import apps
from django.core.exceptions import ObjectDoesNotExist, ValidationError

from mcpgreen.errors import ConfigError, ToolError
from mcpgreen.server.auth.principal import CREDENTIAL, Credential, NamedCaller
from mcpgreen.server.auth.users import NO_ACTIVE_USER, UserFrom, user_and_token
from mcpgreen.server.context import Context


class Callers:
    """Over stdio it is the user of that name, and over HTTP what the principal stands for."""

    def __init__(self, name: str | None, user_from: UserFrom | None) -> None:
        self._name, self._user_from = name, user_from
        self.exist = apps.is_installed("django.contrib.auth")
        if name is not None and not self.exist:
            raise ConfigError("The site does not use django.contrib.auth, so it has no users.")
        if name is not None:
            from django.db import connections

            in_use = [each for each in connections.all() if each.connection is not None]
            try:
                self.named_at_start = self.named()
                if self.named_at_start is None:
                    raise ConfigError(f"The site has no active user named {name!r}.")
            finally:
                # Calls have their own connections, and a forked worker must not inherit this one.
                for connection in connections.all():
                    if connection not in in_use:
                        connection.close()

    def of(self, ctx: Context | None, has_credentials: bool = False) -> tuple[Any, Any]:
        """Return the user and any token, or raise ToolError. The user is None if none is needed."""
        if not self.exist:
            return None, None
        if ctx is not None and ctx.is_remote:
            return user_and_token(ctx, self._user_from)
        if self._name is None:
            if ctx is None or has_credentials:
                return None, None
            raise ToolError("Nobody is calling. Start the server with --user NAME, or user=.")
        # Read for each call, so that a change to the user or its permissions applies at once.
        if (user := self.named()) is None:
            raise ToolError(NO_ACTIVE_USER)
        return user, None

    def named(self) -> Any:
        """Return the user of that name, if there is an active one."""
        from django.contrib.auth import get_user_model

        try:
            user = get_user_model()._default_manager.get_by_natural_key(self._name)
        except (ObjectDoesNotExist, ValidationError):
            return None
        return user if user.is_active else None


class NamedUser(NamedCaller):
    """Over stdio, the site's user whom the operator has named. It is read again for each call."""

    def __init__(self, name: str, scopes: Iterable[str]) -> None:
        self._callers = Callers(name, None)
        self._credential = Credential(frozenset(scopes))
        self._by_call: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        super().__init__(self._callers.named_at_start, is_remote=False)

    def principal_in(self, call: Any) -> Any:
        if call not in self._by_call:
            if (user := self._callers.named()) is not None:
                setattr(user, CREDENTIAL, self._credential)
            self._by_call[call] = user
        return self._by_call[call]
