"""Serves a Django site's management commands as tools, by way of their argparse parsers."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterable
from typing import Any, Callable

from django.core.management import BaseCommand, CommandError, get_commands, load_command_class

from mcpgreen.app import Server
from mcpgreen.contrib.django.threads import needs_threads
from mcpgreen.errors import ConfigError, ToolError
from mcpgreen.expose.commands.command import CommandTools, refuse_prompts
from mcpgreen.expose.commands.from_argparse import commands_of_parsers
from mcpgreen.protocol.messages import as_list
from mcpgreen.runtime.databases.reach import within_reach
from mcpgreen.runtime.libraries import is_user_module
from mcpgreen.server.context import Context


def add_commands(
    server: Server, names: Iterable[str], allow: Callable[[Context], Any], thread: bool | None
) -> None:
    """Add the named commands to `server`. Raises ConfigError for one that the site lacks."""
    refuse_prompts()
    # Only the main thread can set a signal's handler, so some stay there all the same.
    wants_threads = thread is None and needs_threads(may_write=True)
    # By whether they run on threads.
    groups: dict[bool, dict[str, Any]] = {}
    for name in as_list(names):
        command = _load(name)
        on_thread = (wants_threads and not _uses_signals(command)) if thread is None else thread
        groups.setdefault(on_thread, {})[name] = command.create_parser("manage.py", name)
    # It has the options that all commands share, such as --settings and --pythonpath.
    base_parser = BaseCommand().create_parser("", "")
    for on_thread, parsers in groups.items():
        commands = commands_of_parsers(parsers, _run, base_parser)
        server.add_source(CommandTools(commands, allow, on_thread))


def _uses_signals(command: Any) -> bool:
    """Whether a command, or the site's code that it uses, imports `signal`."""
    modules = [sys.modules.get(kind.__module__) for kind in type(command).__mro__]
    if any(hasattr(module, "signal") for module in modules):
        return True
    # Django's own commands would lead to all of Django.
    roots = [each for each in modules if each and is_user_module(each.__name__)]
    return any(value is signal or value is signal.signal for _, value in within_reach(roots))


def _load(name: str) -> Any:
    """Return a new instance of a command, since one keeps its streams and its state."""
    app = get_commands().get(name)
    if app is None:
        raise ConfigError(f"The site has no command {name!r}.")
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
