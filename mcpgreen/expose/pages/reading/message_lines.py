"""Writes the site's messages as the lines that a result begins with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Callable, NamedTuple

from mcpgreen.expose.pages.parsing.document import Document, text_of
from mcpgreen.expose.pages.parsing.markup import braced, finished_line, link
from mcpgreen.expose.pages.parsing.messages import Level, Message

_PREFIXES = {Level.ERROR: "ERROR: ", Level.WARNING: "Warning: "}


class MessageLines(NamedTuple):
    """Some lines, and the messages that they show in full."""

    text: str
    shown: list[Message]


class MessageWriter:
    """Writes one page's messages, in about `max_bytes`."""

    def __init__(
        self, document: Document, is_served: Callable[[str], bool], max_bytes: int
    ) -> None:
        self._document = document
        self._is_served = is_served
        self._max_bytes = max_bytes

    def write(self, messages: Iterable[Message], has_marks: bool = True) -> MessageLines:
        """Write as many as fit. With `has_marks`, each has `>` and its level before it."""
        counts: Counter[str] = Counter()
        shown = []
        room = self._max_bytes
        last = []
        for message in messages:
            line = self._line(message, has_marks)
            room -= 0 if line in counts else len(line.encode()) + 1
            if room < 0:
                last = ["> There are more, in the page."] if has_marks else []
                break
            counts[line] += 1
            shown.append(message)
        lines = [f"{line} ({count} times)" if count > 1 else line for line, count in counts.items()]
        return MessageLines("\n".join(lines + last), shown)

    def _line(self, message: Message, has_marks: bool) -> str:
        control = message.control
        about = "" if control is None else f"{control.label} {braced(control.name)}: "
        marks = f"> {_PREFIXES.get(message.level, '')}" if has_marks else "The page also says: "
        return finished_line(" ".join(f"{marks}{about}{self._with_links(message)}".split()))

    def _with_links(self, message: Message) -> str:
        """Put a message's links in its text. One often leads to the record that was just made."""
        text = message.text
        pieces = []
        # How much of the text is in `pieces`, and how much the nodes so far account for.
        done = position = 0
        for node in message.node.traverse(include_text=True):
            if node.is_text_node:
                words = text_of(node)
                start = text.find(words, position)
                position = position if start < 0 else start + len(words)
            elif node.tag == "a" and (address := self._address(node.attrs.get("href") or "#")):
                words = text_of(node)
                start = text.find(words, max(position, done))
                if words and start >= 0:
                    pieces += [text[done:start], link(words, address)]
                    done = start + len(words)
        return "".join(pieces) + text[done:]

    def _address(self, href: str) -> str | None:
        address = None if href.startswith("#") else self._document.locate(href)
        return address if address is not None and self._is_served(address) else None
