"""Reading the values of flags, and refusing a command line that cannot work."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any


class UsageError(Exception):
    """The command line is wrong. The command prints one line, and exits with code 2."""


@contextlib.contextmanager
def as_usage_error(*kinds: type[Exception]) -> Iterator[None]:
    """Within this, blame the command line for exceptions of these kinds."""
    try:
        yield
    except kinds as error:
        raise UsageError(str(error)) from None


def first_fault(rules: Iterable[tuple[Any, str]]) -> str | None:
    """Return the message of the first `(is_broken, message)` that is broken, if any is."""
    return next((message for is_broken, message in rules if is_broken), None)


def split_names(*values: str) -> list[str]:
    """Return the names in a flag's values, which commas or spaces separate."""
    return " ".join(values).replace(",", " ").split()


def read_header(text: str, flag: str = "--header") -> tuple[str, str]:
    """Split `NAME: VALUE`."""
    name, colon, value = text.partition(":")
    if not colon:
        raise UsageError(f"{flag} takes 'NAME: VALUE'.")
    return name.strip(), value.strip()
