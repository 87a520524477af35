"""The schemas of Pydantic's models, dataclasses and types, and the making of one from an argument.

Pydantic writes the schema and validates the value, so a model accepts what it does in Pydantic.
We inline the schema's `$defs` and simplify it, since many hosts choke on those.
"""

from __future__ import annotations

import contextlib
import copy
import enum
import importlib
import inspect
import sys
import typing
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial
from types import GenericAlias
from typing import Any, Literal

import orjson

from mcpgreen.protocol.codec import Json, encode
from mcpgreen.schema.arguments import bulk
from mcpgreen.schema.arguments.class_fields import fields_of
from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.arguments.constraints import validate_with_pydantic
from mcpgreen.schema.arguments.defaults import (
    NO_DEFAULT,
    holds_secret,
    is_safe_to_show,
    read_specifier,
)
from mcpgreen.schema.arguments.type_schema import (
    Convert,
    TypeSchema,
    or_null,
    with_null_in_type,
    without_null,
)
from mcpgreen.schema.arguments.unions import limit_pydantic_work
from mcpgreen.schema.encoders import Encoders, may_be_encoded
from mcpgreen.schema.hints import UnsupportedType, resolve
from mcpgreen.schema.models import is_database_model, is_pydantic, pydantic_fields
from mcpgreen.schema.results.pydantic_classes import private_fields
from mcpgreen.schema.validation.validator import InvalidValue, Validator, subschemas

# A schema describes a result, or is listed for an argument, or is enforced on one.
Purpose = Literal["result", "listed", "enforced"]

_BEFORE_VALIDATORS = ("function-before", "function-wrap", "function-plain")
# The settings, of a model or of one field, with which it accepts more than its schema shows.
_LENIENT_SETTINGS = (
    "custom_init",
    "populate_by_name",
    "validate_by_name",
    "coerce_numbers_to_str",
    "strip_whitespace",
    "str_strip_whitespace",
)
_PLAIN_CORE_TYPES = {"str", "int", "float", "bool", "none", "nullable", "list", "default"}
_PLAIN_CORE_TYPES |= {"model", "model-fields", "model-field", "definitions", "definition-ref"}


def result_schema(kind: Any, root: Json, encoders: Encoders) -> TypeSchema:
    """Build the schema of a model in a result, or raise UnsupportedType.

    Its recursive parts are added to the `$defs` of `root`.
    """
    if not (private_fields(kind) or _dumps_differently(kind, encoders, [])):
        return TypeSchema(_schema_of(kind, "result", root["$defs"], {}))
    if getattr(kind, "__pydantic_root_model__", False):
        raise UnsupportedType(f"{kind.__qualname__} may come out as anything")
    properties: Json = {field.key: {} for field in pydantic_fields(kind).values()}
    return TypeSchema({"type": "object", "properties": properties})


def argument_schema(kind: Any, root: Json, enforced: bool, written: dict[Any, Json]) -> TypeSchema:
    """Build the schema of a model or a Pydantic dataclass, or raise UnsupportedType.

    Its recursive parts are added to the `$defs` of `root`. With `enforced`, the schema also admits
    what the model accepts and clients are not shown. `written` keeps Pydantic's own schemas.
    """
    is_lenient = enforced and any(map(_accepts_more, _core_schemas(kind.__pydantic_core_schema__)))
    if is_lenient:
        root = {"$defs": {}}
    schema = _schema_of(kind, "enforced" if enforced else "listed", root["$defs"], written)
    _refuse_foreign_specifiers(kind)
    validate = (
        getattr(kind, "model_validate_json", None) or kind.__pydantic_validator__.validate_json
    )
    convert = limit_pydantic_work(partial(validate_with_pydantic, validate), schema, root)
    if not is_lenient:
        quick = _QuickConverter(kind, TypeSchema(schema, convert))
        return TypeSchema(schema, quick.convert, quick.convert_many)
    return _unchecked(convert, schema, root)


