"""Writes the HTTP request for a call. Each argument is kept to its own place in it."""

from __future__ import annotations

import base64
import difflib
import json
import mimetypes
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.operations import (
    MULTIPART,
    VARIABLE,
    Body,
    Operation,
    Parameter,
    is_form,
    is_json,
)
from mcpgreen.expose.openapi.schemas import FILE
from mcpgreen.protocol.codec import Json

ACCEPT = "application/json, */*;q=0.5"
_SAFE = "/%:@!$&'()*+,;="
_WHAT_A_FILE_IS = 'A file is {"filename": ..., "text": ...}, or has "base64" in place of "text".'
# A name is written again for each value below it, so a small argument could make a huge request.
_LONGEST_NAME = 1000
_MOST_BYTES_OF_NAMES = 16 << 20
Pairs = list[tuple[str, str]]
T = TypeVar("T")


class Request(NamedTuple):
    """`path` and `query` are percent-encoded. `variables` names the arguments in the path."""

    method: str
    path: str
    query: str
    headers: dict[str, str]
    body: bytes = b""
    variables: tuple[str, ...] = ()
    takes_a_token: bool = False
    # The names in the query that came from arguments, and those of them that came from `_query`.
    query_arguments: tuple[str, ...] = ()
    undeclared: tuple[str, ...] = ()
    # The headers that came from arguments.
    header_arguments: tuple[str, ...] = ()
    # The fields of the body that its schema does not offer.
    unknown_fields: tuple[str, ...] = ()


class _File(NamedTuple):
    name: str
    media_type: str
    data: bytes


def request_for(operation: Operation, arguments: Json) -> Request:
    """Return the request, or raise ToolError saying what is wrong with the arguments."""
    _check_names(operation, arguments)
    in_path, headers = {}, {"Accept": ACCEPT}
    places: dict[str, Pairs] = {"query": [], "cookie": []}
    undeclared: Pairs = []
    for key, value in arguments.items():
        if (parameter := operation.parameters.get(key)) is None or value is None:
            continue
        if parameter.style != "json":
            _check_values(key, value)
        if parameter.place == "path":
            in_path[parameter.name] = _path_text(key, parameter, value)
        elif parameter.place == "header":
            headers[parameter.name] = text = _joined(parameter, value, ",")
            if not (text.isascii() and text.isprintable()):
                raise ToolError(f"Invalid argument '{key}': a header takes printable ASCII only.")
        else:
            pairs = _bounded(_pairs(key, parameter, value, operation))
            places[parameter.place] += pairs
            if key == "_query":
                undeclared = pairs
    parts = VARIABLE.split(operation.path)
    path = "".join(
        in_path[part] if at % 2 else quote(part, safe=_SAFE) for at, part in enumerate(parts)
    )
    if {".", ".."} & set(path.split("/")):
        raise ToolError("An argument in the path cannot be '.' or '..'.")
    if places["cookie"]:
        cookies = (
            f"{quote(name, errors='replace')}={quote(text, ',', errors='replace')}"
            for name, text in places["cookie"]
        )
        headers["Cookie"] = "; ".join(cookies)
    body, unknown_fields = b"", []
    if operation.body is not None and arguments.get("body") is not None:
        schema = operation.input_schema["properties"]["body"]
        headers["Content-Type"], body = _encoded(operation.body, schema, arguments["body"])
        unknown_fields = _unknown_fields(schema, arguments["body"])
    query = [
        *(quote(pair, safe=_SAFE + "?[]") for pair in operation.fixed_query.values()),
        urlencode(places["query"], quote_via=quote, errors="replace"),
    ]
    return Request(
        operation.method,
        path,
        "&".join(filter(None, query)),
        headers,
        body,
        variables=tuple(in_path),
        takes_a_token=operation.takes_a_token,
        query_arguments=tuple(dict(places["query"])),
        undeclared=tuple(dict(undeclared)),
        header_arguments=tuple(headers.keys() - {"Accept", "Content-Type"}),
        unknown_fields=tuple(unknown_fields),
    )


def _unknown_fields(schema: Json, body: Any) -> list[str]:
    """Many applications drop a misspelt or read-only field, and answer with a success."""
    is_open = schema.get("additionalProperties") or schema.keys() & {"anyOf", "oneOf", "allOf"}
    if is_open or not (schema.get("properties") and isinstance(body, dict)):
        return []
    return [name for name in body if name not in schema["properties"]]


def _check_names(operation: Operation, arguments: Json) -> None:
    known = [*operation.parameters, *["body"] * (operation.body is not None), "_select"]
    for name in arguments.keys() - known:
        near = difflib.get_close_matches(name[:200], known, 3, 0.5)
        hint = f"Did you mean {' or '.join(map(repr, near))}?"
        if operation.body is not None:
            hint = f"{hint * bool(near)} The fields of the request's body go inside 'body'.".strip()
        elif not near:
            hint = f"Expected: {', '.join(known[:30])}."
        raise ToolError(f"Unknown argument '{name:.60}'. {hint}")
    if missing := [key for key in operation.required if arguments.get(key) is None]:
        raise ToolError(f"Missing argument {', '.join(map(repr, missing))}.")


