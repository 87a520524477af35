"""Prints docs/reference.md, from the docstrings of the public names.

A member of a class is public if the rest of the manual names it, and it is not in PRIVATE.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import mcpgreen
from mcpgreen.protocol.record import Member

ROOT = Path(__file__).resolve().parents[1]
ADD_ONS = ("celery", "django", "flask", "otel")
# These share their names with something that the manual does describe.
PRIVATE = {
    *("Record.wrap", "Record.check", "FunctionEntry.run", "FunctionEntry.complete"),
    *("CallRecord.on_call", "CallRecord.run", "Catalog.find", "Catalog.count", "Source.count"),
    *("check", "answers"),
}
HEAD = """# Reference

Every public name, with its docstring. Other pages describe the keywords behind each `**options`.
"""


def main() -> None:
    """Print the page."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    manual = "".join(p.read_text() for p in pages if p.name not in ("reference.md", "design.md"))
    named = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`.*?`", manual, re.DOTALL))))
    blocks = [HEAD]
    for name in mcpgreen.__all__:
        if name != "__version__":
            blocks += _described(name, getattr(mcpgreen, name), named)
    for add_on in ADD_ONS:
        module = import_module(f"mcpgreen.contrib.{add_on}")
        for name in sorted(module.__all__):
            blocks += _described(f"contrib.{add_on}.{name}", getattr(module, name), named)
    print("\n".join(blocks), end="")


def _described(name: str, value: Any, named: set[str]) -> Iterator[str]:
    yield f"## {name}\n"
    call = value if inspect.isfunction(value) else _members(value).get("__init__")
    if inspect.isfunction(call):
        yield f"`{name.rpartition('.')[2]}{_parameters(call)}`\n"
    yield f"{inspect.getdoc(value)}\n"
    if not inspect.isclass(value):
        return
    fields, lines = [], []
    for key, member in _members(value).items():
        member = getattr(member, "__func__", member)
        if key.startswith("_") or {key, getattr(member, "__qualname__", key)} & PRIVATE:
            continue
        if isinstance(member, Member):
            fields.append(f"`{key}`")
        elif key in named and isinstance(member, (property, cached_property)):
            lines.append(f"- `{key}`: {_in_one_line(getattr(value, key))}")
        elif key in named and inspect.isfunction(member):
            lines.append(f"- `{key}{_parameters(member)}`: {_in_one_line(getattr(value, key))}")
    if fields:
        yield f"Fields: {', '.join(fields)}.\n"
    if lines:
        yield "\n".join(lines) + "\n"


def _members(kind: type) -> dict[str, Any]:
    """Return a class's members, with those of the private classes that it inherits from."""
    public = [getattr(mcpgreen, name) for name in mcpgreen.__all__]
    members: dict[str, Any] = {}
    for each in kind.__mro__:
        if not each.__module__.startswith("mcpgreen") or (each is not kind and each in public):
            break
        members.update({key: value for key, value in vars(each).items() if key not in members})
    return members


def _parameters(function: Any) -> str:
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    given = [each for each in bare if each.name not in ("self", "cls")]
    text = str(signature.replace(parameters=given, return_annotation=signature.empty))
    return re.sub(r"=<[^>]*>", "=...", text)


def _in_one_line(member: Any) -> str:
    return " ".join((inspect.getdoc(member) or "").split())


if __name__ == "__main__":
    main()
