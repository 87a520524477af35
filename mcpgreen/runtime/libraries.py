"""Works with other people's libraries without importing them at start-up.

We hook into a library only once the program has imported it, and import an optional one only when
a feature needs it.
"""

from __future__ import annotations

import functools
import gc
import site
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any, Callable

from mcpgreen.errors import MissingExtra
from mcpgreen.runtime.versions import LEAST, require_version

# By module name, what to call once it has been imported.
_import_hooks: dict[str, list[Callable[[ModuleType], None]]] = {}


def after_import(name: str, hook: Callable[[ModuleType], None]) -> None:
    """Call `hook(module)` now if the module is imported, and otherwise as soon as it is.

    Call this on the main thread. The hook runs on whichever thread imports the module.
    """
    if not _import_hooks:
        sys.meta_path.insert(0, _HookFinder())
    _import_hooks.setdefault(name, []).append(hook)
    if name in sys.modules:
        hook(sys.modules[name])


class _HookFinder:
    """Finds a hooked module as Python would, and has its loader call the hook."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name in _import_hooks else None
        # A loader of one file has its name. Another, such as a zip file's, serves many modules.
        if spec is None or getattr(spec.loader, "name", None) != name:
            return None
        original_exec_module = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            original_exec_module(module)
            for hook in _import_hooks[name]:
                hook(module)

        spec.loader.exec_module = exec_module
        return spec


def before_method(owner: type, name: str, hook: Callable[[Any], None]) -> None:
    """Have `hook(instance)` called before each call of a method for which there is no event."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def hooked(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        hook(self)
        return method(self, *args, **kwargs)

    setattr(owner, name, hooked)


def require(module: str, purpose: str, extra: str) -> Any:
    """Import an optional dependency, or raise MissingExtra if it is absent or too old.

    The message for one that is absent says that `purpose` needs `extra`.
    """
    try:
        imported = import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        package = LEAST[module].package if module in LEAST else module
        raise MissingExtra(
            f'{purpose} needs {package}. Install the "{extra}" extra: mcpgreen[{extra}].'
        ) from None
    require_version(module)
    return imported


def instances_of(*classes: type) -> list[Any]:
    """Return every instance of these classes. It reads the whole heap, so call it seldom."""
    # By type alone, since isinstance() would wake lazy proxies such as Django's settings.
    return [each for each in gc.get_objects() if issubclass(type(each), classes)]


@functools.lru_cache(maxsize=10_000)
def is_user_module(module: str) -> bool:
    """Whether a module is neither Python's, nor an installed library's, nor ours."""
    file = getattr(sys.modules.get(module), "__file__", None)
    is_ours = module.partition(".")[0] == "mcpgreen"
    return isinstance(file, str) and not is_ours and not file.startswith(_library_folders())


@functools.cache
def _library_folders() -> tuple[str, ...]:
    import sysconfig

    return (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
