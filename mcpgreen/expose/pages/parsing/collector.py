"""Pauses Python's garbage collector while a page is read.

A long form becomes many small objects, none of them garbage. Left on, the collector goes over them
again and again, which doubles the time.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the collector, which serves the whole process. Nothing inside may wait."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
