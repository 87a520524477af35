"""Reads annotations: evaluates those that are strings, and fills in type variables.

`typing.get_type_hints` is not used, since it fails as a whole if one name is undefined, and on
Python 3.9 cannot evaluate `int | None`.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
import sys
import typing
from functools import lru_cache
from typing import Any

# The names that a string annotation can see.
Namespace = dict[str, Any]
# What each type variable of a generic class or alias stands for, as in `Box[date]`.
Bindings = dict[Any, Any]

# The key of the Bindings in a Namespace. No annotation can name it.
_BINDINGS_KEY = "<type variables>"


class UnsupportedType(TypeError):
    """An annotation has no JSON Schema."""


class _BarsToUnion(ast.NodeTransformer):
    """Rewrites `A | B` as a Union.

    Python 3.9 cannot evaluate `int | None`, and no version can evaluate `"A" | None`.
    """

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
        names = _conditional_names(self._namespace.get("__file__") or "")
        if names is None:
            return "TYPE_CHECKING" in self._namespace
        return name in names or "*" in names


@lru_cache(256)
def _conditional_names(path: str) -> set[str] | None:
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
    # A string may evaluate to another, as a quoted name does under postponed annotations.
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
        except RecursionError:
            # As UnsupportedType, it would have every union around it try its next member.
            raise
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


def bindings_of(generic: Any, args: typing.Sequence[Any]) -> Bindings:
    """Pair the type variables of a class or alias with its arguments."""
    given = [_substitute(arg, {}) for arg in args]
    return dict(zip(getattr(generic, "__parameters__", ()), given))


def bindings_for_field(kind: Any, bindings: Bindings, name: str) -> Bindings:
    """Return the bindings of the class that declares a field: `kind`, or one of its bases."""
    # A TypedDict holds a copy of each annotation of its bases.
    if name in own_annotations(kind) and not issubclass(kind, dict):
        return bindings
    for base in vars(kind).get("__orig_bases__", kind.__bases__):
        origin = typing.get_origin(base) or base
        if any(name in own_annotations(c) for c in getattr(origin, "__mro__", ())):
            args = [_substitute(arg, bindings) for arg in typing.get_args(base)]
            return bindings_for_field(origin, bindings_of(origin, args), name)
    return bindings


def with_bindings(namespace: Namespace, bindings: Bindings) -> Namespace:
    """Return a namespace in which `apply_bindings` will apply `bindings`."""
    return (
        {**namespace, _BINDINGS_KEY: bindings}
        if bindings or _BINDINGS_KEY in namespace
        else namespace
    )


def apply_bindings(hint: Any, namespace: Namespace) -> Any:
    """Return `hint` with what its type variables stand for in `namespace`."""
    return _substitute(hint, namespace[_BINDINGS_KEY]) if _BINDINGS_KEY in namespace else hint


def _substitute(hint: Any, bindings: Bindings) -> Any:
    if isinstance(hint, typing.TypeVar):
        return bindings.get(hint, Any)
    variables = getattr(hint, "__parameters__", ()) if typing.get_origin(hint) else ()
    if variables and all(isinstance(each, typing.TypeVar) for each in variables):
        return hint[tuple(bindings.get(each, Any) for each in variables)]
    return hint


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
        parameters = [
            each if _is_evaluated(each.annotation) else texts.parameters[name]
            for name, each in values.parameters.items()
        ]
        signature = values if _is_evaluated(values.return_annotation) else texts
        return signature.replace(parameters=parameters)

    def own_annotations(owner: Any) -> dict[str, Any]:
        """Return the annotations of a function, or of a class without those that it inherits."""
        with contextlib.suppress(Exception):
            return get_annotations(owner)
        texts = get_annotations(owner, format=Format.STRING)
        found = {
            name: value if _is_evaluated(value) else texts[name]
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

    def _is_evaluated(annotation: Any) -> bool:
        return "ForwardRef(" not in repr(annotation)

else:
    read_signature = inspect.signature

    def own_annotations(owner: Any) -> dict[str, Any]:
        """Return the annotations of a function, or of a class without those that it inherits."""
        is_class = isinstance(owner, type)
        found = vars(owner).get("__annotations__") if is_class else owner.__annotations__
        return found if isinstance(found, dict) else {}
