"""Mends a module once the program has imported it, so that we need not import it at start-up.

Call `after_import` on the main thread. A mend runs on whichever thread imports its module.
"""

from __future__ import annotations

import sys
from importlib.machinery import PathFinder
from typing import Any, Callable

_mends: dict[str, Callable[[Any], None]] = {}


def after_import(name: str, patch: Callable[[Any], None]) -> None:
    """Call `mend(module)` now if it is imported, and otherwise as soon as it is."""
    if not _mends:
        sys.meta_path.insert(0, _Finder())
    _mends[name] = patch
    if name in sys.modules:
        patch(sys.modules[name])


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name in _mends else None
        # A loader of one file has its name. Another, such as a zip file's, serves many modules.
        if spec is None or getattr(spec.loader, "name", None) != name:
            return None
        execute = spec.loader.exec_module

        def execute_and_mend(module: Any) -> None:
            execute(module)
            _mends[name](module)

        spec.loader.exec_module = execute_and_mend
        return spec
