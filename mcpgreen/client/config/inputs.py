"""Finds the values of VS Code's `${input:id}`."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from typing import Any, Callable, Union

from mcpgreen.errors import ConfigError
from mcpgreen.protocol.messages import value_at

InputSource = Union[Mapping[str, Any], Callable[[str], Any], None]


class Inputs:
    """Each input is looked for once, however many servers use it."""

    def __init__(self, given: InputSource, declared: list[Any]) -> None:
        if not (given is None or isinstance(given, Mapping) or callable(given)):
            raise TypeError(f"inputs is a mapping or a function, not {type(given).__name__}.")
        self._given = given.get if isinstance(given, Mapping) else given
        self._declared = {
            each["id"]: each
            for listed in declared
            for each in (listed if isinstance(listed, list) else ())
            if isinstance(value_at(each, ("id",)), str)
        }
        self._values: dict[str, str] = {}

    def value(self, name: str, where: str, expand: Callable[[str], str]) -> str:
        """Take it from the program, the environment, a person or its default, in that order.

        `expand` fills in the variables of a default.
        """
        if name not in self._values:
            variable = "MCPGREEN_INPUT_" + re.sub("[^A-Z0-9]", "_", name.upper())
            declared = self._declared.get(name, {})
            value = None if self._given is None else self._given(name)
            if value is None:
                value = os.environ.get(variable)
            if value is None and self._given is None and _has_a_person():
                value = _ask(name, declared)
            if value is None:
                value = declared.get("default")
                if isinstance(value, str) and "${input:" not in value:
                    value = expand(value)
            if value is None:
                raise ConfigError(
                    f"{where} needs ${{input:{name}}}, which only an editor or a terminal can "
                    f"ask for. Pass inputs=, or set {variable}"
                )
            self._values[name] = str(value).lower() if isinstance(value, bool) else str(value)
        return self._values[name]


def _has_a_person() -> bool:
    """Whether we are in a terminal's foreground. A background job that read it would be stopped."""
    try:
        return sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (AttributeError, OSError, ValueError):
        return False


def _ask(name: str, declared: Mapping[str, Any]) -> str | None:
    """Return what was typed, or None for the default."""
    from getpass import getpass

    is_secret, default = bool(declared.get("password")), declared.get("default")
    options = declared.get("options") or ()
    choices = [str(each.get("value") if isinstance(each, Mapping) else each) for each in options]
    prompt = str(declared.get("description") or name)
    if choices:
        prompt += f" ({', '.join(choices)})"
    if default and not is_secret:
        prompt += f" [{default}]"
    prompt = "".join(each if each.isprintable() else " " for each in prompt) + ": "
    while True:
        try:
            typed = getpass(prompt) if is_secret else _read_line(prompt)
        except EOFError:
            return None
        if not typed and default is not None:
            return None
        if not choices or typed in choices:
            return typed


def _read_line(prompt: str) -> str:
    # `input` would write the prompt to stdout, which may be a pipe that expects a result.
    print(prompt, end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        raise EOFError
    return str(line.strip())
