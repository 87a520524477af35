"""Reads a function's signature once, and then checks and converts each call's arguments."""

from __future__ import annotations

import contextlib
import enum
import re
import typing
from functools import cached_property, partial
from inspect import Parameter
from typing import Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.record import Record
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.schema import callables
from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.arguments.defaults import NO_DEFAULT, described_by, is_dependency
from mcpgreen.schema.arguments.docstrings import Docs, read_docstring, type_from_words
from mcpgreen.schema.arguments.records import Slot, with_markers
from mcpgreen.schema.arguments.scalars import scalar_shape
from mcpgreen.schema.arguments.shapes import Shaper
from mcpgreen.schema.encoders import Encoders
from mcpgreen.schema.field import keywords_from
from mcpgreen.schema.hints import UnsupportedType, resolve
from mcpgreen.schema.validation.validator import (
    InvalidValue,
    Validator,
    check_patterns,
    path_text,
    subschemas,
)

_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}


class BadArguments(ValueError):
    """Arguments do not fit. The message is written for the model that sent them."""


class Signature:
    """A function's argument schema, and the way to call it.

    A parameter annotated with `context_type` is no argument: `call` fills it in.
    """

    def __init__(
        self, fn: Callable[..., Any], context_type: type, explicit_schema: Json | None = None
    ) -> None:
        self._fn = fn
        self._namespace = callables.globals_of(fn)
        self._signature = callables.signature_of(fn)
        self._parameters = list(self._signature.parameters.values())
        # Parameters that keep their defaults, since no client could send their type.
        self.unreachable: list[str] = []
        # The further names that Pydantic's AliasChoices gives, and the listed name of each.
        self._other_names: dict[str, str] = {}
        self._hidden_defaults: dict[str, Callable[[Json], Any]] = {}
        self._explicit = explicit_schema is not None
        # The parameters whose default only describes them, and so must never be passed.
        self._described = {
            p.name: described for p in self._parameters if (described := described_by(p.default))
        }
        self.context_names = [p.name for p in self._parameters if self._is_a(p, context_type)]
        # An old decorator may read, or key its cache on, `args` alone.
        self._by_keyword = not callables.takes_star_args(fn) and not any(
            p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in self._parameters
        )
        # A type imported under TYPE_CHECKING is read as Any only if the function cannot be served
        # otherwise. An optional parameter of such a type is often a connection, best left hidden.
        self._missing_as_any = False
        try:
            try:
                schema, enforced, self._build = self._plans()
            except UnsupportedType:
                self._missing_as_any = True
                schema, enforced, self._build = self._plans()
        except UnsupportedType as error:
            raise TypeError(f"Cannot serve {callables.name_of(fn)}(): {error}.") from None
        _report_bad_patterns(enforced, f"The arguments of {callables.name_of(fn)}()")
        self.schema: Json = schema if explicit_schema is None else explicit_schema
        self._validator = Validator(enforced if explicit_schema is None else explicit_schema)
        self._inferred = Validator(enforced) if self._explicit else None

    @cached_property
    def docs(self) -> Docs:
        """The parsed docstring. It is read at first use, since that may import the parser."""
        return read_docstring(callables.docstring_of(self._fn))

    def described_schema(self) -> Json:
        """Return the schema with the docstring's description of each argument."""
        if self._explicit:
            return self.schema
        properties = dict(self.schema["properties"])
        for name, meaning in self.docs.meanings.items():
            field = properties.get(name)
            if field is not None and ("description" not in field or "enum" in field):
                described = " ".join(filter(None, [meaning, field.get("description")]))
                properties[name] = {**field, "description": described}
        return {**self.schema, "properties": properties}

    def result_schema(self, encoders: Encoders = ()) -> Json | None:
        """Return the schema of the return type, if that is an object."""
        annotation = self._signature.return_annotation
        if annotation in (Parameter.empty, str, int):
            return None
        shaper = Shaper(output=True, encoders=encoders)
        try:
            hint = resolve(annotation, self._namespace)
            if isinstance(hint, type) and Record in hint.__mro__:
                return None
            schema = shaper.shape(hint, self._namespace).schema
        except UnsupportedType:
            return None
        if schema.get("type") != "object":
            return None
        schema = shaper.complete(schema)
        _report_bad_patterns(schema, f"The result of {callables.name_of(self._fn)}()")
        return schema

    def bind(self, arguments: Json) -> Json:
        """Check and convert arguments, or raise BadArguments."""
        try:
            if not self._validator.accepts(arguments):
                schema = self._validator.schema
                arguments = coerce(self._by_listed_names(arguments), schema, schema)
                if problems := self._validator.problems(arguments, "argument"):
                    raise BadArguments(problems)
            if self._inferred is not None and (self._build or self._described):
                return self._convert_explicit(arguments, self._inferred, self._build or dict)
            if self._build is None:
                return arguments
            return self._build(arguments)  # type: ignore[no-any-return]
        except InvalidValue as error:
            raise BadArguments(f"Invalid argument '{path_text(error.path)}': {error}.") from None
        except RecursionError:
            raise BadArguments("The arguments are nested too deeply.") from None

    def call(self, values: Json, context: Any) -> Any:
        """Call the function with what `bind` returned."""
        if self.context_names:
            values = {**values, **dict.fromkeys(self.context_names, context)}
        if self._by_keyword:
            return self._fn(**values)
        values = dict(values)
        positional: list[Any] = []
        skipped: list[Any] = []
        for parameter in self._parameters:
            if parameter.kind > Parameter.VAR_POSITIONAL:
                break
            if parameter.name not in values:
                if parameter.name in self._described:
                    break
                skipped.append(parameter.default)
                continue
            if any(default is Parameter.empty for default in skipped):
                break
            value = values.pop(parameter.name)
            positional += skipped + (
                value if parameter.kind is Parameter.VAR_POSITIONAL else [value]
            )
            skipped = []
        return self._fn(*positional, **values)

    def _by_listed_names(self, arguments: Json) -> Json:
        renamed = {}
        for name, value in arguments.items():
            listed = self._other_names.get(name, name)
            if listed in renamed:
                raise InvalidValue("was sent under two of its names", [listed])
            renamed[listed] = value
        return renamed

    def _convert_explicit(
        self, arguments: Json, inferred: Validator, build: Callable[[Json], Json]
    ) -> Json:
        """Convert only what fits the annotations, since an explicit schema has the last word."""
        coerced = coerce(arguments, inferred.schema, inferred.schema)
        if inferred.is_valid(coerced):
            nulls = dict.fromkeys(arguments.keys() - coerced.keys())
            return {**build(coerced), **nulls}
        values = dict(arguments)
        for name in self._described.keys() - arguments.keys():
            make = self._described[name].maker()
            if make is None:
                raise BadArguments(f"Missing argument '{name}'.")
            values[name] = make(values)
        return values

    def _plans(self) -> tuple[Json, Json, Callable[[Any], Any] | None]:
        """Return the schema that is listed, the one that is enforced, and the conversion."""
        shaper = self._shaper()
        schema, build = self._plan(shaper)
        if not shaper.takes_unlisted:
            return schema, schema, build
        # As in Pydantic, the schema shows the type, and a validator may take more.
        shaper = self._shaper()
        shaper.enforces = True
        return schema, *self._plan(shaper)

    def _shaper(self, takes_parts: bool = True) -> Shaper:
        shaper = Shaper()
        shaper.missing_as_any, shaper.takes_parts = self._missing_as_any, takes_parts
        # Pydantic's `validate_call` leaves this attribute.
        shaper.runs_validators = not hasattr(self._fn, "raw_function")
        return shaper

    def _plan(self, shaper: Shaper) -> tuple[Json, Callable[[Any], Any] | None]:
        slots, others, self.unreachable, self._hidden_defaults = [], None, [], {}
        withheld = set(self._fn.keywords if isinstance(self._fn, partial) else ())
        for parameter in self._parameters:
            if parameter.name in self.context_names:
                continue
            hint = self._hint(parameter)
            has_default = parameter.default is not Parameter.empty
            self._refuse_dependency(parameter, hint)
            if parameter.name in self._described and not self._has_shape(hint):
                make = self._described[parameter.name].maker()
                if make is not None:
                    # Left out of a call, the Field itself would reach the function.
                    self._hidden_defaults[parameter.name] = make
                has_default = make is not None
            if (has_default or self._explicit) and not self._has_shape(hint):
                if self._explicit:
                    hint = Any
                else:
                    withheld.add(parameter.name)
                    self.unreachable.append(parameter.name)
                    continue
            if parameter.kind is Parameter.VAR_KEYWORD:
                is_unpacked = "Unpack[" in str(hint)
                others = shaper.shape(Any if is_unpacked else hint, self._namespace)
            elif parameter.kind is Parameter.VAR_POSITIONAL:
                slots.append(Slot(parameter.name, list[hint], self._namespace, True))  # type: ignore[valid-type]
            else:
                default = NO_DEFAULT if parameter.default is Parameter.empty else parameter.default
                slots.append(Slot(parameter.name, hint, self._namespace, has_default, default))
                # The shaper raises it again below, with the parameter's name.
                with contextlib.suppress(UnsupportedType):
                    if aliases := with_markers(slots[-1]).aliases:
                        self._other_names.update(dict.fromkeys(aliases[1:], aliases[0]))
        schema, build = shaper.object(slots, others)
        if others is not None and withheld:
            # Through **kwargs, a caller could otherwise set what the program has fixed.
            schema["propertyNames"] = {"not": {"enum": sorted(withheld)}}
        if self._hidden_defaults:
            build = partial(_with_defaults, build or dict, self._hidden_defaults)
        return shaper.complete(schema), build

    def _refuse_dependency(self, parameter: Parameter, hint: Any) -> None:
        with contextlib.suppress(UnsupportedType):
            hint = resolve(hint, self._namespace)
        if any(map(is_dependency, [parameter.default, *getattr(hint, "__metadata__", ())])):
            raise UnsupportedType(
                f"{parameter.name}: only FastAPI can fill in Depends(...). Give it with a partial"
            )

    def _has_shape(self, hint: Any) -> bool:
        """Whether the whole type has a JSON form. An optional parameter is hidden if not."""
        try:
            self._shaper(takes_parts=False).shape(hint, self._namespace)
        except UnsupportedType:
            return False
        return True

    def _hint(self, parameter: Parameter) -> Any:
        is_annotated = parameter.annotation is not Parameter.empty
        if is_annotated and not self._is_for_the_checker(parameter.annotation):
            return parameter.annotation
        words = self.docs.types.get(parameter.name)
        documented = type_from_words(words, commas=is_annotated) if words else None
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            return Any if documented in (None, list, tuple, dict) else documented
        if documented is int and type(parameter.default) is float:
            return typing.Union[int, float]
        if parameter.name in self._described:
            keywords = keywords_from(self._described[parameter.name].extras, {})
            # Otherwise "-5" would pass a bound that is only for numbers.
            return documented or (typing.Union[int, float] if keywords.keys() & _BOUNDS else Any)
        guessed = _type_of_default(parameter.default)
        # The annotation that cannot be read may well allow more than its default's type.
        return documented or (Any if is_annotated and guessed is not _OPAQUE else guessed)

    def _is_for_the_checker(self, annotation: Any) -> bool:
        """Whether an annotation says nothing without what is imported under TYPE_CHECKING."""
        if not (self._missing_as_any and isinstance(annotation, str)):
            return False
        with contextlib.suppress(UnsupportedType):
            resolve(annotation, self._namespace)
            return False
        with contextlib.suppress(UnsupportedType):
            hint = resolve(annotation, self._namespace, missing_as_any=True)
            return hint is Any or (typing.get_origin(hint) is typing.Union and Any in hint.__args__)
        return False

    def _is_a(self, parameter: Parameter, kind: type) -> bool:
        try:
            hint = resolve(parameter.annotation, self._namespace)
        except UnsupportedType:
            # Imported only for the type checker.
            return re.search(rf"\b{kind.__name__}\b", str(parameter.annotation)) is not None
        is_container = isinstance(typing.get_origin(hint), type) and not _may_wrap(hint)
        return hint is kind or (not is_container and kind in typing.get_args(hint))


