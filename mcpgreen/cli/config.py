"""`mcpgreen config`."""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import sys
from typing import Any

from mcpgreen.cli import applications, targets
from mcpgreen.cli.serveflags import parse_flags
from mcpgreen.cli.usage import UsageError


def main(argv: list[str]) -> int:
    """Print a host entry that works from any directory, with any PATH."""
    parser = argparse.ArgumentParser(
        "mcpgreen config",
        usage="%(prog)s TARGET [--name NAME] [flags of mcpgreen-serve]",
        description="Print the host entry that starts TARGET.",
        allow_abbrev=False,
    )
    parser.add_argument("--name", help="what the host calls the server")
    args, rest = parser.parse_known_args(argv)
    label, entry = host_entry(rest)
    print(json.dumps({"mcpServers": {args.name or label: entry}}, indent=2))
    return 0


def host_entry(arguments: list[str]) -> tuple[str, dict[str, Any]]:
    """Return a name and an entry for the arguments of `mcpgreen-serve`."""
    serving = parse_flags(arguments)
    # By identity, since a flag's value may be spelt the same.
    flags = [argument for argument in arguments if argument is not serving.target]
    if serving.http is not None:
        raise UsageError('A host starts a stdio server. For HTTP, give it {"url": ...}.')
    if serving.directory:
        targets.enter(serving.directory)
        flags = _without_directory(flags)
    where, name = targets.split_target(serving.target or "")
    if serving.target is None:
        label, needs_folder = applications.label(serving) or "gateway", True
    elif targets.is_file(where):
        if not os.path.exists(where):
            raise UsageError(f"There is no file {where}.")
        where = os.path.abspath(where)
        label = os.path.splitext(os.path.basename(where))[0]
        needs_folder = os.path.dirname(where) != os.getcwd() or serving.django or serving.flask
    else:
        label, needs_folder = where.partition(".")[0], _is_local_module(where)
    if needs_folder or serving.directory or serving.mount_config or applications.is_wanted(serving):
        flags += ["--directory", os.getcwd()]
    target = [f"{where}:{name}" if name else where] * bool(where)
    entry: dict[str, Any] = {
        "command": os.path.abspath(sys.executable),
        "args": ["-m", "mcpgreen", "serve", *target, *flags],
    }
    if search_path := os.environ.get("PYTHONPATH"):
        folders = map(os.path.abspath, search_path.split(os.pathsep))
        entry["env"] = {"PYTHONPATH": os.pathsep.join(folders)}
    return label, entry


def _is_local_module(name: str) -> bool:
    if targets.entry_point_for(name) is not None:
        return False
    sys.path.insert(0, os.getcwd())
    package = name.partition(".")[0]
    if not package or importlib.util.find_spec(package) is None:
        raise UsageError(f"{name!r} is no file, module or entry point.")
    return True


def _without_directory(flags: list[str]) -> list[str]:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--directory")
    return parser.parse_known_args(flags)[1]
