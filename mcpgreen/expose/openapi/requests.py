"""Writes the HTTP request for a call of an operation.

Each argument is kept to its own place in the request, and one that cannot be sent as it was given
is refused, never dropped. Whether a value is valid is for the application to say.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi import media_types
from mcpgreen.expose.openapi.bodies import check_fields, encode_body
from mcpgreen.expose.openapi.content import from_json_text, text_in
from mcpgreen.expose.openapi.forms import FormWriter
from mcpgreen.expose.openapi.media import Media
from mcpgreen.expose.openapi.operations import BODY_FORMATS, Operation
from mcpgreen.expose.openapi.parameters import Parameter
from mcpgreen.expose.openapi.paths import fill_in_path, path_text
from mcpgreen.expose.openapi.senders import ApiRequest
from mcpgreen.expose.openapi.styles import Pair, StyleWriter, query_of
from mcpgreen.expose.openapi.values import bounded, check_values, invalid, may_be, overrides_method
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.headers import HEADER_NAME


def accept_header(media_type: str = media_types.JSON) -> str:
    """Return the Accept header that asks for a kind of JSON, and takes anything else."""
    if media_types.is_plain_json(media_type):
        return f"{media_types.JSON}, */*;q=0.5"
    return f"{media_type}, {media_types.JSON};q=0.9, */*;q=0.5"


def request_for(operation: Operation, arguments: Json) -> ApiRequest:
    """Return the request, or raise ToolError saying what is wrong with the arguments."""
    _check_names(operation, arguments)
    try:
        draft = _Draft(operation)
        for key, value in arguments.items():
            if key in operation.parameters and value is not None:
                draft.add_parameter(key, value)
        if operation.body and arguments.get("body") is not None:
            draft.add_body(operation.body, arguments["body"], arguments.get("_body_as"))
        return draft.request()
    except UnicodeEncodeError as error:
        character = ascii(error.object[error.start])
        raise ToolError(f"The character {character} cannot be sent in {error.encoding}.") from None
    except RecursionError:
        raise ToolError("The arguments are nested too deeply.") from None


class _Draft:
    """A request, while its arguments are put in their places. Its methods raise ToolError."""

    def __init__(self, operation: Operation) -> None:
        self._operation = operation
        self._variables: dict[str, str] = {}
        self._headers: dict[str, str] = {}
        self._cookies: list[str] = []
        # Its pieces, which go between ampersands, and by argument the names in them.
        self._query = list(operation.fixed_pairs)
        self._query_names: dict[str, list[str]] = {}
        self._content_type = ""
        self._body = b""
        self._unknown_fields: list[str] = []

    def add_parameter(self, key: str, value: Any) -> None:
        parameter = self._operation.parameters[key]
        if parameter.media is None:
            check_values(key, value)
        elif media_types.is_form(parameter.media.media_type):
            pairs = self._form_pairs(key, parameter.media, value)
            value = query_of(pairs, media_types.charset_of(parameter.media.media_type))
            if parameter.location == "querystring":
                self._check_members(key, (name for name, _ in pairs))
                self._add_to_query(key, value, pairs)
                return
        else:
            value = text_in(parameter.media, key, value, self._schema_of(key), parameter.name)
        if parameter.location == "path":
            is_remote = bool(self._operation.destination.origin)
            self._variables[parameter.name] = path_text(key, parameter, value, is_remote)
        elif parameter.location == "header":
            self._add_header(key, parameter, value)
        elif parameter.location == "cookie":
            self._add_cookies(key, parameter, value)
        elif parameter.location == "query":
            pairs = self._pairs(key, parameter, value)
            self._add_to_query(key, query_of(pairs), pairs)
        else:
            self._query.append(quote(value, safe=""))

    def add_body(self, media: Media, value: Any, body_as: Any) -> None:
        schema = self._schema_of("body")
        if self._operation.body_as:
            if body_as not in (None, *BODY_FORMATS):
                raise invalid("_body_as", f"expected one of {', '.join(BODY_FORMATS)}")
            media_type = BODY_FORMATS[body_as or self._operation.body_as]
            media = media._replace(media_type=media_type, offered=(media_type,))
            # A field that looks like a file is taken for one only if the schema has `properties`.
            schema = {"properties": {}} if body_as in (None, "form") else {}
        self._content_type, self._body = encode_body(media, value, schema)
        self._unknown_fields += _unknown_fields(schema, value)

    def request(self) -> ApiRequest:
        operation = self._operation
        headers = dict(self._headers)
        if self._cookies:
            headers["Cookie"] = "; ".join(self._cookies)
        own_headers = {"Accept": accept_header(operation.response_type)}
        if self._content_type:
            own_headers["Content-Type"] = self._content_type
        names = (name for each in self._query_names.values() for name in each)
        return ApiRequest(
            operation.method,
            operation.route.base_path + fill_in_path(operation.route.path, self._variables),
            "&".join(filter(None, self._query)),
            {**own_headers, **headers},
            self._body,
            variables=tuple(self._variables),
            takes_a_token=operation.takes_a_token,
            query_arguments=tuple(dict.fromkeys(names)),
            undeclared=tuple(dict.fromkeys(self._query_names.get("_query", ()))),
            header_arguments=tuple(headers),
            unknown_fields=tuple(self._unknown_fields),
        )

    def _schema_of(self, key: str) -> Json:
        schema: Json = self._operation.input_schema["properties"][key]
        return schema

    def _add_to_query(self, key: str, text: str, pairs: list[Pair]) -> None:
        self._query.append(text)
        self._query_names[key] = [name for name, _ in pairs]

    def _add_header(self, key: str, parameter: Parameter, value: Any) -> None:
        text = StyleWriter(key, parameter.style, str).text(value)
        if not (text.isascii() and parameter.style.is_printable(text)):
            raise invalid(key, "a header takes printable ASCII only")
        self._headers[parameter.name] = text

    def _add_cookies(self, key: str, parameter: Parameter, value: Any) -> None:
        for name, text in self._pairs(key, parameter, value):
            if not (text.isascii() and text.isprintable()) or ";" in text:
                raise invalid(key, "this cookie takes printable ASCII only, and no semicolon")
            cookie = f"{name if HEADER_NAME.fullmatch(name) else quote(name, safe='')}={text}"
            self._cookies.append(cookie)

    def _pairs(self, key: str, parameter: Parameter, value: Any) -> list[Pair]:
        """Write an argument as the names and values of a query or of cookies."""
        writer = StyleWriter(key, parameter.style, parameter.style.escape_for(parameter.location))
        if isinstance(value, dict) and parameter.style.name != "deepObject":
            schema = self._schema_of(key)
            if not may_be("object", schema):
                raise invalid(key, "it cannot be an object")
            if writer.names_members(value):
                listed = schema.get("properties") if "additionalProperties" not in schema else None
                self._check_members(key, value, parameter.name, listed)
        return bounded(writer.pairs(parameter.name, value, is_indexed=isinstance(value, list)))

    def _form_pairs(self, key: str, media: Media, value: Any) -> list[Pair]:
        schema = self._schema_of(key)
        value = from_json_text(key, value, schema)
        check_fields(key, value, schema)
        self._unknown_fields += _unknown_fields(schema, value)
        return FormWriter(media, key, value, schema).pairs()

    def _check_members(
        self,
        key: str,
        names: Iterable[str],
        own_name: str | None = None,
        listed: Json | None = None,
    ) -> None:
        """Refuse an object's keys that would stand for another parameter, or change the method."""
        for name in names:
            is_taken = self._operation.name_counts[name] > (1 if name == own_name else 0)
            if is_taken or overrides_method(name) or (listed and name not in listed):
                raise invalid(key, f"it cannot have '{name:.60}'")


def _unknown_fields(schema: Json, body: Any) -> list[str]:
    """Name the fields that a body's schema lacks, which many applications drop without a word."""
    is_open = schema.get("additionalProperties") or "anyOf" in schema
    if is_open or not (schema.get("properties") and isinstance(body, dict)):
        return []
    return [name for name in body if name not in schema["properties"]]


def _check_names(operation: Operation, arguments: Json) -> None:
    """Raise ToolError for an argument that is unknown or missing."""
    known = [*operation.parameters, *operation.other_arguments]
    for name in arguments.keys() - known:
        near = difflib.get_close_matches(name[:200], known, 3, 0.5)
        hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
        if operation.body:
            hint += " The fields of the request's body go inside 'body'."
        elif not near:
            hint = f" Expected: {', '.join(known[:30])}."
        raise ToolError(f"Unknown argument '{name:.60}'.{hint}")
    missing = [key for key in operation.required if arguments.get(key) is None]
    if missing:
        raise ToolError(f"Missing argument {', '.join(map(repr, missing))}.")
