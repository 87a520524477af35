"""The Index: finds a query's best tools without scoring every tool that has one of its words.

Tools that share the query's words in the same way, and are of the same kind, have the same score.
So the tools are split into groups that the query cannot tell apart, and one of each is scored.
A group is an int, in which the bit `1 << position` stands for the tool at that position.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.server.search.ranking import Profile, Query, Vocabulary, copy_of_outline, profile_of

# Groups are split by a word only if one tool in this many has it, and only by so many words of a
# query. It is quicker to score the tools of its other words one by one.
_COMMON = 64
_MAX_COMMON_WORDS = 8
_MAX_INDEXES = 8


class Index:
    """The words of one list of tools. It does not change, so any thread may search it."""

    def __init__(self, outlines: list[Json]) -> None:
        # Copies, since a source may change a listing in place.
        self.outlines = list(map(copy_of_outline, outlines))
        self._profiles = [profile_of(outline) for outline in self.outlines]
        self._by_name = {each["name"]: position for position, each in enumerate(self.outlines)}
        self._by_word: dict[str, list[int]] = defaultdict(list)
        for position, profile in enumerate(self._profiles):
            for word in profile.weights:
                self._by_word[word].append(position)
        counts = {word: len(positions) for word, positions in self._by_word.items()}
        self._vocabulary = Vocabulary(counts, len(outlines))
        self._kinds = self._grouped(range(len(outlines)), Profile.kind)
        # For each common word that has been asked for, its tools by how they use it.
        self._uses: dict[str, list[int]] = {}

    def search(self, text: str) -> Iterator[int]:
        """Yield the positions of the tools that have anything to do with a query, best first.

        The tool with that very name is first of all. Of equal ones, the earlier comes first.
        """
        named = self._by_name.get(text.strip())
        if named is not None:
            yield named
        query = Query(text, self._vocabulary)
        by_score: dict[float, int] = defaultdict(int)
        for group in self._alike(query.words):
            by_score[query.score(self._profiles[group.bit_length() - 1])] |= group
        for score in sorted(by_score, reverse=True):
            yield from (each for each in _positions_in(by_score[score]) if each != named)

    def _alike(self, words: Iterable[str]) -> Iterator[int]:
        """Yield the tools that have any of these words, in groups that they cannot tell apart."""
        alone: set[int] = set()
        uses: list[int] = []
        commonest_first = sorted(words, key=self._vocabulary.counts.__getitem__, reverse=True)
        for place, word in enumerate(commonest_first):
            positions = self._by_word[word]
            if place < _MAX_COMMON_WORDS and len(positions) * _COMMON >= len(self._profiles):
                uses += self._uses_of(word)
            else:
                alone.update(positions)
        rest = 0
        for use in uses:
            rest |= use
        for position in alone:
            tool = 1 << position
            rest ^= rest & tool
            yield tool
        groups = [group for kind in self._kinds if (group := kind & rest)]
        for use in uses:
            for number, group in enumerate(groups[:]):
                part = group & use
                if part and part != group:
                    groups[number] = part
                    groups.append(group ^ part)
        yield from groups

    def _uses_of(self, word: str) -> list[int]:
        if word not in self._uses:
            self._uses[word] = self._grouped(self._by_word[word], lambda each: each.use_of(word))
        return self._uses[word]

    def _grouped(self, positions: Iterable[int], key: Callable[[Profile], Hashable]) -> list[int]:
        """Return a group for each value that `key` has among these tools."""
        groups: dict[Hashable, int] = defaultdict(int)
        for position in positions:
            groups[key(self._profiles[position])] |= 1 << position
        return list(groups.values())


class RecentIndexes:
    """Keeps the indexes of the lists that were searched last, since callers may see different ones.

    An index is used only for a list that equals its own, so none is ever out of date.
    """

    def __init__(self) -> None:
        self._indexes: list[Index] = []

    def index_of(self, outlines: list[Json]) -> Index:
        """Return the index of exactly these tools, in this order."""
        recent = self._indexes
        index = next((each for each in recent if each.outlines == outlines), None)
        index = index or Index(outlines)
        self._indexes = [index, *(each for each in recent if each is not index)][:_MAX_INDEXES]
        return index


def _positions_in(group: int) -> Iterator[int]:
    """Yield the positions of a group's tools, lowest first."""
    while group:
        lowest = group & -group
        yield lowest.bit_length() - 1
        group ^= lowest
