"""Imports what a command line names: a Server, a function, a class or a framework's app.

A target is a file, a module or an entry point. A file or a module may be followed by `:ATTRIBUTE`.
A target that names nothing suitable raises UsageError, which says what was found instead. An error
inside the user's own code is left to give its traceback.

`mcpgreen.Server` is resolved on first use, so importing this module does not load the server.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from functools import cache
from importlib.machinery import SourceFileLoader
from operator import attrgetter
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Callable

import mcpgreen
from mcpgreen.cli.usage import UsageError

_ENTRY_POINT_GROUP = "mcpgreen.servers"
_SETTINGS_HINT = "Run this beside manage.py, and give the DJANGO_SETTINGS_MODULE that it sets."


def split_target(target: str) -> tuple[str, str]:
    """Split `location:attribute` into its two parts. The attribute may be empty."""
    location, colon, attribute = target.rpartition(":")
    if not colon or os.path.isfile(target) or "/" in attribute:
        return target, ""
    return location, attribute.removesuffix("()")


def is_file(location: str) -> bool:
    """Whether the first part of a target means a file rather than a module."""
    return location.endswith(".py") or os.sep in location


def change_directory(folder: str) -> None:
    """Change the working directory, for `--directory`."""
    try:
        os.chdir(folder)
    except OSError as error:
        raise UsageError(f"Cannot enter {folder}: {error.strerror}.") from None


def add_to_path(target: str) -> None:
    """Put the working directory on `sys.path` and, if the target is a file, that file's folder."""
    location, _ = split_target(target)
    folders = [os.getcwd()]
    if is_file(location):
        folder = os.path.dirname(os.path.abspath(location))
        folders.append(_package_root(folder)[0])
        # A package's own modules stay importable as siblings, without shadowing anything.
        sys.path.append(folder)
    for folder in folders:
        if folder in sys.path:
            sys.path.remove(folder)
        sys.path.insert(0, folder)


def load(target: str) -> Any:
    """Import the module or object that a target names."""
    location, attribute = split_target(target)
    if is_file(location):
        module = _import_file(location)
    elif not attribute and is_entry_point(location):
        return _entry_points()[location].load()
    else:
        module = _import_module(location)
    try:
        return attrgetter(attribute)(module) if attribute else module
    except AttributeError:
        raise UsageError(f"{location} has no {attribute}. {_describe_module(module)}") from None


def load_server(target: str) -> mcpgreen.Server:
    """Return the Server that a target is, makes or holds."""
    found = load(target)
    label = target
    if isinstance(found, ModuleType):
        names = _server_names(found)
        if len(names) > 1:
            raise UsageError(f"{target} has several Servers: {', '.join(names)}. Add :NAME.")
        if not names:
            raise UsageError(
                f"{target} has no Server. {_describe_module(found)} "
                "Add :NAME for a factory, or --expose to serve its functions."
            )
        found = getattr(found, names[0])
    elif callable(found):
        found = call_factory(found, target)
        label = f"what {target} returned"
    if not isinstance(found, mcpgreen.Server):
        raise UsageError(f"{label} is of type {type(found).__name__}, not a Server.")
    return found


def load_function(target: str | None, flag: str) -> Callable[..., Any] | None:
    """Import the function that was given to `flag`. Returns None if the flag was not given."""
    if not target:
        return None
    function: Callable[..., Any] = load(target)
    if not callable(function):
        raise UsageError(f"{flag} {target} is not a function. Give MODULE:FUNCTION.")
    return function


def load_exception_class(name: str) -> type[Exception]:
    """Import one class of `--user-errors`: a builtin, `module.Class` or `module:Class`."""
    from pkgutil import resolve_name

    try:
        found = resolve_name(name if "." in name or ":" in name else f"builtins.{name}")
    except (AttributeError, ImportError, ValueError):
        raise UsageError(
            f"--user-errors cannot find {name}. Name a builtin, or give module.Class."
        ) from None
    if not (isinstance(found, type) and issubclass(found, Exception)):
        raise UsageError(f"--user-errors {name} is not an exception class.")
    return found


# Cached, so that a factory makes one app however often it is asked for.
@cache
def load_flask_app(target: str) -> Any:
    """Return the Flask app that a target is, makes or holds under one of Flask's usual names."""
    app = load(target)
    if not split_target(target)[1]:
        for name in ("app", "application", "create_app", "make_app"):
            if hasattr(app, name):
                app = getattr(app, name)
                break
    if callable(app) and not hasattr(app, "app_context"):
        app = call_factory(app, target)
    if not hasattr(app, "app_context"):
        raise UsageError(f"--flask {target} is of type {type(app).__name__}, not a Flask app.")
    return app


@cache
def load_wsgi_app(target: str) -> Callable[..., Any]:
    """Return the WSGI application that a target is, makes or holds under a usual name."""
    add_to_path(target)
    app = load(target)
    if isinstance(app, ModuleType):
        app = getattr(app, "application", None) or getattr(app, "app", app)
    if target.endswith("()"):
        app = call_factory(app, target)
    if not callable(app):
        raise UsageError(f"--wsgi {target} is no WSGI application. Give MODULE:NAME.")
    application: Callable[..., Any] = app
    return application


