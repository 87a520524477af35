"""Counts what a document's aliases and references repeat, so that a small one stays small."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import Any

from mcpgreen.errors import ConfigError

_MOST_LEVELS = 256
# What a value counts for besides its text, since a short one takes memory and time too.
_VALUE_BYTES = 8
_LONGEST_NUMBER = 4300
_SEXAGESIMAL = re.compile("[-+0-9_]+:[0-9_:.]*")


def most_repeated(size: int) -> int:
    """Return how many bytes may be repeated in a document of `size` bytes."""
    return (16 << 20) + 10 * size


def repeats_too_much(what: str, label: str) -> ConfigError:
    """Return the error for a document that is past `most_repeated`."""
    return ConfigError(f"{label} has {what} that repeat over 16 MiB, and ten times its own size.")


def size_of(value: Any) -> int:
    """Return roughly how many bytes JSON data takes. The time is in proportion to that."""
    if isinstance(value, dict):
        return _VALUE_BYTES + sum(map(len, value)) + sum(map(size_of, value.values()))
    if isinstance(value, list):
        return _VALUE_BYTES + sum(map(size_of, value))
    return _size_of_scalar(value)


def _size_of_scalar(value: Any) -> int:
    if isinstance(value, int):
        return _VALUE_BYTES + value.bit_length() // 4
    return _VALUE_BYTES + (len(value) if isinstance(value, (str, bytes)) else 0)


def check_sharing(root: Any, label: str) -> None:
    """Refuse data that holds the same objects too often, as a YAML loader's may."""
    sizes: dict[int, int] = {}
    own = 0

    def measure(value: Any, depth: int) -> int:
        nonlocal own
        own += _VALUE_BYTES
        if id(value) in sizes:
            return sizes[id(value)]
        if depth > _MOST_LEVELS:
            raise ConfigError(f"{label} contains itself, or nests past {_MOST_LEVELS} levels.")
        size = _size_of_scalar(value)
        own += size - _VALUE_BYTES
        if isinstance(value, (dict, list, tuple)):
            for item in [*value, *value.values()] if isinstance(value, dict) else value:
                size += measure(item, depth + 1)
        sizes[id(value)] = size
        return size

    if measure(root, 0) - own > most_repeated(own):
        raise repeats_too_much("shared objects", label)


def check_yaml(events: Iterable[Any], size: int, label: str) -> None:
    """Refuse YAML that would overflow the loader's C stack, or whose aliases would fill memory."""
    import yaml

    # The bytes under each anchor. An alias inside its own anchor has no end.
    sizes: dict[str | None, float] = {}
    opened: list[tuple[str | None, float]] = []
    written, repeated = 0, 0.0
    for event in events:
        written += _VALUE_BYTES
        if isinstance(event, yaml.ScalarEvent):
            written += len(event.value)
            sizes[event.anchor] = _VALUE_BYTES + len(event.value)
            # The time to read a number such as 1:30:00 grows with the square of its length.
            if len(event.value) > _LONGEST_NUMBER and _SEXAGESIMAL.fullmatch(event.value):
                raise ConfigError(f"{label} has a number of over {_LONGEST_NUMBER} digits.")
        elif isinstance(event, yaml.AliasEvent):
            repeated += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, written + repeated))
            sizes[event.anchor] = math.inf
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = written + repeated - before
        if len(opened) > _MOST_LEVELS:
            raise ConfigError(f"{label} nests past {_MOST_LEVELS} levels.")
        if repeated > most_repeated(size):
            raise repeats_too_much("aliases", label)
