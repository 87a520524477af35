"""What both commands use to declare flags, read their values, and refuse a wrong command line."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator
from typing import Any

# A table of flags: the keyword arguments of `add_argument`, by the name of the flag.
Flags = dict[str, dict[str, Any]]


class UsageError(Exception):
    """The command line is wrong. The command prints one line, and exits with code 2."""


@contextlib.contextmanager
def as_usage_error(*kinds: type[Exception]) -> Iterator[None]:
    """Turn exceptions of these kinds into a UsageError with the same message."""
    try:
        yield
    except kinds as error:
        raise UsageError(str(error)) from None


def switch(help: str, default: bool | None = False) -> dict[str, Any]:
    """Declare a flag that takes no value."""
    return {"action": "store_true", "default": default, "help": help}


def value(metavar: str, help: str | None = None, **options: Any) -> dict[str, Any]:
    """Declare a flag that takes a value, or a positional argument."""
    return {"metavar": metavar, "help": help, **options}


def repeatable(metavar: str, help: str) -> dict[str, Any]:
    """Declare a flag whose values are collected in a list."""
    return value(metavar, f"{help}; repeatable", action="append", default=[])


def make_parser(
    prog: str,
    description: str,
    flags: Flags,
    groups: dict[str, Flags] | None = None,
    **options: Any,
) -> argparse.ArgumentParser:
    """Make a parser with these flags. `groups` holds more, under their headings in --help."""
    parser = argparse.ArgumentParser(prog, description=description, **options)
    for name, keywords in flags.items():
        parser.add_argument(name, **keywords)
    for heading, grouped_flags in (groups or {}).items():
        group = parser.add_argument_group(heading)
        for name, keywords in grouped_flags.items():
            group.add_argument(name, **keywords)
    return parser


def split_names(*values: str) -> list[str]:
    """Return the names in a flag's values, which commas or spaces separate."""
    return " ".join(values).replace(",", " ").split()


def parse_header(text: str, flag: str = "--header") -> tuple[str, str]:
    """Split the `NAME: VALUE` that was given to `flag`. Raises UsageError."""
    name, colon, content = text.partition(":")
    if not colon:
        raise UsageError(f"{flag} takes 'NAME: VALUE'.")
    return name.strip(), content.strip()
