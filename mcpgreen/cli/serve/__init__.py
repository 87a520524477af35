"""`mcpgreen-serve`, and its entry point.

- `flags.py` declares every flag, and says which go together.
- `launch.py` builds the Server that the flags describe, and serves it.
- `targets.py` imports what the command line names.
- `applications.py` adds an application's API, admin, commands and Celery tasks.
- `reload.py` and `reload_proxy.py` are the parent process of `--reload`.

Patching must come before other imports, so only built-in modules are imported at the top here.
"""

from __future__ import annotations

import gc
import sys


def main(argv: list[str] | None = None) -> int:
    """Patch, import the target, and serve it. The exit code is 2 for a wrong command line."""
    argv = sys.argv[1:] if argv is None else argv
    # Our own imports make little garbage, and collecting it takes a twentieth of the start-up.
    gc.disable()
    if "--no-patch" not in argv and "--reload" not in argv:
        from mcpgreen.runtime.patching.apply import patch

        patch()
    from mcpgreen.cli.serve.flags import parse_flags
    from mcpgreen.cli.usage import UsageError
    from mcpgreen.errors import MissingExtra

    args = parse_flags(argv)
    try:
        if args.reload:
            from mcpgreen.cli.serve.reload import run_with_reloader

            gc.enable()
            return run_with_reloader(args, argv)
        from mcpgreen.cli.serve import launch

        gc.freeze()
        gc.enable()
        if args.http:
            launch.on_http(args)
        else:
            launch.on_stdio(args)
    except (UsageError, MissingExtra) as error:
        print(f"mcpgreen-serve: {error}", file=sys.stderr)
        return 2
    return 0