# The type of a default such as a connection or a function, which no client could supply.
_OPAQUE = type("Opaque", (), {})


def _with_defaults(
    build: Callable[[Json], Json], makers: dict[str, Callable[[Json], Any]], arguments: Json
) -> Json:
    values = build(arguments)
    return {**{name: make(values) for name, make in makers.items()}, **values}


def _report_bad_patterns(schema: Json, label: str) -> None:
    """Only a call that needs such a pattern fails, so it does not stop the server."""
    try:
        check_patterns(subschemas(schema), label)
    except ValueError as error:
        report_once(str(error))


def _may_wrap(hint: Any) -> bool:
    return getattr(typing.get_origin(hint), "__name__", "") in ("Annotated", "Union", "UnionType")


def _type_of_default(default: Any) -> Any:
    kind = type(default)
    if default is Parameter.empty or default is None or kind is object:
        return Any
    if isinstance(default, enum.Enum) or scalar_shape(kind, False) is not None:
        return kind
    if kind in (list, set, frozenset, tuple):
        kinds = {type(item) for item in default}
        item = kinds.pop() if len(kinds) == 1 and kinds <= {str, int, float, bool} else Any
        return kind[item, ...] if kind is tuple else kind[item]
    return dict if isinstance(default, dict) else _OPAQUE
