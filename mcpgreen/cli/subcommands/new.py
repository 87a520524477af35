"""`mcpgreen new`: writes the file of a new server."""

from __future__ import annotations

import re
from pathlib import Path

from mcpgreen.cli.usage import UsageError, make_parser, switch, value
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
    """Write NAME.py, from the built-in template or from `--template`."""
    flags = {
        "name": value("NAME"),
        "--force": switch("overwrite an existing file"),
        "--template": value("FILE", "copy this, filling in {{name}}"),
    }
    args = make_parser("mcpgreen new", "Write a server to NAME.py.", flags).parse_args(argv)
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
