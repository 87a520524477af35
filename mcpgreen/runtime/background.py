"""Starts blocking work beside the caller, in a patched program or not, and gives its `Outcome`.

The work belongs to no call, so cancelling the one that started it does not stop it. Any thread may
call `in_background`, the hub's included. Anything but a hub may call the other two.
"""

from __future__ import annotations

import sys
from contextvars import Context
from importlib import import_module
from typing import Callable, TypeVar

from greenlet import getcurrent

from mcpgreen.runtime import native
from mcpgreen.runtime.reactor import choose_reactor
from mcpgreen.runtime.scope import current_scope
from mcpgreen.runtime.threadpool import ThreadPool
from mcpgreen.runtime.waiting import Outcome

T = TypeVar("T")
# By module name, each import that was handed to a thread.
_imports: dict[str, Outcome[object]] = {}


def in_background(job: Callable[[], T]) -> Outcome[T]:
    """Start `job` in a greenlet where the program is patched, and otherwise on a helper thread."""
    outcome: Outcome[T] = Outcome()
    choose_reactor().offload(lambda: Context().run(outcome.capture, job))
    return outcome


def on_new_thread(job: Callable[[], T]) -> Outcome[T]:
    """Start `job` on a new native thread. This is for work that would hold up a hub."""
    outcome: Outcome[T] = Outcome()
    # A pool's thread destroys its hub when it ends.
    pool = ThreadPool(1, "mcpgreen-helper")
    pool.submit(lambda: Context().run(outcome.capture, job), if_no_thread=lambda job: job())
    pool.close()
    return outcome


def import_on_thread(name: str) -> None:
    """Import a slow module on a thread, if importing it here would hold up other calls."""
    shares_a_thread = getcurrent().parent is not None and native.is_main_thread()
    if not shares_a_thread or current_scope.get() is None:
        return
    if name not in sys.modules and name not in _imports:
        _imports[name] = on_new_thread(lambda: import_module(name))
    if name in _imports:
        # If it has failed, the caller's own import will say why.
        _imports[name].ready.wait()
