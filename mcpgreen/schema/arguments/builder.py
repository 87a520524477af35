"""Turns annotations into JSON Schemas, and into the functions that convert valid JSON.

`SchemaBuilder.for_type` has a case for each kind of annotation. Scalars are in `scalars.py`,
Pydantic's models in `pydantic_models.py`, and the fields of other classes in `class_fields.py`.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
import types
import typing
from collections import abc
from functools import partial
from typing import Any, Callable, NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.schema import hints
from mcpgreen.schema.arguments import bulk, constraints
from mcpgreen.schema.arguments.class_fields import FieldDef, fields_of, is_typed_dict
from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.arguments.defaults import NO_DEFAULT, holds_secret, is_safe_to_show
from mcpgreen.schema.arguments.scalars import scalar_schema
from mcpgreen.schema.arguments.type_schema import (
    NULL,
    Convert,
    TypeSchema,
    or_null,
    with_null_in_type,
    without_null,
)
from mcpgreen.schema.arguments.unions import UnionConverter, limit_pydantic_work
from mcpgreen.schema.encoders import Encoders, may_be_encoded
from mcpgreen.schema.field import is_field_info, keywords_from
from mcpgreen.schema.hints import Namespace, UnsupportedType, resolve
from mcpgreen.schema.models import is_database_model, is_pydantic, is_pydantic_1
from mcpgreen.schema.results.jsonable import Unencodable, to_jsonable
from mcpgreen.schema.results.pydantic_classes import has_own_dump
from mcpgreen.schema.validation.by_columns import types_in
from mcpgreen.schema.validation.simple_rules import PYTHON_TYPES
from mcpgreen.schema.validation.validator import InvalidValue, Validator

_ANY_JSON = ["string", "number", "boolean", "array", "object", "null"]
_MAX_NESTED_TYPES = 40
_UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))
_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")
# For each annotation, what makes the container from a list or a dict.
_CONTAINERS: dict[Any, Convert] = {
    **dict.fromkeys([list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable], list),
    **dict.fromkeys([set, abc.Set, abc.MutableSet], set),
    **dict.fromkeys([abc.Iterator, abc.Generator], iter),
    **{kind: kind for kind in (tuple, frozenset, collections.deque)},
}
_MAPPINGS: dict[Any, Convert] = {
    **dict.fromkeys([dict, abc.Mapping, abc.MutableMapping], dict),
    collections.defaultdict: partial(collections.defaultdict, None),
    collections.OrderedDict: collections.OrderedDict,
    collections.Counter: collections.Counter,
}


class BuilderOptions(NamedTuple):
    """What a schema is for. The defaults give the one that is listed for a function's arguments."""

    # It describes a result, and not arguments.
    for_results: bool = False
    # A type that one of these may convert gets the empty schema: an encoder can return anything.
    encoders: Encoders = ()
    # It describes a form, whose fields cannot be null and whose defaults are all shown.
    for_form: bool = False
    # It is the schema that is enforced, which admits what `SchemaBuilder.accepts_more` found.
    enforced: bool = False
    # Pydantic's `validate_call` already checks the function, and no validator may run twice.
    pydantic_validates: bool = False
    # A type that is imported under TYPE_CHECKING is read as Any, and not refused.
    missing_as_any: bool = False
    # A union may lose its members that have no JSON form, so that `Locale | str` is `str`.
    narrows_unions: bool = False
    # Where the builders of one signature share Pydantic's schemas, which are slow to write.
    pydantic_schemas: dict[Any, Json] | None = None