def custom_type_schema(kind: Any, args: list[Any], root: Json, enforced: bool) -> TypeSchema:
    """Do as `argument_schema`, for a class that has `__get_pydantic_core_schema__`.

    `args` are its type arguments, as in `Secret[int]`.
    """
    name = kind.__qualname__
    if is_database_model(kind):
        raise UnsupportedType(f"{name} is a database model")
    try:
        pydantic = importlib.import_module("pydantic")
        adapter = pydantic.TypeAdapter(kind[tuple(args)] if args else kind)
        written = adapter.json_schema()
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise UnsupportedType(f"{name} has no JSON form ({reason})") from None
    if issubclass(kind, pydantic.ImportString):
        raise UnsupportedType(f"{name} would let a caller import any module")
    if not written:
        # A class such as a connection often says this, only so that a model may hold one.
        raise UnsupportedType(f"{name} has no JSON form")
    if hasattr(kind, "get_secret_value"):
        written["writeOnly"] = True
    is_lenient = enforced and any(map(_accepts_more, _core_schemas(adapter.core_schema)))
    if is_lenient:
        root = {"$defs": {}}
    schema = _schema_of(kind, "enforced" if enforced else "listed", root["$defs"], {kind: written})
    convert = partial(validate_with_pydantic, adapter.validate_json)
    limited = limit_pydantic_work(convert, schema, root)
    if is_lenient:
        return _unchecked(limited, schema, root)
    # Only Pydantic's own types are known to run none of the program's code.
    if args or not kind.__module__.startswith("pydantic."):
        return TypeSchema(schema, limited)
    list_adapter = cache(partial(_list_adapter, kind))

    def convert_all(values: list[Any]) -> Any:
        return list_adapter().validate_json(encode(values))

    return TypeSchema(schema, convert, partial(bulk.all_or_each, convert_all, convert))


def _unchecked(convert: Convert, schema: Json, root: Json) -> TypeSchema:
    """Build a type whose validators may accept more than `schema`, and so are given any value."""
    anything = {"type": ["string", "number", "boolean", "array", "object"]}
    return TypeSchema(anything, partial(_convert_unchecked, convert, Validator(schema, root=root)))


def _list_adapter(kind: Any) -> Any:
    return sys.modules["pydantic"].TypeAdapter(GenericAlias(list, (kind,)))


class _QuickConverter:
    """Makes models sooner than `plain`, which gives Pydantic each value as JSON text.

    That is only for a model that runs none of the program's code, so that after a failure `plain`
    can start again, and give the error.
    """

    def __init__(self, kind: Any, plain: TypeSchema) -> None:
        self._kind = kind
        self._plain = plain

    def convert(self, value: Any) -> Any:
        if self._needs_no_text:
            with contextlib.suppress(ValueError, TypeError):
                _raise_unless_encodable(value)
                return self._kind.__pydantic_validator__.validate_python(value)
        assert self._plain.convert is not None
        return self._plain.convert(value)

    def convert_many(self, values: list[Any]) -> Iterable[Any]:
        with contextlib.suppress(ValueError, TypeError):
            if self._needs_no_text:
                _raise_unless_encodable(values)
                return list(self._list_adapter.validate_python(values))
            if self._takes_a_list:
                return list(self._list_adapter.validate_json(encode(values)))
        return bulk.convert_each(self._plain, values)

    @cached_property
    def _is_pure(self) -> bool:
        usual = sys.modules["pydantic"].BaseModel.model_validate_json.__func__
        own = getattr(getattr(self._kind, "model_validate_json", None), "__func__", None)
        parts = _core_schemas(self._kind.__pydantic_core_schema__)
        return own is usual and not any(map(_runs_users_code, parts))

    @cached_property
    def _needs_no_text(self) -> bool:
        parts = _core_schemas(self._kind.__pydantic_core_schema__)
        return self._is_pure and all(map(_reads_python_as_json, parts))

    @cached_property
    def _takes_a_list(self) -> bool:
        # The work on each value of a recursive model must be limited.
        return self._is_pure and not any("$ref" in part for part in subschemas(self._plain.schema))

    @cached_property
    def _list_adapter(self) -> Any:
        return _list_adapter(self._kind)


