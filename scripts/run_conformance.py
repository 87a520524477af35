"""Runs each required scenario, and fails unless every one really checked something and passed."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from pathlib import Path

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "conformance"
REVISIONS = ("2025-11-25", "2026-07-28")


class Suite:
    """The installed suite."""

    def __init__(self, node_modules: Path) -> None:
        self._package = node_modules / "@modelcontextprotocol" / "conformance"

    def required(self, revision: str, leg: str) -> list[str]:
        """Name the scenarios that a revision requires of a server or a client, but for OAuth."""
        text = (self._package / "requirements" / f"{revision}.yaml").read_text()
        section = re.search(rf"^{leg}:\n((?:[ #].*\n|\n)+)", text, re.MULTILINE)[1]
        names = re.findall(r"^  - (\S+)", section, re.MULTILINE)
        return [name for name in names if not name.startswith("auth/")]

    def run(self, *arguments: str) -> tuple[int, str]:
        """Run the suite, and return its exit code and its output without colour."""
        with tempfile.TemporaryDirectory() as scratch:
            done = subprocess.run(
                ["node", self._package / "dist" / "index.js", *arguments],
                cwd=scratch,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=600,
            )
        return done.returncode, re.sub(r"\x1b\[[0-9;]*m", "", done.stdout)


def check_server(suite: Suite, revision: str, url: str) -> dict[str, bool]:
    """Return whether each required server scenario passed."""
    code, output = suite.run("server", "--url", url, "--requirements", revision)
    clean = re.findall(r"^✓ (\S+): [1-9]\d* passed, 0 failed$", output, re.MULTILINE)
    results = {name: name in clean and code == 0 for name in suite.required(revision, "server")}
    if not all(results.values()):
        print(output)
    return results


def check_client(suite: Suite, revision: str) -> dict[str, bool]:
    """Return whether each required client scenario passed."""
    command, results = f"{sys.executable} {FIXTURES / 'client.py'}", {}
    for name in suite.required(revision, "client"):
        code, output = suite.run(
            "client", "--command", command, "--scenario", name, "--spec-version", revision
        )
        # The suite passes a client that never connects, with "Passed: 0/0".
        clean = re.search(r"Passed: ([1-9]\d*)/\1, 0 failed, 0 warnings", output)
        results[name] = code == 0 and clean is not None
        if not results[name]:
            print(output)
    return results


def main() -> int:
    """Run both legs for both revisions."""
    suite = Suite(Path(sys.argv[1]))
    command = [sys.executable, "-m", "mcpgreen", "serve", FIXTURES / "server.py", "--http", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[-1]
            legs = {f"server {each}": check_server(suite, each, url) for each in REVISIONS}
        finally:
            server.terminate()
    legs.update({f"client {each}": check_client(suite, each) for each in REVISIONS})
    for leg, results in legs.items():
        failed = [name for name, passed in results.items() if not passed]
        print(f"{leg}: {len(results) - len(failed)} of {len(results)} scenarios pass", *failed)
    return 0 if all(results and all(results.values()) for results in legs.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
