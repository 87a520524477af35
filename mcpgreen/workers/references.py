"""Pickles that another interpreter of the same program can load.

Beyond what `pickle` does, they find a module that was loaded from a path, the main script, a
function that a decorator has wrapped or renamed, and an object that a module holds. That last is
not copied: the other interpreter uses the one that its own import made.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import io
import marshal
import os
import pickle
import sys
import types
from importlib.machinery import SourceFileLoader
from typing import Any

from mcpgreen.schema.hints import own_annotations
from mcpgreen.workers.mainscript import is_name_guarded

# The main script's name in a worker, as under multiprocessing: its `__main__` block does not run.
MAIN = "__mp_main__"

# A module's name, its file, and its package if it is the main script.
Address = tuple[str, "str | None", "str | None"]

_MAX_WRAPPERS = 32
_FUNCTION_NAMES = (
    "__name__",
    "__qualname__",
    "__module__",
    "__defaults__",
    "__kwdefaults__",
    "__doc__",
)
_CACHED: Any = type(functools.lru_cache(iter))


class WouldServe(BaseException):
    """Ends a worker's run of the main script, at the point where that would start to serve."""


def address_of(name: str) -> Address | None:
    """Say how to import a loaded module, unless it was typed in or made in memory."""
    module = sys.modules.get(name)
    names = getattr(module, "__dict__", {})
    file = names.get("__file__")
    file = os.path.abspath(file) if isinstance(file, str) and os.path.isfile(file) else None
    if name in ("__main__", MAIN):
        return None if file is None else (MAIN, file, names.get("__package__"))
    return (name, file, None) if file or names.get("__spec__") else None


def module_at(name: str, file: str | None, package: str | None) -> types.ModuleType:
    """Return the module at an address, importing it if need be."""
    if name == MAIN and hasattr(sys.modules["__main__"], "__file__"):
        return sys.modules["__main__"]
    if name in sys.modules or file is None or (name != MAIN and _is_on_path(name, file)):
        return importlib.import_module(name)
    loader = SourceFileLoader(name, file)
    spec: Any = importlib.util.spec_from_file_location(name, file, loader=loader)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    previous_main = sys.modules["__main__"]
    if name == MAIN:
        # With no spec, multiprocessing's own children find it by its file.
        module.__spec__, module.__package__, sys.modules["__main__"] = None, package, module
    try:
        with contextlib.suppress(WouldServe):
            loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        sys.modules["__main__"] = previous_main
        raise
    return module


def find(address: Address, path: str, wrappers: int = 0) -> Any:
    """Return what a module holds under a dotted name, from inside that many wrappers."""
    found: Any = functools.reduce(getattr, filter(None, path.split(".")), module_at(*address))
    for _ in range(wrappers):
        found = found.__wrapped__
    return found


def holders_of(thing: Any) -> list[tuple[Address, str]]:
    """Return each module that holds `thing` as a global, with its name there. Main comes last."""
    found = []
    for module_name, module in sys.modules.copy().items():
        # Not through the module's own attributes, which would wake one that loads lazily.
        if issubclass(type(module), types.ModuleType) and module_name != MAIN:
            names = object.__getattribute__(module, "__dict__").copy()
            if id(thing) in map(id, names.values()) and (address := address_of(module_name)):
                found.append((address, next(k for k, v in names.items() if v is thing)))
    return sorted(found, key=lambda holder: holder[0][0] == MAIN)


def imported_holders_of(thing: Any) -> list[tuple[Address, str]]:
    """Return those of `holders_of` that a worker has too."""
    return [holder for holder in holders_of(thing) if not _is_guarded(*holder)]


def _is_guarded(address: Address, path: str) -> bool:
    return address[0] == MAIN and is_name_guarded(address[1] or "", path.partition(".")[0])


def dumps(value: Any, finds_globals: bool = False) -> bytes:
    """Pickle `value`, for `pickle.loads`. `finds_globals` searches every module, which is slow."""
    stream = io.BytesIO()
    pickler = _Pickler(stream, pickle.HIGHEST_PROTOCOL)
    pickler.finds_globals = finds_globals
    pickler.dump(value)
    return stream.getvalue()


def loads_without_importing(pickled: bytes) -> Any:
    """Unpickle, or raise ImportError if that needs a module which is not loaded."""
    return _LoadedOnly(io.BytesIO(pickled)).load()


class _LoadedOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        _require_loaded(module)
        found = super().find_class(module, name)
        return self._find if found is find else found

    @staticmethod
    def _find(address: Address, *rest: Any) -> Any:
        _require_loaded("__main__" if address[0] == MAIN else address[0])
        return find(address, *rest)


def _require_loaded(module: str) -> None:
    if module not in sys.modules:
        raise ImportError(module)


class _Pickler(pickle.Pickler):
    finds_globals = False

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is types.BuiltinFunctionType or any(thing is own for own in _REBUILDERS):
            return NotImplemented
        if kind is types.MappingProxyType:
            return _read_only, (dict(thing),)
        if kind.__module__ == "django.utils.translation.trans_real" and hasattr(thing, "language"):
            # The active language. Its catalogues are large, and the other interpreter has them.
            return sys.modules[kind.__module__].translation, (thing.language(),)
        if issubclass(kind, types.ModuleType) and (address := address_of(thing.__name__)):
            return find, (address, "")
        if (kind in (types.FunctionType, _CACHED) or issubclass(kind, type)) and (
            named := _by_name(thing)
        ):
            if not (self.finds_globals and _is_guarded(*named[:2])):
                return find, named
            if issubclass(kind, type):
                raise pickle.PicklingError(f"only the server defines the class {named[1]}")
        if self.finds_globals and (holders := imported_holders_of(thing)):
            return find, holders[0]
        # What is left is a hook or a decorator's wrapper, made where no import reaches.
        if kind is _CACHED:
            return _cached, (thing.__wrapped__, thing.cache_parameters())
        if kind is types.FunctionType:
            made = (marshal.dumps(thing.__code__), sys.modules[thing.__globals__["__name__"]])
            names = {**vars(thing), **{name: getattr(thing, name) for name in _FUNCTION_NAMES}}
            names["__annotations__"] = own_annotations(thing)
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            # Filled in afterwards, since a wrapper's closure often holds the wrapper.
            return _function, made, (names, cells), None, None, _fill_function
        return NotImplemented


def _by_name(thing: Any) -> tuple[Address, str, int] | None:
    if thing.__module__ == "builtins" or (address := address_of(thing.__module__)) is None:
        return None
    with contextlib.suppress(AttributeError):
        found = find(address, thing.__qualname__)
        for wrappers in range(_MAX_WRAPPERS):
            if found is thing:
                return address, thing.__qualname__, wrappers
            found = found.__wrapped__
    return None


def _read_only(mapping: dict[Any, Any]) -> Any:
    return types.MappingProxyType(mapping)


def _cached(fn: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(fn)


def _function(marshalled: bytes, module: types.ModuleType) -> Any:
    code = marshal.loads(marshalled)
    cells = tuple(types.CellType() for _ in code.co_freevars)
    return types.FunctionType(code, vars(module), None, None, cells)


def _fill_function(fn: Any, state: tuple[dict[str, Any], list[Any]]) -> None:
    for name, value in state[0].items():
        setattr(fn, name, value)
    for cell, value in zip(fn.__closure__ or (), state[1]):
        cell.cell_contents = value


_REBUILDERS = (find, _read_only, _cached, _function, _fill_function)


def _is_on_path(name: str, file: str) -> bool:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return False
    return spec is not None and os.path.realpath(spec.origin or "") == os.path.realpath(file)
