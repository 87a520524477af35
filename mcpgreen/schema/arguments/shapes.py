"""From an annotation to its JSON Schema, and from valid JSON to an object of that type."""

from __future__ import annotations

import collections
import dataclasses
import enum
import types
import typing
from collections import abc
from functools import partial
from typing import Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.schema.arguments import markers, records
from mcpgreen.schema.arguments.bounds import with_bounds
from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.arguments.defaults import NO_DEFAULT, is_harmless
from mcpgreen.schema.arguments.generics import bindings_for_field, bindings_of, bound, with_bindings
from mcpgreen.schema.arguments.records import NULL, Slot
from mcpgreen.schema.arguments.scalars import Shape, scalar_shape
from mcpgreen.schema.arguments.unions import UnionBuilder, guarded_for_pydantic
from mcpgreen.schema.encoders import Encoders, may_be_encoded
from mcpgreen.schema.field import is_field_info, keywords_from
from mcpgreen.schema.hints import Namespace, UnsupportedType, resolve
from mcpgreen.schema.models import is_database_model, is_pydantic
from mcpgreen.schema.results.plain import Unencodable, to_plain
from mcpgreen.schema.validation.quick import PYTHON_TYPES
from mcpgreen.schema.validation.validator import InvalidValue, Validator

_ANY_JSON = ["string", "number", "boolean", "array", "object", "null"]
_MOST_OPEN_TYPES = 40
_UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))
_WRAPPERS = ("Required", "NotRequired", "ReadOnly", "Final")
_CONTAINERS: dict[Any, Callable[[Any], Any]] = {
    **dict.fromkeys([list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable], list),
    **dict.fromkeys([set, abc.Set, abc.MutableSet], set),
    **dict.fromkeys([abc.Iterator, abc.Generator], iter),
    **{kind: kind for kind in (tuple, frozenset, collections.deque)},
}
_MAPPINGS: dict[Any, Callable[[Any], Any]] = {
    **dict.fromkeys([dict, abc.Mapping, abc.MutableMapping], dict),
    collections.defaultdict: lambda items: collections.defaultdict(None, items),
    collections.OrderedDict: collections.OrderedDict,
    collections.Counter: collections.Counter,
}