def _check_values(name: str, value: Any, is_inside: bool = False) -> None:
    """Refuse what only JSON can say. Left out, a filter with no values would give every row."""
    if value == [] or (is_inside and value == {}):
        raise ToolError(
            f"Invalid argument '{name:.200}': it has no values, which cannot be sent. Give at "
            "least one, or leave it out."
        )
    if isinstance(value, list):
        if None in value:
            raise ToolError(f"Invalid argument '{name:.200}': null cannot be sent in its list.")
        for item in value:
            _check_values(name, item, True)
    elif isinstance(value, dict):
        for key, item in value.items():
            _check_values(f"{name:.200}.{key:.200}", item, True)


def _bounded(pairs: Iterable[tuple[str, T]]) -> list[tuple[str, T]]:
    """Collect the fields of a query or a form, or raise ToolError if their names run on."""
    fields, size = [], 0
    for pair in pairs:
        size += len(pair[0])
        if size > _MOST_BYTES_OF_NAMES:
            raise ToolError(f"The fields' names run past {_MOST_BYTES_OF_NAMES >> 20} MiB in all.")
        fields.append(pair)
    return fields


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else _json(value).decode()


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _joined(parameter: Parameter, value: Any, separator: str) -> str:
    if parameter.style == "json" or not isinstance(value, (list, dict)):
        return _text(value)
    if isinstance(value, dict):
        between = "=" if parameter.explode else separator
        value = [f"{key}{between}{_text(item)}" for key, item in value.items()]
    return separator.join(map(_text, value))


def _path_text(key: str, parameter: Parameter, value: Any) -> str:
    start = {"label": ".", "matrix": f";{parameter.name}="}.get(parameter.style, "")
    text = _joined(parameter, value, start if start and parameter.explode else parameter.separator)
    # A server decodes %2F before it routes, so no escaping could make a slash harmless.
    if not text or not text.isprintable() or "/" in text or "\\" in text:
        raise ToolError(
            f"Invalid argument '{key}': a part of a path cannot be empty, or hold a slash or a "
            "control character."
        )
    return start + quote(text, safe=",;=" if start else ",")


def _pairs(
    key: str, parameter: Parameter, value: Any, operation: Operation
) -> Iterable[tuple[str, str]]:
    """Write an argument as the names and values of a query or of cookies."""
    name = parameter.name
    if parameter.style == "deepObject":
        return _bracketed(name, value, isinstance(value, list))
    if isinstance(value, list) and parameter.explode and parameter.style != "json":
        return [(name, _text(item)) for item in value]
    if not isinstance(value, dict) or parameter.style == "json":
        return [(name, _joined(parameter, value, parameter.separator))]
    schema = operation.input_schema["properties"][key]
    if not _may_be("object", schema):
        raise ToolError(f"Invalid argument '{key}': it cannot be an object.")
    if not parameter.explode:
        return [(name, _joined(parameter, value, parameter.separator))]
    # Its keys become parameters of their own.
    listed = schema.get("properties") if "additionalProperties" not in schema else None
    for member in value:
        is_anothers = operation.names_in_use[member] > (1 if member == name else 0)
        if is_anothers or member.lower() == "_method" or (listed and member not in listed):
            raise ToolError(f"Invalid argument '{key}': it cannot have '{member:.60}'.")
    return [(member, _text(item)) for member, item in _fields(value)]


def _bracketed(name: str, value: Any, is_indexed: bool) -> Iterator[tuple[str, str]]:
    """Write nested values as PHP and Rails read them: `order[lines][0][item]`."""
    if len(name) > _LONGEST_NAME:
        raise ToolError(f"The name of the field {name:.60}... is over {_LONGEST_NAME} characters.")
    if isinstance(value, list) and (is_indexed or any(isinstance(v, dict) for v in value)):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _bracketed(f"{name}[{key}]", item, is_indexed)
    else:
        yield from ((name, _text(item)) for _, item in _fields({name: value}))


def _fields(value: Json) -> list[tuple[str, Any]]:
    """Repeat the name of each list, and leave out what is null."""
    lists = {name: item if isinstance(item, list) else [item] for name, item in value.items()}
    return [(name, item) for name, items in lists.items() for item in items if item is not None]


def _may_be(kind: str, schema: Json) -> bool:
    given = schema.get("type", ())
    kinds = [given] if isinstance(given, str) else given
    return kind in kinds or any(_may_be(kind, option) for option in schema.get("anyOf", ()))


