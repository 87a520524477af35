"""Tells, without running it, whether a program's `main` uses argparse.

To be listed, a `main` is run as far as its parsing. One that never came to a parser of argparse's
would do all its work, so it must be refused first.
"""

from __future__ import annotations

import argparse
import ast
import functools
import inspect
import textwrap
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from mcpgreen.schema.callables import closure_values

PARSING_METHODS = (
    "parse_args",
    "parse_known_args",
    "parse_intermixed_args",
    "parse_known_intermixed_args",
)
# How many calls deep to look.
_DEPTH = 4


def is_seen_to_use_argparse(main: Any) -> bool:
    """Whether `main`, or what it calls, has an ArgumentParser, and parses with it or returns it."""
    names: set[str] = set()
    seen: set[FunctionType] = set()
    values = [main]
    for _ in range(_DEPTH):
        functions = {each for value in values for each in _functions_in(value, names)} - seen
        seen |= functions
        names.update(name for function in functions for name in _names_in(function.__code__))
        values = [value for function in functions for value in _values_named_by(function)]
        # Such a value stands for its class's name, which an import may have changed.
        names.update(base.__name__ for value in values for base in _class_of(value).__mro__)
    if "ArgumentParser" not in names or "OptionParser" in names:
        return False
    return not names.isdisjoint(PARSING_METHODS) or _ends_by_returning(main)


def _class_of(value: Any) -> type:
    # Not isinstance(), which would wake a lazy proxy such as Django's settings.
    return value if issubclass(type(value), type) else type(value)


def _functions_in(value: Any, names: set[str]) -> Iterator[FunctionType]:
    """Give the functions that calling `value`, or one of these `names` of it, may run."""
    kind = type(value)
    if kind is FunctionType:
        yield value
    elif kind is functools.partial:
        yield from _functions_in(value.func, names)
    elif kind in (staticmethod, classmethod):
        yield from _functions_in(value.__func__, names)
    elif kind is MethodType:
        yield from _functions_in(value.__func__, names)
        yield from _functions_in(value.__self__, names)
    elif kind is ModuleType:
        for member in map(vars(value).get, names):
            if type(member) is not ModuleType:
                yield from _functions_in(member, names)
    else:
        for base in _class_of(value).__mro__:
            if base.__module__ != argparse.__name__:
                for member in vars(base).values():
                    if type(member) in (FunctionType, staticmethod, classmethod):
                        yield from _functions_in(member, names)


def _names_in(code: CodeType) -> set[str]:
    """Return the globals and attributes that some code names, in its inner functions too."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names_in(constant)
    return names


def _values_named_by(function: FunctionType) -> list[Any]:
    """Return the globals that a function uses, and what it has enclosed, as a decorator does."""
    scope = function.__globals__
    values = [scope[name] for name in _names_in(function.__code__) if name in scope]
    return [value for value in (*values, *closure_values(function)) if value is not argparse]


def _ends_by_returning(function: Any) -> bool:
    """Whether a function's last statement returns what could be a parser."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, SyntaxError, TypeError):
        return False
    last = definition.body[-1] if isinstance(definition, ast.FunctionDef) else None
    return isinstance(last, ast.Return) and isinstance(last.value, (ast.Name, ast.Call))