class Shaper:
    """Makes the shapes of one schema: for arguments or, with `output`, for results.

    With `discreet`, a default that might be a secret is left out. A type that one of the
    `encoders` may convert gets the empty schema, since an encoder can return anything.
    """

    # Set on meeting what may take more than the schema shows, such as a Pydantic validator.
    takes_unlisted = False
    # Whether the schema is the one that is enforced, which lets that through.
    enforces = False
    # Off for a form, whose fields cannot be null.
    shows_null = True
    # Off for a function that Pydantic already checks, so that no validator runs twice.
    runs_validators = True
    # Whether a type imported under TYPE_CHECKING is read as Any, and not refused.
    missing_as_any = False
    # Whether to drop a union's members that have no JSON form, so that `Locale | str` is `str`.
    takes_parts = False

    def __init__(
        self, output: bool = False, discreet: bool = True, encoders: Encoders = ()
    ) -> None:
        self._encoders = encoders
        self._output = output
        self._discreet = discreet
        self._definitions: Json = {}
        self._root: Json = {"$defs": self._definitions}
        self._named: dict[Any, str] = {}
        self._finished: dict[Any, Shape] = {}
        self._open: set[Any] = set()

    def complete(self, schema: Json) -> Json:
        """Return `schema` with the definitions that its recursive types refer to."""
        return {**schema, "$defs": self._definitions} if self._definitions else schema

    def shape(self, annotation: Any, namespace: Namespace) -> Shape:
        """Return the shape of a type, or raise UnsupportedType."""
        hint = bound(resolve(annotation, namespace, self.missing_as_any), namespace)
        origin, args = typing.get_origin(hint) or hint, typing.get_args(hint)
        if hint is None or hint is type(None):
            return Shape(dict(NULL))
        if hint is Any or hint is object or isinstance(hint, typing.TypeVar):
            return Shape({})
        if self._encoders and may_be_encoded(hint, self._encoders):
            return Shape({})
        if origin is typing.Annotated:
            return self._annotated(self.shape(args[0], namespace), args[0], args[1:])
        if origin in _UNIONS:
            return self._union(args, namespace)
        if getattr(origin, "_name", None) == "Literal":
            return _choice(args)
        if getattr(origin, "_name", None) in _WRAPPERS and args:
            return self.shape(args[0], namespace)
        if isinstance(hint, dataclasses.InitVar):
            return self.shape(hint.type, namespace)
        if hasattr(hint, "__supertype__"):
            return self.shape(hint.__supertype__, namespace)
        if type(origin).__name__ == "TypeAliasType":
            inner = with_bindings(namespace, bindings_of(origin, args))
            return self._maybe_recursive(origin, args, lambda: self.shape(origin.__value__, inner))
        if not isinstance(origin, type):
            raise UnsupportedType(f"{hint!r} has no JSON form")
        if origin is abc.Hashable and self.takes_parts:
            return Shape({"anyOf": [{"type": name} for name in _ANY_JSON[:3]]})
        if origin is tuple and args and args[-1] is not ...:
            return _fixed_tuple([self.shape(item, namespace) for item in args if item != ()])
        if origin in _CONTAINERS:
            return _array(self.shape(args[0] if args else Any, namespace), _CONTAINERS[origin])
        if origin in _MAPPINGS:
            key, item = (self.shape(part, namespace) for part in (*args, Any, Any)[:2])
            return _mapping(key, item, _MAPPINGS[origin])
        return self._class(origin, [resolve(arg, namespace, True) for arg in args])

    def object(self, slots: list[Slot], others: Shape | None = None) -> Shape:
        """Return the shape of an object with these fields. Its `build` returns a dict.

        `others` is the shape of any further members, as `**kwargs` takes.
        """
        properties, required, builders, nullable = {}, [], {}, []
        names, makers = {}, {}
        for slot in slots:
            # Pydantic's `validate_call` makes the defaults of its own Fields.
            is_pydantics = is_field_info(slot.default) or slot.default is NO_DEFAULT
            try:
                if not self._output:
                    slot = records.with_markers(slot)
                key = slot.aliases[0] if slot.aliases else slot.name
                schema, builders[key] = self.shape(slot.annotation, slot.namespace)
            except UnsupportedType as error:
                raise UnsupportedType(f"{slot.name}: {error}") from None
            takes_null = not self._output and NULL in schema.get("anyOf", ())
            if takes_null:
                schema = self._optional(schema, slot)
            elif self._output and slot.default is None:
                schema = records.or_null(schema)
            if takes_null and not slot.optional:
                nullable.append(key)
            elif not slot.optional:
                required.append(key)
            if key != slot.name and self.runs_validators:
                names[key] = slot.name
            if slot.make_default is not None and (self.runs_validators or not is_pydantics):
                makers[slot.name] = slot.make_default
            properties[key] = {**schema, **_default_of(slot, self._discreet)}
        schema = {"type": "object", "properties": properties}
        if required:
            schema["required"] = required
        if not self._output:
            schema["additionalProperties"] = False if others is None else others.schema or True
        other_build = others.build if others else None
        if not (any(builders.values()) or other_build or nullable or names or makers):
            return Shape(schema)
        nulls = dict.fromkeys(nullable)
        known = [(key, step) for key, step in builders.items() if step is not None]

        def build(value: Json) -> Json:
            built: Json = {**nulls, **value}
            steps = known
            if other_build is not None:
                steps = [*known, *((name, other_build) for name in value if name not in builders)]
            try:
                for name, step in steps:
                    if name in value:
                        built[name] = step(value[name])
            except InvalidValue as error:
                raise error.under(name) from None
            if names:
                # Through **kwargs, a value could otherwise pass by its name and go unchecked.
                for name in names.values():
                    if name in value and name not in properties:
                        raise InvalidValue("send it under the name that the schema lists", [name])
                built = {names.get(key, key): item for key, item in built.items()}
            for name, make in makers.items():
                if name not in built:
                    built[name] = make(built)
            return built

        return Shape(schema, build)

    def _optional(self, schema: Json, slot: Slot) -> Json:
        """Show null in a field's schema only where it differs from leaving the field out."""
        if not self.shows_null or not slot.optional or slot.default is None:
            return records.without_null(schema)
        if "x-mcp-header" in schema and not self.enforces:
            # The specification allows a header only on a field of one plain type.
            self.takes_unlisted = True
            return records.without_null(schema)
        return records.with_null_as_a_type(schema)

    def _annotated(self, inner: Shape, hint: Any, extras: abc.Sequence[Any]) -> Shape:
        if self._encoders and not inner.schema:
            return Shape({})
        schema = {**inner.schema, **keywords_from(extras, inner.schema)}
        if self._output:
            return Shape(schema, inner.build)
        ours = [each for each in extras if not markers.is_pydantics(each)]
        if not self.runs_validators:
            return Shape(schema, with_bounds(inner.build, ours))
        options = inner.schema.get("anyOf", [inner.schema])
        types_ = {str(option.get("type")) for option in options if option != NULL}
        if not markers.need_pydantic(extras, types_.pop() if len(types_) == 1 else None):
            return Shape(schema, with_bounds(inner.build, extras))
        if markers.see_raw_values(extras):
            self.takes_unlisted = True
            if self.enforces:
                anything: Json = {"type": _ANY_JSON}
                schema = {"anyOf": [anything, NULL]} if NULL in options else anything
                schema = {**schema, **keywords_from(ours, inner.schema)}
        build = markers.validating(hint, extras, inner.build)
        return Shape(
            schema, with_bounds(guarded_for_pydantic(build, inner.schema, self._root), ours)
        )

    def _class(self, kind: Any, args: list[Any]) -> Shape:
        if issubclass(kind, enum.Enum):
            if issubclass(kind, enum.Flag):
                return Shape({"type": "integer"}, lambda value: _constructed(kind, value))
            return _choice(list(kind))
        if scalar := scalar_shape(kind, self._output):
            return scalar
        if self._output and is_database_model(kind):
            raise UnsupportedType(f"{kind.__qualname__} is a database model")
        if is_pydantic(kind) or (not self._output and "__pydantic_validator__" in vars(kind)):
            from mcpgreen.schema.arguments.model_shapes import argument_shape, result_shape

            if self._output:
                return result_shape(kind, self._definitions, self._encoders)
            self.takes_unlisted = True
            return argument_shape(kind, self._root, self.enforces)
        return self._maybe_recursive(kind, args, lambda: self._record(kind, args))

    def _record(self, kind: Any, args: list[Any]) -> Shape:
        slots = records.slots_of(kind, self._output)
        if slots is None:
            raise UnsupportedType(f"{kind.__qualname__} has no JSON form")
        bindings = bindings_of(kind, args)
        for at, slot in enumerate(slots):
            own = bindings_for_field(kind, bindings, slot.name)
            slots[at] = slot._replace(namespace=with_bindings(slot.namespace, own))
        schema, build = fields = self.object(slots)
        if records.is_typed_dict(kind):
            return fields

        def construct(value: Json) -> Any:
            arguments = build(value) if build else value
            try:
                return kind(**arguments)
            except (ValueError, TypeError):
                raise _refused_by(kind) from None

        return Shape(schema, construct)

    def _maybe_recursive(
        self, origin: Any, args: abc.Sequence[Any], make: Callable[[], Shape]
    ) -> Shape:
        # As text, since the extras of an Annotated need not be hashable.
        kind = (origin, repr(list(args)))
        if len(self._open) > _MOST_OPEN_TYPES:
            raise UnsupportedType(f"{origin.__name__} nests without end")
        # Writing a recursive type out again in each of its fellows would take factorial space.
        if kind in self._open or (self._open and self._named.get(kind) in self._definitions):
            taken = origin.__name__ in (*self._named.values(), *self._definitions)
            name = self._named.setdefault(kind, origin.__name__ + (str(len(self._named)) * taken))
            return Shape(
                {"$ref": f"#/$defs/{name}"}, lambda value: _built(self._finished[kind].build, value)
            )
        self._open.add(kind)
        try:
            shape = self._finished[kind] = make()
        finally:
            self._open.discard(kind)
        if kind in self._named:
            self._definitions[self._named[kind]] = shape.schema
        return shape

    def _members(self, members: tuple[Any, ...], namespace: Namespace) -> list[Shape]:
        """Shape a union's members: all, or with `takes_parts` those that a client can send."""
        shapes, refusal = [], None
        for member in members:
            try:
                shapes.append(self.shape(member, namespace))
            except UnsupportedType as error:
                refusal = refusal or error
        if refusal and (not self.takes_parts or all(shape.schema == NULL for shape in shapes)):
            raise refusal
        return shapes

    def _union(self, hints: tuple[Any, ...], namespace: Namespace) -> Shape:
        members = self._members(hints, namespace)
        options: list[Json] = []
        for schema, _ in members:
            for option in schema["anyOf"] if schema.keys() == {"anyOf"} else [schema]:
                if option not in options:
                    options.append(option)
        schema = {} if {} in options else options[0] if len(options) == 1 else {"anyOf": options}
        if not any(member.build for member in members):
            return Shape(schema)
        real = [member for member in members if member.schema != NULL]
        if len(real) == 1:
            return Shape(schema, lambda v: None if v is None else _built(real[0].build, v))
        listed = partial(self._listed_members, hints, namespace) if self.enforces else None
        return Shape(schema, UnionBuilder(members, self._root, listed))

    def _listed_members(self, hints: tuple[Any, ...], namespace: Namespace) -> list[Validator]:
        shaper = Shaper()
        shaper.missing_as_any, shaper.takes_parts = self.missing_as_any, self.takes_parts
        members = shaper._members(hints, namespace)
        return [Validator(member.schema, root=shaper._root) for member in members]


