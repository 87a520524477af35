"""Reads a function's signature once, and then checks and converts each call's arguments."""

from __future__ import annotations

import enum
import re
import typing
from functools import cached_property, partial
from inspect import Parameter
from types import GenericAlias
from typing import Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.record import Record
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.schema import callables
from mcpgreen.schema.arguments.builder import BuilderOptions, SchemaBuilder
from mcpgreen.schema.arguments.class_fields import FieldDef
from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.arguments.defaults import (
    NO_DEFAULT,
    MakeDefault,
    is_fastapi_dependency,
    read_specifier,
)
from mcpgreen.schema.arguments.docstrings import Docstring, read_docstring, type_from_words
from mcpgreen.schema.arguments.scalars import scalar_schema
from mcpgreen.schema.arguments.type_schema import Convert, TypeSchema
from mcpgreen.schema.encoders import Encoders
from mcpgreen.schema.field import keywords_from
from mcpgreen.schema.hints import UnsupportedType, resolve
from mcpgreen.schema.validation import suspects
from mcpgreen.schema.validation.validator import (
    InvalidValue,
    Validator,
    check_patterns,
    path_text,
    subschemas,
)

_NUMBER_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}


class BadArguments(ValueError):
    """A call's arguments do not fit. The message is written for the model that sent them."""


class _Opaque:
    """The type of a default such as a connection or a function, which no client could send."""


