"""Chooses the reader for a program, and the commands of it that are served."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Callable

from mcpgreen.expose.commands.command import CliCommand, servable
from mcpgreen.expose.commands.from_argparse import commands_of_program
from mcpgreen.expose.commands.from_click import commands_of_click, is_click
from mcpgreen.expose.patterns import Patterns


def commands_of(
    program: Any,
    name: str | None,
    main: Callable[..., Any] | None,
    only: Iterable[str],
    exclude: Iterable[str],
) -> list[CliCommand]:
    """Read a click command or group, an argparse parser, or a function that uses one.

    The arguments are those of `Server.expose_cli`. A pattern may fit a command's words, its name
    or its tool's. Each command that is returned has its tool's name. Raises ConfigError.
    """
    if is_click(program):
        commands = commands_of_click(program, name or program.name)
    else:
        commands = commands_of_program(program, name, main)

    wanted, unwanted = Patterns.of(only, "only"), Patterns.of(exclude, "exclude")
    chosen = []
    for command in commands:
        names = (command.as_typed, command.name, command.tool_name)
        # Both lists see every name, to learn which of their patterns match something.
        is_wanted, is_unwanted = wanted.matches(*names), unwanted.matches(*names)
        if (is_wanted or not wanted) and not is_unwanted:
            chosen.append(command)
    wanted.check()
    unwanted.check()
    return [each._replace(name=each.tool_name) for each in servable(chosen)]
