"""Management commands as tools."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, Callable

from django.core.management import BaseCommand, CommandError, get_commands, load_command_class

from mcpgreen.errors import ConfigError, ToolError
from mcpgreen.expose.commands.command import Command, Commands, refuse_prompts, servable
from mcpgreen.expose.commands.from_argparse import description_of, dests_of, leaves_of
from mcpgreen.protocol.messages import as_list
from mcpgreen.server.context import Context


def expose(
    server: Any, names: Iterable[str], allow: Callable[[Context], Any], thread: bool
) -> None:
    """Add the named commands to `server`."""
    refuse_prompts()
    # Such as --settings and --pythonpath.
    djangos_own = dests_of(BaseCommand().create_parser("", ""))
    commands = []
    for name in as_list(names):
        if name not in get_commands():
            raise ConfigError(f"The site has no command {name!r}.")
        parser = _load(name).create_parser("manage.py", name)
        for words, levels, parsers in leaves_of(parser, djangos_own):
            whole = "_".join([name, *words])
            commands.append(Command(whole, description_of(parsers), levels, partial(_run, name)))
    server.add_source(Commands(servable(commands), allow, thread))


def _load(name: str) -> Any:
    """A command keeps its streams and its state, so each run has its own."""
    app = get_commands()[name]
    return app if isinstance(app, BaseCommand) else load_command_class(app, name)


def _run(name: str, argv: list[str]) -> None:
    command = _load(name)
    try:
        options = vars(command.create_parser("manage.py", name).parse_args(argv))
        options.update(no_color=True, skip_checks=True)
        command.execute(*options.pop("args", ()), **options)
    except CommandError as error:
        raise ToolError(str(error)) from None
