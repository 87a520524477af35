"""`mcpgreen new`."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from mcpgreen.cli.usage import UsageError
from mcpgreen.errors import MCPError

_PLACEHOLDER = re.compile(r"\{\{\s*name\s*\}\}")
_TEMPLATE = '''\
from mcpgreen import Server

server = Server("{{name}}", version="0.1.0")


@server.tool
def echo(text: str) -> str:
    """Repeat some text.

    Args:
        text: What to repeat.
    """
    return text
'''


def main(argv: list[str]) -> int:
    """Write NAME.py."""
    parser = argparse.ArgumentParser("mcpgreen new", description="Write a server to NAME.py.")
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("--force", action="store_true", help="overwrite an existing file")
    parser.add_argument("--template", metavar="FILE", help="copy this, filling in {{name}}")
    args = parser.parse_args(argv)
    path = Path(args.name.removesuffix(".py") + ".py")
    if not re.fullmatch(r"\w[\w-]*\.py", path.name):
        raise UsageError(f"{args.name!r} cannot name a server: use letters, digits, _ and -.")
    try:
        template = Path(args.template).read_text("utf-8-sig") if args.template else _TEMPLATE
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w" if args.force else "x", encoding="utf-8") as file:
            file.write(_PLACEHOLDER.sub(path.stem, template))
    except FileExistsError as error:
        raise MCPError(f"{error.filename} exists. --force overwrites it.") from None
    except OSError as error:
        raise MCPError(f"{error.filename}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise MCPError(f"{args.template} is not UTF-8 text.") from None
    print(f"Wrote {path}. Next: mcpgreen list {path}, then mcpgreen config {path}")
    return 0
