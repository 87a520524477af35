"""Stands in for an operation that a generator could not describe, so that only that one is lost."""

from __future__ import annotations

from typing import Any


def skipped_operation(error: Exception) -> dict[str, Any]:
    """Return an operation's object that has it skipped, and says why."""
    return {"responses": {}, "x-mcpgreen-skip": reason_for(error)}


def reason_for(error: Exception) -> str:
    """Say in one line what defeated a generator. It is for the operator."""
    words = " ".join(str(error).split()).rstrip(".")
    return f"its view could not be described ({type(error).__name__}: {words:.200})"