def load_celery_app(target: str) -> Any:
    """Return the Celery app that a target names. As with `celery -A`, `:app` may be left out."""
    add_to_path(target)
    found = load(target)
    if split_target(target)[1]:
        return found
    if hasattr(found, "__path__") and not hasattr(found, "app"):
        return load(f"{found.__name__}.celery:app")
    return load(f"{target}:app")


def set_up_django(settings: str) -> None:
    """Load Django from the settings module that `--django` names."""
    from django.apps import apps
    from django.core.exceptions import ImproperlyConfigured

    from mcpgreen.contrib.django import setup

    try:
        setup(settings)
    except ModuleNotFoundError as error:
        if not _is_itself_missing(settings, error):
            raise
        raise UsageError(f"--django {settings} is no module. {_SETTINGS_HINT}") from None
    except ImproperlyConfigured:
        # Django before 3.2 stops at the SECRET_KEY that such a module lacks.
        _require_some_settings(settings)
        raise
    if not list(apps.get_app_configs()):
        _require_some_settings(settings)


def _require_some_settings(settings: str) -> None:
    # Django takes any module, such as the empty package that holds dev.py and production.py.
    module = sys.modules.get(settings)
    if module and not any(map(str.isupper, dir(module))):
        raise UsageError(f"--django {settings} has no settings in it. {_SETTINGS_HINT}") from None


def call_factory(factory: Callable[..., Any], target: str) -> Any:
    """Call a target that makes the object to serve. It must need no arguments."""
    from mcpgreen.schema.hints import read_signature

    try:
        read_signature(factory).bind()
    except (TypeError, ValueError):
        raise UsageError(f"{target} takes arguments, so it cannot be a factory.") from None
    return factory()


def is_entry_point(name: str) -> bool:
    """Whether `name` means an installed server. A module in the working directory comes first."""
    is_local = os.path.isfile(f"{name}.py") or _is_package(name)
    return not is_local and name in _entry_points()


@cache
def _entry_points() -> dict[str, Any]:
    """Return the entry points of the installed servers, by name."""
    from importlib import metadata

    if sys.version_info < (3, 10):
        found = metadata.entry_points().get(_ENTRY_POINT_GROUP, ())
    else:
        found = metadata.entry_points(group=_ENTRY_POINT_GROUP)
    # Of two with one name, the first on the path wins.
    return {entry.name: entry for entry in reversed(list(found))}


def _import_module(name: str) -> ModuleType:
    try:
        if name and not name.startswith("."):
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not _is_itself_missing(name, error):
            raise
    installed = ", ".join(sorted(_entry_points())) or "none"
    raise UsageError(
        f"{name!r} is no module or entry point. Write MODULE:NAME for something in a module. "
        f"Installed servers: {installed}. {_describe_folder('.')}"
    )


def _is_itself_missing(module: str, error: ModuleNotFoundError) -> bool:
    """Whether `error` is about `module` or its package, and not about something that it imports."""
    return f"{module}.".startswith(f"{error.name}.")


def _import_file(path: str) -> ModuleType:
    """Import a file. One inside a package gets its full name, so that relative imports work."""
    if _is_package(path):
        path = os.path.join(path, "__init__.py")
    if not os.path.isfile(path):
        raise UsageError(f"There is no file {path}. {_describe_folder(os.path.dirname(path))}")
    path = os.path.abspath(path)
    stem = os.path.splitext(os.path.basename(path))[0]
    _, packages = _package_root(os.path.dirname(path))
    if packages and path.endswith(".py") and stem.isidentifier():
        return importlib.import_module(".".join([*packages, stem]).removesuffix(".__init__"))
    loaded = sys.modules.get(stem)
    if loaded is not None and getattr(loaded, "__file__", None) == path:
        return loaded
    # A file named like a module that is already loaded must not replace it.
    name = stem if loaded is None else f"{stem}_served"
    spec: Any = importlib.util.spec_from_loader(name, SourceFileLoader(name, path))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


def _package_root(folder: str) -> tuple[str, list[str]]:
    """Return the folder above all the packages that `folder` lies in, and their names in order."""
    packages: list[str] = []
    while _is_package(folder) and os.path.basename(folder).isidentifier():
        folder, name = os.path.split(folder)
        packages.insert(0, name)
    return folder, packages


def _server_names(module: ModuleType) -> list[str]:
    """Return one name for each Server in a module, though it may have several."""
    # `isinstance` would evaluate lazy objects, such as Django's settings and Flask's `request`.
    names_by_id = {
        id(value): name
        for name, value in vars(module).items()
        if issubclass(type(value), mcpgreen.Server)
    }
    return list(names_by_id.values())


def _describe_module(module: ModuleType) -> str:
    """Say which Servers and functions a module has, for an error message."""
    functions = [
        name
        for name, value in vars(module).items()
        if type(value) is FunctionType and value.__module__ == module.__name__
    ]
    public = [name for name in _server_names(module) + functions if not name.startswith("_")]
    return f"It defines: {', '.join(public[:20])}." if public else "It defines no functions."


def _describe_folder(folder: str) -> str:
    """Say which Python files a folder has, for an error message."""
    files = sorted(file.name for file in Path(folder).glob("*.py"))
    return f"Python files in {os.path.abspath(folder)}: {', '.join(files[:20]) or 'none'}."
