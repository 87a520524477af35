"""Finds a document's operations, and reads each into one form for both major versions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from mcpgreen.expose.openapi.document import Document, Unusable, items_at
from mcpgreen.expose.openapi.schemas import Converter
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at

METHODS = ("get", "post", "put", "patch", "delete")
# In an operation that a generator could not describe, the reason.
SKIP = "x-mcpgreen-skip"
VARIABLE = re.compile(r"\{([^{}/]+)\}")
MULTIPART, URLENCODED = "multipart/form-data", "application/x-www-form-urlencoded"
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
# These say who is asking, where the request goes or how it is framed, so they are no arguments.
_RESERVED_HEADERS = re.compile(
    r"(proxy-)?authorization|cookie|host|accept(-encoding)?|content-(type|length|encoding)"
    r"|transfer-encoding|connection|upgrade|expect|te|forwarded|(x-)?remote-.*|script-name"
    r"|x-(forwarded-.*|real-ip|(http-)?method(-override)?|original-ur[il]|rewrite-url|script-name)"
)
_SEPARATORS = {"ssv": " ", "tsv": "\t", "pipes": "|", "spaceDelimited": " ", "pipeDelimited": "|"}
_MOST_DESCRIBED = 4000
# The `_awkwardness` of a media type that is neither JSON nor a form.
_OTHER_MEDIA = 4


class Parameter(NamedTuple):
    """`place` is path, query, header or cookie. An exploded list repeats its name."""

    name: str
    place: str
    raw: Json
    style: str
    explode: bool

    @property
    def required(self) -> bool:
        """Whether it must be given."""
        return self.place == "path" or self.raw.get("required") is True

    @property
    def separator(self) -> str:
        """What stands between the items of a list that is not exploded."""
        return _SEPARATORS.get(self.style, ",")

    @property
    def schema(self) -> Any:
        """Its schema, as the document has it. Swagger 2 writes that in the parameter itself."""
        for media in object_at(self.raw, "content").values():
            return media.get("schema") if isinstance(media, dict) else {}
        return self.raw.get("schema", self.raw)


class Body(NamedTuple):
    """What a request may carry."""

    media_type: str
    schema: Any
    required: bool
    # Whether it may also be sent as MULTIPART, which is the only way to send a file.
    takes_files: bool
    # The fields of a form whose lists are written as `name[0]`.
    indexed: Collection[str]


class Operation:
    """One method on one path. Making it raises Unusable if it cannot be called."""

    def __init__(
        self, document: Document, path: str, method: str, item: Json, fixed: Collection[str]
    ) -> None:
        """`item` is the path's object, and `fixed` names the headers that the operator sets."""
        self.document, self.method = document, method.upper()
        self.raw = raw = document.use(item[method])
        if SKIP in raw:
            raise Unusable(str(raw[SKIP]))
        # Some write a query or a fragment in the path, to tell operations apart.
        self.path, _, query = path.partition("#")[0].partition("?")
        pairs = [pair.partition("=") for pair in query.split("&") if pair]
        self.fixed_query = {pair[0]: "".join(pair) for pair in pairs if "{" not in "".join(pair)}
        if not self.path.startswith("/") or {".", ".."} & set(self.path.split("/")):
            raise Unusable("its path must start with / and stay below it")
        self.tags = tags_of(raw)
        listed = map(document.use, [*items_at(item, "parameters"), *items_at(raw, "parameters")])
        declared = {(str(each.get("name")), str(each.get("in"))): each for each in listed}
        self.body = self._body(declared)
        self._variables = dict.fromkeys(VARIABLE.findall(self.path))
        for name in self._variables:
            declared.setdefault((name, "path"), {"schema": {"type": "string"}})
        for name, _, value in pairs:
            if variable := VARIABLE.fullmatch(value):
                declared.setdefault((name, "query"), declared.get((variable[1], "path"), {}))
        # By the name of the argument.
        self.parameters: dict[str, Parameter] = {}
        for (name, place), each in sorted(declared.items(), key=lambda pair: pair[0][1] != "path"):
            if self._is_an_argument(name, place, fixed):
                is_taken = name in self.parameters or name == "_select"
                is_taken = is_taken or (name == "body" and self.body is not None)
                key = f"{name}_{place}" if is_taken else name
                self.parameters[key] = _parameter(name, place, each)

    @property
    def description(self) -> str:
        """Its method and path, and then its own words."""
        parts = [str(self.raw.get(key) or "").strip() for key in ("summary", "description")]
        heading = f"{self.method} {self.path}" + " (deprecated)" * bool(self.raw.get("deprecated"))
        words = "\n\n".join(dict.fromkeys(filter(None, parts)))
        return f"{heading}\n{words:.{_MOST_DESCRIBED}}".strip()

    @cached_property
    def required(self) -> list[str]:
        """The arguments that must be given."""
        names = [key for key, parameter in self.parameters.items() if parameter.required]
        return names + ["body"] * (self.body is not None and self.body.required)

    @cached_property
    def names_in_use(self) -> Counter[str]:
        """How many of its parameters, and of the pairs written in its path, have each name."""
        return Counter([*(each.name for each in self.parameters.values()), *self.fixed_query])

    @cached_property
    def takes_a_token(self) -> bool:
        """Whether it says that it can be called with an Authorization header."""
        root = self.document.root
        schemes = object_at(object_at(root, "components"), "securitySchemes")
        ways = items_at(self.raw if "security" in self.raw else root, "security")
        used = [object_at(schemes, name) for way in ways if isinstance(way, dict) for name in way]
        return any(scheme.get("in") != "cookie" for scheme in used)

    @cached_property
    def input_schema(self) -> Json:
        """The JSON Schema of its arguments."""
        properties, body = {}, self.body
        converter = Converter(self.document)
        for key, parameter in self.parameters.items():
            properties[key] = converter.convert(parameter.schema)
            if described := parameter.raw.get("description"):
                properties[key] = {**properties[key], "description": str(described).strip()}
        if body is not None:
            has_files = body.takes_files or not (is_json(body.media_type) or is_form(body))
            properties["body"] = converter.convert(body.schema, has_files)
        properties["_select"] = {
            "type": "array",
            "items": {"type": "string"},
            "description": 'The fields of the result to keep, such as ["id", "owner.name"].',
        }
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        return {**schema, "required": [*self.required]} if self.required else schema

    def _is_an_argument(self, name: str, place: str, fixed: Collection[str]) -> bool:
        if place == "header":
            usual = name.lower().replace("_", "-")
            is_ours = usual in fixed or _RESERVED_HEADERS.fullmatch(usual)
            return bool(HEADER_NAME.fullmatch(name)) and not is_ours
        if place == "cookie":
            return "cookie" not in fixed and bool(HEADER_NAME.fullmatch(name))
        if place == "query":
            return name not in self.fixed_query
        return place == "path" and name in self._variables

    def _body(self, declared: dict[tuple[str, str], Json]) -> Body | None:
        consumes = items_at(self.raw, "consumes") or items_at(self.document.root, "consumes")
        self.document.count_use(consumes)
        fields = {name: each for (name, place), each in declared.items() if place == "formData"}
        whole = next((each for (_, place), each in declared.items() if place == "body"), None)
        if self.raw.get("requestBody"):
            whole = self.document.use(self.raw["requestBody"])
            content = object_at(whole, "content") or {"application/json": {}}
        elif whole is not None:
            content = dict.fromkeys(map(str, consumes or ["application/json"]), whole)
        elif fields:
            has_file = any(each.get("type") == "file" for each in fields.values())
            is_multipart = has_file or (MULTIPART in consumes and URLENCODED not in consumes)
            whole = {"required": any(each.get("required") for each in fields.values())}
            content = {
                MULTIPART if is_multipart else URLENCODED: {"schema": {"properties": fields}}
            }
        else:
            return None
        best = min(content, key=_awkwardness)
        schema, kind = object_at(content, best).get("schema"), best.partition(";")[0].strip()
        if "*" in kind:
            kind = (
                "application/json"
                if _awkwardness(best) < _OTHER_MEDIA
                else "application/octet-stream"
            )
        if not (kind.isascii() and kind.isprintable()):
            raise Unusable("its media type has a character that a header cannot carry")
        takes_files = any(each.startswith(MULTIPART) for each in content)
        styles = object_at(object_at(content, best), "encoding")
        indexed = {name for name in styles if object_at(styles, name).get("style") == "deepObject"}
        return Body(kind, schema, whole.get("required") is True, takes_files, indexed)