def _raise_unless_encodable(value: Any) -> None:
    """Raise TypeError if `value` is too deep for orjson, or `encode` would have to rewrite it."""
    # Never wrap the value in lists to lower the limit: on very deep nesting, `dumps` can overrun
    # its buffer.
    orjson.dumps(value)


def _reads_python_as_json(core_schema: Json) -> bool:
    """Whether this one core schema makes the same of a JSON text and of its parsed value."""
    if core_schema["type"] == "literal":
        return all(type(option) is str for option in core_schema["expected"])
    is_strict = core_schema.get("strict") or core_schema.get("config", {}).get("strict")
    return core_schema["type"] in _PLAIN_CORE_TYPES and not is_strict


def _runs_users_code(core_schema: Json) -> bool:
    """Whether validating by this one core schema may call a function of the program's."""
    return bool(
        core_schema["type"].startswith(("function", "call"))
        or core_schema.get("post_init")
        or core_schema.get("default_factory") not in (None, list, dict, set)
        or callable(core_schema.get("discriminator"))
        or _accepts_more(core_schema)
    )


def _convert_unchecked(convert: Convert, listed: Validator, value: Any) -> Any:
    """Give a model's validators the value as it came. If they refuse it, coerce it and retry."""
    try:
        return convert(value)
    # A validator raises the last three when it is given a type that its author did not expect.
    except (InvalidValue, TypeError, AttributeError, LookupError) as error:
        coerced = coerce(value, listed.schema, listed.root)
        if coerced is not value and listed.is_valid(coerced):
            return convert(coerced)
        if isinstance(error, InvalidValue) or listed.is_valid(value):
            raise
        raise InvalidValue(listed.problems(value, "field").rstrip(".")) from None


def _refuse_foreign_specifiers(kind: Any) -> None:
    """Raise TypeError if a field's default is a specifier that Pydantic takes for a value."""
    for part in _core_schemas(kind.__pydantic_core_schema__):
        if part["type"] == "default" and read_specifier(part.get("default")):
            name = type(part["default"]).__name__
            raise TypeError(
                f"In {kind.__name__}, Pydantic would take {name}(...) for a field's value. "
                "Use pydantic.Field, or move it into Annotated[...]."
            )


def _core_schemas(node: Any) -> Iterator[Json]:
    """Yield one of Pydantic's core schemas, and each that is inside it."""
    if isinstance(node, dict):
        is_schema = isinstance(node.get("type"), str)
        if is_schema:
            yield node
        for key, child in node.items():
            if not (is_schema and key in ("default", "metadata", "serialization")):
                yield from _core_schemas(child)
    elif isinstance(node, (list, tuple)):
        for child in node:
            yield from _core_schemas(child)


def _accepts_more(core_schema: Json) -> bool:
    """Whether this one core schema may accept a value that its JSON Schema does not."""
    if core_schema["type"] in _BEFORE_VALIDATORS:
        function = core_schema["function"]["function"]
        module = getattr(getattr(function, "func", function), "__module__", None) or ""
        # Pydantic builds some of its own types, such as URLs, from these. But a module that ends
        # in `_v1` wraps a user's function, for the deprecated `@validator`.
        return not module.startswith("pydantic.") or module.endswith("_v1")
    if core_schema["type"] == "enum":
        own = inspect.getattr_static(core_schema["cls"], "_missing_")
        return own is not vars(enum.Enum)["_missing_"]
    settings = {**core_schema.get("config", {}), **core_schema}
    has_aliases = isinstance(core_schema.get("validation_alias"), list)
    return has_aliases or any(settings.get(name) for name in _LENIENT_SETTINGS)


