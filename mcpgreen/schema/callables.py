"""Looks through partials, decorators and callable objects to the function that a user wrote.

That function has the name, the docstring and the annotations that describe a tool.
"""

from __future__ import annotations

import contextlib
import inspect
from functools import partial
from types import MethodType
from typing import Any, Callable

from mcpgreen.schema.hints import read_signature

# A proxy can answer every `__wrapped__` with another proxy.
_MAX_LAYERS = 100
_PASS_THROUGH = [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]


def layers_of(fn: Any, follow_closures: bool = False) -> list[Any]:
    """Return `fn` and each callable that it wraps, outermost first.

    It follows partials, bound methods and `__wrapped__`. With `follow_closures`, it also follows a
    decorator that lacks `functools.wraps`.
    """
    layers: list[Any] = []
    while fn is not None and len(layers) < _MAX_LAYERS:
        layers.append(fn)
        if isinstance(fn, partial):
            fn = fn.func
        # By type, since asking an unbound proxy such as `flask.request` for `__func__` raises.
        elif isinstance(fn, (MethodType, staticmethod, classmethod)):
            fn = fn.__func__
        else:
            fn = getattr(fn, "__wrapped__", None)
        if fn is None and follow_closures:
            fn = _function_in_closure(layers[-1])
    return layers


def innermost(fn: Any) -> Any:
    """Return the function inside any partials, bound methods and decorators."""
    return None if fn is None else layers_of(fn, follow_closures=True)[-1]


def closure_values(fn: Any) -> list[Any]:
    """Return the values of the variables that `fn` closes over. Unassigned ones are left out."""
    values = []
    for cell in getattr(fn, "__closure__", None) or ():
        with contextlib.suppress(ValueError):
            values.append(cell.cell_contents)
    return values


def name_of(fn: Any) -> str:
    """Return the name of `fn`, or else that of the function inside it."""
    inner = innermost(fn)
    named = fn if hasattr(fn, "__wrapped__") and hasattr(fn, "__name__") else inner
    return str(getattr(named, "__name__", type(inner).__name__))


def docstring_of(fn: Any) -> str | None:
    """Return the docstring that describes calling `fn`."""
    if isinstance(fn, partial) and "__doc__" not in vars(fn):
        return docstring_of(fn.func)
    call = type(fn).__call__
    if not inspect.isroutine(fn) and inspect.isfunction(call):
        return getattr(fn, "__dict__", {}).get("__doc__") or call.__doc__ or fn.__doc__
    for doc in (fn.__doc__, innermost(fn).__doc__):
        # A lazy docstring, such as botocore's, is empty until it is asked for its text.
        if isinstance(doc, str) and str(doc):
            return str(doc)
    return inspect.getdoc(fn) if inspect.ismethod(fn) else None


def globals_of(fn: Any) -> dict[str, Any]:
    """Return the names that the annotations of `fn` can see."""
    inner = innermost(fn)
    return getattr(inner if inspect.isroutine(inner) else type(inner).__call__, "__globals__", {})


def signature_of(fn: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `fn`, less the arguments that a partial has fixed.

    Raises TypeError for an `async def`.
    """
    if _is_async(fn):
        raise TypeError(
            f"{name_of(fn)} is `async def`, and mcpgreen runs no event loop to await it. Write it "
            "as a plain function: blocking is fine, as each call has its own greenlet or thread."
        )
    signature = read_signature(fn)
    if isinstance(fn, partial):
        free = [each for each in signature.parameters.values() if each.name not in fn.keywords]
        return signature.replace(parameters=free)
    inner = innermost(fn)
    kinds = [parameter.kind for parameter in signature.parameters.values()]
    if inspect.isfunction(inner) and kinds in (_PASS_THROUGH, _PASS_THROUGH[:1]):
        # A decorator without `functools.wraps` shows only `(*args, **kwargs)`.
        return read_signature(inner.__get__(fn.__self__) if inspect.ismethod(fn) else inner)
    return signature


def takes_star_args(fn: Any) -> bool:
    """Whether `fn`, or a decorator around it, gathers its arguments in `*args`."""
    return any(
        inspect.isfunction(layer) and layer.__code__.co_flags & inspect.CO_VARARGS
        for layer in layers_of(fn)
    )


def _is_async(fn: Any) -> bool:
    # Not through decorators, since one may run the coroutine for us.
    while isinstance(fn, partial):
        fn = fn.func
    return any(
        inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
        for each in (fn, type(fn).__call__)
    )


def _function_in_closure(wrapper: Any) -> Any:
    """Return the function that a `def wrapper(*args, **kwargs)` calls, or None if it is unclear."""
    if not inspect.isfunction(wrapper):
        return None
    code = wrapper.__code__
    if code.co_argcount or code.co_kwonlyargcount or not code.co_flags & inspect.CO_VARARGS:
        return None
    functions = [f for f in closure_values(wrapper) if inspect.isfunction(f) and f is not wrapper]
    if len(functions) > 1:
        # A wrapper may also close over helpers from its own module.
        functions = [f for f in functions if f.__module__ != wrapper.__module__]
    return functions[0] if len(functions) == 1 else None
