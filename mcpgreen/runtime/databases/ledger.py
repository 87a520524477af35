"""The Ledger: what one call holds in database libraries, to be settled when it ends.

A library's hooks write to the ledger of the greenlet that they run in. So a call that uses no
database has none, and what a thread of the tool's own does is in none.
"""

from __future__ import annotations

import importlib
import sys
from functools import cache, partial
from typing import Any, Callable, Protocol, TypeVar, cast

from greenlet import getcurrent

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.databases.drivers import has_a_driver
from mcpgreen.runtime.diagnostics import report, report_exception
from mcpgreen.runtime.libraries import after_import
from mcpgreen.runtime.scope import Scope, current_scope

T = TypeVar("T")

# A library's module, and the module here whose `watch()` adds hooks to it.
_WATCHERS = {"sqlalchemy": "alchemy_core", "sqlalchemy.orm": "alchemy_orm", "peewee": "peewee"}
_NOT_COMMITTED = (
    "This call changed the database and did not commit, so those changes were rolled back. "
    "A later call cannot commit them."
)
_EARLIER_CHANGES = "Any changes that earlier calls had not yet committed were rolled back too."


class Holding(Protocol):
    """A transaction or a connection that a call has used."""

    def expect_commit(self) -> None:
        """Note that its writes so far are lost unless they are committed."""

    def is_only_reading(self) -> bool:
        """Whether it could be given back now, and taken again later, with nothing lost."""

    def settle(self, ledger: Ledger, succeeded: bool) -> None:
        """Roll it back and give it back, unless it has another owner."""


class Ledger:
    """The holdings of one call, on one greenlet or thread. `call` is None for other work.

    `outer` is the ledger of the call's own greenlet, if this one is for its thread.
    """

    def __init__(self, call: Scope | None, outer: Ledger | None = None) -> None:
        self.call = call
        self.outer = outer
        self.is_inline: bool = call is not None and call.is_inline
        self.can_keep_writes: bool = call is None or call.can_keep_writes
        self.has_lost_writes = False
        self.is_settled = False
        self.holdings: dict[Any, Holding] = {}

    def expect_commits(self) -> None:
        """Count the writes so far as lost, should anything end their transaction uncommitted."""
        for holding in list(self.holdings.values()):
            holding.expect_commit()

    def give_back_reads(self) -> None:
        """Free the connections that have only read, since the call is about to wait for long."""
        for key, holding in list(self.holdings.items()):
            if holding.is_only_reading():
                self.holdings.pop(key, None)
                holding.settle(self, succeeded=True)

    def note_earlier_changes(self) -> None:
        """Tell the client that a rollback may have undone the work of calls that succeeded."""
        if self.call is not None and not self.call.error_note:
            self.call.error_note = _EARLIER_CHANGES
            report(f"{self.call.label} failed. {_EARLIER_CHANGES}")

    def settle(self, succeeded: bool) -> None:
        """Settle each holding. Raises ToolError if that undid the writes of a call's success."""
        self.is_settled = True
        holdings, self.holdings = self.holdings, {}
        # A driver that sleeps is at a safe point, and a cancellation would cut the rollback short.
        token = current_scope.set(None)
        try:
            if not (succeeded or self.is_inline or self.call is None) and has_a_driver():
                from mcpgreen.runtime.databases.connections import roll_back_thread_locals

                roll_back_thread_locals(self)
            for holding in holdings.values():
                try:
                    holding.settle(self, succeeded)
                except Exception as error:
                    report_exception("Rolling back after a call", error, debug=False)
        finally:
            current_scope.reset(token)
        if succeeded and self.has_lost_writes:
            label = "A hook" if self.call is None else self.call.label
            report(f"{label} changed the database and did not commit, so it was rolled back.")
            if self.call is not None:
                raise ToolError(_NOT_COMMITTED)


# By greenlet, the ledgers of `run_with_ledger`. A thread has a greenlet of its own too.
_entered: dict[Any, Ledger] = {}


def current_ledger() -> Ledger | None:
    """Return the ledger of the call that this greenlet runs, or None."""
    here, call = getcurrent(), current_scope.get()
    if call is not None and call.greenlet is here:
        ledger: Ledger | None = ledger_of(call)
    else:
        ledger = _entered.get(here)
    return None if ledger is None or ledger.is_settled else ledger


def ledger_of(call: Scope) -> Ledger:
    """Return the ledger of a call's own greenlet, which the call settles."""
    return call.ensure_state(Ledger, call)


def run_with_ledger(job: Callable[[], T], call: Scope | None = None) -> T:
    """Run `job` and settle what it leaves.

    With `call`, it is that call's part on a thread or in a worker. Without, it is no call's.
    """
    here = getcurrent()
    if here in _entered:
        return job()
    outer = None
    if call is not None and call.greenlet is not None:
        outer = ledger_of(call)
    ledger = _entered[here] = Ledger(call, outer)
    succeeded = False
    try:
        result = job()
        succeeded = call is None or call.is_success(cast(Json, result))
        return result
    finally:
        del _entered[here]
        ledger.settle(succeeded)


def watch_databases() -> None:
    """Add our hooks to each library that is imported, and to the others as soon as they are."""
    _watch_imports()
    # The import hook does not see into a zip file or a frozen program.
    for library, watcher in _WATCHERS.items():
        if library in sys.modules:
            _watch(watcher, sys.modules[library])


@cache
def _watch_imports() -> None:
    for library, watcher in _WATCHERS.items():
        after_import(library, partial(_watch, watcher))


@cache
def _watch(watcher: str, library: Any) -> None:
    importlib.import_module(f"{__package__}.{watcher}").watch(library)