def _dumps_differently(hint: Any, encoders: Encoders, seen: list[type]) -> bool:
    """Whether Pydantic's schema of a result would be wrong for what we send.

    That is so if the type holds, at any depth, a database model or a type with an encoder.
    """
    origin = typing.get_origin(hint) or hint
    if may_be_encoded(hint, encoders):
        return True
    inner = list(typing.get_args(hint))
    if isinstance(origin, type) and origin not in seen:
        seen.append(origin)
        if is_database_model(origin):
            return True
        if is_pydantic(origin):
            inner += [field.annotation for field in pydantic_fields(origin).values()]
        else:
            for field in fields_of(origin, for_results=True) or ():
                with contextlib.suppress(UnsupportedType):
                    inner.append(resolve(field.annotation, field.namespace))
    return any(_dumps_differently(each, encoders, seen) for each in inner)


def _written_by_pydantic(kind: Any, purpose: Purpose) -> Json:
    mode = "serialization" if purpose == "result" else "validation"
    try:
        if is_pydantic(kind):
            return dict(kind.model_json_schema(mode=mode))
        return dict(sys.modules["pydantic"].TypeAdapter(kind).json_schema(mode=mode))
    except Exception as error:
        raise UnsupportedType(f"{kind.__name__} has no JSON Schema ({error})") from None


def _schema_of(kind: Any, purpose: Purpose, defs: Json, written: dict[Any, Json]) -> Json:
    """Return a model's schema, inlined and simplified. Its recursive parts are added to `defs`."""
    if kind not in written:
        written[kind] = _written_by_pydantic(kind, purpose)
    schema = copy.deepcopy(written[kind])
    own_defs = schema.pop("$defs", {})
    earlier_names = set(defs)

    def inline(node: Any, enclosing: tuple[str, ...]) -> Any:
        """Copy `node`, which is inside the definitions named in `enclosing`."""
        if isinstance(node, list):
            return [inline(item, enclosing) for item in node]
        if not isinstance(node, dict):
            return node
        if not isinstance(node.get("$ref"), str):
            return {key: inline(item, enclosing) for key, item in node.items()}
        name = node["$ref"].rpartition("/")[2]
        if name in enclosing or (enclosing and name in defs.keys() - earlier_names):
            if name not in defs:
                # The name is taken first, since the definition refers to itself.
                defs[name] = {}
                defs[name] = inline(own_defs[name], (name,))
            return node
        siblings = {key: item for key, item in node.items() if key != "$ref"}
        return {**inline(own_defs[name], (*enclosing, name)), **siblings}

    inlined: Json = inline(schema, ())
    added = [defs[name] for name in defs.keys() - earlier_names]
    # Innermost first, since taking null out of a union copies the member that is left.
    for node in reversed(list(subschemas([inlined, added]))):
        _simplify(node, purpose)
    return inlined


def _simplify(node: Json, purpose: Purpose) -> None:
    """Rewrite one of Pydantic's subschemas in place, as `SchemaBuilder` would have written it."""
    node.pop("discriminator", None)
    if purpose == "result":
        node.pop("format", None)
    if node.get("type") == "array":
        node.setdefault("items", {})
    if node.get("type") != "object":
        return
    properties = node.setdefault("properties", {})
    for name, field in properties.items():
        if not isinstance(field, dict):
            continue
        default = field.get("default", NO_DEFAULT)
        if purpose == "result":
            field = or_null(field) if default is None else field
        elif purpose == "listed" and (default is None or "x-mcp-header" in field):
            field = without_null(field)
        else:
            # Null is enforced even where None is the default: a model knows which fields were set.
            field = with_null_in_type(field, scalars_only=purpose == "listed")
        if holds_secret(field) or not is_safe_to_show(name, default):
            field.pop("default", None)
        properties[name] = field
