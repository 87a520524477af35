"""Refuses, where it is registered, a function that a worker could not import."""

from __future__ import annotations

import contextlib
import inspect
import sys
from typing import Any

from mcpgreen.schema.callables import innermost, name_of
from mcpgreen.workers.mainscript import is_line_guarded
from mcpgreen.workers.plans import Origin
from mcpgreen.workers.references import MAIN, address_of, dumps, imported_holders_of


def check_importable(fn: Any, origin: Origin) -> None:
    """Raise ValueError, saying what to do, unless a worker can import or copy `fn`."""
    if problem := _problem(fn):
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
                f"that registers it, and cannot copy what it holds ({error}). Make that object at "
                'the top level of a module, outside `if __name__ == "__main__":`, or use '
                "thread=True."
            ) from None


def _problem(fn: Any) -> str | None:
    inner = innermost(fn)
    if inspect.isbuiltin(inner):
        return None
    written = inner if inspect.isroutine(inner) or inspect.isclass(inner) else type(inner)
    name, module = getattr(written, "__qualname__", ""), getattr(written, "__module__", None)
    if "<" in name:
        if (
            _wraps_an_importable_function(inner)
            or imported_holders_of(fn)
            or imported_holders_of(inner)
        ):
            return None
        return "is a lambda" if name.endswith("<lambda>") else "is defined inside a function"
    if module is not None and address_of(module) is None:
        return "belongs to no module that can be imported, as when it is typed in"
    if module in ("__main__", MAIN) and inspect.isfunction(written):
        if written.__globals__ is not vars(sys.modules[module]):
            return "was made by exec(), so no file holds it"
        code = written.__code__
        if is_line_guarded(code.co_filename, code.co_firstlineno):
            return 'is defined under `if __name__ == "__main__":`'
    return None


def _wraps_an_importable_function(wrapper: Any) -> bool:
    """A decorator's wrapper is a local function too, but it can be made again."""
    held = []
    for cell in getattr(wrapper, "__closure__", None) or ():
        with contextlib.suppress(ValueError):
            held.append(cell.cell_contents)
    return any(
        inspect.isfunction(each) and "<" not in each.__qualname__ and not _problem(each)
        for each in held
    )
