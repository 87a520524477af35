"""Decides whether a `threading.Thread` becomes a greenlet or a native thread.

Patched, a new thread is a greenlet on the thread that started it. On the main thread that works,
since its hub always runs. On any other, the greenlet would run only while its starter waits, and
not at all once the starter has returned. So there it gets a native thread of its own. So do the
threads of `multiprocessing`, which block on pipes and semaphores that gevent does not patch.

The mended methods may be called from any thread.
"""

from __future__ import annotations

import _thread
import functools
import sys
from typing import Any

import gevent
from gevent import monkey

from mcpgreen.runtime import hubs, native
from mcpgreen.runtime.internals import calling_module, share_thread_handles, wait_until_started
from mcpgreen.runtime.patching.waits import poll
from mcpgreen.runtime.waiting import Outcome

_BLOCKING_MODULES = ("multiprocessing.", "concurrent.futures.process")


def patch() -> None:
    """Replace `start` on the class that every Thread derives from, and let any thread join."""
    base = monkey.get_original("threading", "Thread")
    start, join, start_raw = base.start, base.join, _thread.start_new_thread
    start_raw_natively = monkey.get_original("_thread", "start_new_thread")

    @functools.wraps(start)
    def mended_start(thread: Any) -> None:
        if native.is_main_thread() and not calling_module().startswith(_BLOCKING_MODULES):
            start(thread)
            return
        if thread.ident is not None:
            raise RuntimeError("threads can only be started once")
        hub: Outcome[Any] = Outcome()

        def host() -> None:
            hub.capture(gevent.get_hub)
            if hub.error is None:
                hubs.ends_with(thread)
                start(thread)
                join(thread)
                hubs.destroy_ours()

        native.start_thread(host, thread.name)
        hub.get()
        # The host's `start` returns only once the new thread yields, which it may never do.
        wait_until_started(thread)

    def mended_start_raw(*arguments: Any) -> Any:
        return (start_raw if native.is_main_thread() else start_raw_natively)(*arguments)

    base.start, _thread.start_new_thread = mended_start, mended_start_raw
    # Before 3.13, joining takes a lock. Since then it waits on the greenlet, in its own hub.
    if sys.version_info >= (3, 13):
        share_thread_handles(poll)
