"""Writes the HTTP request for a call of an operation.

Each argument is kept to its own place in the request, and one that cannot be sent as it was given
is refused, never dropped. Whether a value is valid is for the application to say.
"""

from __future__ import annotations

import base64
import difflib
import json
import mimetypes
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, NoReturn
from urllib.parse import quote, urlencode

from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.document import VARIABLE
from mcpgreen.expose.openapi.extensions import NEEDS_DECIMAL_POINT, TAKES_SLASHES
from mcpgreen.expose.openapi.operations import BODY_FORMATS, MULTIPART, Body, Operation, Parameter
from mcpgreen.expose.openapi.schemas import FILE
from mcpgreen.expose.openapi.senders import ApiRequest
from mcpgreen.protocol.codec import Json, decode

ACCEPT = "application/json, */*;q=0.5"
_SAFE_IN_PATH = "/%:@!$&'()*+,;="
_FILE_HINT = 'A file is {"filename": ..., "text": ...}, or has "base64" in place of "text".'
# A name is written again for each value below it, so a small argument could make a huge request.
_MAX_NAME_LENGTH = 1000
_MAX_BYTES_OF_NAMES = 16 << 20
# The names and values of a query, of cookies or of a form.
Pairs = list[tuple[str, Any]]


class _Upload(NamedTuple):
    name: str
    media_type: str
    data: bytes


def request_for(operation: Operation, arguments: Json) -> ApiRequest:
    """Return the request, or raise ToolError saying what is wrong with the arguments."""
    _check_names(operation, arguments)
    variables = {}
    headers = {"Accept": ACCEPT}
    # What goes in the query or the cookies: by argument, and all together.
    pairs: dict[str, Pairs] = {}
    by_location: dict[str, Pairs] = {"query": [], "cookie": []}
    for key, value in arguments.items():
        parameter = operation.parameters.get(key)
        if parameter is None or value is None:
            continue
        if parameter.style != "json":
            _check_values(key, value)
        if parameter.location == "path":
            variables[parameter.name] = _path_text(key, parameter, value)
        elif parameter.location == "header":
            headers[parameter.name] = text = _joined(parameter, value, ",")
            if not (text.isascii() and text.isprintable()):
                raise ToolError(f"Invalid argument '{key}': a header takes printable ASCII only.")
        else:
            pairs[key] = _bounded(_pairs(key, parameter, value, operation))
            by_location[parameter.location] += pairs[key]
    if by_location["cookie"]:
        headers["Cookie"] = "; ".join(
            f"{quote(name, errors='replace')}={quote(text, ',', errors='replace')}"
            for name, text in by_location["cookie"]
        )
    body, unknown_fields = b"", []
    if operation.body and arguments.get("body") is not None:
        kind, schema = operation.body, operation.input_schema["properties"]["body"]
        if operation.body_as:
            kind, schema = _chosen_body(kind, operation.body_as, arguments.get("_body_as"))
        headers["Content-Type"], body = _encode_body(kind, schema, arguments["body"])
        unknown_fields = _unknown_fields(schema, arguments["body"])
    query = [
        *operation.fixed_pairs,
        urlencode(by_location["query"], quote_via=quote, errors="replace"),
    ]
    return ApiRequest(
        operation.method,
        operation.route.base_path + _fill_in_path(operation.route.path, variables),
        "&".join(filter(None, query)),
        headers,
        body,
        variables=tuple(variables),
        takes_a_token=operation.takes_a_token,
        query_arguments=tuple(dict(by_location["query"])),
        undeclared=tuple(dict(pairs.get("_query", ()))),
        header_arguments=tuple(headers.keys() - {"Accept", "Content-Type"}),
        unknown_fields=tuple(unknown_fields),
    )


def _chosen_body(body: Body, default: str, chosen: Any) -> tuple[Body, Json]:
    """Return the Body and its schema, for an operation that takes any. `chosen` is `_body_as`."""
    if chosen not in (None, *BODY_FORMATS):
        raise ToolError(f"Invalid argument '_body_as': expected one of {', '.join(BODY_FORMATS)}.")
    # Only in a schema that has `properties` is a field that looks like a file taken for one.
    schema: Json = {"properties": {}} if chosen in (None, "form") else {}
    return body._replace(media_type=BODY_FORMATS[chosen or default]), schema


def _fill_in_path(template: str, variables: dict[str, str]) -> str:
    """Percent-encode a path, and put in its `variables`, which are encoded already."""
    # The pieces are fixed text and the names of variables by turns.
    path = "".join(
        variables[piece] if index % 2 else quote(piece, safe=_SAFE_IN_PATH)
        for index, piece in enumerate(VARIABLE.split(template))
    )
    if {".", ".."} & set(path.split("/")):
        raise ToolError("An argument in the path cannot be '.' or '..'.")
    return path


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