class SchemaBuilder:
    """Builds the parts of one schema, and gathers the `$defs` of its recursive types."""

    def __init__(self, options: BuilderOptions) -> None:
        self._options = options
        # Set on meeting what may accept more than the schema shows, such as a Pydantic validator.
        self.accepts_more = False
        self._root: Json = {"$defs": {}}
        # These three are keyed by a class or an alias, with its type arguments.
        self._def_names: dict[tuple[Any, str], str] = {}
        self._finished: dict[tuple[Any, str], TypeSchema] = {}
        self._in_progress: set[tuple[Any, str]] = set()

    def with_defs(self, schema: Json) -> Json:
        """Return `schema` with the definitions that its recursive types refer to."""
        return {**schema, **self._root} if self._root["$defs"] else schema

    def for_type(self, annotation: Any, namespace: Namespace) -> TypeSchema:
        """Build the schema of an annotation, or raise UnsupportedType.

        `namespace` has the names that the annotation can see, if it is a string.
        """
        options = self._options
        hint = resolve(annotation, namespace, options.missing_as_any)
        hint = hints.apply_bindings(hint, namespace)
        origin = typing.get_origin(hint) or hint
        args = typing.get_args(hint)
        if hint is None or hint is type(None):
            return TypeSchema(dict(NULL))
        if hint is Any or hint is object or isinstance(hint, typing.TypeVar):
            return TypeSchema({})
        if options.encoders and may_be_encoded(hint, options.encoders):
            return TypeSchema({})
        if origin is typing.Annotated:
            return self._annotated(self.for_type(args[0], namespace), args[0], args[1:])
        if origin in _UNIONS:
            return self._union(args, namespace)
        # These go by name, since typing_extensions has its own copy of each.
        if getattr(origin, "_name", None) == "Literal":
            return _choice(args)
        if getattr(origin, "_name", None) in _QUALIFIERS and args:
            return self.for_type(args[0], namespace)
        if type(origin).__name__ == "TypeAliasType":
            if (origin.__module__, origin.__name__) == ("pydantic.types", "JsonValue"):
                return TypeSchema({})
            # A recursive alias names itself, whatever name it was imported under.
            visible = {**namespace, origin.__name__: origin}
            inner = hints.with_bindings(visible, hints.bindings_of(origin, args))
            return self._named_type(origin, args, lambda: self.for_type(origin.__value__, inner))
        if isinstance(hint, dataclasses.InitVar):
            return self.for_type(hint.type, namespace)
        if hasattr(hint, "__supertype__"):  # A NewType.
            return self.for_type(hint.__supertype__, namespace)
        if not isinstance(origin, type):
            raise UnsupportedType(f"{hint!r} has no JSON form")
        if origin is abc.Hashable and options.narrows_unions:
            return TypeSchema({"anyOf": [{"type": t} for t in ("string", "number", "boolean")]})
        if origin is tuple and args and args[-1] is not ...:
            return _fixed_tuple([self.for_type(item, namespace) for item in args if item != ()])
        if origin in _CONTAINERS:
            return _array(self.for_type(args[0] if args else Any, namespace), _CONTAINERS[origin])
        if origin in _MAPPINGS:
            key = self.for_type(args[0] if args else Any, namespace)
            item = self.for_type(args[1] if len(args) > 1 else Any, namespace)
            return _mapping(key, item, _MAPPINGS[origin])
        return self._class(origin, [resolve(arg, namespace, missing_as_any=True) for arg in args])

    def for_fields(self, fields: list[FieldDef], others: TypeSchema | None = None) -> TypeSchema:
        """Build the schema of an object, whose conversion returns a dict by the fields' names.

        `others` is the type of any further members, as `**kwargs` takes. Raises UnsupportedType.
        """
        return self._object(fields, others)[0]

    def _object(
        self, fields: list[FieldDef], others: TypeSchema | None = None
    ) -> tuple[TypeSchema, bulk.Fields | None]:
        """Do as `for_fields`. Also return the fields' types, if converting each is all it does."""
        options = self._options
        field_types: dict[str, TypeSchema] = {}
        properties: Json = {}
        required: list[str] = []
        converters: list[tuple[str, Convert]] = []
        # An `Optional` field with no default is not required, and is None if it is left out.
        nones: Json = {}
        names_by_alias: dict[str, str] = {}
        default_makers: dict[str, Convert] = {}
        for declared in fields:
            try:
                field = declared if options.for_results else declared.with_specifiers()
                built = self.for_type(field.annotation, field.namespace)
            except UnsupportedType as error:
                raise UnsupportedType(f"{declared.name}: {error}") from None
            key = field.alias or field.name
            schema, convert_field, _ = field_types[key] = built
            default = {} if holds_secret(schema) else self._default_of(field)
            properties[key] = {**self._with_null_shown(schema, field), **default}
            if convert_field is not None:
                converters.append((key, convert_field))
            if not field.is_optional:
                if not options.for_results and NULL in schema.get("anyOf", ()):
                    nones[key] = None
                else:
                    required.append(key)
            # `validate_call` applies the aliases and the defaults of Pydantic's own Fields.
            if key != field.name and not options.pydantic_validates:
                names_by_alias[key] = field.name
            is_pydantics = is_field_info(declared.default) or declared.default is NO_DEFAULT
            if field.make_default and not (options.pydantic_validates and is_pydantics):
                default_makers[field.name] = field.make_default
        schema = {"type": "object", "properties": properties}
        if required:
            schema["required"] = required
        if not options.for_results:
            schema["additionalProperties"] = False if others is None else others.schema or True
        convert_other = others.convert if others else None
        plain = None
        if not (convert_other or names_by_alias or default_makers):
            plain = bulk.Fields(field_types, nones)
            if not (converters or nones):
                return TypeSchema(schema), plain

        def convert(value: Json) -> Json:
            converted: Json = {**nones, **value}
            steps = converters
            if convert_other is not None:
                steps = steps + [(name, convert_other) for name in value if name not in properties]
            try:
                for name, step in steps:
                    if name in value:
                        converted[name] = step(value[name])
            except InvalidValue as error:
                raise error.under(name) from None
            if names_by_alias:
                # Through **kwargs, a value could otherwise pass by its name and go unchecked.
                for name in names_by_alias.values():
                    if name in value and name not in properties:
                        raise InvalidValue("send it under the name that the schema lists", [name])
                converted = {names_by_alias.get(key, key): item for key, item in converted.items()}
            for name, make_default in default_makers.items():
                if name not in converted:
                    converted[name] = make_default(converted)
            return converted

        return TypeSchema(schema, convert, partial(bulk.dicts, plain) if plain else None), plain

    def _with_null_shown(self, schema: Json, field: FieldDef) -> Json:
        """Show null in a field's schema only where it differs from leaving the field out."""
        if self._options.for_results:
            return or_null(schema) if field.default is None else schema
        if NULL not in schema.get("anyOf", ()):
            return schema
        if self._options.for_form or not field.is_optional or field.default is None:
            return without_null(schema)
        if "x-mcp-header" in schema and not self._options.enforced:
            # The specification allows a header only on a field of one plain type.
            self.accepts_more = True
            return without_null(schema)
        return with_null_in_type(schema)

    def _default_of(self, field: FieldDef) -> Json:
        """Return the `default` keyword of a field, or nothing if it has none that can be shown."""
        if field.default is NO_DEFAULT or isinstance(field.default, (abc.Iterator, abc.Mapping)):
            return {}
        try:
            default = to_jsonable(field.default)
        except Unencodable:
            return {}
        if default is None or not (self._options.for_form or is_safe_to_show(field.name, default)):
            return {}
        return {"default": default}

    def _annotated(self, inner: TypeSchema, hint: Any, metadata: tuple[Any, ...]) -> TypeSchema:
        """Build `Annotated[hint, *metadata]`, where `inner` was built from `hint`."""
        if self._options.encoders and not inner.schema:
            return TypeSchema({})
        schema = {**inner.schema, **keywords_from(metadata, inner.schema)}
        if self._options.for_results:
            return TypeSchema(schema, inner.convert)
        ours = [each for each in metadata if not constraints.is_for_pydantic(each)]
        if self._options.pydantic_validates:
            return _with_checks(inner._replace(schema=schema), ours)
        branches = inner.schema.get("anyOf", [inner.schema])
        type_names = {str(branch.get("type")) for branch in branches if branch != NULL}
        if not constraints.needs_pydantic(metadata, type_names in ({"integer"}, {"number"})):
            return _with_checks(inner._replace(schema=schema), metadata)
        if constraints.has_before_validator(metadata):
            self.accepts_more = True
            if self._options.enforced:
                anything: Json = {"type": _ANY_JSON}
                schema = {"anyOf": [anything, NULL]} if NULL in branches else anything
                schema = {**schema, **keywords_from(ours, inner.schema)}
        convert = constraints.pydantic_converter(hint, metadata, inner.convert)
        convert = limit_pydantic_work(convert, inner.schema, self._root)
        return TypeSchema(schema, constraints.with_checks(convert, ours))

    def _class(self, kind: Any, args: list[Any]) -> TypeSchema:
        for_results = self._options.for_results
        if not for_results and is_pydantic_1(kind):
            # Not UnsupportedType, for which an optional parameter would only be hidden.
            noun = "model" if is_pydantic(kind) else "type, whose checks would not run"
            raise TypeError(f"{kind.__name__} is a Pydantic 1 {noun}. Use Pydantic 2's.")
        if issubclass(kind, enum.Flag):
            return TypeSchema({"type": "integer"}, partial(_construct, kind))
        if issubclass(kind, enum.Enum):
            return _choice(list(kind))
        scalar = scalar_schema(kind, for_results)
        is_model = has_own_dump(kind) or (
            not for_results and "__pydantic_validator__" in vars(kind)
        )
        if hasattr(kind, "__get_pydantic_core_schema__") and not (for_results or is_model):
            try:
                return self._custom_type(kind, args)
            except UnsupportedType:
                if scalar is None and fields_of(kind, for_results) is None:
                    raise
        if scalar is not None:
            return scalar
        if for_results and is_database_model(kind):
            raise UnsupportedType(f"{kind.__qualname__} is a database model")
        if is_model:
            from mcpgreen.schema.arguments import pydantic_models

            if for_results:
                return pydantic_models.result_schema(kind, self._root, self._options.encoders)
            self.accepts_more = True
            written = self._options.pydantic_schemas
            return pydantic_models.argument_schema(
                kind, self._root, self._options.enforced, {} if written is None else written
            )
        return self._named_type(kind, args, lambda: self._class_with_fields(kind, args))

    def _custom_type(self, kind: Any, args: list[Any]) -> TypeSchema:
        """Build a class that tells Pydantic how to make it, such as `HttpUrl`."""
        from mcpgreen.schema.arguments import pydantic_models

        built = pydantic_models.custom_type_schema(kind, args, self._root, self._options.enforced)
        self.accepts_more = True
        return TypeSchema(built.schema) if self._options.pydantic_validates else built

    def _class_with_fields(self, kind: type, args: list[Any]) -> TypeSchema:
        """Build a dataclass, an attrs class, a named tuple or a TypedDict."""
        fields = fields_of(kind, self._options.for_results)
        if fields is None:
            raise UnsupportedType(f"{kind.__qualname__} has no JSON form")
        bindings = hints.bindings_of(kind, args)
        for index, field in enumerate(fields):
            own = hints.bindings_for_field(kind, bindings, field.name)
            fields[index] = field._replace(namespace=hints.with_bindings(field.namespace, own))
        built, plain = self._object(fields)
        if is_typed_dict(kind):
            return built
        schema, convert_fields, _ = built

        def convert(value: Json) -> Any:
            arguments = convert_fields(value) if convert_fields else value
            try:
                return kind(**arguments)
            except (ValueError, TypeError):
                raise bulk.refusal_by(kind) from None

        if plain is None:
            return TypeSchema(schema, convert)
        return TypeSchema(schema, convert, partial(bulk.instances, kind, plain, convert))

    def _named_type(
        self, origin: Any, args: abc.Sequence[Any], build: Callable[[], TypeSchema]
    ) -> TypeSchema:
        """Return `build()` for a class or an alias, or a `$ref` where it occurs inside itself."""
        # As text, since the metadata of an Annotated need not be hashable.
        key = (origin, repr(list(args)))
        defs = self._root["$defs"]
        if len(self._in_progress) > _MAX_NESTED_TYPES:
            raise UnsupportedType(f"{origin.__name__} nests without end")
        # Inlining types that refer to each other, each in all the rest, would take factorial space.
        is_defined = self._def_names.get(key) in defs
        if key in self._in_progress or (self._in_progress and is_defined):
            name = origin.__name__
            if name in defs or name in self._def_names.values():
                name += str(len(self._def_names))

            def convert(value: Any) -> Any:
                # Not `_apply`, whose frame would lower the depth that a value may have.
                finished = self._finished[key].convert
                return finished(value) if finished else value

            return TypeSchema(
                {"$ref": f"#/$defs/{self._def_names.setdefault(key, name)}"},
                convert,
                lambda values: bulk.convert_each(self._finished[key], values),
            )
        self._in_progress.add(key)
        try:
            self._finished[key] = build()
        finally:
            self._in_progress.discard(key)
        if key in self._def_names:
            defs[self._def_names[key]] = self._finished[key].schema
        return self._finished[key]

    def _union(self, args: tuple[Any, ...], namespace: Namespace) -> TypeSchema:
        members = self._union_members(args, namespace)
        branches: list[Json] = []
        for schema, *_ in members:
            for branch in schema["anyOf"] if schema.keys() == {"anyOf"} else [schema]:
                if branch not in branches:
                    branches.append(branch)
        if {} in branches:
            branches = [{}]
        schema = branches[0] if len(branches) == 1 else {"anyOf": branches}
        if not any(member.convert for member in members):
            return TypeSchema(schema)
        not_null = [member for member in members if member.schema != NULL]
        if len(not_null) == 1:
            return TypeSchema(
                schema,
                lambda value: None if value is None else _apply(not_null[0].convert, value),
                partial(bulk.nullable, not_null[0]),
            )
        listed = partial(self._listed_members, args, namespace) if self._options.enforced else None
        converter = UnionConverter(members, self._root, listed)
        return TypeSchema(schema, converter.convert, converter.convert_many)

    def _union_members(self, args: tuple[Any, ...], namespace: Namespace) -> list[TypeSchema]:
        """Build a union's members: all, or with `narrows_unions` those that a client can send."""
        members = []
        errors = []
        for index, arg in enumerate(args):
            try:
                member = self.for_type(arg, namespace)
            except UnsupportedType as error:
                errors.append(error)
            else:
                # After `int`, a `float` is given only floats, which need no conversion.
                is_exact = arg is float and int in args[:index]
                members.append(TypeSchema(member.schema) if is_exact else member)
        if errors and not (self._options.narrows_unions and any(m.schema != NULL for m in members)):
            raise errors[0]
        return members

    def _listed_members(self, args: tuple[Any, ...], namespace: Namespace) -> list[Validator]:
        """Return a validator for each member of a union, of the schema that clients are shown."""
        builder = SchemaBuilder(self._options._replace(enforced=False))
        members = builder._union_members(args, namespace)
        return [Validator(member.schema, root=builder._root) for member in members]


