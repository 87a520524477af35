"""Reads annotations, and evaluates those that were written as strings."""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
import sys
import typing
from functools import lru_cache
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


class _MissingToAny(ast.NodeTransformer):
    """Puts Any for each type that its module binds only for the type checker."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace

    def visit(self, node: ast.AST) -> Any:
        root = node
        while isinstance(root, (ast.Attribute, ast.Subscript, ast.Call)):
            root = root.func if isinstance(root, ast.Call) else root.value
        if isinstance(root, ast.Name) and self._is_missing(root.id):
            return ast.Name("__any__", ast.Load())
        return self.generic_visit(node)

    def _is_missing(self, name: str) -> bool:
        if name in self._namespace or hasattr(builtins, name):
            return False
        bound = _bound_under_an_if(self._namespace.get("__file__") or "")
        return "TYPE_CHECKING" in self._namespace if bound is None else bool({name, "*"} & bound)


@lru_cache(256)
def _bound_under_an_if(path: str) -> set[str] | None:
    """Name what a file binds under `if TYPE_CHECKING:` and the like. None if it is unreadable."""
    try:
        with open(path, "rb") as file:
            body = ast.parse(file.read()).body
    except (OSError, SyntaxError, ValueError):
        return None
    names = set()
    for node in (inner for top in body if isinstance(top, ast.If) for inner in ast.walk(top)):
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def resolve(annotation: Any, namespace: Namespace, missing_as_any: bool = False) -> Any:
    """Return the object that an annotation names, or raise UnsupportedType.

    With `missing_as_any`, a type that was imported under TYPE_CHECKING is read as Any.
    """
    for _ in range(4):
        if isinstance(annotation, typing.ForwardRef):
            annotation = annotation.__forward_arg__
        if not isinstance(annotation, str):
            break
        try:
            tree = ast.parse(annotation.strip(), mode="eval")
            if missing_as_any:
                tree = _MissingToAny(namespace).visit(tree)
            tree = _BarsToUnion().visit(tree)
            code = compile(ast.fix_missing_locations(tree), "<annotation>", "eval")
            annotation = eval(code, {"__union__": typing.Union, "__any__": Any}, namespace)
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
        namespace.update({each.__name__: each for each in getattr(base, "__type_params__", ())})
        namespace.update({k: v for k, v in vars(base).items() if isinstance(v, type)})
        for name, annotation in own_annotations(base).items():
            # A TypedDict copies its bases' annotations, which remember their own module.
            home = sys.modules.get(getattr(annotation, "__forward_module__", None) or "")
            found[name] = (annotation, {**namespace, **vars(home)} if home else namespace)
    return found


# From Python 3.14, annotations are evaluated when they are read, and one undefined name makes the
# whole read fail. These functions return such an annotation as text, as if it had been quoted.
if sys.version_info >= (3, 14):
    from annotationlib import Format, ForwardRef, get_annotations

    def read_signature(fn: Any) -> inspect.Signature:
        """Return `inspect.signature(fn)`, even if an annotation has an undefined name."""
        with contextlib.suppress(Exception):
            return inspect.signature(fn)
        values = inspect.signature(fn, annotation_format=Format.FORWARDREF)
        texts = inspect.signature(fn, annotation_format=Format.STRING)
        return values.replace(
            parameters=[
                each if _is_whole(each.annotation) else texts.parameters[name]
                for name, each in values.parameters.items()
            ],
            return_annotation=(
                values if _is_whole(values.return_annotation) else texts
            ).return_annotation,
        )

    def own_annotations(owner: Any) -> dict[str, Any]:
        """Return the annotations of a function, or of a class without those that it inherits."""
        with contextlib.suppress(Exception):
            return get_annotations(owner)
        texts = get_annotations(owner, format=Format.STRING)
        found = {
            name: value if _is_whole(value) else texts[name]
            for name, value in get_annotations(owner, format=Format.FORWARDREF).items()
        }
        # A TypedDict holds its bases' annotations too, whose names belong to their own modules.
        bases = getattr(owner, "__orig_bases__", ()) if hasattr(owner, "__total__") else ()
        for base in (typing.get_origin(each) or each for each in bases):
            for name, text in own_annotations(base).items():
                if isinstance(text, str):
                    text = ForwardRef(text, module=base.__module__)
                if isinstance(text, ForwardRef) and found.get(name) == text.__forward_arg__:
                    found[name] = text
        return found

    def _is_whole(annotation: Any) -> bool:
        return "ForwardRef(" not in repr(annotation)

else:
    read_signature = inspect.signature

    def own_annotations(owner: Any) -> dict[str, Any]:
        """Return the annotations of a function, or of a class without those that it inherits."""
        is_class = isinstance(owner, type)
        found = vars(owner).get("__annotations__") if is_class else owner.__annotations__
        return found if isinstance(found, dict) else {}
