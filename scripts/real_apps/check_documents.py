"""Accounts for every operation of some OpenAPI documents, and runs `mcpgreen check` on each.

The arguments are documents, or folders whose own JSON and YAML files are documents. Tools are only
listed, never called.
"""

import json
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import unquote

import yaml

from real_apps import SERVE, check, finish, serve

METHODS = {"get", "put", "post", "delete", "options", "head", "patch", "trace", "query"}
SUFFIXES = (".json", ".yaml", ".yml")
# With the search, a host is given none of the operations' schemas, so none would be checked.
WHOLE_LIST = ["--search-above", "0", "--page-size", "1000000"]
MORE_SKIPS = re.compile(r"Skipped (\d+) more")
LEFT_OUT = re.compile(r"Left out (\d+) operations")


def read(path):
    """Parse a file with none of mcpgreen's code, so that its count is a second opinion."""
    if path.suffix == ".json":
        return json.loads(path.read_bytes())
    return yaml.load(path.read_bytes(), getattr(yaml, "CBaseLoader", yaml.BaseLoader))


def follow(node, path):
    """Return the object that `node`, in the file at `path`, is or refers to, and its file."""
    if "$ref" not in node:
        return node, path
    address, _, pointer = unquote(node["$ref"]).partition("#")
    target_path = path.parent / address if address else path
    target = read(target_path)
    for step in pointer.split("/")[1:]:
        target = target[step.replace("~1", "/").replace("~0", "~")]
    target, target_path = follow(target, target_path)
    return {**target, **{key: node[key] for key in node if key != "$ref"}}, target_path


def count_operations(path):
    """Count the methods of all a document's paths."""
    document, items = read(path), []
    for key in ("paths", "x-ms-paths"):
        paths, file = follow(document.get(key) or {}, path)
        items += [
            follow(item, file)[0] for name, item in paths.items() if item and name[:2] != "x-"
        ]
    return sum(
        len(METHODS & item.keys()) + len(item.get("additionalOperations", ())) for item in items
    )


def list_tools(flags):
    """Return the tools, the seconds until the first answer, and the seconds to list them."""
    started_at = time.monotonic()
    with serve(*flags, *WHOLE_LIST) as client:
        connected_at = time.monotonic()
        tools = client.tools()
        return tools, connected_at - started_at, time.monotonic() - connected_at


def findings_of(flags):
    """Return what `mcpgreen check --strict` finds, and its notes."""
    command = [sys.executable, "-m", "mcpgreen", "check", "--strict", "--json", "--", SERVE, *flags]
    result = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    return [finding["problem"] for finding in result["findings"]], result.get("notes", [])


def check_document(path, base_url):
    """Print a document's counts, and then each reason for a skip and each finding."""
    flags = ["--openapi", str(path), "--allow-writes", "--base-url", base_url]
    operations = count_operations(path)
    tools, start_seconds, list_seconds = list_tools(flags)
    problems, notes = findings_of([*flags, *WHOLE_LIST])
    problems += [problem for problem in findings_of(flags)[0] if problem not in problems]
    skips = [problem for problem in problems if problem.startswith("Skipped")]
    skipped = sum(int(more[1]) if (more := MORE_SKIPS.match(skip)) else 1 for skip in skips)
    skipped += sum(int(found[1]) for found in map(LEFT_OUT.match, notes) if found)
    others = [each for each in problems if each not in skips and "no description" not in each]
    megabytes = len(json.dumps([tool.raw for tool in tools], separators=(",", ":"))) / 1e6
    check(
        operations == len(tools) + skipped and bool(tools) and not others,
        f"{path.name}: {operations:,} operations, {len(tools):,} served, {skipped} skipped, "
        f"{len(others)} other findings. Starts in {start_seconds:.1f} s, and lists "
        f"{megabytes:.1f} MB in {list_seconds:.1f} s.",
    )
    for line in (*skips, *others, *notes):
        print(f"         {line}")


def main(arguments):
    """Check each document, and exit with 1 if any fails."""
    if not arguments:
        sys.exit(__doc__)
    # The address is our own, and nothing listens there.
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        base_url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        for given in map(Path, arguments):
            found = sorted(path for path in given.glob("*") if path.suffix in SUFFIXES)
            for path in found if given.is_dir() else [given]:
                check_document(path, base_url)
    finish()


if __name__ == "__main__":
    main(sys.argv[1:])
