"""Chooses the reader for a program, and the commands of it that are served."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from mcpgreen.errors import ConfigError
from mcpgreen.protocol.messages import as_list
from mcpgreen.sources.commands.command import Command, report_clashes
from mcpgreen.sources.commands.from_argparse import commands_of_program
from mcpgreen.sources.commands.from_click import commands_of_click, is_click


def commands_of(
    program: Any, name: str | None, main: Any, only: Iterable[str], exclude: Iterable[str]
) -> list[Command]:
    """Read a click command or group, an argparse parser, or a function that uses one.

    A pattern may fit a command's words, its name or its tool's. The result has the tools' names.
    """
    if is_click(program):
        commands = commands_of_click(program, name or program.name)
    else:
        commands = commands_of_program(program, name, main)

    def fits(command: Command, patterns: Iterable[str]) -> bool:
        names = (command.as_typed, command.name, command.tool_name)
        return any(fnmatchcase(name, pattern) for name in names for pattern in as_list(patterns))

    chosen = [each for each in commands if fits(each, only or "*") and not fits(each, exclude)]
    if not chosen:
        names = ", ".join(each.name for each in commands) or "none"
        raise ConfigError(f"No command is left to serve. The program has: {names}.")
    report_clashes(chosen)
    return [each._replace(name=each.tool_name) for each in chosen]
