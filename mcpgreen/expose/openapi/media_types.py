"""Tells what kind of data a media type stands for. Each may have parameters, and be in any case."""

from __future__ import annotations

import codecs
import contextlib
from fnmatch import fnmatchcase

from mcpgreen.schema.results.responses import parse_content_type

JSON = "application/json"
JSON_PATCH = "application/json-patch+json"
MULTIPART = "multipart/form-data"
URLENCODED = "application/x-www-form-urlencoded"
OCTET_STREAM = "application/octet-stream"
_JSON_LINES = ("ndjson", "jsonl", "jsonlines", "json-lines", "json-seq")


def essence(media_type: str) -> str:
    """Return a media type in lower case, without its parameters."""
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    """Whether it is one JSON value."""
    name = essence(media_type)
    return name.endswith(("/json", "+json", "-json")) or "/x-amz-json-" in name


def is_plain_json(media_type: str) -> bool:
    """Whether it is JSON itself, with no parameter but a charset."""
    name, *parameters = (each.strip() for each in media_type.lower().split(";"))
    return name == JSON and all(each.startswith("charset=") for each in parameters)


def is_json_lines(media_type: str) -> bool:
    """Whether it is JSON values, one after another."""
    return essence(media_type).endswith(_JSON_LINES)


def is_xml(media_type: str) -> bool:
    """Whether it is an XML document."""
    return essence(media_type).endswith(("/xml", "+xml"))


def is_multipart(media_type: str) -> bool:
    """Whether it is made of parts, as MULTIPART is."""
    return essence(media_type).startswith("multipart/")


def is_form(media_type: str) -> bool:
    """Whether it is made of named fields."""
    return essence(media_type) == URLENCODED or is_multipart(media_type)


def can_hold_json(media_type: str) -> bool:
    """Whether a value's JSON text is valid in it, though it is no JSON. YAML 1.2 includes JSON."""
    return essence(media_type) == "text/plain" or essence(media_type).endswith("yaml")


def can_label(label: str, written: str) -> bool:
    """Whether a body that was written in one media type is still read rightly under another."""
    if is_multipart(written):
        # Only its own type has its boundary.
        return False
    return all(test(label) == test(written) for test in (is_json, is_xml, is_form, is_multipart))


def is_range(media_type: str) -> bool:
    """Whether it stands for many, as `image/*` does."""
    return "*" in essence(media_type)


def is_in_range(media_type: str, media_range: str) -> bool:
    """Whether a media type is `media_range`, or one of those that it stands for."""
    return fnmatchcase(essence(media_type), essence(media_range).replace("[", "[[]"))


def concrete(media_range: str) -> str:
    """Return a media type as it is, and for a range the one that is easiest to write."""
    if not is_range(media_range):
        return media_range.strip()
    if is_json(media_range):
        return JSON
    plain = (JSON, "application/xml", "text/plain", MULTIPART)
    fitting = [each for each in plain if is_in_range(each, media_range)]
    return fitting[0] if fitting else "application/xml" if is_xml(media_range) else OCTET_STREAM


def preference(media_range: str) -> tuple[bool, ...]:
    """Return a sort key that is greatest for what a model writes most easily: plain JSON."""
    media_type = concrete(media_range)
    return (
        essence(media_range) == JSON,
        is_json(media_type) and not is_range(media_range),
        is_json(media_type),
        # It is a list of steps, where a merge patch is only the fields that change.
        essence(media_type) != JSON_PATCH,
        essence(media_type) == URLENCODED,
        essence(media_type) == MULTIPART,
        is_xml(media_type),
        is_json_lines(media_type),
        can_hold_json(media_type),
        not is_multipart(media_type),
    )


def charset_of(media_type: str) -> str:
    """Return the charset that a media type names. A label such as "utf8mb4" is taken for UTF-8."""
    label = parse_content_type(media_type).get_content_charset() if ";" in media_type else None
    with contextlib.suppress(LookupError, ValueError):
        # These two are no charsets, and their time grows with the square of the length.
        if label and codecs.lookup(label).name not in ("punycode", "idna"):
            # This raises for a codec that takes no text, such as "hex".
            "a".encode(label)
            return label
    return "utf-8"
