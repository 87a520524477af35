"""Gives each greenlet its own running asyncio loop, as each thread has in plain Python.

asyncio keeps the running loop for the whole thread. While one call waits inside `asyncio.run`, the
others would find its loop running: their own `asyncio.run` would fail, and so would Django's ORM.
So the running loop and its task are swapped at every switch of greenlet.

That slows every call, and Django and redis-py import asyncio without using it. So if we see it
being imported, the swapping starts only when the main thread first runs a loop.

Only the main thread may call `patch` and `start_swapping`. Any thread may import asyncio.
"""

from __future__ import annotations

import sys
from typing import Any

import greenlet

from mcpgreen.runtime import internals, native
from mcpgreen.runtime.libraries import after_import

# Whether the swapping has started, or will with the first loop.
is_patched = False
_has_started = False
# The running loop and task of each greenlet that is switched out. The key is the greenlet's id,
# which is also what a patched loop knows as its thread's.
_suspended: dict[int, tuple[Any, Any]] = {}


def patch() -> None:
    """Patch asyncio now, or else as soon as it has been imported."""
    if "asyncio.events" in sys.modules:
        # A loop may be running already, and uvloop keeps the functions that it found at its import.
        start_swapping()
    else:
        after_import("asyncio.events", _start_with_first_loop)


def _start_with_first_loop(events: Any) -> None:
    global is_patched
    is_patched = True

    def start_on_the_main_thread() -> None:
        if native.is_main_thread():
            start_swapping()

    internals.before_a_loop_runs(events, start_on_the_main_thread)


def start_swapping() -> None:
    """Swap the running loop at each switch of greenlet, from now on.

    It does nothing if that has started, or if `asyncio.events` is still being imported.
    """
    global is_patched, _has_started
    # A profiler that was tracing when we started takes our tracer away with its own.
    if _has_started and greenlet.gettrace() is not None:
        return
    functions = internals.running_loop_functions(sys.modules["asyncio.events"])
    if functions is None:
        return
    is_patched = _has_started = True
    get_running, set_running = functions
    swap_task = internals.running_task_swapper()

    def swap(event: str, greenlets: tuple[Any, Any]) -> None:
        origin, target = greenlets
        loop = get_running()
        if loop is not None:
            _suspended[internals.thread_of_loop(loop) or id(origin)] = (loop, swap_task(loop, None))
        if _suspended:
            loop, task = _suspended.pop(id(target), (None, None))
            set_running(loop)
            if task is not None:
                swap_task(loop, task)
        if previous_tracer is not None:
            previous_tracer(event, greenlets)

    previous_tracer = greenlet.settrace(swap)
