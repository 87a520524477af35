"""Patches the process with gevent, and applies the mends in this folder.

`mcpgreen-serve` calls `patch` before it imports anything of the user's. A process that someone else
patched, such as a gunicorn worker, is mended when it first needs to be. Some objects made before
then keep gevent's behaviour, so `patch_for_threads` can also look for those.

Call these on the main thread. On any other, only locks are mended.
"""

from __future__ import annotations

import gc
import queue
import sys
import threading
import weakref
from typing import Any

from gevent import monkey

from mcpgreen.runtime import internals, native
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.scope import make_sleep_a_safe_point

_is_mended = False
_has_old_objects = True


def patch() -> None:
    """Patch as `mcpgreen-serve` does: gevent's `patch_all`, made safe for `thread=True` tools.

    Call it before any other import. In a process that is patched already, it adds the rest.
    """
    global _has_old_objects
    if not monkey.is_module_patched("threading"):
        monkey.patch_all()
        _has_old_objects = False
    patch_for_threads(find_old_objects=True)
    make_sleep_a_safe_point()


def patch_for_threads(find_old_objects: bool = False) -> None:
    """Mend the process if it is patched.

    With `find_old_objects`, also mend what was made before, so that threads can share it.
    """
    global _is_mended, _has_old_objects
    if not monkey.is_module_patched("threading"):
        return
    # Imported here, since an unpatched program has no use for them.
    from mcpgreen.runtime.patching import (
        alarms,
        children,
        eventloops,
        locks,
        multiprocess,
        polling,
        sockets,
        threads,
    )

    locks.make_locks_thread_safe()
    if not _is_mended and native.is_main_thread():
        _is_mended = True
        _restore_queues_and_events()
        internals.renew_executor_lock()
        sockets.patch()
        threads.patch()
        children.patch()
        alarms.patch()
        multiprocess.patch()
        eventloops.patch()
        polling.patch()
    if find_old_objects and _has_old_objects:
        _has_old_objects = False
        _mend_old_objects()


def patch_in_rerun_script() -> None:
    """Mend a child of `multiprocessing` that is importing the main script, which may patch.

    The fork server, the default from Python 3.14, does so, and cannot work with gevent alone.
    """
    if sys.modules.get("__mp_main__") not in (None, sys.modules.get("__main__")):
        patch_for_threads()


def _restore_queues_and_events() -> None:
    # The standard library's are built on locks, which now work from anywhere.
    for name in ("Queue", "LifoQueue", "PriorityQueue"):
        setattr(queue, name, monkey.get_original("queue", name))
    # A program may rely on these two, which gevent's queues have.
    queue.Queue.peek = _peek  # type: ignore[attr-defined]
    queue.Queue.peek_nowait = lambda self: _peek(self, False)  # type: ignore[attr-defined]
    threading.Event = monkey.get_original("threading", "Event")  # type: ignore[misc]
    queue.SimpleQueue = internals.simple_queue_class()  # type: ignore[misc]


def _peek(self: Any, block: bool = True, timeout: float | None = None) -> Any:
    with self.not_empty:
        if not self.not_empty.wait_for(lambda: self.queue, timeout if block else 0):
            raise queue.Empty
        # The item is still there for whoever else waits.
        self.not_empty.notify()
        return self.queue[-1 if isinstance(self, queue.LifoQueue) else 0]


def _mend_old_objects() -> None:
    executor = getattr(sys.modules.get("concurrent.futures.thread"), "ThreadPoolExecutor", ())
    queues: list[Any] = []
    for thing in gc.get_objects():
        # By type alone, since isinstance() would wake lazy proxies such as Django's settings.
        kind = type(thing)
        if issubclass(kind, threading.Condition):
            internals.rebind_condition(thing)
        elif issubclass(kind, executor):
            internals.replace_idle_work_queue(thing, queue.SimpleQueue())
        elif kind.__module__ in ("gevent.queue", "gevent._gevent_cqueue") and hasattr(kind, "put"):
            queues.append(weakref.ref(thing))
    del thing
    if any(each() is not None for each in queues):
        report_once(
            "Some queues were made by gevent before mcpgreen could mend it, and cannot be shared "
            "with a thread=True tool. Call mcpgreen.patch() before your other imports."
        )
