"""Copies to a worker the variables that a call's middleware and extensions have set.

The worker has its own ContextVar or thread-local, made by its own import. So each value goes with
the path from a module to its variable. If there is no path, or the value cannot be pickled, the
call fails: a tool that ran without its tenant would give a wrong answer.
"""

from __future__ import annotations

import contextlib
import decimal
import gc
import pickle
import types
from contextvars import ContextVar
from operator import attrgetter, itemgetter
from typing import Any, Callable, NamedTuple

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime import threadlocals
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.hookvariables import Values, Variable, flask_g, values_set_by_hooks
from mcpgreen.runtime.scope import Scope
from mcpgreen.workers.references import Global, dumps, importable_global, load_global

# Their variables hold the server's own spans, scopes and logging context.
_TELEMETRY_PACKAGES = (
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
_KIND_NAMES = {"context": "context variable", "local": "thread-local", "g": "Flask's g"}

# Gets an item or an attribute.
_Step = Callable[[Any], Any]


class _Path(NamedTuple):
    """The way to an object: a module's global, and the steps from there."""

    start: Global
    steps: tuple[_Step, ...]


# By id, a variable and its path, since finding that reads the whole heap. Keeping the variable
# keeps its id from being used again.
_paths: BoundedTable[int, tuple[object, _Path | None]] = BoundedTable(1000)


def pack_variables(call: Scope) -> bytes:
    """Pickle what the call's hooks have set, or raise ToolError."""
    packed = []
    for variable, value in values_set_by_hooks(call).items():
        path = None
        if variable.kind != "g" and type(value) is not decimal.Context:
            path = _path_to(variable)
            if path is None:
                raise _refuse(variable, "no module holds that variable")
            if path.start.module.name.partition(".")[0] in _TELEMETRY_PACKAGES:
                continue
        try:
            packed.append((variable.kind, path, variable.name, dumps(value)))
        except Exception:
            raise _refuse(variable, "its value cannot be pickled") from None
    return pickle.dumps(packed)


def unpack_variables(packed: bytes) -> Values:
    """In a worker, return its own variables with the values for them, or raise ToolError."""
    values = {}
    for kind, path, name, pickled in pickle.loads(packed):
        try:
            value = pickle.loads(pickled)
            if kind == "context" and path is None:
                # The decimal module does not show its variable.
                decimal.setcontext(value)
            else:
                holder = None if path is None else _follow(path)
                values[Variable(kind, holder, name)] = value
        except Exception as error:
            why = f"loading it there raised {type(error).__name__}"
            raise _refuse(Variable(kind, None, name), why) from error
    return values


def run_unless_g_is_missing(values: Values, job: Callable[[], Json]) -> Json:
    """In a worker, run `job`, or raise ToolError if a value belongs in `g` and there is none."""
    for variable in values:
        if variable.kind == "g" and flask_g() is None:
            raise _refuse(variable, "there is no application context there")
    return job()


def _refuse(variable: Variable, why: str) -> ToolError:
    """Tell the operator that a worker cannot have a variable, and return the call's error."""
    what = f"{variable.name!r} ({_KIND_NAMES[variable.kind]})"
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
    found = load_global(*path.start)
    for step in path.steps:
        found = step(found)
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


def _search_for(target: object) -> _Path | None:
    """Go from an object to what holds it, and on from there, until a module's global is reached.

    Libraries keep their variables inside other objects, as asgiref does Django's language.
    """
    # By id, each object at this distance from the target, and the steps from it to the target.
    reached: dict[int, tuple[object, tuple[_Step, ...]]] = {id(target): (target, ())}
    for _ in range(_MAX_STEPS):
        for candidate, steps in reached.values():
            start = importable_global(candidate)
            if start is not None:
                return _Path(start, steps)
        holders = gc.get_referrers(*[candidate for candidate, _ in reached.values()])
        # An object may hold its attributes through its `__dict__`.
        holders += gc.get_referrers(*[each for each in holders if type(each) is dict])
        further: dict[int, tuple[object, tuple[_Step, ...]]] = {}
        for holder in holders:
            getter = itemgetter if type(holder) is dict else attrgetter
            for name, value in _contents_of(holder).items():
                if id(value) in reached and type(name) is str and len(further) < _MAX_HOLDERS:
                    _, steps = reached[id(value)]
                    further[id(holder)] = (holder, (getter(name), *steps))
        reached = further
    return None


def _contents_of(holder: Any) -> dict[Any, Any]:
    """Return a dict's items or an object's attributes, without running any of its code."""
    kind = type(holder)
    if kind is dict:
        return holder.copy()  # type: ignore[no-any-return]
    if issubclass(kind, (types.ModuleType, types.FrameType, types.FunctionType)):
        return {}
    contents = {}
    with contextlib.suppress(AttributeError, TypeError):
        is_class = issubclass(kind, type)
        contents.update(vars(holder) if is_class else object.__getattribute__(holder, "__dict__"))
    for base in kind.__mro__:
        if "__slots__" in vars(base):
            for name, slot in list(vars(base).items()):
                if type(slot) is types.MemberDescriptorType:
                    with contextlib.suppress(AttributeError):
                        contents[name] = slot.__get__(holder)
    return contents
