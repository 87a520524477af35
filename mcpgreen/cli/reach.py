"""Reads SERVER from a command line: a target, a URL, `--config FILE NAME`, or `-- command`."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from mcpgreen.cli import applications
from mcpgreen.cli.config import host_entry
from mcpgreen.cli.serveflags import add_loading_flags, loading_flags_of
from mcpgreen.cli.targets import is_file
from mcpgreen.cli.usage import as_usage_error, read_header
from mcpgreen.client.auth.stored import StoredLogin
from mcpgreen.client.client import Client
from mcpgreen.client.manager import ClientManager

_SERVE = [sys.executable, "-m", "mcpgreen", "serve"]
_SERVER_HELP = (
    "SERVER is a serve target, a URL, --config FILE NAME, or last of all: -- command args"
)


class CommandLine:
    """A command's parser. After `parse`, `words` holds the plain arguments that follow SERVER."""

    def __init__(self, command: str, usage: str, description: str) -> None:
        self.name: str | None = None
        self.url: str | None = None
        self.parser = parser = argparse.ArgumentParser(
            f"mcpgreen {command}",
            usage=f"%(prog)s SERVER {usage}".rstrip() + " [options]",
            description=description,
            epilog=_SERVER_HELP,
            allow_abbrev=False,
        )
        parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
        parser.add_argument("--config", nargs=2, metavar=("FILE", "NAME"), help="a host's entry")
        parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
        parser.add_argument("--timeout", type=float, default=60, metavar="SECONDS")
        parser.add_argument("--protocol-versions", metavar="V,V", help="revisions to speak")
        parser.add_argument(
            "--header", action="append", default=[], metavar="'NAME: VALUE'", help="for a URL"
        )
        parser.add_argument("--debug", action="store_true", help="show a target's tracebacks")
        add_loading_flags(parser)

    def parse(self, argv: list[str], least: int = 0, most: float = 0) -> argparse.Namespace:
        """Read the arguments, expecting between `least` and `most` words beside SERVER."""
        split = argv.index("--") if "--" in argv else len(argv)
        ours = _without_ambiguous_expose(argv[:split]) if least else argv[:split]
        self.args = args = self.parser.parse_intermixed_args(ours)
        self.command, self.words = argv[split + 1 :], list(args.words)
        if not (self.command or args.config):
            self._take_server()
        if not least <= len(self.words) <= most:
            self.parser.error(
                "too few arguments" if len(self.words) < least else "too many arguments"
            )
        return args

    def client(self, as_a_host: bool = False, **options: Any) -> Client:
        """Make the client. A command gets this shell's environment, unless `as_a_host`."""
        args = self.args
        options.update(timeout=args.timeout, connect_timeout=args.timeout, reconnect=False)
        if args.protocol_versions:
            options["protocol_versions"] = args.protocol_versions.split(",")
        with as_usage_error(ValueError):
            if args.config:
                # Whoever types the command has approved its call.
                servers = ClientManager.from_file(
                    args.config[0], auth=StoredLogin(), approve=lambda *call: True, **options
                )
                return servers.client(args.config[1])
            if self.url is not None:
                headers = dict(map(read_header, args.header))
                return Client.http(self.url, headers=headers, auth=StoredLogin(), **options)
            command, *rest = self.command
            if as_a_host and self.name:
                # Exactly what `mcpgreen config` would have a host start, and from elsewhere.
                entry = host_entry(self.command[len(_SERVE) :])[1]
                return Client.stdio(**entry, cwd="/", name=self.name, **options)
            return Client.stdio(command, rest, inherit_env=not as_a_host, name=self.name, **options)

    def _take_server(self) -> None:
        """Take SERVER from the first word, unless the flags alone say what to serve."""
        flags = loading_flags_of(self.args) + ["--debug"] * self.args.debug
        first = self.words[0] if self.words else ""
        is_a_target = "=" not in first and (":" in first or is_file(first))
        if (applications.is_wanted(self.args) or self.args.mount_config) and not is_a_target:
            self.command, self.name = [*_SERVE, *flags], applications.label(self.args) or "gateway"
        elif not self.words:
            self.parser.error(f"SERVER is missing. {_SERVER_HELP}")
        elif "://" in first:
            self.url = self.words.pop(0)
        else:
            self.name = self.words.pop(0)
            self.command = [*_SERVE, self.name, *flags]


def _without_ambiguous_expose(words: list[str]) -> list[str]:
    """In `--expose NAME`, keep NAME for the command, as its tool. Only `F,G` goes to the flag."""
    if "--expose" not in words:
        return words
    at = words.index("--expose")
    is_a_list = at + 1 < len(words) and "," in words[at + 1]
    return words if is_a_list else [*words[:at], "--expose=", *words[at + 1 :]]
