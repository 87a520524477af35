"""Reads the script with which an old site answers a form, as in `alert("No"); history.back()`.

A script counts only if it does no more than alert, go back and go on, since any other may never
come to those statements.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from mcpgreen.expose.pages.parsing.document import Document
from mcpgreen.expose.pages.parsing.messages import Level, Message
from mcpgreen.expose.pages.parsing.scripts import STRING, value_of
from mcpgreen.expose.pages.parsing.wording import says_success

_STATEMENT = re.compile(
    r"[\s;]*(?:(?:window|self|top|parent|document)\.)*(?:"
    rf"alert\s*\(\s*(?P<alert>{STRING.pattern})\s*\)"
    r"|(?P<back>history\.(?:back\(\s*(?:-1)?\)|go\(\s*-1\s*\)))"
    rf"|location(?:\.href)?\s*=\s*(?P<set>{STRING.pattern})"
    rf"|location\.(?:replace|assign)\(\s*(?P<call>{STRING.pattern})\s*\)"
    r"|close\(\))"
)
_MAX_LENGTH = 2000


class ScriptReply(NamedTuple):
    """A page's alerts, and the URL to which it goes on, if it does."""

    messages: list[Message]
    location: str | None


def script_reply(document: Document) -> ScriptReply:
    """Return what a page's scripts would say and do as soon as it had loaded."""
    alerts = []
    location = None
    goes_back = False
    for node in document.tree.css("script:not([src])"):
        for statement in _statements_of(node.text()):
            if statement["alert"]:
                alerts.append((" ".join(value_of(statement["alert"]).split()), node))
            elif literal := statement["set"] or statement["call"]:
                location = value_of(literal)
            goes_back = goes_back or bool(statement["back"])
    messages = [
        Message(Level.ERROR if goes_back and not says_success(text) else Level.INFO, text, node)
        for text, node in alerts
    ]
    return ScriptReply([each for each in messages if each.text], location)


def _statements_of(script: str) -> list[re.Match[str]]:
    """Return a script's statements, or none unless all are of the kinds that we know."""
    script = script.strip().removeprefix("<!--").removesuffix("-->").rstrip("/; \t\r\n")
    if len(script) > _MAX_LENGTH:
        return []
    statements = []
    place = 0
    while statement := _STATEMENT.match(script, place):
        statements.append(statement)
        place = statement.end()
    return statements if place == len(script) else []
