"""Parses the bytes of a document, or of one of its files, as JSON or YAML."""

from __future__ import annotations

import json
from typing import Any

from mcpgreen.errors import ConfigError
from mcpgreen.expose.openapi.yaml_reader import read_yaml

MAX_DOCUMENT_BYTES = 256 << 20
YAML_SUFFIXES = (".yaml", ".yml")


def parse(data: bytes, label: str) -> Any:
    """Return the value in `data`, whose file or URL is `label`. Raises ConfigError."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        is_no_yaml = data.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"<", b"")
        if label.endswith(".json") or (is_no_yaml and not label.endswith(YAML_SUFFIXES)):
            raise ConfigError(f"{label} is not JSON: {error}.") from None
    return read_yaml(data, label)
