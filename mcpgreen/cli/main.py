"""The entry point of `mcpgreen`: runs a subcommand, and turns its errors into exit codes.

`mcpgreen serve` passes through here before it patches, so nearly every import is in a function.
"""

from __future__ import annotations

import os
import sys

from mcpgreen._version import __version__

# Each subcommand's function, within `mcpgreen.cli`, and its line of help.
_SUBCOMMANDS = {
    "new": ("subcommands.new:main", "write a server with one echo tool"),
    "config": ("subcommands.config:main", "print the host entry that starts a target"),
    "list": ("subcommands.listing:main", "show what a server offers"),
    "call": ("subcommands.call_and_read:call", "call a tool"),
    "read": ("subcommands.call_and_read:read", "read a resource"),
    "check": ("subcommands.check:main", "say what a host would trip over"),
    "login": ("subcommands.signin:login", "sign in to a server over HTTP"),
    "logout": ("subcommands.signin:logout", "forget and revoke its tokens"),
    "serve": ("serve:main", "the same as mcpgreen-serve"),
}


def main(argv: list[str] | None = None) -> int:
    """Run one subcommand. The exit code is 1 if it failed, and 2 if it was used wrongly."""
    argv = sys.argv[1:] if argv is None else argv
    name = argv[0] if argv else ""
    if name == "serve":
        # Called directly, since nothing may be imported before it has patched.
        from mcpgreen.cli import serve

        return serve.main(argv[1:])
    if name in _SUBCOMMANDS:
        return _run_subcommand(name, argv[1:])
    if name == "--version":
        print(f"mcpgreen {__version__}")
        return 0
    lines = [f"  {subcommand:8}{text}" for subcommand, (_, text) in _SUBCOMMANDS.items()]
    usage = "usage: mcpgreen COMMAND [--help]\n\n" + "\n".join(lines)
    if name in ("-h", "--help"):
        print(usage)
        return 0
    if name:
        usage += f"\n\nmcpgreen: there is no command {name!r}."
    print(usage, file=sys.stderr)
    return 2


def _run_subcommand(name: str, argv: list[str]) -> int:
    from pkgutil import resolve_name

    from mcpgreen.cli.subcommands.output import ClientLog, show_on_stderr
    from mcpgreen.cli.usage import UsageError
    from mcpgreen.errors import ConnectionFailed, MCPError, RpcError

    # `check` turns the client's warnings into findings, so they are not printed as well.
    log = None if name == "check" else ClientLog()
    try:
        code: int = resolve_name(f"mcpgreen.cli.{_SUBCOMMANDS[name][0]}")(argv)
        sys.stdout.flush()
    except (MCPError, UsageError) as error:
        if log is not None and isinstance(error, RpcError):
            log.show_recent()
        show_on_stderr(f"mcpgreen: {error}")
        is_denied = isinstance(error, ConnectionFailed) and error.http_status in (401, 403)
        if is_denied and "resource_metadata=" in str(error):
            print(f"mcpgreen: To sign in, run: {_login_command(argv, str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except RecursionError:
        show_on_stderr("mcpgreen: The server's answer is nested too deeply to show.")
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes stdout as it exits, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 1
    if code and log is not None:
        log.show_recent()
    return code


def _login_command(argv: list[str], error: str) -> str:
    """Return the `mcpgreen login` command that would cure the text of a 401 or 403 error."""
    import re
    import shlex

    from mcpgreen.net.target import without_secrets

    urls = [word for word in argv if word.startswith(("http://", "https://"))]
    scopes = re.findall(r'insufficient_scope.*?\bscope="([^"]+)"', error)
    flags = ["--scope", scopes[0]] if scopes else []
    return shlex.join(["mcpgreen", "login", without_secrets(urls[0]) if urls else "URL", *flags])
