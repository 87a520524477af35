"""Copies to a worker the variables that a call's middleware and extensions have set.

The worker has its own ContextVar or thread-local, made by its own import. So each value goes with
the way from a module to its variable. If either cannot be told, the call fails: a tool that ran
without its tenant would give a wrong answer.
"""

from __future__ import annotations

import contextlib
import decimal
import gc
import pickle
import types
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from mcpgreen.errors import ToolError
from mcpgreen.runtime import threadlocals
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.hookvariables import Variable, values_set_by_hooks
from mcpgreen.runtime.scope import Scope
from mcpgreen.runtime.table import BoundedTable
from mcpgreen.workers.references import Address, dumps, find, imported_holders_of

# Their variables hold the server's own spans, scopes and logging context.
_OBSERVERS = (
    "ddtrace",
    "elasticapm",
    "loguru",
    "mcpgreen",
    "newrelic",
    "opentelemetry",
    "sentry_sdk",
    "structlog",
)
_MAX_STEPS = 5
_MAX_HOLDERS = 50
_KINDS = {"context": "context variable", "local": "thread-local", "g": "Flask's g"}

# Whether it is a key of a dict, as against an attribute, and its name.
_Step = tuple[bool, str]


class _Path(NamedTuple):
    """The way to an object: a module, one of its globals, and the steps from there."""

    module: Address
    name: str
    steps: tuple[_Step, ...]


# By id, a variable and the way to it. Finding that reads the whole heap.
_paths: BoundedTable[int, tuple[Any, _Path | None]] = BoundedTable(1000)


def pack_variables(call: Scope) -> bytes:
    """Pickle what the call's hooks have set, or raise ToolError."""
    packed = []
    for variable, value in values_set_by_hooks(call).items():
        path = None
        if variable.kind != "g" and type(value) is not decimal.Context:
            path = _path_to(variable)
            if path is None:
                raise refusal(variable, "no module holds that variable")
            if path.module[0].partition(".")[0] in _OBSERVERS:
                continue
        try:
            packed.append((variable.kind, path, variable.name, dumps(value)))
        except Exception:
            raise refusal(variable, "its value cannot be pickled") from None
    return pickle.dumps(packed)


def unpack_variables(packed: bytes) -> dict[Variable, Any]:
    """In a worker, return its own variables with the values for them, or raise ToolError."""
    values = {}
    for kind, path, name, pickled in pickle.loads(packed):
        try:
            value = pickle.loads(pickled)
            if kind == "context" and path is None:
                # The decimal module does not show its variable.
                decimal.setcontext(value)
            else:
                values[Variable(kind, None if path is None else _follow(path), name)] = value
        except Exception as error:
            why = f"loading it there raised {type(error).__name__}"
            raise refusal(Variable(kind, None, name), why) from error
    return values


def refusal(variable: Variable, why: str) -> ToolError:
    """Tell the operator that a worker cannot have a variable, and return the call's error."""
    what = f"{variable.name!r} ({_KINDS[variable.kind]})"
    report_once(
        f"Middleware or an extension set {what}, which cannot reach a worker process: {why}. "
        "Set it in an `around` hook, which runs in the worker too, or use thread=True."
    )
    return ToolError(
        f"The tool did not run, since its worker process cannot be given {what}. "
        "The server's log says why."
    )


def _follow(path: _Path) -> Any:
    """Return the `holder` of the Variable at the end of a path."""
    found = find(path.module, path.name)
    for is_key, name in path.steps:
        found = found[name] if is_key else getattr(found, name)
    if isinstance(found, ContextVar):
        return found
    if not threadlocals.is_thread_local(type(found)):
        raise TypeError("It is no variable in this process.")
    return id(found)


def _path_to(variable: Variable) -> _Path | None:
    is_local = variable.kind == "local"
    target = threadlocals.local_with_id(variable.holder) if is_local else variable.holder
    known = _paths.get(id(target))
    if known is None:
        known = (target, _search_for(target))
        _paths.put(id(target), known)
    return known[1]


def _search_for(target: Any) -> _Path | None:
    """Go from an object to what holds it, and on from there, until a module is reached."""
    reached: dict[int, tuple[Any, tuple[_Step, ...]]] = {id(target): (target, ())}
    for _ in range(_MAX_STEPS):
        for thing, steps in reached.values():
            for module, name in imported_holders_of(thing):
                return _Path(module, name, steps)
        holders = gc.get_referrers(*[thing for thing, _ in reached.values()])
        # An object may hold its attributes through its `__dict__`.
        holders += gc.get_referrers(*[each for each in holders if type(each) is dict])
        further: dict[int, tuple[Any, tuple[_Step, ...]]] = {}
        for holder in holders:
            for step, value in _contents_of(holder):
                if id(value) in reached and len(further) < _MAX_HOLDERS:
                    further[id(holder)] = (holder, (step, *reached[id(value)][1]))
        reached = further
    return None


def _contents_of(holder: Any) -> Iterator[tuple[_Step, Any]]:
    """Yield a dict's items or an object's attributes, without running any of its code."""
    kind = type(holder)
    if kind is dict:
        yield from (((True, key), each) for key, each in holder.copy().items() if type(key) is str)
        return
    if issubclass(kind, (types.ModuleType, types.FrameType, types.FunctionType)):
        return
    with contextlib.suppress(AttributeError, TypeError):
        names = (
            vars(holder) if issubclass(kind, type) else object.__getattribute__(holder, "__dict__")
        )
        yield from (((False, name), each) for name, each in names.copy().items())
    for base in kind.__mro__:
        if "__slots__" in vars(base):
            for name, slot in list(vars(base).items()):
                if type(slot) is types.MemberDescriptorType:
                    with contextlib.suppress(AttributeError):
                        yield (False, name), slot.__get__(holder)
