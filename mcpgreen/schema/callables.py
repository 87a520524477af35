"""Sees through partials, decorators and callable objects to the function that a person wrote."""

from __future__ import annotations

import contextlib
import functools
import inspect
from typing import Any, Callable

from mcpgreen.schema.hints import read_signature

_MOST_WRAPPERS = 32
_PASS_THROUGH = [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]


def innermost(fn: Any) -> Any:
    """Return the function inside any partials, bound methods and decorators."""
    for _ in range(_MOST_WRAPPERS):
        if isinstance(fn, functools.partial):
            fn = fn.func
        elif inspect.ismethod(fn):
            fn = fn.__func__
        elif (inner := getattr(fn, "__wrapped__", None) or _hidden_function(fn)) is not None:
            fn = inner
        else:
            break
    return fn


def name_of(fn: Any) -> str:
    """Return the name of `fn`, or else that of the function inside it."""
    inner = innermost(fn)
    named = fn if hasattr(fn, "__wrapped__") and hasattr(fn, "__name__") else inner
    return str(getattr(named, "__name__", type(inner).__name__))


def docstring_of(fn: Any) -> str | None:
    """Return the docstring that describes calling `fn`."""
    if isinstance(fn, functools.partial) and "__doc__" not in vars(fn):
        return docstring_of(fn.func)
    if not inspect.isroutine(fn) and inspect.isfunction(call := type(fn).__call__):
        return getattr(fn, "__dict__", {}).get("__doc__") or call.__doc__ or fn.__doc__
    # A lazy docstring, such as botocore's, is empty until it is asked for its text.
    own = (str(doc) for doc in (fn.__doc__, innermost(fn).__doc__) if isinstance(doc, str))
    return next(filter(None, own), None) or (inspect.getdoc(fn) if inspect.ismethod(fn) else None)


def globals_of(fn: Any) -> dict[str, Any]:
    """Return the names that the annotations of `fn` can see."""
    inner = innermost(fn)
    return getattr(inner if inspect.isroutine(inner) else type(inner).__call__, "__globals__", {})


def signature_of(fn: Callable[..., Any]) -> inspect.Signature:
    """Return the signature, less the arguments that a partial has fixed. Refuses `async def`."""
    if _is_async(fn):
        raise TypeError(
            f"{name_of(fn)} is `async def`, and mcpgreen runs no event loop to await it. Write it "
            "as a plain function: blocking is fine, as each call has its own greenlet or thread."
        )
    visible: Any = fn
    if inspect.isfunction(innermost(fn)) and not isinstance(fn, functools.partial):
        own = read_signature(fn).parameters.values()
        if [parameter.kind for parameter in own] in (_PASS_THROUGH, _PASS_THROUGH[:1]):
            visible = innermost(fn)
            if inspect.ismethod(fn):
                visible = visible.__get__(fn.__self__)
    signature = read_signature(visible)
    fixed = fn.keywords if isinstance(fn, functools.partial) else {}
    return signature.replace(
        parameters=[p for name, p in signature.parameters.items() if name not in fixed]
    )


def takes_star_args(fn: Any) -> bool:
    """Whether a decorator stands around `fn` and gathers its arguments in `*args`."""
    for _ in range(_MOST_WRAPPERS):
        fn = fn.func if isinstance(fn, functools.partial) else getattr(fn, "__func__", fn)
        if inspect.isfunction(fn) and fn.__code__.co_flags & inspect.CO_VARARGS:
            return True
        if (fn := getattr(fn, "__wrapped__", None)) is None:
            break
    return False


def _is_async(fn: Any) -> bool:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return any(
        inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
        for each in (fn, type(fn).__call__)
    )


def _hidden_function(fn: Any) -> Any:
    """Find the function inside a `def wrapper(*args, **kwargs)` that lacks `functools.wraps`."""
    if not inspect.isfunction(fn) or not fn.__closure__:
        return None
    code = fn.__code__
    if code.co_argcount or code.co_kwonlyargcount or not code.co_flags & inspect.CO_VARARGS:
        return None
    functions = []
    for cell in fn.__closure__:
        with contextlib.suppress(ValueError):
            if inspect.isfunction(cell.cell_contents) and cell.cell_contents is not fn:
                functions.append(cell.cell_contents)
    # A wrapper may also close over helpers from its own module. Prefer the one from another.
    strangers = [function for function in functions if function.__module__ != fn.__module__]
    return next((found[0] for found in (functions, strangers) if len(found) == 1), None)
