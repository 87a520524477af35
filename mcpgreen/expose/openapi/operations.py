"""Reads an operation's parameters and body into one form, for both Swagger 2 and OpenAPI 3."""

from __future__ import annotations

import contextlib
from collections import Counter
from functools import cached_property
from typing import Any
from urllib.parse import unquote_plus

from mcpgreen.expose.openapi import media_types
from mcpgreen.expose.openapi.document import VARIABLE, Unusable, items_at
from mcpgreen.expose.openapi.extensions import BODY_AS, UNDOCUMENTED, WRITES
from mcpgreen.expose.openapi.media import Encoding, Media, choose_media
from mcpgreen.expose.openapi.media_types import JSON, MULTIPART, URLENCODED, essence
from mcpgreen.expose.openapi.parameters import Parameter, dashed
from mcpgreen.expose.openapi.routes import ApiRoute
from mcpgreen.expose.openapi.schemas import SchemaConverter
from mcpgreen.expose.openapi.senders import quote_query
from mcpgreen.expose.openapi.servers import Destination
from mcpgreen.expose.openapi.values import fixed_value
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at

# In an operation that a generator could not describe, this key holds the reason.
SKIP = "x-mcpgreen-skip"
# The values of the argument `_body_as`.
BODY_FORMATS = {"json": JSON, "form": URLENCODED, "text": "text/plain"}
_MAX_DESCRIPTION_LENGTH = 4000