class Signature:
    """A function's argument schema, and the way to call the function with JSON.

    A parameter annotated with `context_type` is no argument: `call` fills it in. An
    `explicit_schema` is listed and enforced in place of the one that the annotations give. Raises
    TypeError if the function cannot be served.
    """

    def __init__(
        self, fn: Callable[..., Any], context_type: type, explicit_schema: Json | None = None
    ) -> None:
        self._fn = fn
        self._namespace = callables.globals_of(fn)
        self._signature = callables.signature_of(fn)
        self._parameters = list(self._signature.parameters.values())
        self._has_explicit_schema = explicit_schema is not None
        self.context_names = [p.name for p in self._parameters if self._is_a(p, context_type)]
        # The parameters that keep their defaults, since no client could send their type.
        self.hidden_parameters: list[str] = []
        # The parameters whose default is a `Field(...)` or the like, which must never be passed.
        specifiers = {p.name: read_specifier(p.default) for p in self._parameters}
        self._specifiers = {name: each for name, each in specifiers.items() if each is not None}
        # A decorator may read, or key its cache on, `args` alone.
        self._calls_by_keyword = not callables.takes_star_args(fn) and not any(
            p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in self._parameters
        )
        # Pydantic's `validate_call` leaves this attribute.
        self._options = BuilderOptions(
            narrows_unions=True, pydantic_validates=hasattr(fn, "raw_function"), pydantic_schemas={}
        )
        listed, enforced = self._infer_schemas()
        _report_bad_patterns(enforced.schema, f"The arguments of {callables.name_of(fn)}()")
        self._convert = enforced.convert
        self.schema: Json = listed.schema if explicit_schema is None else explicit_schema
        self._inferred = Validator(enforced.schema)
        self._validator = self._inferred if explicit_schema is None else Validator(explicit_schema)

    @cached_property
    def docs(self) -> Docstring:
        """The parsed docstring. It is read at first use, since that may import the parser."""
        return read_docstring(callables.docstring_of(self._fn))

    def described_schema(self) -> Json:
        """Return the argument schema, with the docstring's description of each argument."""
        if self._has_explicit_schema:
            return self.schema
        properties = dict(self.schema["properties"])
        for name, description in self.docs.parameter_descriptions.items():
            field = properties.get(name)
            if field is not None and ("description" not in field or "enum" in field):
                # An enum's own description names its members, so both are kept.
                joined = " ".join(filter(None, [description, field.get("description")]))
                properties[name] = {**field, "description": joined}
        return {**self.schema, "properties": properties}

    def result_schema(self, encoders: Encoders = ()) -> Json | None:
        """Return the schema of the return type, if that is an object."""
        annotation = self._signature.return_annotation
        if annotation in (Parameter.empty, str, int):
            return None
        builder = SchemaBuilder(BuilderOptions(for_results=True, encoders=encoders))
        try:
            hint = resolve(annotation, self._namespace)
            if isinstance(hint, type) and Record in hint.__mro__:
                return None
            schema = builder.with_defs(builder.for_type(hint, self._namespace).schema)
        except (UnsupportedType, RecursionError):
            return None
        if schema.get("type") != "object":
            return None
        _report_bad_patterns(schema, f"The result of {callables.name_of(self._fn)}()")
        return schema

    def bind(self, arguments: Json) -> Json:
        """Check a call's arguments and convert them to Python objects, or raise BadArguments."""
        try:
            arguments = suspects.with_notes(self._checked, arguments)
            if self._has_explicit_schema and (self._convert or self._specifiers):
                return self._convert_what_fits(arguments)
            return arguments if self._convert is None else self._convert(arguments)
        except InvalidValue as error:
            raise BadArguments(f"Invalid argument '{path_text(error.path)}': {error}.") from None
        except RecursionError:
            raise BadArguments("The arguments are nested too deeply.") from None

    def call(self, values: Json, context: object) -> Any:
        """Call the function with what `bind` returned, and with the call's context."""
        if self.context_names:
            values = {**values, **dict.fromkeys(self.context_names, context)}
        if self._calls_by_keyword:
            return self._fn(**values)
        keywords = dict(values)
        positional: list[Any] = []
        # The defaults that must be passed if a later parameter is passed by position.
        skipped: list[Any] = []
        for parameter in self._parameters:
            if parameter.kind > Parameter.VAR_POSITIONAL:
                break
            if parameter.name in keywords:
                value = keywords.pop(parameter.name)
                positional += skipped
                positional += value if parameter.kind is Parameter.VAR_POSITIONAL else [value]
                skipped = []
            elif parameter.default is Parameter.empty or parameter.name in self._specifiers:
                break
            else:
                skipped.append(parameter.default)
        return self._fn(*positional, **keywords)

    def _checked(self, arguments: Json) -> Json:
        """Return arguments that fit the schema, coerced if need be, or raise BadArguments."""
        if not self._validator.accepts(arguments):
            schema = self._validator.schema
            arguments = coerce(arguments, schema, schema)
            problems = self._validator.problems(arguments, "argument")
            if problems:
                raise BadArguments(problems)
        return arguments

    def _convert_what_fits(self, arguments: Json) -> Json:
        """Convert arguments if they fit the annotations, which an explicit schema overrules."""
        if self._inferred.accepts(arguments):
            return dict((self._convert or dict)(arguments))
        coerced = coerce(arguments, self._inferred.schema, self._inferred.schema)
        if self._inferred.is_valid(coerced):
            nulls = dict.fromkeys(arguments.keys() - coerced.keys())
            return {**(self._convert or dict)(coerced), **nulls}
        values = dict(arguments)
        for name in self._specifiers.keys() - arguments.keys():
            make_default = self._specifiers[name].make_default
            if make_default is None:
                raise BadArguments(f"Missing argument '{name}'.")
            values[name] = make_default(values)
        return values

    def _infer_schemas(self) -> tuple[TypeSchema, TypeSchema]:
        """Return the argument schema that is listed, and the one that is enforced."""
        try:
            builder = SchemaBuilder(self._options)
            listed = self._build_schema(builder)
            if not builder.accepts_more:
                return listed, listed
            # As in Pydantic, the schema shows the type, and a validator may accept more.
            return listed, self._build_schema(SchemaBuilder(self._options._replace(enforced=True)))
        except RecursionError:
            raise TypeError(
                f"Cannot serve {callables.name_of(self._fn)}(): a type alias names itself in "
                "quotes. Define it with `type` or TypeAliasType."
            ) from None
        except UnsupportedType as error:
            if self._options.missing_as_any:
                raise TypeError(f"Cannot serve {callables.name_of(self._fn)}(): {error}.") from None
        # A type imported under TYPE_CHECKING is read as Any only if the function cannot be served
        # otherwise. An optional parameter of such a type is often a connection, best left hidden.
        self._options = self._options._replace(missing_as_any=True)
        return self._infer_schemas()

    def _build_schema(self, builder: SchemaBuilder) -> TypeSchema:
        """Build the schema of the arguments. It also notes the hidden ones."""
        self.hidden_parameters = []
        fields: list[FieldDef] = []
        kwargs_type = None
        hidden_defaults: dict[str, MakeDefault] = {}
        for parameter in self._parameters:
            name = parameter.name
            if name in self.context_names:
                continue
            hint = self._hint_of(parameter)
            self._refuse_dependency(parameter, hint)
            has_default = parameter.default is not Parameter.empty
            if (has_default or self._has_explicit_schema) and not self._is_for_callers(hint):
                specifier = self._specifiers.get(name)
                if specifier is not None and specifier.make_default is not None:
                    # Left out of a call, the Field itself would reach the function.
                    hidden_defaults[name] = specifier.make_default
                if self._has_explicit_schema:
                    hint = Any
                elif specifier is None or name in hidden_defaults:
                    self.hidden_parameters.append(name)
                    continue
            if parameter.kind is Parameter.VAR_KEYWORD:
                is_unpacked = "Unpack[" in str(hint)
                kwargs_type = builder.for_type(Any if is_unpacked else hint, self._namespace)
            elif parameter.kind is Parameter.VAR_POSITIONAL:
                fields.append(FieldDef(name, GenericAlias(list, (hint,)), self._namespace, True))
            else:
                default = parameter.default if has_default else NO_DEFAULT
                fields.append(FieldDef(name, hint, self._namespace, has_default, default))
        schema, convert, _ = builder.for_fields(fields, kwargs_type)
        fixed = self._fn.keywords if isinstance(self._fn, partial) else {}
        if kwargs_type is not None and (fixed or self.hidden_parameters):
            # Through **kwargs, a caller could otherwise set what the program has fixed.
            schema["propertyNames"] = {"not": {"enum": sorted({*fixed, *self.hidden_parameters})}}
        if hidden_defaults:
            convert = partial(_convert_with_defaults, convert or dict, hidden_defaults)
        return TypeSchema(builder.with_defs(schema), convert)

    def _try_resolve(self, annotation: Any, missing_as_any: bool = False) -> Any:
        """Evaluate an annotation, or return it as it is if that cannot be done."""
        try:
            return resolve(annotation, self._namespace, missing_as_any)
        except UnsupportedType:
            return annotation

    def _refuse_dependency(self, parameter: Parameter, hint: Any) -> None:
        metadata = getattr(self._try_resolve(hint), "__metadata__", ())
        if any(map(is_fastapi_dependency, [parameter.default, *metadata])):
            raise UnsupportedType(
                f"{parameter.name}: only FastAPI can fill in Depends(...). Give it with a partial"
            )

    def _is_for_callers(self, hint: Any) -> bool:
        """Whether a type has a JSON form and is no secret. If not, an optional one is hidden."""
        if _names_a_secret(self._try_resolve(hint)):
            return False
        try:
            SchemaBuilder(self._options._replace(narrows_unions=False)).for_type(
                hint, self._namespace
            )
        except UnsupportedType:
            return False
        return True

    def _hint_of(self, parameter: Parameter) -> Any:
        """Return a parameter's annotation, or else the type of its docstring or its default."""
        is_annotated = parameter.annotation is not Parameter.empty
        if is_annotated and not self._is_only_for_type_checkers(parameter.annotation):
            return parameter.annotation
        words = self.docs.parameter_types.get(parameter.name)
        documented = type_from_words(words, commas=is_annotated) if words else None
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            return Any if documented in (None, list, tuple, dict) else documented
        if documented is int and type(parameter.default) is float:
            return typing.Union[int, float]
        if parameter.name in self._specifiers:
            keywords = keywords_from(self._specifiers[parameter.name].metadata, {})
            # Otherwise "-5" would pass a bound that is only for numbers.
            guessed = typing.Union[int, float] if keywords.keys() & _NUMBER_BOUNDS else Any
            return documented or guessed
        guessed = _type_of_default(parameter.default)
        # The annotation that cannot be read may well allow more than its default's type.
        return documented or (Any if is_annotated and guessed is not _Opaque else guessed)

    def _is_only_for_type_checkers(self, annotation: Any) -> bool:
        """Whether an annotation says nothing without what is imported under TYPE_CHECKING."""
        if not (self._options.missing_as_any and isinstance(self._try_resolve(annotation), str)):
            return False
        hint = self._try_resolve(annotation, missing_as_any=True)
        return hint is Any or (typing.get_origin(hint) is typing.Union and Any in hint.__args__)

    def _is_a(self, parameter: Parameter, kind: type) -> bool:
        """Whether a parameter is annotated as `kind`, perhaps inside Optional or Annotated."""
        hint = self._try_resolve(parameter.annotation)
        if isinstance(hint, (str, typing.ForwardRef)):
            # It may be imported only for the type checker.
            return re.search(rf"\b{kind.__name__}\b", str(hint)) is not None
        origin = typing.get_origin(hint)
        if isinstance(origin, type) and origin.__name__ not in ("Annotated", "Union", "UnionType"):
            return False
        return hint is kind or kind in typing.get_args(hint)