def _built(build: Callable[[Any], Any] | None, value: Any, step: str | int | None = None) -> Any:
    try:
        return value if build is None else build(value)
    except InvalidValue as error:
        raise (error if step is None else error.under(step)) from None


def _constructed(kind: Any, value: Any) -> Any:
    try:
        return kind(value)
    except (ValueError, TypeError):
        raise _refused_by(kind) from None


def _refused_by(kind: Any) -> InvalidValue:
    return InvalidValue(f"{kind.__name__} does not accept this value")


def _choice(options: abc.Sequence[Any]) -> Shape:
    values = [to_plain(option) for option in options]
    schema: Json = {"enum": values}
    for name, kinds in PYTHON_TYPES.items():
        if values and name != "array" and all(type(value) in kinds for value in values):
            schema = {"type": name, **schema}
            break
    if schema.get("type") != "string" and all(isinstance(o, enum.Enum) for o in options):
        schema["description"] = ", ".join(f"{v}: {o.name}" for o, v in zip(options, values))
    if all(type(option) is str for option in options):
        return Shape(schema)

    def build(given: Any) -> Any:
        for option, value in zip(options, values):
            if value == given and (type(value) is bool) == (type(given) is bool):
                return option
        raise InvalidValue("expected one of the listed values")

    return Shape(schema, build)


