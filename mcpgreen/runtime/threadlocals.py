"""Finds the program's thread-locals, and what this thread or greenlet has in them.

gevent lists the values that a greenlet has in its locals. Python has no such list for its own, so
those are looked for on the heap or, in a worker process, noted as they are made.
"""

from __future__ import annotations

import _thread
import contextlib
import sys
import threading
import weakref
from typing import Any

import gevent.local
from greenlet import getcurrent

from mcpgreen.runtime.libraries import instances_of

# If the process was patched before this import, this is gevent's class too.
_NativeLocal = _thread._local  # noqa: SLF001
_LOCAL_CLASSES = (_NativeLocal, gevent.local.local)
_native_by_id: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
# gevent's own cannot be referred to weakly, so these last until the next search.
_gevent_by_id: dict[int, Any] = {}
# By id, the arguments that a local's `__init__` is given on each thread.
_init_arguments: dict[int, tuple[tuple[Any, ...], dict[str, Any]]] = {}
# How many modules there were at the last search of the heap. Nearly every local is made at import.
_modules_searched = 0
_is_tracking = False


def is_thread_local(kind: type) -> bool:
    """Whether a class is Python's `threading.local` or gevent's, or derives from one."""
    return issubclass(kind, _LOCAL_CLASSES)


def _holds_library_state(kind: type) -> bool:
    """Whether a class of local holds a library's connection or loop, and nothing of a caller's."""
    return kind.__module__.partition(".")[0] in ("peewee", "asyncio")


def greenlet_values() -> dict[int, dict[str, Any]]:
    """Return the `__dict__` that this greenlet has in each of gevent's locals, by its id."""
    found = gevent.local.all_local_dicts_for_greenlet(getcurrent())
    return {key: values for (kind, key), values in found if not _holds_library_state(kind)}


def native_values() -> dict[int, dict[str, Any]]:
    """Return the `__dict__` that this thread has in each of Python's locals, by its id."""
    if not _is_tracking and _modules_searched != len(sys.modules):
        _search_heap()
    found = {}
    for reference in _native_by_id.valuerefs():
        local: Any = reference()
        kind = type(local)
        if issubclass(kind, _NativeLocal) and not _holds_library_state(kind):
            # This runs a subclass's `__init__`, if the thread has not used it before.
            with contextlib.suppress(Exception):
                found[id(local)] = _NativeLocal.__getattribute__(local, "__dict__")
    return found


def local_with_id(key: int) -> Any:
    """Return the local that has this id, or None if it is gone."""
    known = _gevent_by_id.get(key, _native_by_id.get(key))
    return _search_heap().get(key) if known is None else known


def search_again() -> None:
    """Look for locals when they are next needed, even if nothing has been imported."""
    global _modules_searched
    _modules_searched = 0


def track_new_locals() -> None:
    """Replace `threading.local` by a subclass that notes each instance. For a worker process."""
    global _is_tracking

    class local(threading.local):
        __slots__ = ()

        def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
            instance = super().__new__(cls, *args, **kwargs)
            _native_by_id[id(instance)] = instance
            if args or kwargs:
                _init_arguments[id(instance)] = (args, kwargs)
                weakref.finalize(instance, _init_arguments.pop, id(instance), None)
            return instance

    threading.local = local
    _is_tracking = True


def initialise_again(key: int) -> None:
    """Run the `__init__` of the local that has this id, as a new thread's first use would."""
    local = local_with_id(key)
    if local is not None:
        args, kwargs = _init_arguments.get(key, ((), {}))
        type(local).__init__(local, *args, **kwargs)


def _search_heap() -> dict[int, Any]:
    """Find every local, remember each, and return them by id."""
    global _modules_searched, _gevent_by_id
    modules = len(sys.modules)
    # Let go of them first, or the search would find those that only we still hold.
    _gevent_by_id = {}
    found = {id(local): local for local in instances_of(*_LOCAL_CLASSES)}
    gevents = {
        key: each for key, each in found.items() if issubclass(type(each), gevent.local.local)
    }
    _native_by_id.update({key: each for key, each in found.items() if key not in gevents})
    _gevent_by_id = gevents
    _modules_searched = modules
    return found