def _check_values(name: str, value: Any, is_nested: bool = False) -> None:
    """Refuse what only JSON can say. Left out, a filter with no values would give every row."""
    if value == [] or (is_nested and value == {}):
        raise ToolError(
            f"Invalid argument '{name:.200}': it has no values, which cannot be sent. Give at "
            "least one, or leave it out."
        )
    if isinstance(value, list):
        if None in value:
            raise ToolError(f"Invalid argument '{name:.200}': null cannot be sent in its list.")
        for item in value:
            _check_values(name, item, is_nested=True)
    elif isinstance(value, dict):
        for key, item in value.items():
            _check_values(f"{name:.200}.{key:.200}", item, is_nested=True)


def _bounded(pairs: Iterable[tuple[str, Any]]) -> Pairs:
    """Collect the fields of a query or a form, or raise ToolError if their names run on."""
    fields, size = [], 0
    for pair in pairs:
        size += len(pair[0])
        if size > _MAX_BYTES_OF_NAMES:
            raise ToolError(f"The fields' names run past {_MAX_BYTES_OF_NAMES >> 20} MiB in all.")
        fields.append(pair)
    return fields


def _text(value: Any) -> str:
    """Write one value as text: a string as it is, and anything else as JSON."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else _json(value).decode()


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), default=_refuse_file).encode()


def _refuse_file(data: bytes) -> NoReturn:
    """Refuse an _Upload that was left for JSON to write. All else in the arguments is JSON."""
    raise ToolError("Invalid argument 'body': only a form can hold a file, in its own fields.")


def _joined(parameter: Parameter, value: Any, separator: str) -> str:
    """Write an argument as one text, with `separator` between the items of a list or an object."""
    if parameter.style == "json" or not isinstance(value, (list, dict)):
        return _text(value)
    if isinstance(value, dict):
        between = "=" if parameter.explode else separator
        value = [f"{key}{between}{_text(item)}" for key, item in value.items()]
    return separator.join(map(_text, value))


def _path_text(key: str, parameter: Parameter, value: Any) -> str:
    """Write the argument `key` for its place in a path, percent-encoded."""
    start = {"label": ".", "matrix": f";{parameter.name}="}.get(parameter.style, "")
    text = _joined(parameter, value, start if start and parameter.explode else parameter.separator)
    if parameter.raw.get(NEEDS_DECIMAL_POINT) and text.removeprefix("-").isdigit():
        text += ".0"
    if parameter.raw.get(TAKES_SLASHES):
        # An empty part could make the value an absolute path.
        if "" in text.removesuffix("/").split("/") or not text.isprintable() or "\\" in text:
            raise ToolError(
                f"Invalid argument '{key}': it cannot be empty, start with a slash, or hold two "
                "slashes in a row, a backslash or a control character."
            )
        return quote(text, safe=",/")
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
    if isinstance(value, dict) and parameter.style != "json":
        schema = operation.input_schema["properties"][key]
        if not _may_be("object", schema):
            raise ToolError(f"Invalid argument '{key}': it cannot be an object.")
        if parameter.explode:
            # Its keys become parameters, so none may stand for another, or change the method.
            listed = schema.get("properties") if "additionalProperties" not in schema else None
            for member in value:
                is_taken = operation.name_counts[member] > (1 if member == name else 0)
                if is_taken or member.lower() == "_method" or (listed and member not in listed):
                    raise ToolError(f"Invalid argument '{key}': it cannot have '{member:.60}'.")
            return [(member, _text(item)) for member, item in _fields(value)]
    return [(name, _joined(parameter, value, parameter.separator))]


def _bracketed(name: str, value: Any, is_indexed: bool) -> Iterator[tuple[str, str]]:
    """Write nested values as PHP and Rails read them: `order[lines][0][item]`."""
    if len(name) > _MAX_NAME_LENGTH:
        raise ToolError(
            f"The name of the field {name:.60}... is over {_MAX_NAME_LENGTH} characters."
        )
    if isinstance(value, list) and (is_indexed or any(isinstance(v, dict) for v in value)):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _bracketed(f"{name}[{key}]", item, is_indexed)
    else:
        yield from ((name, _text(item)) for _, item in _fields({name: value}))


def _fields(value: Json) -> Pairs:
    """Return an object's members, with a pair for each item of a list, and none for a null."""
    lists = {name: item if isinstance(item, list) else [item] for name, item in value.items()}
    return [(name, item) for name, items in lists.items() for item in items if item is not None]


def _may_be(kind: str, schema: Json) -> bool:
    """Whether a schema names the JSON type `kind`, itself or in one of its branches."""
    given = schema.get("type", ())
    kinds = [given] if isinstance(given, str) else given
    return kind in kinds or any(_may_be(kind, option) for option in schema.get("anyOf", ()))


