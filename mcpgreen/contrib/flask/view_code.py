"""Reads a Flask view's code, without running it, for hints of how it takes its arguments."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from types import CodeType
from typing import Any

from mcpgreen.schema.callables import layers_of

_READS_A_FORM = {"request.form", "request.files", "request.values", "validate_on_submit"}
_READS_JSON = {"request.json", "request.get_json"}


def handler_of(view: Any, method: str) -> Any:
    """Return the function that answers a method: the view itself, or a method of its class."""
    view_class = getattr(view, "view_class", None)
    if view_class is None:
        return view
    return getattr(view_class, method.lower(), None) or view_class.dispatch_request


def names_used_by(view: Any, method: str) -> set[str]:
    """Return the names in a view's own code. An attribute of the request is like `request.form`."""
    names: set[str] = set()
    for layer in layers_of(handler_of(view, method)):
        if hasattr(layer, "__code__"):
            names.update(_names_in(layer.__code__))
    return names


def body_format_of(view: Any, method: str) -> str:
    """Return "form" if a view is seen to read a form and no JSON, and otherwise "json"."""
    names = names_used_by(view, method)
    return "form" if names & _READS_A_FORM and not names & _READS_JSON else "json"


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    previous = None
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            yield from _names_in(instruction.argval)
        elif previous == "request" and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield f"request.{instruction.argval}"
        previous = instruction.argval
