"""Parses the bytes of a document, or of one of its files, as JSON or YAML."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

from mcpgreen.errors import ConfigError
from mcpgreen.expose.openapi.document import report_repeated_key
from mcpgreen.expose.openapi.yaml_reader import read_yaml

MAX_DOCUMENT_BYTES = 256 << 20
YAML_SUFFIXES = (".yaml", ".yml")


def parse(data: bytes, label: str) -> Any:
    """Return the value in `data`, whose file or URL is `label`. Raises ConfigError."""

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            for key, count in Counter(key for key, _ in pairs).items():
                if count > 1:
                    report_repeated_key(key, label)
        return members

    try:
        return json.loads(data, object_pairs_hook=as_object)
    except (ValueError, RecursionError) as error:
        is_no_yaml = data.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"<", b"")
        if label.endswith(".json") or (is_no_yaml and not label.endswith(YAML_SUFFIXES)):
            raise ConfigError(f"{label} is not JSON: {error}.") from None
    return read_yaml(data, label)
