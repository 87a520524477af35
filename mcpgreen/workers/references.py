"""Pickles that another interpreter of the same program can load.

Beyond what `pickle` does, they can name a module that was loaded from a path, the main script, and
any object that a module holds as a global. Such an object is not copied: the other interpreter uses
the one that its own import made. As with `pickle`, code is only ever named, never copied.

A worker does not run the main script's `if __name__ == "__main__":`. What is under that is called
guarded here, and cannot be named.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import io
import linecache
import os
import pickle
import symtable
import sys
import types
from importlib.machinery import SourceFileLoader
from typing import Any, NamedTuple

# The main script's name in a worker, as under multiprocessing.
MAIN = "__mp_main__"

_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")
# All the functions that `contextmanager` returns have the same code.
_CONTEXT_MANAGER_CODE = contextlib.contextmanager(iter).__code__


class WouldServe(BaseException):
    """Ends a worker's run of a script or a factory, at the point where it would start to serve."""


class ModuleAddress(NamedTuple):
    """What it takes to import a module in another interpreter."""

    name: str
    file: str | None
    # Only for the main script, which has one under `python -m`.
    package: str | None = None


class Global(NamedTuple):
    """A name in a module. It is dotted for what is inside a class."""

    module: ModuleAddress
    name: str


def address_of(module_name: str) -> ModuleAddress | None:
    """Return the address of a loaded module, or None if it was typed in or made in memory."""
    names = getattr(sys.modules.get(module_name), "__dict__", {})
    file = names.get("__file__")
    file = os.path.abspath(file) if isinstance(file, str) and os.path.isfile(file) else None
    if module_name in ("__main__", MAIN):
        return ModuleAddress(MAIN, file, names.get("__package__")) if file else None
    return ModuleAddress(module_name, file) if file or names.get("__spec__") else None


def load_module(address: ModuleAddress) -> types.ModuleType:
    """Return the module at an address, importing it if need be."""
    name, file, package = address
    previous_main = sys.modules["__main__"]
    if name == MAIN and hasattr(previous_main, "__file__"):
        return previous_main
    # Importing multiprocessing puts MAIN in `sys.modules`, as an alias of whatever is main then.
    if file is None or (name != MAIN and (name in sys.modules or _is_on_path(name, file))):
        return importlib.import_module(name)
    loader = SourceFileLoader(name, file)
    spec: Any = importlib.util.spec_from_file_location(name, file, loader=loader)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if name == MAIN:
        # With no spec, multiprocessing's own children find it by its file.
        module.__spec__ = None
        module.__package__ = package
        sys.modules["__main__"] = module
    try:
        with contextlib.suppress(WouldServe):
            loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        sys.modules["__main__"] = previous_main
        raise
    return module


def _is_on_path(name: str, file: str) -> bool:
    """Whether `import name` would load this file."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return False
    return spec is not None and os.path.realpath(spec.origin or "") == os.path.realpath(file)


def load_global(module: ModuleAddress, name: str) -> Any:
    """Return what a module holds under a dotted name, importing the module if need be."""
    return functools.reduce(getattr, name.split("."), load_module(module))


def globals_holding(value: object) -> list[Global]:
    """Return a global of each module that has one whose value this is. The main script is last."""
    found = []
    for module_name, module in sys.modules.copy().items():
        if not issubclass(type(module), types.ModuleType) or module_name == MAIN:
            continue
        # Not through the module's own attributes, which would wake one that loads lazily.
        names = object.__getattribute__(module, "__dict__").copy()
        if id(value) in map(id, names.values()) and (address := address_of(module_name)):
            found.append(Global(address, next(key for key in names if names[key] is value)))
    return sorted(found, key=lambda each: each.module.name == MAIN)


def importable_global(value: object) -> Global | None:
    """Return a global that holds `value` here and is set in a worker too, if there is one."""
    for each in globals_holding(value):
        if not is_name_guarded(each):
            return each
    return None


# The main script's guard


def is_line_guarded(file: str | None, line: int) -> bool:
    """Whether a line of the main script is under the guard."""
    return any(guard.lineno <= line <= (guard.body[-1].end_lineno or 0) for guard in _guards(file))


def is_name_guarded(where: Global) -> bool:
    """Whether a global is given a value under the guard, so that a worker has another or none."""
    module, name = where
    return module.name == MAIN and name.partition(".")[0] in _guarded_names(module.file)


@functools.lru_cache(maxsize=1)
def _guards(file: str | None) -> list[ast.If]:
    try:
        script = ast.parse("".join(linecache.getlines(file or "")))
    except SyntaxError:
        return []
    conditions = [each for each in script.body if isinstance(each, ast.If)]
    return [each for each in conditions if ast.unparse(each.test) in _GUARDS]


@functools.lru_cache(maxsize=1)
def _guarded_names(file: str | None) -> set[str]:
    source = "\n".join(ast.unparse(each) for guard in _guards(file) for each in guard.body)
    symbols = symtable.symtable(source, "<main>", "exec").get_symbols()
    return {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}


# Pickling


def dumps(value: object, finds_globals: bool = False) -> bytes:
    """Pickle `value`, for `pickle.loads`.

    With `finds_globals`, each object that a module holds is named in place of being copied. That
    searches every module, which is slow.
    """
    stream = io.BytesIO()
    pickler = _Pickler(stream, pickle.HIGHEST_PROTOCOL)
    pickler.finds_globals = finds_globals
    pickler.dump(value)
    return stream.getvalue()


class _Pickler(pickle.Pickler):
    finds_globals = False

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is load_global or value is ModuleAddress:
            return NotImplemented
        if kind.__module__ == "django.utils.translation.trans_real" and hasattr(value, "language"):
            # The active language. Its catalogues are large, and the other interpreter has them.
            return sys.modules[kind.__module__].translation, (value.language(),)
        if kind is types.MappingProxyType:
            return _read_only, (dict(value),)
        if issubclass(kind, types.ModuleType) and address_of(value.__name__):
            return load_module, (address_of(value.__name__),)
        definition = _definition_of(value)
        if definition and not (self.finds_globals and is_name_guarded(definition)):
            return load_global, tuple(definition)
        if self.finds_globals and (holder := importable_global(value)):
            return load_global, tuple(holder)
        if definition:
            raise pickle.PicklingError(f"only the server defines {definition.name}")
        if kind is types.FunctionType and value.__code__ is _CONTEXT_MANAGER_CODE:
            # This is how a server keeps a generator that is a lifespan or an `around` hook.
            return contextlib.contextmanager, (value.__wrapped__,)
        return NotImplemented


def _read_only(mapping: dict[Any, Any]) -> Any:
    # pickle cannot name the class itself.
    return types.MappingProxyType(mapping)


def _definition_of(value: Any) -> Global | None:
    """Return where a class or a function is found under its own name, if it is."""
    if not issubclass(type(value), (type, types.FunctionType)):
        return None
    address = address_of(value.__module__)
    with contextlib.suppress(AttributeError):
        if address and load_global(address, value.__qualname__) is value:
            return Global(address, value.__qualname__)
    return None
