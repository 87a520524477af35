"""The messages between a server and its worker, which trust each other.

A message is a tuple that starts with its kind, and holds only built-in types, so that reading one
imports nothing and may be done on the hub. Any other object travels inside it as bytes.
"""

from __future__ import annotations

import pickle
from typing import Any

Message = tuple[Any, ...]

_HEAD = 8


def pack(message: Message) -> bytes:
    """Make a frame. The sender adds a newline, as `FrameWriter` does to every frame."""
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(body).to_bytes(_HEAD, "big") + body


class Unpacker:
    """Makes messages of a stream of frames."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        """Return the messages that `data` completes."""
        buffer, messages = self._buffer, []
        buffer += data
        while len(buffer) > (end := _HEAD + int.from_bytes(buffer[:_HEAD], "big")):
            messages.append(pickle.loads(buffer[_HEAD:end]))
            del buffer[: end + 1]
        return messages