def _coerce(value: Any, schema: Json) -> Any:
    """Return a body with an _Upload for each file, and a list wherever only a list is declared."""
    if value is None:
        return None
    # Generators often describe a file by the URL that it is read back as.
    is_a_file = isinstance(value, dict) and "filename" in value and _may_be("string", schema)
    if schema is FILE or (is_a_file and not _may_be("object", schema)):
        return _read_file(value)
    if schema.get("type") in ("array", ["array", "null"]):
        items = value if isinstance(value, list) else [value]
        return [_coerce(item, schema["items"]) for item in items]
    if not isinstance(value, dict):
        return value
    described = [each for each in (schema, *schema.get("anyOf", ())) if each.get("properties")]
    known = described[0]["properties"] if described else {}
    return {name: _coerce(item, known.get(name, {})) for name, item in value.items()}


def _looks_like_a_file(value: Any) -> bool:
    """Whether an object has a filename, and one or more of FILE's other keys, and no others."""
    return isinstance(value, dict) and {"filename"} < value.keys() <= FILE["properties"].keys()


def _read_file(given: Any) -> _Upload:
    """Read what was given for FILE. Any value but an object is the file's text."""
    given = given if isinstance(given, dict) else {"text": _text(given)}
    has_both = given.get("text") and given.get("base64")
    if has_both or not given.keys() <= FILE["properties"].keys():
        raise ToolError(_FILE_HINT)
    name = str(given.get("filename") or "upload")
    kind = str(given.get("type") or mimetypes.guess_type(name)[0] or "application/octet-stream")
    try:
        if "base64" in given and not given.get("text"):
            return _Upload(name, kind, base64.b64decode(given["base64"], validate=True))
        return _Upload(name, kind, given["text"].encode("utf-8", "replace"))
    except (KeyError, TypeError, AttributeError, ValueError):
        raise ToolError(_FILE_HINT) from None


def _encode_body(body: Body, schema: Json, value: Any) -> tuple[str, bytes]:
    """Return the Content-Type and the bytes for the argument `body`, whose schema is `schema`."""
    # Models often send an object as its JSON text.
    looks_like_json = isinstance(value, str) and value.lstrip().startswith(("{", "["))
    if looks_like_json and body.is_structured and not _may_be("string", schema):
        try:
            value = decode(value.encode("utf-8", "replace"), lenient=True)
        except ValueError:
            raise ToolError("Invalid argument 'body': it is text, and not valid JSON.") from None
    declared = schema.get("properties", {})
    if isinstance(value, dict):
        for name in value.keys() - declared.keys():
            # Rails and Laravel would run the operation of another method.
            if name.lower() == "_method":
                raise ToolError(f"Invalid argument 'body': it cannot have '{name}'.")
        if schema is not FILE and "properties" in schema:
            # drf-yasg calls a file read-only, so the schema may lack it.
            unlisted = {name: FILE for name, item in value.items() if _looks_like_a_file(item)}
            schema = {**schema, "properties": {**unlisted, **declared}}
    value = _coerce(value, schema)
    if isinstance(value, _Upload):
        return body.media_type, value.data
    if not body.is_structured:
        return body.media_type, _text(value).encode("utf-8", "replace")
    fields = _fields(value) if isinstance(value, dict) else []
    has_files = any(isinstance(item, _Upload) for _, item in fields)
    if has_files or body.is_form:
        return _encode_form(body, declared, value, has_files or body.media_type == MULTIPART)
    return body.media_type, _json(value)


def _encode_form(body: Body, declared: Json, value: Any, is_multipart: bool) -> tuple[str, bytes]:
    """Return a form's Content-Type and bytes. `declared` holds the schemas of its fields."""
    if not isinstance(value, dict):
        raise ToolError("Invalid argument 'body': a form is an object.")
    for name, item in value.items():
        if item is None and _may_be("null", declared.get(name, {})):
            raise ToolError(f"Invalid argument 'body.{name}': a form cannot say null.")
        # A part holds an object as its JSON, which can say anything.
        if not (is_multipart and isinstance(item, dict)):
            _check_values(f"body.{name}", item, is_nested=True)
    if is_multipart:
        return _encode_multipart(_bounded(_fields(value)))
    pairs = _bounded(
        pair
        for name, item in value.items()
        for pair in _bracketed(name, item, name in body.indexed)
    )
    return body.media_type, urlencode(pairs, errors="replace").encode()


def _encode_multipart(fields: Pairs) -> tuple[str, bytes]:
    boundary = os.urandom(16).hex()
    parts = []
    for name, value in fields:
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{_quoted(name)}"'
        if isinstance(value, _Upload):
            head += f'; filename="{_quoted(value.name)}"'
            head += f"\r\nContent-Type: {_quoted(value.media_type)}"
        data = value.data if isinstance(value, _Upload) else _text(value).encode("utf-8", "replace")
        parts.append(b"%b\r\n\r\n%b\r\n" % (head.encode("utf-8", "replace"), data))
    return f"{MULTIPART}; boundary={boundary}", b"".join([*parts, f"--{boundary}--\r\n".encode()])


def _quoted(text: str) -> str:
    """Percent-encode what would end a quoted string, or a line, in a part's header."""
    return "".join(quote(each) if each in '"\\\r\n' else each for each in text)