class Operation:
    """One method on one path, as a tool's arguments. Raises Unusable if it cannot be called."""

    def __init__(self, route: ApiRoute, destination: Destination) -> None:
        self.route = route
        self.destination = destination
        self.method = route.method
        self._raw = route.raw
        if SKIP in self._raw:
            raise Unusable(str(self._raw[SKIP]))
        _check_path(route)
        # The `name=value` pairs of a query that is written in the path, or in the server's URL.
        written = [quote_query(pair) for pair in route.query_pairs if "{" not in pair]
        self.fixed_pairs = [*filter(None, destination.query.split("&")), *written]
        # By location, the names that the operator or the path has given a value.
        self._fixed = {
            "query": {unquote_plus(pair.partition("=")[0]) for pair in self.fixed_pairs},
            "header": set(map(dashed, destination.headers)),
            "cookie": {each.partition("=")[0].strip() for each in destination.cookies.split(";")},
        }
        self._variables = dict.fromkeys(VARIABLE.findall(route.path))
        # What the document describes, and is never sent. Each is a noun, and then the reason.
        self.omissions: list[tuple[str, str]] = []
        self._declared = self._declared_parameters()
        self.body, is_body_required = self._read_body()
        # How its body is sent unless `_body_as` says otherwise. Empty if there is no such choice.
        self.body_as = (
            str(self._raw.get(BODY_AS))
            if self._raw.get(BODY_AS) in list(BODY_FORMATS) and self.body
            else ""
        )
        self.is_undocumented = UNDOCUMENTED in self._raw
        self.is_a_get_that_writes = WRITES in self._raw

        # The arguments that are not parameters.
        self.other_arguments = ["body", "_select"] if self.body else ["_select"]
        if self.body_as:
            self.other_arguments.append("_body_as")
        # By the name of the argument. In a clash, the one in the path keeps its own name.
        self.parameters: dict[str, Parameter] = {}
        for parameter in sorted(self._declared, key=lambda each: each.location != "path"):
            if self._is_an_argument(parameter):
                key = parameter.name
                while key in self.parameters or key in self.other_arguments:
                    key = f"{key}_{parameter.location}"
                self.parameters[key] = parameter
        self._check_querystring()
        # The arguments that must be given.
        self.required = [key for key, parameter in self.parameters.items() if parameter.required]
        if self.body:
            self.omissions += self.body.omissions
            self.required += ["body"] if is_body_required else []

    @property
    def description(self) -> str:
        """Its method and path, and then its own words."""
        parts = [str(self._raw.get(key) or "").strip() for key in ("summary", "description")]
        words = "\n\n".join(dict.fromkeys(filter(None, parts)))
        mark = " (deprecated)" if self._raw.get("deprecated") else ""
        return f"{self.method} {self.route.path}{mark}\n{words:.{_MAX_DESCRIPTION_LENGTH}}".strip()

    @cached_property
    def name_counts(self) -> Counter[str]:
        """How many of its parameters, and of its fixed pairs and cookies, have each name."""
        names = [each.name for each in self.parameters.values() if each.location != "querystring"]
        return Counter([*names, *self._fixed["query"], *self._fixed["cookie"]])

    @cached_property
    def takes_a_token(self) -> bool:
        """Whether it says that it can be called with an Authorization header."""
        root = self.route.document.root
        schemes = object_at(object_at(root, "components"), "securitySchemes")
        ways = items_at(self._raw if "security" in self._raw else root, "security")
        used = [object_at(schemes, name) for way in ways if isinstance(way, dict) for name in way]
        return any(scheme.get("in") != "cookie" for scheme in used)

    @cached_property
    def response_type(self) -> str:
        """The kind of JSON to ask for, since some APIs choose their version by that."""
        declared = [
            fixed_value(self._peek(each.raw.get("schema", each.raw)))
            for each in self._declared
            if (each.location, each.name.lower()) == ("header", "accept")
        ]
        offered = list(map(str, self._swagger_types("produces")))
        for status, response in object_at(self._raw, "responses").items():
            offered += object_at(self._peek(response), "content") if status[:1] == "2" else ()
        if any(map(media_types.is_plain_json, offered)):
            offered = []
        for each in [*declared, *offered]:
            is_usable = each.isascii() and each.isprintable() and not media_types.is_range(each)
            if is_usable and media_types.is_json(each):
                return each.strip()
        return JSON

    @cached_property
    def input_schema(self) -> Json:
        """The JSON Schema of its arguments."""
        converter = SchemaConverter(self.route.document)
        properties = {key: each.argument_schema(converter) for key, each in self.parameters.items()}
        if self.body:
            properties["body"] = self.body.body_schema(converter)
        if self.body_as:
            properties["_body_as"] = {
                "type": "string",
                "enum": list(BODY_FORMATS),
                "default": self.body_as,
                "description": "How the body is sent. One that has a file goes as a form.",
            }
        properties["_select"] = {
            "type": "array",
            "items": {"type": "string"},
            "description": 'The fields of the result to keep, such as ["id", "owner.name"].',
        }
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        return {**schema, "required": list(self.required)} if self.required else schema

    def listed_path_values(self, arguments: Json) -> list[str]:
        """Return, in lower case, the arguments in its path that their own `enum` lists."""
        schemas = self.input_schema["properties"]
        return [
            str(arguments[key]).casefold()
            for key, parameter in self.parameters.items()
            if parameter.location == "path" and arguments[key] in schemas[key].get("enum", ())
        ]

    def _peek(self, node: Any) -> Json:
        """Return the object that `node` is or refers to, or else an empty one."""
        with contextlib.suppress(Unusable):
            return self.route.document.resolve(node, lambda part: None)
        return {}

    def _swagger_types(self, key: str) -> list[Any]:
        """Return its own `consumes` or `produces`, or else the document's."""
        return items_at(self._raw, key) or items_at(self.route.document.root, key)

    def _declared_parameters(self) -> list[Parameter]:
        """Return the path's parameters and the operation's, with any that only the path shows."""
        nodes = [*items_at(self.route.item, "parameters"), *items_at(self._raw, "parameters")]
        # By name and location, so that the operation's replaces the path's.
        declared: dict[tuple[str, str], Parameter] = {}

        def add(name: str, location: str, raw: Json) -> None:
            key = name.lower() if location == "header" else name
            declared[key, location] = Parameter(name, location, raw)

        for raw in map(self.route.document.resolve, nodes):
            location = str(raw.get("in"))
            add(str(raw.get("name", location if location == "querystring" else "")), location, raw)
        for name in self._variables:
            if (name, "path") not in declared:
                add(name, "path", {"schema": {"type": "string"}})
        for pair in self.route.query_pairs:
            name, _, value = pair.partition("=")
            if VARIABLE.fullmatch(value):
                # Its variable may be declared as the path's.
                is_own = value[1:-1] not in self._variables
                variable = declared.get((value[1:-1], "path"))
                if (name, "query") not in declared:
                    add(name, "query", variable.raw if variable else {})
                if is_own:
                    declared.pop((value[1:-1], "path"), None)
        return list(declared.values())

    def _is_an_argument(self, parameter: Parameter) -> bool:
        """Whether a model gives a parameter. Raises Unusable if it is needed and cannot be sent."""
        name, location = parameter.name, parameter.location
        is_fixed = (dashed(name) if location == "header" else name) in self._fixed.get(location, ())
        if is_fixed or parameter.is_supplied or location in ("body", "formData"):
            return False
        if location == "path" and name not in self._variables:
            # The path is whole without it.
            self.omissions.append((_noun_for(parameter), "the path has no place for it"))
            return False
        try:
            parameter.prepare(self.route.document)
        except Unusable as reason:
            self._omit(parameter, str(reason))
            return False
        return True

    def _omit(self, parameter: Parameter, reason: str) -> None:
        """Note that a parameter is never sent. Raises Unusable if it is required."""
        if parameter.required:
            raise Unusable(f"it needs {_noun_for(parameter)}, but {reason}")
        self.omissions.append((_noun_for(parameter), reason))

    def _check_querystring(self) -> None:
        """Raise Unusable if a parameter is the whole query, and there is more to put there."""
        in_query = [each for each in self.parameters.values() if each.location.startswith("query")]
        whole = [each.media for each in in_query if each.location == "querystring" and each.media]
        is_shared = len(in_query) + len(self.fixed_pairs) > 1
        if is_shared and not all(media_types.is_form(media.media_type) for media in whole):
            raise Unusable("its querystring leaves no room for the rest of its query")

    def _read_body(self) -> tuple[Media | None, bool]:
        """Return its body, and whether that is required. Swagger 2 has parameters in its place."""
        document = self.route.document
        bodies = [each for each in self._declared if each.location == "body"]
        fields = [each for each in self._declared if each.location == "formData"]
        if self._raw.get("requestBody"):
            raw, others = document.resolve(self._raw["requestBody"]), [*bodies, *fields]
            content = object_at(raw, "content") or {JSON: {}}
        elif bodies or fields:
            consumes = list(map(str, self._swagger_types("consumes")))
            document.count_use(consumes)
            if not bodies:
                return self._swagger_form(fields, consumes), any(each.required for each in fields)
            raw, others = bodies[0].raw, [*bodies[1:], *fields]
            content = {each: {"schema": raw.get("schema")} for each in consumes or [JSON]}
        else:
            return None, False
        for parameter in others:
            self._omit(parameter, "a request has only one body")
        return choose_media(document, content), raw.get("required") is True

    def _swagger_form(self, fields: list[Parameter], consumes: list[str]) -> Media:
        """Return the body that Swagger 2's `formData` parameters make."""
        kinds = [
            (each.raw.get("type"), object_at(each.raw, "items").get("type")) for each in fields
        ]
        usable = (MULTIPART,) if any("file" in each for each in kinds) else (URLENCODED, MULTIPART)
        offered = [each for each in consumes if essence(each) in usable] or usable[:1]
        schema = {"properties": {each.name: each.raw for each in fields}}
        media = choose_media(self.route.document, {each: {"schema": schema} for each in offered})
        lists = [each for each in fields if each.raw.get("type") == "array"]
        for each in lists:
            if not each.style.is_defined_in("formData"):
                raise Unusable(f"{_noun_for(each)} has the unknown format '{each.style.name:.60}'")
        return media._replace(encodings={each.name: Encoding(each.style) for each in lists})


def _check_path(route: ApiRoute) -> None:
    """Raise Unusable if a path, with any query that is written in it, cannot be filled in."""
    if not route.path.startswith("/") or {".", ".."} & set(route.path.split("/")):
        raise Unusable("its path must start with / and stay below it")
    values = [pair.partition("=")[2] for pair in route.query_pairs if "{" in pair]
    fragment = route.written_path.partition("#")[2]
    if "{" in VARIABLE.sub("", route.path) + fragment or not all(map(VARIABLE.fullmatch, values)):
        raise Unusable("its path has a template that cannot be filled in")


def _noun_for(parameter: Parameter) -> str:
    return f"the parameter '{parameter.name:.60}'"
