"""`mcpgreen-serve`. Nothing is imported at the top that patching would have to come before."""

from __future__ import annotations

import gc
import sys


def main(argv: list[str] | None = None) -> int:
    """Patch, take stdin and stdout out of reach, import the target, and serve it."""
    argv = sys.argv[1:] if argv is None else argv
    # Our own imports make little garbage, and collecting it takes a twentieth of the start-up.
    gc.disable()
    if "--no-patch" not in argv and "--reload" not in argv:
        from mcpgreen.runtime.patching.apply import patch

        patch()
    from mcpgreen.cli.serveflags import parse_flags
    from mcpgreen.cli.usage import UsageError

    args = parse_flags(argv)
    try:
        if args.reload:
            from mcpgreen.cli.reload import keep_reloading

            gc.enable()
            return keep_reloading(args, argv)
        from mcpgreen.cli.launch import on_http, on_stdio

        gc.freeze()
        gc.enable()
        (on_stdio if args.http is None else on_http)(args)
    except UsageError as error:
        print(f"mcpgreen-serve: {error}", file=sys.stderr)
        return 2
    return 0
