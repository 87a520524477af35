"""`scopes=` and `allow=`: who may see an entry, and who may use it.

The caller                  Sees it in a list   On using it
has no principal            No                  Is refused
is refused by `allow`       No                  Is told that it does not exist
lacks one of its `scopes`   Yes                 Is refused, and told which scopes to ask for
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any, Callable, NamedTuple

from mcpgreen.errors import MissingScope
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.server.context import Context
from mcpgreen.server.settings import SCOPE

Allow = Callable[[Context], Any]

_NO_PRINCIPAL = (
    "What has scopes= or allow= is left out, since nobody is calling. Over HTTP, verify tokens. "
    "Over stdio, name the caller with --principal, or run(principal=)."
)


class AccessChecks:
    """A call has this state once it has met a `scopes` or `allow` guard."""

    def __init__(self) -> None:
        # What each `allow` function has returned. The function is kept with its verdict, so that
        # its id, which is in the key, cannot pass to another.
        self.verdicts: dict[tuple[int, object, str], tuple[bool, Allow]] = {}


class Access(NamedTuple):
    """The `scopes` and `allow` of an entry or a mount: what it asks of a caller."""

    scopes: tuple[str, ...]
    allow: Allow | None

    @classmethod
    def of(cls, scopes: Iterable[str] | None, allow: Allow | None) -> Access | None:
        """Read the two options, or raise TypeError or ValueError. None if they ask nothing."""
        is_lazy = inspect.iscoroutinefunction(allow) or inspect.isgeneratorfunction(allow)
        if allow is not None and (is_lazy or not callable(allow)):
            raise TypeError("allow is a plain function: allow(ctx) says if the caller may come in.")
        needed = tuple(scopes.split() if isinstance(scopes, str) else scopes or ())
        for scope in needed:
            if not (isinstance(scope, str) and SCOPE.fullmatch(scope)):
                raise ValueError(
                    f"A scope is ASCII, with no space, quote or backslash; got {scope!r}."
                )
        return cls(needed, allow) if needed or allow is not None else None

    def lists_for(self, ctx: Context) -> bool:
        """Whether the caller sees the entry in a list."""
        if ctx.principal is None:
            report_once(_NO_PRINCIPAL)
            return False
        return self.exists_for(ctx)

    def exists_for(self, ctx: Context) -> bool:
        """Whether the caller can find the entry by name. `allow` is asked once for a request."""
        # Made even with no `allow`, since its presence tells others that the call was guarded.
        verdicts = ctx.call.ensure_state(AccessChecks).verdicts
        if self.allow is None:
            return True
        if ctx.principal is None:
            return self.lists_for(ctx)
        key = (id(self.allow), ctx.server, ctx.method)
        if key not in verdicts:
            verdict = self.allow(ctx)
            if inspect.isawaitable(verdict) or inspect.isroutine(verdict):
                raise TypeError(f"allow must give true or false, not {type(verdict).__name__}.")
            verdicts[key] = (bool(verdict), self.allow)
        return verdicts[key][0]

    def has_scopes(self, ctx: Context) -> bool:
        """Whether the caller's token has all the scopes."""
        return not self.scopes or ctx.scopes.issuperset(self.scopes)

    def require_scopes(self, ctx: Context) -> None:
        """Raise MissingScope unless the caller's token has all the scopes."""
        if not self.has_scopes(ctx):
            raise MissingScope(self.scopes, is_signed_in=ctx.principal is not None)


def require_write_scope(ctx: Context) -> None:
    """Raise MissingScope if the caller's token has scopes, and `write_scope` is not among them."""
    scopes = ctx.scopes
    if scopes and ctx.settings.write_scope not in scopes and not ctx.call.is_repeat:
        raise MissingScope((ctx.settings.write_scope,))
