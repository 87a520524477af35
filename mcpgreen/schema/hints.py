"""Evaluates annotations that were written as strings."""

from __future__ import annotations

import ast
import sys
import typing
from typing import Any

Namespace = dict[str, Any]


class UnsupportedType(TypeError):
    """An annotation has no JSON Schema."""


class _BarsToUnion(ast.NodeTransformer):
    """Python 3.9 cannot evaluate `int | None`, and no version can evaluate `"A" | None`."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.op, ast.BitOr):
            return node
        members = ast.Tuple([node.left, node.right], ast.Load())
        return ast.Subscript(ast.Name("__union__", ast.Load()), members, ast.Load())


def resolve(annotation: Any, namespace: Namespace) -> Any:
    """Return the object that an annotation names, or raise UnsupportedType."""
    for _ in range(4):
        if isinstance(annotation, typing.ForwardRef):
            annotation = annotation.__forward_arg__
        if not isinstance(annotation, str):
            break
        try:
            tree = _BarsToUnion().visit(ast.parse(annotation.strip(), mode="eval"))
            code = compile(ast.fix_missing_locations(tree), "<annotation>", "eval")
            annotation = eval(code, {"__union__": typing.Union}, namespace)
        except Exception as error:
            raise UnsupportedType(
                f"the annotation {annotation!r} cannot be evaluated in its module ({error})"
            ) from None
    return annotation


def class_annotations(kind: type) -> dict[str, tuple[Any, Namespace]]:
    """Return each annotation of a class and its bases, with the names that it can see."""
    found = {}
    for base in reversed(kind.__mro__):
        module = sys.modules.get(base.__module__)
        namespace = {**(vars(module) if module else {}), base.__name__: base}
        namespace.update({k: v for k, v in vars(base).items() if isinstance(v, type)})
        for name, annotation in getattr(base, "__annotations__", {}).items():
            if name not in found or "__annotations__" in vars(base):
                # A TypedDict copies its bases' annotations, which remember their own module.
                home = sys.modules.get(getattr(annotation, "__forward_module__", None) or "")
                found[name] = (annotation, {**namespace, **vars(home)} if home else namespace)
    return found
