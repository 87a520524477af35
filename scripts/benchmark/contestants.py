"""The command that starts each server and client."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parent / "programs"
ENVS = PROGRAMS.parents[2] / ".envs"
SERVE = str(Path(sys.executable).with_name("mcpgreen-serve"))
MCP_PYTHON = str(ENVS / "bench-mcp" / "bin" / "python")


def program(name: str) -> str:
    """Return the path of one of the benchmark's programs."""
    return str(PROGRAMS / name)


def servers() -> dict[str, list[str]]:
    """Return each stdio server's command."""
    # Node finds packages beside the script.
    typescript = shutil.copy(program("serve_typescript.mjs"), ENVS / "ts-server")
    ours = {"mcpgreen": [SERVE, program("serve_mcpgreen.py")]}
    # scripts/bench sets this if it is given a commit in $BASELINE.
    if baseline := os.environ.get("BASELINE_ENV"):
        ours["baseline"] = [f"{baseline}/bin/mcpgreen-serve", program("serve_mcpgreen.py")]
    return {
        **ours,
        "mcp": [MCP_PYTHON, program("serve_mcp.py")],
        "mcp async": [MCP_PYTHON, program("serve_mcp.py"), "async"],
        "fastmcp": [str(ENVS / "fastmcp" / "bin" / "python"), program("serve_fastmcp.py")],
        "TypeScript": ["node", str(typescript)],
        "bare loop": [sys.executable, program("serve_bare.py")],
    }


def real_work() -> dict[str, list[str]]:
    """Return the command of each server of the real work."""
    ours = {name: run for name, run in servers().items() if name in ("mcpgreen", "baseline")}
    return {
        **{name: [run[0], program("serve_real_work.py")] for name, run in ours.items()},
        "mcp": [MCP_PYTHON, program("serve_mcp.py"), "real"],
        "bare loop": [*servers()["bare loop"], "real_work"],
    }


def clients() -> dict[str, list[str]]:
    """Return the command that times each client against the bare server."""
    rest = servers()["bare loop"]
    commands = {"mcpgreen": [sys.executable, program("call_with.py"), "mcpgreen", *rest]}
    if baseline := os.environ.get("BASELINE_ENV"):
        commands["baseline"] = [f"{baseline}/bin/python", *commands["mcpgreen"][1:]]
    return {**commands, "mcp": [MCP_PYTHON, program("call_with.py"), "mcp", *rest]}
