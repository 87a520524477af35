"""Replaces any of many texts in a long one, in a time that does not grow with their number."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Callable

# Up to this many, a pass for each is quicker than our own single pass.
_MAX_PASSES = 100


class TextSet:
    """Some texts to search for, of which none is empty."""

    def __init__(self, texts: Collection[str]) -> None:
        self._texts = set(texts)
        self._shortest = min(map(len, texts), default=1)
        # By how a text starts, the lengths of all that start so.
        self._lengths: dict[str, set[int]] = {}
        if len(texts) > _MAX_PASSES:
            for text in texts:
                self._lengths.setdefault(text[: self._shortest], set()).add(len(text))
            alphabet = re.escape("".join(sorted(set("".join(texts)))))
            self._run = re.compile(f"[{alphabet}]{{{self._shortest},}}")

    def replace(self, text: str, replacement: Callable[[int], str]) -> str:
        """Replace each by `replacement(its length)`. Of two that overlap, only the longer."""
        found = list(self._in_one_pass(text) if self._lengths else self._one_by_one(text))
        if not found:
            return text
        is_taken = bytearray(len(text))
        spans = []
        for start, end in sorted(found, key=lambda span: (span[0] - span[1], span[0])):
            # One that was taken earlier is no shorter, and so cannot lie inside this one.
            if not (is_taken[start] or is_taken[end - 1]):
                is_taken[start:end] = b"\1" * (end - start)
                spans.append((start, end))
        pieces = []
        done = 0
        for start, end in sorted(spans):
            pieces += [text[done:start], replacement(end - start)]
            done = end
        return "".join(pieces) + text[done:]

    def _one_by_one(self, text: str) -> Iterator[tuple[int, int]]:
        for each in self._texts:
            start = text.find(each)
            while start >= 0:
                yield start, start + len(each)
                start = text.find(each, start + len(each))

    def _in_one_pass(self, text: str) -> Iterator[tuple[int, int]]:
        lengths, shortest = self._lengths, self._shortest
        for run in self._run.finditer(text):
            for start in range(run.start(), run.end() - shortest + 1):
                for length in lengths.get(text[start : start + shortest], ()):
                    if text[start : start + length] in self._texts:
                        yield start, min(start + length, len(text))