def _array(item: Shape, container: Callable[[Any], Any]) -> Shape:
    schema = {"type": "array", "items": item.schema}
    if container is list and item.build is None:
        return Shape(schema)

    def build(value: list[Any]) -> Any:
        built: list[Any] = []
        try:
            for each in value:
                built.append(item.build(each) if item.build else each)
        except InvalidValue as error:
            raise error.under(len(built)) from None
        return _constructed(container, built)

    return Shape(schema, build)


def _fixed_tuple(items: list[Shape]) -> Shape:
    schemas = [item.schema for item in items]
    distinct = [schema for index, schema in enumerate(schemas) if schema not in schemas[:index]]
    schema: Json = {"type": "array", "items": distinct[0] if distinct else {}}
    if len(distinct) > 1:
        schema.update(prefixItems=schemas, items={"anyOf": distinct})
    return Shape(
        {**schema, "minItems": len(items), "maxItems": len(items)},
        lambda value: tuple(_built(items[at].build, each, at) for at, each in enumerate(value)),
    )


def _mapping(key: Shape, item: Shape, container: Callable[[Any], Any]) -> Shape:
    schema = {"type": "object", "properties": {}, "additionalProperties": item.schema or True}
    if key.schema.get("type") == "integer" and "enum" not in key.schema:
        schema["propertyNames"] = {"pattern": "^-?[0-9]+$"}
    elif key.schema.get("type") == "string" and "enum" in key.schema:
        schema["propertyNames"] = {"enum": key.schema["enum"]}
    plain_keys = key.build is None and key.schema in ({}, {"type": "string"})
    if plain_keys and item.build is None and container is dict:
        return Shape(schema)
    keys = Validator(key.schema)

    def build_key(text: str) -> Any:
        name = coerce(text, key.schema, key.schema)
        if not keys.is_valid(name):
            raise InvalidValue("is not a key of the right type")
        return _built(key.build, name)

    def build(value: Json) -> Any:
        built = {}
        for text, each in value.items():
            name = _built(build_key, text, text)
            if name in built:
                raise InvalidValue("is the same key as an earlier one", [text])
            built[name] = _built(item.build, each, text)
        return container(built)

    return Shape(schema, build)


def _default_of(slot: Slot, discreet: bool) -> Json:
    default = slot.default
    if default is NO_DEFAULT or isinstance(default, (abc.Iterator, abc.Mapping)):
        return {}
    try:
        plain = to_plain(default)
    except Unencodable:
        return {}
    if discreet and not is_harmless(slot.name, plain):
        return {}
    return {} if plain is None else {"default": plain}
