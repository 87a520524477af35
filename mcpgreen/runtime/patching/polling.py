"""Lets an asyncio loop that was made on one thread be run on another.

A patched loop waits on gevent's selector, which belongs to the hub of the thread that made it. We
give loops the system's own selector, and wait for its descriptor as for any other.

Call `patch` on the main thread. The selector may be used from any.
"""

from __future__ import annotations

import selectors
from types import SimpleNamespace
from typing import Any

from gevent import monkey

from mcpgreen.runtime.patching.imports import after_import
from mcpgreen.runtime.patching.waits import READ, wait_until_ready


def patch() -> None:
    """Mend asyncio now, or else as soon as it has been imported."""
    after_import("asyncio.selector_events", _mend_loops)


def _mend_loops(module: Any) -> None:
    base = monkey.get_original("selectors", "DefaultSelector")
    if not hasattr(base, "fileno"):
        return

    class Selector(base):  # type: ignore[misc, valid-type]
        def select(self, timeout: float | None = None) -> Any:
            # Also with no time to wait, so that a busy loop lets other greenlets run.
            wait_until_ready(self.fileno(), READ, timeout and max(timeout, 0))
            return super().select(0)

    module.selectors = SimpleNamespace(**{**vars(selectors), "DefaultSelector": Selector})
