"""Serves a Django site's management commands as tools, by way of their argparse parsers."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, Callable

from django.core.management import BaseCommand, CommandError, get_commands, load_command_class

from mcpgreen.app import Server
from mcpgreen.errors import ConfigError, ToolError
from mcpgreen.expose.commands.command import Command, Commands, refuse_prompts, servable
from mcpgreen.expose.commands.from_argparse import description_of, dests_of, leaves_of
from mcpgreen.protocol.messages import as_list
from mcpgreen.server.context import Context


def add_commands(
    server: Server, names: Iterable[str], allow: Callable[[Context], Any], thread: bool
) -> None:
    """Add the named commands to `server`. Raises ConfigError for one that the site lacks."""
    refuse_prompts()
    # Such as --settings and --pythonpath.
    common_options = dests_of(BaseCommand().create_parser("", ""))
    commands = []
    for name in as_list(names):
        if name not in get_commands():
            raise ConfigError(f"The site has no command {name!r}.")
        parser = _load(name).create_parser("manage.py", name)
        for words, levels, parsers in leaves_of(parser, common_options):
            tool = "_".join([name, *words])
            commands.append(Command(tool, description_of(parsers), levels, partial(_run, name)))
    server.add_source(Commands(servable(commands), allow, thread))


def _load(name: str) -> Any:
    """Return a new instance of a command, since one keeps its streams and its state."""
    app = get_commands()[name]
    return app if isinstance(app, BaseCommand) else load_command_class(app, name)


def _run(name: str, argv: list[str]) -> None:
    """Run a command as `call_command` would. Raises ToolError with a CommandError's message."""
    command = _load(name)
    try:
        options = vars(command.create_parser("manage.py", name).parse_args(argv))
        options.update(no_color=True, skip_checks=True)
        command.execute(*options.pop("args", ()), **options)
    except CommandError as error:
        raise ToolError(str(error)) from None