def _apply(convert: Convert | None, value: Any, step: str | int | None = None) -> Any:
    """Convert a value, if it needs that. `step` is its key or index, for the path of an error."""
    try:
        return value if convert is None else convert(value)
    except InvalidValue as error:
        raise (error if step is None else error.under(step)) from None


def _with_checks(kind: TypeSchema, metadata: abc.Sequence[Any]) -> TypeSchema:
    """Return a type whose conversion also holds the value to the metadata of an `Annotated`."""
    convert = constraints.with_checks(kind.convert, metadata)
    return kind if convert is kind.convert else TypeSchema(kind.schema, convert)


def _construct(kind: Any, value: Any) -> Any:
    try:
        return kind(value)
    except (ValueError, TypeError):
        raise bulk.refusal_by(kind) from None


def _choice(options: abc.Sequence[Any]) -> TypeSchema:
    """Build a Literal or an Enum, from its values or its members."""
    values = [to_jsonable(option) for option in options]
    schema: Json = {"enum": values}
    for name, kinds in PYTHON_TYPES.items():
        if values and name != "array" and all(type(value) in kinds for value in values):
            schema = {"type": name, **schema}
            break
    if schema.get("type") != "string" and all(isinstance(o, enum.Enum) for o in options):
        schema["description"] = ", ".join(f"{v}: {o.name}" for o, v in zip(options, values))
    if all(type(option) is str for option in options):
        return TypeSchema(schema)

    pairs = list(zip(options, values))
    # Of equal values, the first is chosen.
    is_simple = all(type(value) in (str, int) for value in values)
    by_value = {value: option for option, value in reversed(pairs)} if is_simple else {}

    def convert(given: Any) -> Any:
        if type(given) in (str, int) and given in by_value:
            return by_value[given]
        for option, value in pairs:
            # In Python True equals 1, and in JSON it does not.
            if value == given and (type(value) is bool) == (type(given) is bool):
                return option
        raise InvalidValue("expected one of the listed values")

    def look_up(column: list[Any]) -> abc.Iterable[Any]:
        is_exact = is_simple and types_in(column) <= {str, int}
        return map(by_value.__getitem__ if is_exact else convert, column)

    return TypeSchema(schema, convert, partial(bulk.all_or_each, look_up, convert))


