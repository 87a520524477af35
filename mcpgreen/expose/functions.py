"""Makes tools of code that has never heard of MCP."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import sys
from collections.abc import Iterable
from typing import Any

from mcpgreen.errors import ConfigError
from mcpgreen.protocol.messages import as_list
from mcpgreen.runtime.diagnostics import report
from mcpgreen.schema.callables import innermost, signature_of
from mcpgreen.server.auth.access import Access
from mcpgreen.server.features.catalog import Catalog
from mcpgreen.server.features.tools import Tool
from mcpgreen.server.patterns import Patterns


def expose(
    catalog: Catalog[Tool],
    source: Any,
    names: Iterable[str] | None,
    prefix: str,
    exclude: Iterable[str],
    concurrent: bool,
    options: dict[str, Any],
) -> list[str]:
    """Add a tool for each chosen function of `source`, and return the tools' names."""
    if inspect.isclass(source):
        raise TypeError(f"Expose an instance of {source.__name__}, not the class.")
    if _is_from(source, "click", "Command"):
        raise TypeError("That is a click command. Expose the functions that it calls.")
    label = getattr(source, "__name__", type(source).__name__)
    tools = []
    # Checked here, since a fault in them is no reason to skip a function and go on.
    if access := Access.of(options.get("scopes"), options.get("allow")):
        options = {**options, "scopes": access.scopes}
    wanted = _candidates(source, label) if names is None else as_list(names)
    for name in _without(wanted, exclude, prefix, source):
        try:
            function = _function(source, name)
            known = _known_options(source, name)
            tools.append(Tool(function, name=prefix + name, **{**known, **options}))
        except (TypeError, ValueError) as error:
            if names is not None:
                raise type(error)(f"Cannot expose {label}.{name}: {error}") from None
            report(f"Skipped {label}.{name}: {error}")
    for tool in tools:
        tool.takes_turns, tool.runs_to_its_end = not concurrent, not tool.interrupt
        catalog.add(tool)
        if _is_from(tool.fn, "celery", "Task"):
            report(
                f"{tool.name} is a Celery task. It will run in this server, not on a worker. "
                "--celery sends it to one."
            )
        if hidden := tool.signature.unreachable:
            report(f"{tool.name} keeps its default for {', '.join(hidden)}: JSON has no such type.")
    return [tool.name for tool in tools]


def _without(names: list[str], exclude: Iterable[str], prefix: str, source: Any) -> list[str]:
    patterns = Patterns(exclude, "exclude")
    # Excluding a function that would not have been served anyway is no mistake.
    known = {*names, *_functions_of(source)}
    left_out = {name for name in known if patterns.matches(name, prefix + name)}
    try:
        patterns.check()
    except ConfigError as error:
        raise ValueError(str(error)) from None
    return [name for name in names if name not in left_out]


def _known_options(source: Any, name: str) -> dict[str, Any]:
    if not _is_from(source, "botocore", "BaseClient"):
        return {}
    from mcpgreen.expose.boto import options_for

    return options_for(source, name)


def _is_from(value: Any, package: str, class_name: str) -> bool:
    """Whether `value` is an instance of a library's class, or Celery's proxy for one."""
    kind = value.__class__ if type(value).__module__ == "celery.local" else type(value)
    return any(
        base.__name__ == class_name and base.__module__.partition(".")[0] == package
        for base in kind.__mro__
    )


def _function(source: Any, name: str) -> Any:
    if not hasattr(source, name):
        raise ValueError("there is no such name.")
    member = getattr(source, name)
    if inspect.isclass(member) or not callable(member):
        raise TypeError(f"it is a {'class' if inspect.isclass(member) else 'value'}.")
    if _is_from(member, "click", "Command"):
        raise TypeError("it is a click command, which reads a command line.")
    if getattr(getattr(member, "__code__", None), "co_filename", "") == contextlib.__file__ and (
        inspect.isgeneratorfunction(innermost(member))
    ):
        raise TypeError("it is a context manager.")
    if next(iter(signature_of(member).parameters), None) == "request" and "django" in sys.modules:
        raise TypeError("it is a view, which takes a request.")
    return member


def _candidates(source: Any, label: str) -> list[str]:
    if not inspect.ismodule(source):
        return [name for name in _functions_of(source) if not name.startswith("_")]
    if hasattr(source, "__all__"):
        return list(source.__all__)
    defined, own, imported = _defined_in(source), [], []
    for name, member in vars(source).items():
        if name.startswith("_") or not (_is_function(member) or defined.get(name) == "def"):
            continue
        is_ours = (
            defined.get(name) == "def"
            or (name in defined and isinstance(member, functools.partial))
            or getattr(innermost(member), "__module__", None) == source.__name__
        )
        if is_ours:
            own.append(name)
        else:
            imported.append(name)
    if not own:
        # A package that defines nothing offers what it gathers from its own modules.
        homes = {
            name: getattr(innermost(vars(source)[name]), "__module__", "") for name in imported
        }
        own = [name for name in imported if str(homes[name]).startswith(f"{source.__name__}.")]
        imported = [name for name in imported if name not in own]
    if imported:
        report(f"Skipped what {label} imports but does not define: {', '.join(imported)}.")
    return own


def _defined_in(module: Any) -> dict[str, str]:
    """Say how the source binds each name. A decorator can hide where a function came from."""
    try:
        body = ast.parse(inspect.getsource(module)).body
    except (OSError, TypeError, SyntaxError):
        return {}
    bound = {}
    for statement in body:
        if isinstance(statement, ast.FunctionDef):
            bound[statement.name] = "def"
        elif isinstance(statement, ast.Assign):
            bound.update({t.id: "=" for t in statement.targets if isinstance(t, ast.Name)})
    return bound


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
