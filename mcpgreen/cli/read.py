"""`mcpgreen read`."""

from __future__ import annotations

import sys

from mcpgreen.cli.reach import CommandLine
from mcpgreen.cli.terminal import Terminal, show, show_json


def main(argv: list[str]) -> int:
    """Print a resource. Binary contents go to a pipe or a file, never to a terminal."""
    line = CommandLine("read", "URI", "Read a resource.")
    args = line.parse(argv, least=1, most=1)
    with line.client(**Terminal().callbacks()) as client:
        result = client.read_resource(line.words[0])
    if args.json:
        show_json(result.raw)
        return 0
    for part in result.contents:
        if part.blob is None:
            show(part.text or "")
        elif sys.stdout.isatty():
            show(f"[{part.mime_type or 'binary'}, {len(part.blob)} bytes; redirect to save it]")
        else:
            sys.stdout.flush()
            sys.stdout.buffer.write(part.blob)
    return 0