def _array(item: TypeSchema, container: Convert) -> TypeSchema:
    schema = {"type": "array", "items": item.schema}
    if container is list and item.convert is None:
        return TypeSchema(schema)

    def convert(value: list[Any]) -> Any:
        items = bulk.gather(bulk.convert_each(item, value)) if value else []
        return items if container is list else _construct(container, items)

    return TypeSchema(schema, convert, partial(bulk.lists, item) if container is list else None)


def _fixed_tuple(items: list[TypeSchema]) -> TypeSchema:
    schemas = [item.schema for item in items]
    distinct = [schema for index, schema in enumerate(schemas) if schema not in schemas[:index]]
    schema: Json = {"type": "array", "items": distinct[0] if distinct else {}}
    if len(distinct) > 1:
        schema.update(prefixItems=schemas, items={"anyOf": distinct})
    return TypeSchema(
        {**schema, "minItems": len(items), "maxItems": len(items)},
        lambda value: tuple(_apply(items[n].convert, each, n) for n, each in enumerate(value)),
        partial(bulk.tuples, items) if items else None,
    )


def _mapping(key: TypeSchema, item: TypeSchema, container: Convert) -> TypeSchema:
    schema = {"type": "object", "properties": {}, "additionalProperties": item.schema or True}
    if key.schema.get("type") == "integer" and "enum" not in key.schema:
        schema["propertyNames"] = {"pattern": "^-?[0-9]+$"}
    elif key.schema.get("type") == "string" and "enum" in key.schema:
        schema["propertyNames"] = {"enum": key.schema["enum"]}
    has_text_keys = key.convert is None and key.schema in ({}, {"type": "string"})
    if has_text_keys and item.convert is None and container is dict:
        return TypeSchema(schema)
    key_validator = Validator(key.schema)

    def convert(value: Json) -> Any:
        names = list(value)
        keys: list[Any] | None = names
        if not has_text_keys:
            names = coerce(names, {"items": key.schema}, key.schema)
            keys = (
                None if key_validator.fast_check.doubts(names) else bulk.convert_at_once(key, names)
            )
        if keys is not None and (has_text_keys or len(set(keys)) == len(keys)):
            items = bulk.gather(bulk.convert_each(item, list(value.values())), value)
            return container(dict(zip(keys, items)))
        members = {}
        for name, (text, each) in zip(names, value.items()):
            if not key_validator.is_valid(name):
                raise InvalidValue("is not a key of the right type", [text])
            name = _apply(key.convert, name, text)
            if name in members:
                raise InvalidValue("is the same key as an earlier one", [text])
            members[name] = _apply(item.convert, each, text)
        return container(members)

    is_plain = has_text_keys and container is dict
    return TypeSchema(schema, convert, partial(bulk.mappings, item) if is_plain else None)
