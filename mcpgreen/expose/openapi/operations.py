"""Reads an operation's parameters and body into one form, for both Swagger 2 and OpenAPI 3."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

from mcpgreen.expose.openapi.document import VARIABLE, Unusable, items_at
from mcpgreen.expose.openapi.extensions import BODY_AS, UNDOCUMENTED, WRITES
from mcpgreen.expose.openapi.routes import ApiRoute
from mcpgreen.expose.openapi.schemas import SchemaConverter
from mcpgreen.expose.openapi.senders import quote_query
from mcpgreen.expose.openapi.servers import Destination
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.headers import HEADER_NAME
from mcpgreen.protocol.messages import object_at

# In an operation that a generator could not describe, this key holds the reason.
SKIP = "x-mcpgreen-skip"
MULTIPART = "multipart/form-data"
URLENCODED = "application/x-www-form-urlencoded"
# The values of the argument `_body_as`.
BODY_FORMATS = {"json": "application/json", "form": URLENCODED, "text": "text/plain"}
# These say who is asking, where the request goes or how it is framed, so they are no arguments.
_RESERVED_HEADERS = re.compile(
    r"(proxy-)?authorization|cookie|host|accept(-encoding)?|content-(type|length|encoding)"
    r"|transfer-encoding|connection|upgrade|expect|te|forwarded|(x-)?remote-.*|script-name"
    r"|x-(forwarded-.*|real-ip|(http-)?method(-override)?|original-ur[il]|rewrite-url|script-name)"
)
_SEPARATORS = {"ssv": " ", "tsv": "\t", "pipes": "|", "spaceDelimited": " ", "pipeDelimited": "|"}
_MAX_DESCRIPTION_LENGTH = 4000


class Parameter:
    """A parameter's object, `raw`, and how a value for it is written.

    `location` is "path", "query", "header" or "cookie".
    """

    def __init__(self, name: str, location: str, raw: Json) -> None:
        self.name = name
        self.location = location
        self.raw = raw
        self.required = location == "path" or raw.get("required") is True
        if "schema" in raw or "content" in raw:
            self.style = "json" if "content" in raw else str(raw.get("style") or "")
            is_form = self.style == "form" or (not self.style and location in ("query", "cookie"))
            # Whether a list repeats the name for each item.
            self.explode = bool(raw.get("explode", is_form))
        else:
            # Swagger 2.
            self.style = str(raw.get("collectionFormat") or "csv")
            self.explode = self.style == "multi"
        # What stands between the items of a list that is not exploded.
        self.separator = _SEPARATORS.get(self.style, ",")

    @property
    def schema(self) -> Any:
        """Its schema, as the document has it. Swagger 2 writes that in the parameter itself."""
        for media in object_at(self.raw, "content").values():
            return media.get("schema") if isinstance(media, dict) else {}
        return self.raw.get("schema", self.raw)


class Body(NamedTuple):
    """What an operation's request may carry."""

    media_type: str
    schema: Any
    required: bool
    # Whether it may also be sent as MULTIPART, which is the only way to send a file in a field.
    takes_files: bool
    # The fields of a form whose lists are written as `name[0]`.
    indexed: Collection[str]

    @property
    def is_form(self) -> bool:
        """Whether it is sent as the fields of a form."""
        return self.media_type in (MULTIPART, URLENCODED)

    @property
    def is_structured(self) -> bool:
        """Whether it is a form or JSON, as against a file's bytes or plain text."""
        return self.is_form or _is_json(self.media_type)