def _convert_with_defaults(convert: Convert, makers: dict[str, MakeDefault], given: Json) -> Json:
    values = convert(given)
    return {**{name: make_default(values) for name, make_default in makers.items()}, **values}


def _report_bad_patterns(schema: Json, label: str) -> None:
    """Report a pattern that cannot be run. Only a call that needs it fails, not the server."""
    try:
        check_patterns(subschemas(schema), label)
    except ValueError as error:
        report_once(str(error))


def _type_of_default(default: Any) -> Any:
    """Return the type that a default suggests for a parameter with no annotation."""
    kind = type(default)
    if default is Parameter.empty or default is None or kind is object:
        return Any
    if isinstance(default, enum.Enum) or scalar_schema(kind, for_results=False) is not None:
        return kind
    if kind in (list, set, frozenset, tuple):
        kinds = {type(item) for item in default}
        item = kinds.pop() if len(kinds) == 1 and kinds <= {str, int, float, bool} else Any
        return kind[item, ...] if kind is tuple else kind[item]
    return dict if isinstance(default, dict) else _Opaque


def _names_a_secret(hint: Any) -> bool:
    """Whether an annotation names a class such as `SecretStr`. Its default is the program's own."""
    kind = typing.get_origin(hint) or hint
    is_secret = isinstance(kind, type) and hasattr(kind, "get_secret_value")
    return is_secret or any(map(_names_a_secret, typing.get_args(hint)))
