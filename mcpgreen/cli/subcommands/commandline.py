"""What `list`, `call`, `read` and `check` share: their flags, and the client for their SERVER.

SERVER is a target of `mcpgreen-serve`, a URL, `--config FILE NAME`, or `-- command`.
"""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any

from mcpgreen.cli.serve import flags, targets
from mcpgreen.cli.subcommands.config import host_entry
from mcpgreen.cli.usage import Flags, as_usage_error, make_parser, parse_header, switch, value
from mcpgreen.client.auth.stored_login import StoredLogin
from mcpgreen.client.client import Client
from mcpgreen.client.core.session import MAX_LIST_ENTRIES
from mcpgreen.client.manager import ClientManager

BEHIND_A_SEARCH = "Its other tools are behind the search. For a target, --no-search shows them."
_SERVE = [sys.executable, "-m", "mcpgreen", "serve"]
_SERVER_HELP = (
    "SERVER is a serve target, a URL, --config FILE NAME, or last of all: -- command args"
)
_COMMON_FLAGS: Flags = {
    "words": {"nargs": "*", "help": argparse.SUPPRESS},
    "--config": {"nargs": 2, "metavar": ("FILE", "NAME"), "help": "a host's entry"},
    "--json": switch("print JSON, for scripts"),
    "--timeout": value("SECONDS", type=float, default=60),
    "--protocol-versions": value("V,V", "revisions to speak"),
    "--header": value("'NAME: VALUE'", "for a URL", action="append", default=[]),
    "--no-search": switch("have a target list every tool, however many"),
    "--debug": switch("show a target's tracebacks"),
}


class CommandLine:
    """The command line of a subcommand that talks to a server.

    Making one reads `argv`, or exits saying what is wrong. `own_flags` are those that only this
    subcommand has. `args` then holds the flags, and `words` the positional arguments after SERVER.
    """

    def __init__(
        self,
        argv: list[str],
        subcommand: str,
        usage: str,
        description: str,
        own_flags: Flags | None = None,
        min_words: int = 0,
        max_words: float = 0,
    ) -> None:
        self._url: str | None = None
        # Set if SERVER is served by an `mcpgreen serve` that we start.
        self._target_name: str | None = None
        self._parser = make_parser(
            f"mcpgreen {subcommand}",
            description,
            _COMMON_FLAGS | (own_flags or {}),
            groups=flags.LOADING_FLAGS,
            usage=f"%(prog)s SERVER {usage}".rstrip() + " [options]",
            epilog=_SERVER_HELP,
            allow_abbrev=False,
        )
        end = argv.index("--") if "--" in argv else len(argv)
        self._command = argv[end + 1 :]
        arguments = _disambiguate_expose(argv[:end]) if min_words else argv[:end]
        self.args = self._parser.parse_intermixed_args(arguments)
        self.words: list[str] = list(self.args.words)
        if not (self._command or self.args.config):
            self._take_server()
        if not min_words <= len(self.words) <= max_words:
            self._parser.error(f"too {'few' if len(self.words) < min_words else 'many'} arguments")

    def client(self, as_a_host: bool = False, **options: Any) -> Client:
        """Make a client for SERVER, with these options of `Client`. Raises UsageError.

        A child server inherits this shell's environment, unless `as_a_host`.
        """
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
            if self._url is not None:
                return Client.http(
                    self._url,
                    headers=dict(map(parse_header, args.header)),
                    auth=StoredLogin(),
                    **options,
                )
            if as_a_host and self._target_name:
                # Exactly what `mcpgreen config` would have a host start, and from elsewhere.
                _, entry = host_entry(self._command[len(_SERVE) :])
                # Whoever sets the host up must give it the variables that the flags name.
                named = flags.VARIABLE.findall(" ".join([*args.api_header, *args.login_field]))
                given = {name: os.environ[name] for name in named if name in os.environ}
                entry["env"] = {**entry.get("env", {}), **given}
                return Client.stdio(**entry, cwd="/", name=self._target_name, **options)
            return Client.stdio(
                self._command[0],
                self._command[1:],
                inherit_env=not as_a_host,
                name=self._target_name,
                **options,
            )

    def _take_server(self) -> None:
        """Take SERVER from the first word, unless the flags alone say what to serve."""
        args = self.args
        serve_flags = flags.format_loading_flags(args)
        if args.debug:
            serve_flags.append("--debug")
        if args.no_search:
            serve_flags += ["--search-above=0", f"--page-size={MAX_LIST_ENTRIES}"]
        first = self.words[0] if self.words else ""
        looks_like_target = "=" not in first and (":" in first or targets.is_file(first))
        if (flags.serves_application(args) or args.mount_config) and not looks_like_target:
            self._target_name = flags.default_server_name(args)
            self._command = [*_SERVE, *serve_flags]
        elif not self.words:
            self._parser.error(f"SERVER is missing. {_SERVER_HELP}")
        elif "://" in first:
            self._url = self.words.pop(0)
        else:
            self._target_name = self.words.pop(0)
            self._command = [*_SERVE, first, *serve_flags]


def wait_for_searchable_tools(client: Client, tool_names: list[Any]) -> bool:
    """Search once, if the server lists mcpgreen's search tools, and say whether it does.

    A large API is listed before its document has been read. The search waits for that, and so for
    the server's notes on the operations that it has skipped. Raises what the search does.
    """
    has_search = all(name in tool_names for name in ("find_tools", "describe_tool", "run_tool"))
    if has_search:
        client.call_tool("find_tools", {"query": "list"}).raise_for_error()
    return has_search


def _disambiguate_expose(argv: list[str]) -> list[str]:
    """In `--expose NAME`, leave NAME to be the tool to call. Only `F,G` goes to the flag."""
    if "--expose" not in argv:
        return argv
    index = argv.index("--expose")
    after = argv[index + 1 :]
    if after and "," in after[0]:
        return argv
    return [*argv[:index], "--expose=", *after]
