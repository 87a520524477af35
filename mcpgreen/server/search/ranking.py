"""Scores tools by how well they fit a query in plain words.

A tool scores for each word of the query that it has, by how rare the word is and where it stands:
in the tool's subject, elsewhere in its name, path or tags, or in its description. The *subject* is
what a tool acts on, such as "invoice line". Tools of one API differ mostly in their subject and
their action, so the score is then multiplied by how well those two fit.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at
from mcpgreen.server.search import words
from mcpgreen.server.search.words import Action, split, stem

MAX_QUERY_WORDS = 40
# The weight of a tool's word, by where it stands.
_IN_SUBJECT, _IN_NAME, _IN_DESCRIPTION = 1.0, 0.75, 0.35
# How much a word counts if it only resembles the query's.
_NEAR_MATCH = 0.6
# How long the shorter of two words must be for them to resemble each other.
_MIN_NEAR_LENGTH = 4
# Profiles are cached, so only this much of each of a tool's texts is read.
_MAX_TEXT_LENGTH = 600
# The key in `_meta` under which an API's operation has its method, path and tags.
_OPERATION = "mcpgreen/operation"
_METHOD_ACTIONS = {
    "POST": Action.CREATE,
    "PUT": Action.UPDATE,
    "PATCH": Action.UPDATE,
    "DELETE": Action.DELETE,
}


class Profile(NamedTuple):
    """What ranking knows of one tool. All its words are stems."""

    weights: dict[str, float]
    subject: tuple[str, ...]
    action: Action | None
    # Whether its path is that of a whole collection, as in `/invoices`.
    is_bulk: bool
    # Whether its subject lies under another's, as in `/invoices/{id}/lines`.
    is_nested: bool

    # A score depends on nothing but these two. `index.py` relies on that.

    def kind(self) -> Hashable:
        """Return what counts towards the tool's score, whatever the query's words."""
        return len(self.subject), self.action, self.is_bulk, self.is_nested

    def use_of(self, word: str) -> Hashable:
        """Return what counts towards the tool's score if a query matches this word of it."""
        return self.weights[word], self.subject.count(word), word == _initials(self.subject)


class Vocabulary:
    """The words of a list of tools. `counts` says how many of the `tool_count` tools have each."""

    def __init__(self, counts: dict[str, int], tool_count: int) -> None:
        self.counts = counts
        self._tool_count = tool_count
        self._by_start: dict[str, list[str]] = defaultdict(list)
        self._by_end: dict[str, list[str]] = defaultdict(list)
        for word in counts:
            if len(word) >= _MIN_NEAR_LENGTH:
                self._by_start[word[:_MIN_NEAR_LENGTH]].append(word)
                self._by_end[word[-_MIN_NEAR_LENGTH:]].append(word)

    def worth(self, word: str) -> float:
        """Return a word's worth. It is 2 even if every tool has it: many may share a subject."""
        return 2 + math.log(1 + self._tool_count / self.counts[word])

    def near(self, word: str) -> list[str]:
        """Return each word that begins or ends with this one, or with which this one does."""
        same_start = self._by_start.get(word[:_MIN_NEAR_LENGTH], ())
        same_end = self._by_end.get(word[-_MIN_NEAR_LENGTH:], ())
        return [
            *(other for other in same_start if other.startswith(word) or word.startswith(other)),
            *(other for other in same_end if other.endswith(word) or word.endswith(other)),
        ]


class Query:
    """What a text in plain words asks of the tools that have this vocabulary."""

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        given = split(text)[:MAX_QUERY_WORDS]
        self._action = _query_action(given)
        self._wants_bulk = not words.BULK_WORDS.isdisjoint(given)
        self._terms = [
            (_matching_words(given, index, vocabulary), weight)
            for index, weight in _query_weights(given).items()
        ]
        # The tools' words that it may mean, and what each is worth.
        self.words = {word: vocabulary.worth(word) for found, _ in self._terms for word in found}

    def score(self, profile: Profile) -> float:
        """Return how well a tool fits, which is 0 if it has none of the `words`."""
        weights, worth = profile.weights, self.words
        matched = worth.keys() & weights.keys()
        score = 0.0
        for matches, weight in self._terms:
            gains = [matches[w] * weights[w] * worth[w] for w in matched if w in matches]
            if gains:
                score += weight * max(gains)
        return score * _fit(profile, matched, self._action, self._wants_bulk)


def _fit(profile: Profile, matched: set[str], action: Action | None, wants_bulk: bool) -> float:
    """Return a factor, up to 1, for how well a tool's subject and action fit the query."""
    subject = profile.subject
    coverage = len([word for word in subject if word in matched]) / len(subject) if subject else 0.5
    if _initials(subject) in matched:
        coverage = 1
    fit = (0.3 + 0.7 * coverage**2) * _action_fit(profile.action, action)
    if profile.is_bulk != wants_bulk and profile.action in (Action.UPDATE, Action.DELETE):
        fit *= 0.7
    return fit * 0.9 if profile.is_nested else fit


def _action_fit(tool_action: Action | None, query_action: Action | None) -> float:
    """Return how near a tool's action is to the query's. A query with none suggests a list."""
    pair = {tool_action, query_action or Action.LIST}
    if len(pair) == 1:
        return 1
    if tool_action is None or pair == {Action.LIST, Action.READ}:
        return 0.8
    return 0.6 if query_action is None or pair == {Action.CREATE, Action.UPDATE} else 0.4