def is_json(media_type: str) -> bool:
    """Whether a media type is JSON, of any kind."""
    return media_type.endswith(("/json", "+json"))


def is_form(body: Body) -> bool:
    """Whether a body is sent as the fields of a form."""
    return body.media_type in (MULTIPART, URLENCODED)


def _awkwardness(media_type: str) -> int:
    """Rank a media type by how hard it is for a model to write. Plain JSON is 0."""
    kind = media_type.partition(";")[0].strip()
    order = [kind == "application/json", is_json(kind) or kind == "*/*", kind == URLENCODED]
    return [*order, kind == MULTIPART, True].index(True)


def _parameter(name: str, place: str, raw: Json) -> Parameter:
    if "schema" not in raw and "content" not in raw:
        style = str(raw.get("collectionFormat") or "csv")
        return Parameter(name, place, raw, style, style == "multi")
    style = "json" if "content" in raw else str(raw.get("style") or "")
    is_form_style = style == "form" or (not style and place in ("query", "cookie"))
    return Parameter(name, place, raw, style, bool(raw.get("explode", is_form_style)))


def path_items(document: Document) -> Iterator[tuple[str, Json | Unusable]]:
    """Give each path with its object, or with the reason why that cannot be read."""
    for path, item in object_at(document.root, "paths").items():
        if not path.startswith("x-") and item:
            try:
                yield path, document.use(item)
            except Unusable as reason:
                yield path, reason


def tags_of(operation: Json) -> list[str]:
    """Return the tags in an operation's object."""
    return [str(tag) for tag in items_at(operation, "tags")]


def name_for(item: Json, path: str, method: str) -> str:
    """Name a tool by its operationId, or else by its method and path."""
    given = re.sub(
        r"[^\w.-]+", "_", str(object_at(item, method).get("operationId") or ""), flags=re.A
    )
    made = re.sub(r"[^A-Za-z0-9]+", "_", f"{method}_{path}").strip("_")
    return (given if given.strip("_") else made)[:120]


def distinct_name(stem: str, taken: dict[str, int]) -> str:
    """Return `stem`, with a number if it is in `taken`, which maps names to their last number."""
    name = stem
    while name in taken:
        taken[stem] += 1
        name = f"{stem}_{taken[stem]}"
    taken[name] = 1
    return name
