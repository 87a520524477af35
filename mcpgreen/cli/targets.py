"""Finds the Server that a target names."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
from functools import cache
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mcpgreen.cli.usage import UsageError, split_names

if TYPE_CHECKING:
    from mcpgreen.app import Server

ENTRY_POINT_GROUP = "mcpgreen.servers"


def split_target(target: str) -> tuple[str, str]:
    """Split `where:name` into its two parts. The name may be empty."""
    where, colon, name = target.rpartition(":")
    if not colon or os.path.isfile(target) or "/" in name:
        return target, ""
    return where, name.removesuffix("()")


def is_file(where: str) -> bool:
    """Whether the first part of a target means a file rather than a module."""
    return where.endswith(".py") or os.sep in where


def enter(folder: str) -> None:
    """Change the working directory."""
    try:
        os.chdir(folder)
    except OSError as error:
        raise UsageError(f"Cannot enter {folder}: {error.strerror}.") from None


def prepare_path(target: str) -> None:
    """Let imports find the working directory and, for a file, its siblings."""
    where, _ = split_target(target)
    folders = [os.getcwd()]
    if is_file(where):
        folder = os.path.dirname(os.path.abspath(where))
        root = _package_root(folder)[0]
        folders.append(root)
        # A package's own modules stay importable as siblings, without shadowing anything.
        sys.path.append(folder)
    for folder in folders:
        if folder in sys.path:
            sys.path.remove(folder)
        sys.path.insert(0, folder)


def load(target: str) -> Any:
    """Import the module or object that a target names."""
    where, name = split_target(target)
    found: Any
    if is_file(where):
        found = _import_file(where)
    elif not name and (entry_point := entry_point_for(where)) is not None:
        return entry_point.load()
    else:
        found = _import_module(where)
    module = found
    for step in filter(None, name.split(".")):
        if not hasattr(found, step):
            raise UsageError(f"{where} has no {name}. {_contents(module)}")
        found = getattr(found, step)
    return found


def load_function(target: str | None, flag: str) -> Any:
    """Import the function that `flag` names. Returns None if the flag was not given."""
    if not target:
        return None
    if not callable(function := load(target)):
        raise UsageError(f"{flag} {target} is not a function. Give MODULE:FUNCTION.")
    return function


def load_server(target: str) -> Server:
    """Return the Server that a target is, makes or holds."""
    from mcpgreen.app import Server

    found, label = load(target), target
    if isinstance(found, ModuleType):
        servers = _servers_in(found)
        if len(servers) == 1:
            return getattr(found, servers[0])  # type: ignore[no-any-return]
        if servers:
            raise UsageError(f"{label} has several Servers: {', '.join(servers)}. Add :NAME.")
        raise UsageError(
            f"{label} has no Server. {_contents(found)} "
            "Add :NAME for a factory, or --expose to serve its functions."
        )
    if callable(found):
        found, label = call_factory(found, label), f"what {label} returned"
    if not isinstance(found, Server):
        raise UsageError(f"{label} is of type {type(found).__name__}, not a Server.")
    return found


def exception_classes(names: str) -> list[type[Exception]]:
    """Find the classes that `--user-errors` names: builtins, `module.Class` or `module:Class`."""
    from pkgutil import resolve_name

    classes = []
    for name in split_names(names):
        try:
            found = resolve_name(name if "." in name or ":" in name else f"builtins.{name}")
        except (AttributeError, ImportError, ValueError):
            raise UsageError(
                f"--user-errors cannot find {name}. Name a builtin, or give module.Class."
            ) from None
        if not (isinstance(found, type) and issubclass(found, Exception)):
            raise UsageError(f"--user-errors {name} is not an exception class.")
        classes.append(found)
    return classes


def set_up_django(settings: str) -> None:
    """Load Django from the module that `--django` names."""
    from django.apps import apps

    from mcpgreen.contrib.django import setup

    try:
        setup(settings)
    except ModuleNotFoundError as error:
        if not _is_about(error, settings):
            raise
        raise _wrong_settings(f"--django {settings} is no module.") from None
    module = sys.modules.get(settings)
    # Django takes any module, such as the empty package that holds dev.py and production.py.
    if module and not any(map(str.isupper, dir(module))) and not list(apps.get_app_configs()):
        raise _wrong_settings(f"--django {settings} has no settings in it.")


def _wrong_settings(fault: str) -> UsageError:
    try:
        with open("manage.py", errors="replace") as script:
            found = re.search(r"""DJANGO_SETTINGS_MODULE["'][],\s=]+["']([\w.]+)""", script.read())
    except OSError:
        return UsageError(
            f"{fault} Run this beside manage.py, and give the DJANGO_SETTINGS_MODULE that it sets."
        )
    value = f": {found[1]}" if found else ""
    return UsageError(f"{fault} Give the DJANGO_SETTINGS_MODULE that manage.py sets{value}.")


# A factory makes one app, however often it is asked for.
@cache
def flask_app(target: str) -> Any:
    """Return the Flask app that a target is, makes or holds."""
    app = load(target)
    if not split_target(target)[1]:
        names = ("app", "application", "create_app", "make_app")
        app = next((getattr(app, name) for name in names if hasattr(app, name)), app)
    if callable(app) and not hasattr(app, "app_context"):
        app = call_factory(app, target)
    if not hasattr(app, "app_context"):
        raise UsageError(f"--flask {target} is of type {type(app).__name__}, not a Flask app.")
    return app


def call_factory(factory: Any, label: str) -> Any:
    """Call something that should take no arguments."""
    from mcpgreen.schema.hints import read_signature

    try:
        read_signature(factory).bind()
    except (TypeError, ValueError):
        raise UsageError(f"{label} takes arguments, so it cannot be a factory.") from None
    return factory()


def entry_point_for(name: str) -> Any:
    """Return the entry point of that name, unless the working directory has such a module."""
    if os.path.isfile(f"{name}.py") or os.path.isfile(os.path.join(name, "__init__.py")):
        return None
    return next((entry for entry in _entry_points() if entry.name == name), None)


def _entry_points() -> list[Any]:
    from importlib import metadata

    if sys.version_info < (3, 10):
        return list(metadata.entry_points().get(ENTRY_POINT_GROUP, ()))
    return list(metadata.entry_points(group=ENTRY_POINT_GROUP))


def _import_module(name: str) -> ModuleType:
    try:
        if name and not name.startswith("."):
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not _is_about(error, name):
            raise
    parent, _, last = name.rpartition(".")
    if parent in sys.modules and hasattr(sys.modules[parent], last):
        raise UsageError(f"{name!r} is no module. Write it with a colon: {parent}:{last}")
    installed = ", ".join(sorted({entry.name for entry in _entry_points()})) or "none"
    raise UsageError(
        f"{name!r} is no module or entry point. Installed servers: {installed}. {_nearby('.')}"
    )


def _is_about(error: ModuleNotFoundError, name: str) -> bool:
    """Something missing deeper down is the module's own failure, and gets a traceback."""
    return f"{name}.".startswith(f"{error.name}.")


def _import_file(path: str) -> ModuleType:
    if os.path.isfile(os.path.join(path, "__init__.py")):
        path = os.path.join(path, "__init__.py")
    if not os.path.isfile(path):
        raise UsageError(f"There is no file {path}. {_nearby(os.path.dirname(path) or '.')}")
    path = os.path.abspath(path)
    stem = os.path.splitext(os.path.basename(path))[0]
    _, packages = _package_root(os.path.dirname(path))
    if packages and path.endswith(".py") and stem.isidentifier():
        return importlib.import_module(".".join([*packages, stem]).removesuffix(".__init__"))
    # A file named like a module that is already loaded must not replace it.
    loaded = sys.modules.get(stem)
    if loaded is not None and getattr(loaded, "__file__", None) == path:
        return loaded
    name = stem if loaded is None else f"{stem}_served"
    loader = SourceFileLoader(name, path)
    spec: Any = importlib.util.spec_from_file_location(name, path, loader=loader)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _package_root(folder: str) -> tuple[str, list[str]]:
    packages: list[str] = []
    while os.path.isfile(os.path.join(folder, "__init__.py")):
        parent, name = os.path.split(folder)
        if not name.isidentifier():
            break
        folder, packages = parent, [name, *packages]
    return folder, packages


def _servers_in(module: ModuleType) -> list[str]:
    from mcpgreen.app import Server

    named = {id(v): name for name, v in vars(module).items() if issubclass(type(v), Server)}
    return list(named.values())


def _contents(module: ModuleType) -> str:
    functions = [
        name
        for name, value in vars(module).items()
        if type(value).__name__ == "function" and value.__module__ == module.__name__
    ]
    found = [name for name in (*_servers_in(module), *functions) if not name.startswith("_")]
    return f"It defines: {', '.join(found[:20])}." if found else "It defines no functions."


def _nearby(folder: str) -> str:
    try:
        files = sorted(name for name in os.listdir(folder) if name.endswith(".py"))
    except OSError:
        return f"There is no folder {folder} either."
    return f"Python files in {os.path.abspath(folder)}: {', '.join(files[:20]) or 'none'}."
