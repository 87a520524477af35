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
from typing import Any

from mcpgreen.runtime.databases.ledger import Ledger, current_ledger

# By holder, each open transaction that we know of.
open_transactions: weakref.WeakKeyDictionary[Any, Transaction] = weakref.WeakKeyDictionary()
# By holder, the ledger of the call that made it.
_makers: weakref.WeakKeyDictionary[Any, weakref.ref[Ledger]] = weakref.WeakKeyDictionary()


class Transaction:
    """One transaction of a holder. Subclasses say how to look at it and how to end it."""

    def __init__(self, holder: Any) -> None:
        self.holder = weakref.ref(holder)
        self.has_ended = False
        self.is_commit_expected = False
        self.is_owned = False
        self._is_borrowed = False
        self._is_kept = False
        self._has_failed_writes = False
        self._users: set[Ledger] = set()
        open_transactions[holder] = self

    def begin(self) -> None:
        """Note that it begins now, and so belongs to the running call if there is one."""
        self.is_owned = current_ledger() is not None
        self.use()

    def use(self) -> None:
        """Note that the running code is about to use it."""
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
        """Note that it has been committed or rolled back."""
        self.has_ended = True
        if (holder := self.holder()) is not None:
            open_transactions.pop(holder, None)
        if not self.is_commit_expected:
            for ledger in list(self._users):
                ledger.holdings.pop(self, None)

    def has_writes(self) -> bool:
        """Whether a rollback would lose anything."""
        raise NotImplementedError

    def may_have_writes(self) -> bool:
        """Whether it could have a write that was not seen, as by a procedure or a raw cursor."""
        raise NotImplementedError

    def is_only_reading(self) -> bool:
        holder = self.holder()
        # SQLAlchemy refuses further statements in a `with ... begin()` whose transaction has ended.
        is_in_a_block = getattr(holder, "_trans_context_manager", None) is not None
        return not (self.has_ended or is_in_a_block or self.may_have_writes())

    def can_be_borrowed(self) -> bool:
        """Whether a rollback would take nothing from the code that began it."""
        return False

    def is_part_of_another(self) -> bool:
        """Whether it ends only with another holder's transaction."""
        raise NotImplementedError

    def roll_back(self, holder: Any, is_new: bool) -> None:
        """End it. `is_new` says that the call which is ending made the holder."""
        holder.rollback()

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
        maker = None if holder is None else _makers.get(holder)
        outlives_calls = holder is not None and maker is None
        is_a_hooks = ledger.outer is not None and maker is not None and maker() is ledger.outer
        may_go_on = outlives_calls or is_a_hooks
        if succeeded and may_go_on and not self._has_failed_writes and self.may_have_writes():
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
            self.roll_back(holder, maker is not None and maker() is ledger)

    def _join(self, ledger: Ledger) -> None:
        self._users.add(ledger)
        ledger.holdings[self] = self


def note_maker(holder: Any) -> None:
    """Note which call, if any, is making a holder."""
    if (ledger := current_ledger()) is not None:
        _makers[holder] = weakref.ref(ledger)


def note_use(holder: Any, *details: Any) -> None:
    """Note that the running code is about to use a holder's transaction, if it has one."""
    if (transaction := open_transactions.get(holder)) is not None:
        transaction.use()


def note_end(holder: Any) -> None:
    """Note that a holder's transaction has been committed or rolled back."""
    if (transaction := open_transactions.get(holder)) is not None:
        transaction.end()
