"""`Server.expose`: makes tools of a module's functions or an object's methods, as they are."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import sys
from collections.abc import Iterable
from typing import Any

from mcpgreen.errors import ConfigError
from mcpgreen.expose import boto
from mcpgreen.expose.patterns import Patterns
from mcpgreen.protocol.messages import as_list
from mcpgreen.runtime.diagnostics import report
from mcpgreen.schema.callables import innermost, signature_of
from mcpgreen.server.features.catalog import Catalog
from mcpgreen.server.features.tools import Tool
from mcpgreen.server.seam import Access


def expose(
    catalog: Catalog[Tool],
    source: Any,
    names: Iterable[str] | None,
    prefix: str,
    exclude: Iterable[str],
    concurrent: bool,
    options: dict[str, Any],
) -> list[str]:
    """Add a tool for each chosen function of `source`, and return the tools' names.

    The arguments are those of `Server.expose`. `options` go to every tool.
    """
    if inspect.isclass(source):
        raise TypeError(f"Expose an instance of {source.__name__}, not the class.")
    if _is_from(source, "click", "Command"):
        raise TypeError("That is a click command. Expose the functions that it calls.")
    label = getattr(source, "__name__", type(source).__name__)
    is_boto = _is_from(source, "botocore", "BaseClient")
    tools = []
    # Checked here, since a fault in them is no reason to skip a function and go on.
    access = Access.of(options.get("scopes"), options.get("allow"))
    if access:
        options = {**options, "scopes": access.scopes}
    wanted = _public_functions(source, label) if names is None else as_list(names)
    for name in _without_excluded(wanted, exclude, prefix, source):
        try:
            function = _servable_function(source, name)
            defaults = boto.options_for(source, name) if is_boto else {}
            tools.append(Tool(function, name=prefix + name, **{**defaults, **options}))
        except (TypeError, ValueError) as error:
            if names is not None:
                raise type(error)(f"Cannot expose {label}.{name}: {error}") from None
            report(f"Skipped {label}.{name}: {error}")
    for tool in tools:
        tool.takes_turns = not concurrent
        tool.runs_to_its_end = not tool.interrupt
        catalog.add(tool)
        if _is_from(tool.fn, "celery", "Task"):
            report(
                f"{tool.name} is a Celery task. It will run in this server, not on a worker. "
                "--celery sends it to one."
            )
        hidden = ", ".join(tool.signature.hidden_parameters)
        if hidden:
            report(f"{tool.name} keeps its default for {hidden}: JSON has no such type.")
    return [tool.name for tool in tools]


def _without_excluded(
    names: list[str], exclude: Iterable[str], prefix: str, source: Any
) -> list[str]:
    """Return the names that no pattern matches. Raises ValueError for one that matches nothing."""
    patterns = Patterns(exclude, "exclude")
    # Excluding a function that would not have been served anyway is no mistake.
    known = {*names, *_functions_of(source)}
    left_out = {name for name in known if patterns.matches(name, prefix + name)}
    try:
        patterns.check()
    except ConfigError as error:
        raise ValueError(str(error)) from None
    return [name for name in names if name not in left_out]


def _is_from(value: Any, package: str, class_name: str) -> bool:
    """Whether `value` is an instance of a library's class, or Celery's proxy for one."""
    kind = value.__class__ if type(value).__module__ == "celery.local" else type(value)
    return any(
        base.__name__ == class_name and base.__module__.partition(".")[0] == package
        for base in kind.__mro__
    )


def _servable_function(source: Any, name: str) -> Any:
    """Return a member of `source`. Raises TypeError or ValueError to say why it is no tool."""
    if not hasattr(source, name):
        raise ValueError("there is no such name.")
    member = getattr(source, name)
    if inspect.isclass(member) or not callable(member):
        raise TypeError(f"it is a {'class' if inspect.isclass(member) else 'value'}.")
    if _is_from(member, "click", "Command"):
        raise TypeError("it is a click command, which reads a command line.")
    filename = getattr(getattr(member, "__code__", None), "co_filename", "")
    if filename == contextlib.__file__ and inspect.isgeneratorfunction(innermost(member)):
        raise TypeError("it is a context manager.")
    if list(signature_of(member).parameters)[:1] == ["request"] and "django" in sys.modules:
        raise TypeError("it is a view, which takes a request.")
    return member


def _public_functions(source: Any, label: str) -> list[str]:
    """Name an object's public methods, a module's `__all__`, or else the functions it defines."""
    if not inspect.ismodule(source):
        return [name for name in _functions_of(source) if not name.startswith("_")]
    if hasattr(source, "__all__"):
        return list(source.__all__)
    bindings = _bindings_in(source)
    # By the name of each public function, the module that defines it.
    modules = {}
    for name, member in vars(source).items():
        has_def = isinstance(bindings.get(name), ast.FunctionDef)
        if name.startswith("_") or not (has_def or _is_function(member)):
            continue
        if has_def or (name in bindings and isinstance(member, functools.partial)):
            modules[name] = source.__name__
        else:
            modules[name] = str(getattr(innermost(member), "__module__", ""))
    own = [name for name in modules if modules[name] == source.__name__]
    if not own:
        # A package that defines nothing offers what it gathers from its own modules.
        own = [name for name in modules if modules[name].startswith(f"{source.__name__}.")]
    skipped = ", ".join(name for name in modules if name not in own)
    if skipped:
        report(f"Skipped what {label} imports but does not define: {skipped}.")
    return own


def _bindings_in(module: Any) -> dict[str, ast.stmt]:
    """Return each name's last `def` or assignment. A decorator can hide a function's module."""
    try:
        body = ast.parse(inspect.getsource(module)).body
    except (OSError, TypeError, SyntaxError):
        return {}
    bindings: dict[str, ast.stmt] = {}
    for statement in body:
        if isinstance(statement, ast.FunctionDef):
            bindings[statement.name] = statement
        elif isinstance(statement, ast.Assign):
            bindings.update({t.id: statement for t in statement.targets if isinstance(t, ast.Name)})
    return bindings


def _functions_of(source: Any) -> list[str]:
    # Looked up without running them, since reading a property may do anything.
    return [n for n in dir(source) if _is_function(inspect.getattr_static(source, n, None))]


def _is_function(member: Any) -> bool:
    # By type alone: isinstance() and hasattr() would wake lazy proxies such as flask.request.
    kind = type(member)
    if issubclass(kind, (staticmethod, classmethod, functools.partial, functools.partialmethod)):
        return True
    if kind.__name__ in ("function", "method", "builtin_function_or_method"):
        return True
    return callable(member) and inspect.getattr_static(member, "__wrapped__", None) is not None