def _fitted(value: Any, schema: Json, files: list[_File]) -> Any:
    """Make a list of one value where only a list is declared, and read each file."""
    if value is None:
        return None
    # Generators often describe a file by the URL that it is read back as.
    is_a_file = isinstance(value, dict) and "filename" in value and _may_be("string", schema)
    if schema is FILE or (is_a_file and not _may_be("object", schema)):
        files.append(_file(value))
        return files[-1]
    if schema.get("type") in ("array", ["array", "null"]):
        items = value if isinstance(value, list) else [value]
        return [_fitted(item, schema["items"], files) for item in items]
    if isinstance(value, dict):
        known: Json = schema.get("properties") or next(
            (each["properties"] for each in schema.get("anyOf", ()) if "properties" in each), {}
        )
        return {name: _fitted(item, known.get(name, {}), files) for name, item in value.items()}
    return value


def _has_only_a_file(value: Any) -> bool:
    names = value.keys() if isinstance(value, dict) else set()
    return "filename" in names and len(names) > 1 and names <= FILE["properties"].keys()


def _file(given: Any) -> _File:
    given = given if isinstance(given, dict) else {"text": _text(given)}
    has_both = given.get("text") and given.get("base64")
    if has_both or not given.keys() <= FILE["properties"].keys():
        raise ToolError(_WHAT_A_FILE_IS)
    name = str(given.get("filename") or "upload")
    kind = str(given.get("type") or mimetypes.guess_type(name)[0] or "application/octet-stream")
    try:
        if "base64" in given and not given.get("text"):
            return _File(name, kind, base64.b64decode(given["base64"], validate=True))
        return _File(name, kind, given["text"].encode("utf-8", "replace"))
    except (KeyError, TypeError, AttributeError, ValueError):
        raise ToolError(_WHAT_A_FILE_IS) from None


def _encoded(body: Body, schema: Json, value: Any) -> tuple[str, bytes]:
    """Return the body's Content-Type and bytes."""
    is_structured = is_form(body) or is_json(body.media_type)
    if isinstance(value, str) and is_structured and value.lstrip()[:1] in ("{", "["):
        # Models often send an object as its JSON text.
        try:
            value = value if _may_be("string", schema) else json.loads(value)
        except (ValueError, RecursionError):
            raise ToolError("Invalid argument 'body': it is text, and not valid JSON.") from None
    declared = schema.get("properties", {})
    for name in value if isinstance(value, dict) else ():
        # Rails and Laravel would run the operation of another method.
        if name.lower() == "_method" and name not in declared:
            raise ToolError(f"Invalid argument 'body': it cannot have '{name}'.")
    files: list[_File] = []
    if isinstance(value, dict) and schema is not FILE and "properties" in schema:
        # drf-yasg calls a file read-only, so the schema may lack it.
        unlisted = {name: FILE for name, item in value.items() if _has_only_a_file(item)}
        schema = {**schema, "properties": {**unlisted, **schema["properties"]}}
    value = _fitted(value, schema, files)
    if isinstance(value, _File):
        return body.media_type, value.data
    if not is_structured:
        if files:
            raise ToolError("Invalid argument 'body': only a form can hold a file as a field.")
        return body.media_type, _text(value).encode("utf-8", "replace")
    if not (files or is_form(body)):
        return body.media_type, _json(value)
    if not isinstance(value, dict):
        raise ToolError("Invalid argument 'body': a form is an object.")
    is_multipart = bool(files) or body.media_type == MULTIPART
    for name, item in value.items():
        if item is None and _may_be("null", declared.get(name, {})):
            raise ToolError(f"Invalid argument 'body.{name}': a form cannot say null.")
        # A part holds an object as its JSON, which can say anything.
        if not (is_multipart and isinstance(item, dict)):
            _check_values(f"body.{name}", item, True)
    if is_multipart:
        return _multipart(_bounded(_fields(value)), len(files))
    pairs = _bounded(pair for k, v in value.items() for pair in _bracketed(k, v, k in body.indexed))
    return body.media_type, urlencode(pairs, errors="replace").encode()


def _multipart(fields: list[tuple[str, Any]], file_count: int) -> tuple[str, bytes]:
    if sum(isinstance(value, _File) for _, value in fields) < file_count:
        raise ToolError("Invalid argument 'body': a file can only be one of its own fields.")
    boundary, parts = os.urandom(16).hex(), []
    for name, value in fields:
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{_quoted(name)}"'
        if isinstance(value, _File):
            head += f'; filename="{_quoted(value.name)}"'
            head += f"\r\nContent-Type: {_quoted(value.media_type)}"
            data = value.data
        else:
            data = _text(value).encode("utf-8", "replace")
        parts.append(b"%b\r\n\r\n%b\r\n" % (head.encode("utf-8", "replace"), data))
    return f"{MULTIPART}; boundary={boundary}", b"".join([*parts, f"--{boundary}--\r\n".encode()])


def _quoted(text: str) -> str:
    return "".join(quote(each) if each in '"\\\r\n' else each for each in text)
