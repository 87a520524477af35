"""What middleware and extensions set for a tool, so that it has that on a thread or in a worker.

They set context variables, thread-locals, and attributes of Flask's `g`. Each is a `Variable` here.
What `around` hooks set is not noted, since those run again wherever the tool does.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import operator
import sys
import threading
from collections.abc import Container, Iterable
from contextvars import copy_context
from types import SimpleNamespace
from typing import Any, Callable, Literal, NamedTuple, TypeVar

from gevent import monkey

from mcpgreen.runtime import threadlocals
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.runtime.databases.drivers import is_connection
from mcpgreen.runtime.libraries import is_user_module
from mcpgreen.runtime.scope import Scope

T = TypeVar("T")
A = TypeVar("A")

# What libraries open at first use, and keep by thread. The other side opens its own.
_CONNECTION_MODULES = (
    "django.core.cache.backends.",
    "django.db.backends.",
    "sqlalchemy.engine.",
    "sqlalchemy.orm.session",
)
# A larger container is not looked into for changes.
_MAX_ITEMS = 1000
_UNSET: Any = object()


class Variable(NamedTuple):
    """A ContextVar; or an attribute, of the thread-local with the id `holder` or of `g`."""

    kind: Literal["context", "local", "g"]
    holder: Any
    name: str


Values = dict[Variable, Any]

# A thread keeps its locals between calls, so a hook may set the very value that is there already.
_ever_set: BoundedTable[Variable, bool] = BoundedTable(1000)
_watches_native_locals = False


def noting_changes(call: Scope, run: Callable[[A], T]) -> Callable[[A], T]:
    """Wrap `run`, so that inside it `call.hook_variables` has what was set between now and then."""
    before = {variable: _fingerprint(value) for variable, value in _current_values().items()}

    def noting(argument: A) -> T:
        earlier = call.hook_variables
        changed = set()
        for variable, value in _current_values().items():
            if variable in _ever_set or not _is_same(before.get(variable, []), _fingerprint(value)):
                changed.add(variable)
                if variable.kind == "local" and not monkey.is_module_patched("threading"):
                    _ever_set.put(variable, True)
        call.hook_variables = changed.union(earlier or ())
        try:
            return run(argument)
        finally:
            call.hook_variables = earlier

    return noting


def watch_native_locals(call: Scope | None) -> None:
    """Look at Python's own thread-locals from now on. That has a cost, and only workers need it.

    `call` is the one that is running, if any.
    """
    global _watches_native_locals
    if call is None:
        threadlocals.search_again()
    was_watching = _watches_native_locals
    _watches_native_locals = True
    if not was_watching and call is not None and call.hook_variables is not None:
        # A provider has made the first such tool, in a call whose hooks have run unwatched.
        call.hook_variables |= {
            variable for variable in _current_values() if variable.kind == "local"
        }


def values_set_by_hooks(call: Scope) -> Values:
    """Return the present value of each variable that the call's hooks have set."""
    return values_to_carry(call.hook_variables or ())


def values_to_carry(only: Container[Variable] | None = None) -> Values:
    """Return the present value of every variable, or of `only` these, but for connections."""
    found = {}
    for variable, value in _current_values().items():
        if only is not None and variable not in only:
            continue
        if _is_asgiref_local(variable):
            found[variable] = _without_connections(value)
        elif variable.kind == "context" or not _is_a_connection(value):
            found[variable] = value
    return found


def run_with_values(values: Values, job: Callable[[], T]) -> T:
    """Run `job` with these values in this thread's variables. Those of `g` need one to exist."""
    with contextlib.ExitStack() as stack:
        for variable, value in values.items():
            if variable.kind == "context":
                token = variable.holder.set(_for_this_thread(variable, value))
                stack.callback(variable.holder.reset, token)
                continue
            is_g = variable.kind == "g"
            holder = flask_g() if is_g else threadlocals.local_with_id(variable.holder)
            if holder is not None:
                names = holder.__dict__
                stack.callback(_restore, names, variable.name, names.get(variable.name, _UNSET))
                names[variable.name] = value
        return job()


def flask_g() -> Any:
    """Return Flask's `g`, if there is an application context."""
    flask = sys.modules.get("flask")
    # Another thread may be in the middle of importing it.
    if flask is None or not hasattr(flask, "g") or not hasattr(flask, "has_app_context"):
        return None
    return flask.g if flask.has_app_context() else None


def _current_values() -> Values:
    """Return every variable that has a value in this thread and context."""
    found = {
        Variable("context", variable, variable.name): value
        for variable, value in copy_context().items()
        # An application context is entered anew wherever the tool runs, and only its `g` matters.
        if variable.name != "flask.app_ctx"
    }
    by_local = threadlocals.greenlet_values()
    if _watches_native_locals and not monkey.is_module_patched("threading"):
        by_local.update(threadlocals.native_values())
    for key, values in by_local.items():
        for name, value in values.items():
            found[Variable("local", key, name)] = value
    g = flask_g()
    if g is not None:
        for name, value in g.__dict__.items():
            found[Variable("g", None, name)] = value
    return found


def _fingerprint(value: Any) -> list[Any]:
    """Return a value and what it holds, since a hook may fill in what an `around` hook has set."""
    kind = type(value)
    inside: Any = value
    if kind is SimpleNamespace or dataclasses.is_dataclass(kind) or is_user_module(kind.__module__):
        inside = getattr(value, "__dict__", {})
    if not issubclass(type(inside), (dict, list, set)) or len(inside) > _MAX_ITEMS:
        return [value]
    held: Iterable[Any] = inside.values() if isinstance(inside, dict) else ()
    return [value, *inside, *held]


def _is_same(before: list[Any], after: list[Any]) -> bool:
    """Whether two fingerprints hold the very same objects."""
    return len(before) == len(after) and all(map(operator.is_, before, after))


def _is_a_connection(value: Any) -> bool:
    # Before Django 3.2, a thread's caches are in one dict.
    held = value.values() if type(value) is dict and value else [value]
    return all(
        is_connection(each)
        or any(str(base.__module__).startswith(_CONNECTION_MODULES) for base in type(each).__mro__)
        for each in held
    )


def _is_asgiref_local(variable: Variable) -> bool:
    """Whether it is behind an `asgiref.local.Local`, as Django's language and time zone are."""
    return variable.kind == "context" and variable.name == "asgiref.local"


def _without_connections(storage: Any) -> Any:
    """Copy what is behind an asgiref `Local`, less any connections."""
    # Older releases of asgiref keep a plain dict.
    data = storage if isinstance(storage, dict) else storage.data
    data = {name: value for name, value in data.items() if not _is_a_connection(value)}
    if isinstance(storage, dict):
        return data
    storage = copy.copy(storage)
    storage.data = data
    return storage


def _for_this_thread(variable: Variable, value: Any) -> Any:
    """Return a value that this thread can see: asgiref hides one that names another thread."""
    if _is_asgiref_local(variable) and hasattr(value, "thread_id"):
        value = copy.copy(value)
        value.thread_id = threading.get_ident()
    return value


def _restore(names: dict[str, Any], name: str, value: Any) -> None:
    if value is _UNSET:
        names.pop(name, None)
    else:
        names[name] = value
