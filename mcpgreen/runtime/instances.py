"""Finds objects where no library keeps a list of them, and tells the program's from a library's."""

from __future__ import annotations

import functools
import gc
import site
import sys
from typing import Any


def instances_of(*classes: type) -> list[Any]:
    """Return every instance of these classes. It reads the whole heap, so call it seldom."""
    # By type alone, since isinstance() would wake lazy proxies such as Django's settings.
    return [each for each in gc.get_objects() if issubclass(type(each), classes)]


@functools.lru_cache(maxsize=10_000)
def is_programs_own(module: str) -> bool:
    """Whether a module is neither Python's, nor an installed library's, nor ours."""
    file = getattr(sys.modules.get(module), "__file__", None)
    is_ours = module.partition(".")[0] == "mcpgreen"
    return isinstance(file, str) and not is_ours and not file.startswith(_library_folders())


@functools.cache
def _library_folders() -> tuple[str, ...]:
    import sysconfig

    return (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
