"""Whose a SQLAlchemy transaction is, and what becomes of it when a call ends.

A Session and a Connection are each the *holder* of a transaction. A call owns one that it began.
When the last call that uses it ends:

| The call | It has no writes | It has writes |
|---|---|---|
| Failed | Rolled back | Rolled back |
| Succeeded, and a call made the holder | Rolled back | Rolled back, and the call fails |
| Succeeded, and the holder is older, as a global is | Rolled back | Kept for a later call |

A transaction that began outside every call is left alone. But if it held no writes when a call came
to it, as after a query at import, that call's writes make it the call's.
"""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from typing import Any, Callable

from mcpgreen.runtime.databases.ledger import Ledger, current_ledger

# By holder, each open transaction that we know of.
open_transactions: weakref.WeakKeyDictionary[Any, Transaction] = weakref.WeakKeyDictionary()
# By holder, the ledger of the call that made it.
_creators: weakref.WeakKeyDictionary[Any, weakref.ref[Ledger]] = weakref.WeakKeyDictionary()


class Transaction(ABC):
    """One transaction of a holder. Subclasses say how to look at it and how to end it."""

    def __init__(self, holder: Any) -> None:
        self.holder = weakref.ref(holder)
        self.has_ended = False
        # Whether its writes count as lost if anything but a commit ends it.
        self.is_commit_expected = False
        # Whether it belongs to calls, and so is settled when the last of them ends.
        self.is_owned = False
        # Whether it began outside every call, and a call's writes would make it that call's.
        self._is_borrowed = False
        # Whether a call that succeeded left writes in it, for a later call to commit.
        self._is_kept = False
        self._has_failed_writes = False
        # The ledgers of the running calls that have used it.
        self._users: set[Ledger] = set()
        open_transactions[holder] = self

    def begin(self) -> None:
        """Note that the transaction begins now, and so belongs to the running call, if any."""
        self.is_owned = current_ledger() is not None
        self.use()

    def use(self, *event_arguments: object) -> None:
        """Note that the running code is about to use the transaction."""
        ledger = current_ledger()
        if ledger is None:
            # The call has handed it to a thread, which may outlive the call.
            if self._users:
                self.is_owned = self._is_borrowed = False
        elif ledger not in self._users:
            if not (self.is_owned or self._users):
                self._is_borrowed = not ledger.is_inline and self.can_be_borrowed()
            self._join(ledger)

    def end(self) -> None:
        """Note that the transaction has been committed or rolled back."""
        self.has_ended = True
        holder = self.holder()
        if holder is not None:
            open_transactions.pop(holder, None)
        if not self.is_commit_expected:
            for ledger in list(self._users):
                ledger.holdings.pop(self, None)

    @abstractmethod
    def has_writes(self) -> bool:
        """Whether a rollback would lose anything."""

    @abstractmethod
    def may_have_writes(self) -> bool:
        """Whether it could have a write that was not seen, as by a procedure or a raw cursor."""

    def is_only_reading(self) -> bool:
        # SQLAlchemy refuses further statements in a `with ... begin()` whose transaction has ended.
        is_in_a_block = getattr(self.holder(), "_trans_context_manager", None) is not None
        return not (self.has_ended or is_in_a_block or self.may_have_writes())

    def can_be_borrowed(self) -> bool:
        """Whether a rollback would take nothing from the code that began it."""
        return False

    @abstractmethod
    def is_part_of_another(self) -> bool:
        """Whether it ends only with another holder's transaction."""

    @abstractmethod
    def roll_back(self, holder: Any, is_new: bool) -> None:
        """End the transaction. `is_new` says that the call which is ending made the holder."""

    def expect_commit(self) -> None:
        self.is_commit_expected = self.is_owned and self.has_writes()

    def settle(self, ledger: Ledger, succeeded: bool) -> None:
        self._users.discard(ledger)
        if self.has_ended:
            ledger.has_lost_writes |= self.is_commit_expected
            return
        if self.is_part_of_another():
            return
        has_writes = self.has_writes()
        self.is_owned |= self._is_borrowed and has_writes
        self._has_failed_writes |= has_writes and not succeeded
        if not self.is_owned or self._users:
            return
        holder = self.holder()
        creator = None if holder is None else _creators.get(holder)
        outlives_calls = holder is not None and creator is None
        was_made_by_a_hook = (
            ledger.outer is not None and creator is not None and creator() is ledger.outer
        )
        can_stay_open = outlives_calls or was_made_by_a_hook
        if succeeded and can_stay_open and not self._has_failed_writes and self.may_have_writes():
            if ledger.outer is not None:
                # A hook in the call's greenlet may yet commit it, or fail.
                self._join(ledger.outer)
                return
            if ledger.can_keep_writes:
                self._is_kept = True
                return
        ledger.has_lost_writes |= has_writes
        if self._is_kept:
            ledger.note_earlier_changes()
        if holder is not None:
            self.roll_back(holder, creator is not None and creator() is ledger)

    def _join(self, ledger: Ledger) -> None:
        self._users.add(ledger)
        ledger.holdings[self] = self


def note_creator(holder: Any) -> None:
    """Note which call, if any, is making a holder."""
    ledger = current_ledger()
    if ledger is not None:
        _creators[holder] = weakref.ref(ledger)


def forward_to(method: Callable[..., None]) -> Callable[..., None]:
    """Make an event listener that calls `method` on its holder's open transaction, if any.

    SQLAlchemy gives a listener the holder first. The other arguments are passed on.
    """

    def listener(holder: Any, *event_arguments: object) -> None:
        transaction = open_transactions.get(holder)
        if transaction is not None:
            method(transaction, *event_arguments)

    return listener