class Operation:
    """One method on one path, as a tool's arguments. Raises Unusable if it cannot be called."""

    def __init__(self, route: ApiRoute, destination: Destination) -> None:
        self.route = route
        self.destination = destination
        self.method = route.method
        self._raw = route.raw
        fixed_headers = {name.lower().replace("_", "-") for name in destination.headers}
        if SKIP in self._raw:
            raise Unusable(str(self._raw[SKIP]))
        if not route.path.startswith("/") or {".", ".."} & set(route.path.split("/")):
            raise Unusable("its path must start with / and stay below it")
        # The `name=value` pairs of a query that is written in the path, or in the server's URL.
        written = [quote_query(pair) for pair in route.query_pairs if "{" not in pair]
        self.fixed_pairs = [*filter(None, destination.query.split("&")), *written]
        self.fixed_query = {unquote_plus(pair.partition("=")[0]) for pair in self.fixed_pairs}
        self._variables = dict.fromkeys(VARIABLE.findall(route.path))
        declared = self._declared_parameters()
        self.body = self._read_body(declared)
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
        for parameter in sorted(declared, key=lambda each: each.location != "path"):
            if self._is_an_argument(parameter, fixed_headers):
                key = parameter.name
                if key in self.parameters or key in self.other_arguments:
                    key = f"{key}_{parameter.location}"
                self.parameters[key] = parameter
        # The arguments that must be given.
        self.required = [key for key, parameter in self.parameters.items() if parameter.required]
        if self.body and self.body.required:
            self.required.append("body")

    @property
    def description(self) -> str:
        """Its method and path, and then its own words."""
        parts = [str(self._raw.get(key) or "").strip() for key in ("summary", "description")]
        words = "\n\n".join(dict.fromkeys(filter(None, parts)))
        mark = " (deprecated)" if self._raw.get("deprecated") else ""
        return f"{self.method} {self.route.path}{mark}\n{words:.{_MAX_DESCRIPTION_LENGTH}}".strip()

    @cached_property
    def name_counts(self) -> Counter[str]:
        """How many of its parameters, and of the pairs written in its path, have each name."""
        return Counter([*(each.name for each in self.parameters.values()), *self.fixed_query])

    @cached_property
    def takes_a_token(self) -> bool:
        """Whether it says that it can be called with an Authorization header."""
        root = self.route.document.root
        schemes = object_at(object_at(root, "components"), "securitySchemes")
        ways = items_at(self._raw if "security" in self._raw else root, "security")
        used = [object_at(schemes, name) for way in ways if isinstance(way, dict) for name in way]
        return any(scheme.get("in") != "cookie" for scheme in used)

    @cached_property
    def input_schema(self) -> Json:
        """The JSON Schema of its arguments."""
        converter = SchemaConverter(self.route.document)
        properties = {}
        for key, parameter in self.parameters.items():
            properties[key] = converter.convert(parameter.schema)
            if parameter.raw.get("description"):
                description = str(parameter.raw["description"]).strip()
                properties[key] = {**properties[key], "description": description}
        if self.body:
            has_files = self.body.takes_files or not self.body.is_structured
            properties["body"] = converter.convert(self.body.schema, has_files)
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

    def _declared_parameters(self) -> list[Parameter]:
        """Return the path's parameters and the operation's, with any that only the path shows."""
        nodes = [*items_at(self.route.item, "parameters"), *items_at(self._raw, "parameters")]
        # By name and location, so that the operation's replaces the path's.
        declared = {
            (str(raw.get("name")), str(raw.get("in"))): raw
            for raw in map(self.route.document.resolve, nodes)
        }
        for name in self._variables:
            declared.setdefault((name, "path"), {"schema": {"type": "string"}})
        for pair in self.route.query_pairs:
            name, _, value = pair.partition("=")
            if VARIABLE.fullmatch(value):
                declared.setdefault((name, "query"), declared.get((value[1:-1], "path"), {}))
        return [Parameter(name, location, raw) for (name, location), raw in declared.items()]

    def _is_an_argument(self, parameter: Parameter, fixed_headers: Collection[str]) -> bool:
        name = parameter.name
        if parameter.location == "header":
            normalized = name.lower().replace("_", "-")
            is_reserved = normalized in fixed_headers or _RESERVED_HEADERS.fullmatch(normalized)
            return bool(HEADER_NAME.fullmatch(name)) and not is_reserved
        if parameter.location == "cookie":
            return "cookie" not in fixed_headers and bool(HEADER_NAME.fullmatch(name))
        if parameter.location == "query":
            return name not in self.fixed_query
        return parameter.location == "path" and name in self._variables

    def _read_body(self, declared: list[Parameter]) -> Body | None:
        """Read `requestBody`, or the parameters that Swagger 2 has in its place."""
        consumes = items_at(self._raw, "consumes") or items_at(self.route.document.root, "consumes")
        self.route.document.count_use(consumes)
        bodies = [each.raw for each in declared if each.location == "body"]
        fields = {each.name: each.raw for each in declared if each.location == "formData"}
        if self._raw.get("requestBody"):
            raw = self.route.document.resolve(self._raw["requestBody"])
            content = object_at(raw, "content") or {"application/json": {}}
            return _choose_body(content, raw.get("required") is True)
        if bodies:
            content = dict.fromkeys(map(str, consumes or ["application/json"]), bodies[0])
            return _choose_body(content, bodies[0].get("required") is True)
        if not fields:
            return None
        has_file = any(each.get("type") == "file" for each in fields.values())
        is_multipart = has_file or (MULTIPART in consumes and URLENCODED not in consumes)
        required = any(each.get("required") for each in fields.values())
        media_type = MULTIPART if is_multipart else URLENCODED
        return Body(media_type, {"properties": fields}, required, is_multipart, indexed=())


def _choose_body(content: Json, required: bool) -> Body:
    """Take the media type of `content` that is easiest for a model to write."""
    best = max(content, key=_preference)
    media_type = best.partition(";")[0].strip()
    if "*" in media_type:
        media_type = "application/json" if any(_preference(best)) else "application/octet-stream"
    if not (media_type.isascii() and media_type.isprintable()):
        raise Unusable("its media type has a character that a header cannot carry")
    media = object_at(content, best)
    takes_files = any(each.startswith(MULTIPART) for each in content)
    styles = object_at(media, "encoding")
    indexed = {name for name in styles if object_at(styles, name).get("style") == "deepObject"}
    return Body(media_type, media.get("schema"), required, takes_files, indexed)


def _preference(content_type: str) -> tuple[bool, ...]:
    """Return a sort key that is greatest for plain JSON, then other JSON, and then forms."""
    media_type = content_type.partition(";")[0].strip()
    return (
        media_type == "application/json",
        _is_json(media_type) or media_type == "*/*",
        media_type == URLENCODED,
        media_type == MULTIPART,
    )


def _is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))