def _query_action(query: list[str]) -> Action | None:
    """Return the action that a query's first words ask for, if they ask for one."""
    verbs = [word for word in query if word not in words.STOP_WORDS][:2]
    if query[:2] == ["set", "up"] or (verbs[:1] == ["open"] and "new" in query):
        return Action.CREATE
    if verbs == ["get", "rid"]:
        return Action.DELETE
    if verbs[:1] == ["get"] and ("all" in query or "every" in query):
        return Action.LIST
    # A verb that we do not know, and then its object, as in "refund a payment".
    if len(query) > 1 and query[1] in words.DETERMINERS and query[0] not in words.KNOWN_OPENINGS:
        return Action.CREATE
    return words.first_action(verbs)


def _query_weights(query: list[str]) -> dict[int, float]:
    """Weigh each word of a query that counts, by its index. What is acted on comes early."""
    weights: dict[int, float] = {}
    weight = 1.0
    has_subject = False
    for index, word in enumerate(query):
        if word in words.PREPOSITIONS and has_subject:
            # In "the status of an order", either may be the subject.
            weight *= 0.9 if word == "of" else 0.6
        elif word not in words.NEVER_SUBJECTS and not word.isdigit():
            is_verb = word in words.ACTIONS and not weights
            weights[index] = 0.6 if is_verb and index < len(query) - 1 else weight
            has_subject = not is_verb
    return weights


def _matching_words(query: list[str], index: int, vocabulary: Vocabulary) -> dict[str, float]:
    """Return the tools' words that the query's word at `index` may mean, and how surely."""
    word = stem(query[index])
    # One begins or ends with the other, as "config" and "configuration" do.
    matches = dict.fromkeys(vocabulary.near(word), _NEAR_MATCH)
    # It is in a phrase of two or three words, which a tool writes as one word or as initials.
    for start in range(max(index - 2, 0), index + 1):
        for phrase in (query[start : start + 2], query[start : start + 3]):
            is_phrase = len(phrase) > max(index - start, 1) and words.STOP_WORDS.isdisjoint(phrase)
            if is_phrase and words.PREPOSITIONS.isdisjoint(phrase):
                matches[stem("".join(phrase))] = 1
                if len(phrase) == 3:
                    matches[_initials(phrase)] = _NEAR_MATCH
    matches.update(dict.fromkeys(words.SYNONYMS.get(query[index], ()), _NEAR_MATCH))
    matches[word] = 1
    return {match: sure for match, sure in matches.items() if match in vocabulary.counts}


def _initials(phrase: Sequence[str]) -> str:
    return "".join(word[0] for word in phrase) if len(phrase) > 1 else ""


def profile_of(outline: Json) -> Profile:
    """Return a tool's profile."""
    labels, method, path = outline.get("title") or "", None, None
    if operation := _operation_in(outline):
        tags = operation["tags"] if isinstance(operation.get("tags"), list) else []
        labels = " ".join(map(str, [labels, *tags]))
        method, path = operation.get("method"), operation.get("path")
    texts = (outline["name"], labels, outline.get("description"), method, path)
    return _make_profile(*[str(text)[:_MAX_TEXT_LENGTH] if text else "" for text in texts])


def copy_of_outline(outline: Json) -> Json:
    """Return an equal outline, which shares nothing changeable that `profile_of` reads."""
    copy = dict(outline)
    if isinstance(copy.get("_meta"), dict):
        copy["_meta"] = dict(copy["_meta"])
        if isinstance(operation := copy["_meta"].get(_OPERATION), dict):
            operation = copy["_meta"][_OPERATION] = dict(operation)
            if isinstance(operation.get("tags"), list):
                operation["tags"] = list(operation["tags"])
    return copy


def _operation_in(outline: Json) -> Json | None:
    return object_at(object_at(outline, "_meta"), _OPERATION) if "_meta" in outline else None


@lru_cache(32_768)
def _make_profile(name: str, labels: str, description: str, method: str, path: str) -> Profile:
    name_words = split(name)
    segments = [segment for segment in path.split("/") if segment]
    literals = [segment for segment in segments if "{" not in segment and segment != "-"]
    is_item = bool(segments) and "{" in segments[-1]
    subject_words = split(literals[-1]) if literals else name_words
    subject = tuple(stem(word) for word in subject_words if word not in words.NEVER_SUBJECTS)
    weights = {
        **{stem(word): _IN_DESCRIPTION for word in split(description)},
        **{stem(word): _IN_NAME for word in split(" ".join([name, labels, *literals]))},
        **dict.fromkeys(subject, _IN_SUBJECT),
    }
    if len(subject) > 1:
        weights.setdefault(_initials(subject), _IN_NAME)
        weights.setdefault(stem("".join(subject_words)), _IN_SUBJECT)
    return Profile(
        weights,
        subject,
        _tool_action(name_words, method, is_item),
        is_bulk=bool(method) and "{" not in path,
        is_nested=not is_item and "{" in path,
    )


def _tool_action(name_words: list[str], method: str, is_item: bool) -> Action | None:
    """Return what a tool does. `is_item` says that its path ends in a parameter."""
    if method == "GET":
        return Action.READ if is_item else Action.LIST
    # Many APIs search, change and delete by POST too, so a verb in the name comes first.
    named = words.first_action([word for word in name_words if word in words.PURE_VERBS])
    if named and method in ("", "POST", "PUT"):
        return named
    if method == "POST" and is_item:
        return Action.UPDATE
    return _METHOD_ACTIONS.get(method) or words.first_action(name_words[:1])
