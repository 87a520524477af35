"""Gives native locks to the asgiref Locals in which Django keeps a request's language and the like.

A page reads those thousands of times, and each read takes the Local's lock. In a patched process
that lock is written in Python. Nothing waits while it is held, so a native one serves as well.
"""

from __future__ import annotations

import threading
from functools import cache

from gevent import monkey

from mcpgreen.runtime import native
from mcpgreen.runtime.versions import is_before


@cache
def use_native_locks() -> None:
    """Replace those locks, if the process is patched. Call it at the start."""
    # Django 2 has plain thread-locals.
    if not monkey.is_module_patched("threading") or is_before("django", "3.0"):
        return
    from asgiref.local import Local
    from django.urls import base
    from django.utils import timezone
    from django.utils.translation import trans_real

    # By their exact classes, since `isinstance` would load any lazy object.
    local_class, patched_lock_class = type(Local()), type(threading.RLock())
    for module in (base, timezone, trans_real):
        for local in [each for each in vars(module).values() if type(each) is local_class]:
            for name, value in vars(local).items():
                if type(value) is patched_lock_class:
                    vars(local)[name] = native.allocate_lock()
