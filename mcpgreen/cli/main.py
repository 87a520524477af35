"""The `mcpgreen` command."""

from __future__ import annotations

import os
import sys

_COMMANDS = {
    "new": "write a server with one echo tool",
    "config": "print the host entry that starts a target",
    "list": "show what a server offers",
    "call": "call a tool",
    "read": "read a resource",
    "check": "say what a host would trip over",
    "login": "sign in to a server over HTTP",
    "logout": "forget and revoke its tokens",
    "serve": "the same as mcpgreen-serve",
}


def main(argv: list[str] | None = None) -> int:
    """Run one command. The exit code is 1 if it failed, and 2 if it was used wrongly."""
    argv = sys.argv[1:] if argv is None else argv
    command = argv[0] if argv else ""
    if command == "serve":
        from mcpgreen.cli import serve

        return serve.main(argv[1:])
    if command not in _COMMANDS:
        return _explain(command)
    from importlib import import_module

    from mcpgreen.cli.logs import Log, say
    from mcpgreen.cli.usage import UsageError
    from mcpgreen.errors import MCPError, RpcError

    # `check` reports on the server's noise itself.
    log = None if command == "check" else Log()
    try:
        code: int = import_module(f"mcpgreen.cli.{command}").main(argv[1:])
        sys.stdout.flush()
    except (MCPError, UsageError) as error:
        if log is not None and isinstance(error, RpcError):
            log.show_recent()
        say(f"mcpgreen: {error}")
        if getattr(error, "http_status", 0) in (401, 403) and "resource_metadata=" in str(error):
            print(f"mcpgreen: To sign in, run: {_login_for(argv, str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except RecursionError:
        print("mcpgreen: The server's answer is nested too deeply to show.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 1
    if code and log is not None:
        log.show_recent()
    return code


def _login_for(argv: list[str], refusal: str) -> str:
    import re
    import shlex

    from mcpgreen.net.target import without_secrets

    urls = [word for word in argv if word.startswith(("http://", "https://"))]
    scopes = re.findall(r'insufficient_scope.*?\bscope="([^"]+)"', refusal)
    flags = ["--scope", scopes[0]] if scopes else []
    return shlex.join(["mcpgreen", "login", without_secrets(urls[0]) if urls else "URL", *flags])


def _explain(command: str) -> int:
    from mcpgreen._version import __version__

    if command == "--version":
        print(f"mcpgreen {__version__}")
        return 0
    asked = command in ("-h", "--help")
    lines = [f"  {name:8}{text}" for name, text in _COMMANDS.items()]
    if command and not asked:
        lines += ["", f"mcpgreen: there is no command {command!r}."]
    print(
        "usage: mcpgreen COMMAND [--help]\n",
        *lines,
        sep="\n",
        file=sys.stdout if asked else sys.stderr,
    )
    return 0 if asked else 2
