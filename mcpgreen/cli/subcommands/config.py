"""`mcpgreen config`: prints the entry with which a host starts a target."""

from __future__ import annotations

import importlib.util
import os
import sys
from typing import Any

from mcpgreen.cli.serve import flags, targets
from mcpgreen.cli.subcommands.output import show_json
from mcpgreen.cli.usage import UsageError, make_parser, value


def main(argv: list[str]) -> int:
    """Print a host entry that works from any directory, with any PATH."""
    parser = make_parser(
        "mcpgreen config",
        "Print the host entry that starts TARGET.",
        {"--name": value("NAME", "what the host calls the server")},
        usage="%(prog)s TARGET [--name NAME] [flags of mcpgreen-serve]",
        allow_abbrev=False,
    )
    args, serve_argv = parser.parse_known_args(argv)
    name, entry = host_entry(serve_argv)
    show_json({"mcpServers": {args.name or name: entry}})
    return 0


def host_entry(argv: list[str]) -> tuple[str, dict[str, Any]]:
    """Return a server's name and its config entry, given the arguments of `mcpgreen-serve`.

    Changes to the folder of any `--directory`. Raises UsageError.
    """
    args = flags.parse_flags(argv)
    # By identity, since a flag's value may be spelt the same as the target.
    words = [word for word in argv if word is not args.target]
    if args.http is not None:
        raise UsageError('A host starts a stdio server. For HTTP, give it {"url": ...}.')
    if args.directory:
        targets.change_directory(args.directory)
        # Its value may be relative, so the flag is taken out here, and added in full below.
        parser = make_parser("", "", {"--directory": {}}, allow_abbrev=False)
        _, words = parser.parse_known_args(words)
    location, attribute = targets.split_target(args.target or "")
    needs_directory = args.directory or args.mount_config or flags.serves_application(args)
    if args.target is None:
        name = flags.default_server_name(args)
    elif targets.is_file(location):
        if not os.path.exists(location):
            raise UsageError(f"There is no file {location}.")
        location = os.path.abspath(location)
        name = os.path.splitext(os.path.basename(location))[0]
        if os.path.dirname(location) != os.getcwd() or args.django or args.flask:
            needs_directory = True
    else:
        name = location.partition(".")[0]
        if not targets.is_entry_point(location):
            sys.path.insert(0, os.getcwd())
            if not name or importlib.util.find_spec(name) is None:
                raise UsageError(f"{location!r} is no file, module or entry point.")
            needs_directory = True
    if location:
        words.insert(0, f"{location}:{attribute}" if attribute else location)
    if needs_directory:
        words += ["--directory", os.getcwd()]
    entry: dict[str, Any] = {
        "command": os.path.abspath(sys.executable),
        "args": ["-m", "mcpgreen", "serve", *words],
    }
    if os.environ.get("PYTHONPATH"):
        folders = map(os.path.abspath, os.environ["PYTHONPATH"].split(os.pathsep))
        entry["env"] = {"PYTHONPATH": os.pathsep.join(folders)}
    return name, entry
