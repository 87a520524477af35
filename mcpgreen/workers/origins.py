"""Notes where a tool is registered, and refuses there a function that a worker could not get.

A worker gets the function in one of two ways. Either it runs the code that registers the tool, by
importing a module or calling a factory, or it loads a pickle of the function.
"""

from __future__ import annotations

import inspect
import re
import sys
from types import FrameType
from typing import Any, NamedTuple

from mcpgreen.runtime.scope import current_scope
from mcpgreen.schema.callables import closure_values, innermost, name_of
from mcpgreen.schema.hints import read_signature
from mcpgreen.server.core.service import Service
from mcpgreen.workers.references import (
    MAIN,
    Global,
    ModuleAddress,
    address_of,
    dumps,
    importable_global,
    is_line_guarded,
)

_FACTORY_NAME = re.compile(r"_?(create|make|build)(_\w+)?")


class ToolOrigin(NamedTuple):
    """What was running when a tool was made."""

    # The innermost module that was being imported.
    module: ModuleAddress | None
    # The outermost function named like `create_app`, if it was called with no arguments.
    factory: Global | None
    # The "name:line" of the innermost module that was running, the main script included.
    statement: str | None
    # Whether a request's code made the tool, as a provider does.
    is_in_a_call: bool
    # Whether a worker runs the same code, and so needs no pickle of the function.
    is_repeated: bool


def find_origin() -> ToolOrigin:
    """Return the origin of a tool that is being made now."""
    module = factory = statement = None
    is_repeated = False
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        factory = _as_factory(frame) or factory
        is_repeated = is_repeated or factory is not None or _is_repeated_by_workers(frame)
        frame = frame.f_back
    address = None if frame is None else _address_of_frame(frame)
    if frame is not None and address is not None:
        statement = f"{address.name}:{frame.f_lineno}"
        if _module_name(frame) != "__main__":
            module = address
        if module is not None or not is_line_guarded(address.file, frame.f_lineno):
            is_repeated = True
    is_in_a_call = current_scope.get() is not None
    return ToolOrigin(module, factory, statement, is_in_a_call, is_repeated and not is_in_a_call)


def _module_name(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _address_of_frame(frame: FrameType) -> ModuleAddress | None:
    """Return the address of the module that a frame runs in, if it has one."""
    name = _module_name(frame)
    # A worker's own first frame is named `__main__` too, but the script has taken that name.
    is_loaded = frame.f_globals is getattr(sys.modules.get(name), "__dict__", None)
    return address_of(name) if is_loaded else None


def _is_repeated_by_workers(frame: FrameType) -> bool:
    """Whether a frame is ours, and runs the lifespans or loads the command's target."""
    # cli/ is above this folder, so it cannot be imported.
    is_the_command = _module_name(frame).startswith("mcpgreen.cli.")
    return is_the_command or frame.f_code is Service.enter_lifespans.__code__


def _as_factory(frame: FrameType) -> Global | None:
    """Return the frame's function, if it is named like a factory and was given no arguments."""
    name = frame.f_code.co_name
    fn = frame.f_globals.get(name) if _FACTORY_NAME.fullmatch(name) else None
    if not inspect.isfunction(fn) or fn.__code__ is not frame.f_code:
        return None
    address = _address_of_frame(frame)
    parameters = read_signature(fn).parameters.values()
    if address and all(frame.f_locals.get(each.name) is each.default for each in parameters):
        return Global(address, name)
    return None


def check_importable(fn: Any, origin: ToolOrigin) -> None:
    """Raise ValueError, saying what to do, unless a worker can get `fn`."""
    problem = _why_not_importable(fn)
    if problem:
        raise ValueError(
            f"{name_of(fn)} cannot have process=True: a worker process must import it, and it "
            f"{problem}. Define it with `def` at the top level of a module, or use thread=True."
        )
    if not origin.is_repeated:
        try:
            dumps(fn, finds_globals=True)
        except Exception as error:
            raise ValueError(
                f"{name_of(fn)} cannot have process=True: a worker process does not run the code "
                f"that registers it, and cannot copy what it holds ({error}). Make that object, or "
                "apply that decorator, at the top level of a module, outside "
                '`if __name__ == "__main__":`, or use thread=True.'
            ) from None


def _why_not_importable(fn: Any) -> str | None:
    """Return the end of a sentence about how `fn` is defined, or None if nothing is wrong."""
    inner = innermost(fn)
    if inspect.isbuiltin(inner):
        return None
    definition = inner if inspect.isroutine(inner) or inspect.isclass(inner) else type(inner)
    name = getattr(definition, "__qualname__", "")
    if "<" in name:
        is_a_global = any(map(importable_global, (fn, inner)))
        # A decorator's wrapper is a local function too, but a worker can apply the decorator.
        if is_a_global or any(map(_is_importable_function, closure_values(inner))):
            return None
        return "is a lambda" if name.endswith("<lambda>") else "is defined inside a function"
    module = getattr(definition, "__module__", None)
    if module is not None and address_of(module) is None:
        return "belongs to no module that can be imported, as when it is typed in"
    if module in ("__main__", MAIN) and inspect.isfunction(definition):
        code = definition.__code__
        if is_line_guarded(code.co_filename, code.co_firstlineno):
            return 'is defined under `if __name__ == "__main__":`'
    return None


def _is_importable_function(value: object) -> bool:
    is_top_level = inspect.isfunction(value) and "<" not in value.__qualname__
    return is_top_level and _why_not_importable(value) is None
