"""Loads a Document from a dict, a file or a URL, within limits on its size."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, Callable

from mcpgreen.errors import ConfigError
from mcpgreen.expose.openapi.bundling import bundle
from mcpgreen.expose.openapi.document import MAX_DEPTH, VALUE_BYTES, Document, check_repetition
from mcpgreen.expose.openapi.parsing import MAX_DOCUMENT_BYTES, parse


def load_document(
    source: Mapping[str, Any] | str | os.PathLike[str], fetch: Callable[[str], bytes | None]
) -> Document:
    """Read a dict, a file, or a URL or a path of an application. Raises ConfigError.

    `fetch` is given whatever is not a file. It returns the bytes, or None if it has no way to ask.
    Only a file may refer to other files.
    """
    if isinstance(source, Mapping):
        _check_sharing(dict(source))
        return bundle(Document(source), None)
    where = os.fspath(source)
    # A URL may hold a key.
    label = re.sub(r"(?<=//)[^/]*@|\?.*", "", where)
    path = None
    try:
        data = None if os.path.exists(where) else fetch(where)
        if data is None:
            path = os.path.expanduser(where)
            with open(path, "rb") as file:
                data = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {label}: {error.strerror or error}.") from None
    if len(data) > MAX_DOCUMENT_BYTES:
        raise ConfigError(f"{label} is larger than {MAX_DOCUMENT_BYTES >> 20} MiB.")
    return bundle(Document(parse(data, label), label, where if "://" in where else ""), path)


def _check_sharing(root: Any) -> None:
    """Refuse data that holds the same objects so often that a copy of it would fill memory."""
    # By the id of each object, its size if all that it shares were copied.
    sizes: dict[int, int] = {}
    actual_size = 0

    def measure(value: Any, depth: int) -> int:
        nonlocal actual_size
        actual_size += VALUE_BYTES
        if id(value) in sizes:
            return sizes[id(value)]
        if depth > MAX_DEPTH:
            raise ConfigError("The document contains itself, or is nested too deeply.")
        size = 0
        if isinstance(value, (dict, list, tuple)):
            items = [*value, *value.values()] if isinstance(value, dict) else value
            size = sum(measure(item, depth + 1) for item in items)
        elif isinstance(value, (str, bytes, int)):
            size = value.bit_length() // 4 if isinstance(value, int) else len(value)
            actual_size += size
        sizes[id(value)] = VALUE_BYTES + size
        return sizes[id(value)]

    copied_size = measure(root, 0)
    check_repetition(copied_size - actual_size, actual_size, "The document", "shared objects")
