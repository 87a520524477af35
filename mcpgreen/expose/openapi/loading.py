"""Loads a Document from a dict, a file or a URL, as JSON or YAML, within limits on its size."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, Callable

from mcpgreen.errors import ConfigError
from mcpgreen.expose.openapi.document import Document, check_repetition
from mcpgreen.runtime.libraries import require

MAX_DOCUMENT_BYTES = 256 << 20
_MAX_DEPTH = 256
# What a value counts for besides its text, since a short one takes memory and time too.
_VALUE_BYTES = 8
_MAX_DIGITS = 4300
_SEXAGESIMAL = re.compile("[-+0-9_]+:[0-9_:.]*")
# YAML 1.1 reads a property named `on` as true, and an example as a date. OpenAPI asks for 1.2.
_OLD_YAML_TAGS = ("timestamp", "value", "bool")


def load_document(
    source: Mapping[str, Any] | str | os.PathLike[str], fetch: Callable[[str], bytes | None]
) -> Document:
    """Read a dict, a file, or a URL or a path of an application. Raises ConfigError.

    `fetch` is given whatever is not a file. It returns the bytes, or None if it has no way to ask.
    """
    if isinstance(source, Mapping):
        _check_sharing(dict(source), "The document", "shared objects")
        return Document(source)
    where = os.fspath(source)
    # A URL may hold a key.
    label = re.sub(r"(?<=//)[^/]*@|\?.*", "", where)
    try:
        data = None if os.path.exists(where) else fetch(where)
        if data is None:
            with open(os.path.expanduser(where), "rb") as file:
                data = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {label}: {error.strerror or error}.") from None
    if len(data) > MAX_DOCUMENT_BYTES:
        raise ConfigError(f"{label} is larger than {MAX_DOCUMENT_BYTES >> 20} MiB.")
    try:
        root = json.loads(data)
    except (ValueError, RecursionError) as error:
        if label.endswith(".json") or data.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"<", b""):
            raise ConfigError(f"{label} is not JSON: {error}.") from None
        root = _parse_yaml(data, label)
    return Document(root, label, where if "://" in where else "")


def _parse_yaml(data: bytes, label: str) -> Any:
    yaml = require("yaml", f"{label} is not JSON. Reading it as YAML", "formats")

    class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
        yaml_implicit_resolvers = {  # noqa: RUF012
            first: [each for each in resolvers if not each[0].endswith(_OLD_YAML_TAGS)]
            for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
        }

        def construct_document(self, node: Any) -> Any:
            # Before the values are made, since a merge key (`<<`) copies what its aliases name.
            _check_sharing(node, label, "aliases", yaml.Node)
            return super().construct_document(node)

    booleans = re.compile("(true|True|TRUE|false|False|FALSE)$")
    Loader.add_implicit_resolver("tag:yaml.org,2002:bool", booleans, "tTfF")
    try:
        _check_yaml_events(yaml, yaml.parse(data, Loader), label)
        return yaml.load(data, Loader)
    except (
        yaml.YAMLError,
        RecursionError,
        # These come from a value that does not fit its tag, such as `!!bool 7`.
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
    ) as error:
        reason = " ".join(str(error).split())
        raise ConfigError(f"{label} is neither JSON nor YAML: {reason:.300}") from None


def _check_yaml_events(yaml: Any, events: Iterable[Any], label: str) -> None:
    """Refuse YAML that would overflow the loader's C stack, or would take it hours."""
    depth = 0
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > _MAX_DEPTH:
            raise ConfigError(f"{label} nests past {_MAX_DEPTH} levels.")
        # The time to read a number such as 1:30:00 grows with the square of its length.
        is_long = isinstance(event, yaml.ScalarEvent) and len(event.value) > _MAX_DIGITS
        if is_long and _SEXAGESIMAL.fullmatch(event.value):
            raise ConfigError(f"{label} has a number of over {_MAX_DIGITS} digits.")


def _check_sharing(root: Any, label: str, what: str, node_class: Any = ()) -> None:
    """Refuse data that holds the same objects so often that a copy of it would fill memory.

    `what` is the error's word for them. An instance of `node_class` stands for its `.value`.
    """
    # By the id of each object, its size if all that it shares were copied.
    sizes: dict[int, int] = {}
    actual_size = 0

    def measure(value: Any, depth: int) -> int:
        nonlocal actual_size
        actual_size += _VALUE_BYTES
        if id(value) in sizes:
            return sizes[id(value)]
        if depth > _MAX_DEPTH:
            raise ConfigError(f"{label} contains itself, or is nested too deeply.")
        content = value.value if isinstance(value, node_class) else value
        if isinstance(value, node_class) and value.id == "mapping":
            # It holds pairs, which are no level of the document.
            content = [part for pair in content for part in pair]
        size = 0
        if isinstance(content, (dict, list, tuple)):
            items = [*content, *content.values()] if isinstance(content, dict) else content
            size = sum(measure(item, depth + 1) for item in items)
        elif isinstance(content, (str, bytes, int)):
            size = content.bit_length() // 4 if isinstance(content, int) else len(content)
            actual_size += size
        sizes[id(value)] = _VALUE_BYTES + size
        return sizes[id(value)]

    copied_size = measure(root, 0)
    check_repetition(copied_size - actual_size, actual_size, label, what)
