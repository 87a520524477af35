"""Patches the process with gevent, and then applies our own patches, which are in this folder.

`mcpgreen-serve` calls `patch` before it imports anything of the user's. A process that gevent has
patched already, such as a gunicorn worker, gets ours when it first needs them. Some objects made
before then keep gevent's behaviour, so `patch_for_threads` can also look for those.

Call these on the main thread. On any other, only locks are patched.
"""

from __future__ import annotations

import gc
import queue
import sys
import threading
import weakref

from gevent import monkey

from mcpgreen.runtime import internals, native
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.scope import make_sleep_a_safe_point

_is_patched = False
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
    """Apply our patches, if gevent has patched the process.

    With `find_old_objects`, also patch what was made before, so that threads can share it.
    """
    global _is_patched, _has_old_objects
    if not monkey.is_module_patched("threading"):
        return
    # Imported here, since an unpatched program has no use for them.
    from mcpgreen.runtime.patching import (
        alarms,
        eventloops,
        multiprocess,
        sockets,
        subprocesses,
        threads,
    )

    threads.make_locks_thread_safe()
    if not _is_patched and native.is_main_thread():
        _is_patched = True
        _restore_queues_and_events()
        internals.renew_executor_lock()
        sockets.patch()
        threads.patch()
        subprocesses.patch()
        # After `subprocesses`, which puts back the `signal.signal` that this one wraps.
        alarms.patch()
        multiprocess.patch()
        eventloops.patch()
    if find_old_objects and _has_old_objects:
        _has_old_objects = False
        _patch_old_objects()


def patch_in_rerun_script() -> None:
    """Apply our patches in a child of `multiprocessing` that is importing the main script.

    That script may call gevent's `patch_all`. The fork server, the default from Python 3.14,
    imports it, and cannot work with gevent alone.
    """
    if sys.modules.get("__mp_main__") not in (None, sys.modules.get("__main__")):
        patch_for_threads()


def _restore_queues_and_events() -> None:
    """Put back the standard library's, which are built on locks and so work on any thread."""
    for name in ("Queue", "LifoQueue", "PriorityQueue"):
        setattr(queue, name, monkey.get_original("queue", name))
    threading.Event = monkey.get_original("threading", "Event")  # type: ignore[misc]
    queue.SimpleQueue = internals.PySimpleQueue  # type: ignore[misc]


def _patch_old_objects() -> None:
    """Fix the conditions and executors that were made under gevent alone, and warn of queues."""
    executor = getattr(sys.modules.get("concurrent.futures.thread"), "ThreadPoolExecutor", ())
    # Weak, since an executor's queue is gone once it has been replaced.
    queues: list[weakref.ref[object]] = []
    for instance in gc.get_objects():
        # By type alone, since isinstance() would wake lazy proxies such as Django's settings.
        kind = type(instance)
        if issubclass(kind, threading.Condition):
            internals.rebind_condition(instance)
        elif issubclass(kind, executor):
            internals.replace_idle_work_queue(instance, queue.SimpleQueue())
        elif kind.__module__ in ("gevent.queue", "gevent._gevent_cqueue") and hasattr(kind, "put"):
            queues.append(weakref.ref(instance))
    del instance
    if any(each() is not None for each in queues):
        report_once(
            "Some queues were made by gevent before mcpgreen could patch it, and cannot be shared "
            "with a thread=True tool. Call mcpgreen.patch() before your other imports."
        )
