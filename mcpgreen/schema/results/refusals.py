"""The error for a value that cannot go out as JSON."""

from __future__ import annotations


class Unencodable(TypeError):
    """A value has no JSON form. The message names its type and nothing of its contents."""


def same_keys() -> Unencodable:
    """Return the error for a mapping in which one key would hide another."""
    return Unencodable('Two keys of a mapping are the same in JSON, as 1 and "1" are.')
