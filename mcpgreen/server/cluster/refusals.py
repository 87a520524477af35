"""Reads the errors with which a Redis that is up refuses a command."""

from __future__ import annotations

import re

from mcpgreen.server.store import StoreUnavailable, WriteRefused

# The states in which reads and messages still work: by a word of the error, what clients are told.
_WRITES_ONLY = {
    "maxmemory": "is full",
    "MISCONF": "cannot save to its disk",
    "NOREPLICAS": "has too few replicas",
}
# redis-py takes the code off those errors for which it has a class.
_REPLICA = re.compile("READONLY|ReadOnlyError|MASTERDOWN|MasterDownError")
_QUOTED_COMMAND = re.compile(r"Command # \d+ .* of pipeline caused error: |, with args.*", re.S)


class NotThePrimary(StoreUnavailable):
    """The server has become a replica. Its name may lead to the new primary by now."""

    def __init__(self) -> None:
        super().__init__("is read-only for now")


def describe(error: Exception) -> str:
    """Return an error's text without the command that Redis or redis-py quotes, which has data."""
    return f"{type(error).__name__}: {_QUOTED_COMMAND.sub('', str(error))}"


def refusal_for(description: str) -> StoreUnavailable:
    """Return the exception for an error that Redis has answered with, as `describe` gives it."""
    if _REPLICA.search(description):
        return NotThePrimary()
    for words, reason in _WRITES_ONLY.items():
        if words in description:
            return WriteRefused(reason)
    return StoreUnavailable("has refused a command")
