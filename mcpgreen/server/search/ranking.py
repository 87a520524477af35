"""Orders tools by how well they fit a query in plain words.

A tool scores for each word of the query that it has, by how rare the word is and where it stands:
in the tool's subject, elsewhere in its name, path or tags, or in its description. The *subject* is
what a tool acts on, such as "invoice line". Tools of one API differ mostly in their subject and
their action, so the score is then multiplied by how well those two fit.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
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
# Profiles are cached, so only this much of each of a tool's texts is read.
_MAX_TEXT_LENGTH = 600
_METHOD_ACTIONS = {
    "POST": Action.CREATE,
    "PUT": Action.UPDATE,
    "PATCH": Action.UPDATE,
    "DELETE": Action.DELETE,
}


class _Profile(NamedTuple):
    """What ranking knows of one tool. All its words are stems."""

    weights: dict[str, float]
    subject: tuple[str, ...]
    action: Action | None
    # Whether its path is that of a whole collection, as in `/invoices`.
    is_bulk: bool
    # Whether its subject lies under another's, as in `/invoices/{id}/lines`.
    is_nested: bool


def rank(query: str, outlines: list[Json]) -> list[Json]:
    """Return the outlines of the tools that have anything to do with `query`, best first."""
    profiles = [_profile_of(outline) for outline in outlines]
    query_words = split(query)[:MAX_QUERY_WORDS]
    exact_name = query.strip()
    action = _query_action(query_words)
    wants_bulk = not words.BULK_WORDS.isdisjoint(query_words)
    counts = Counter(word for profile in profiles for word in profile.weights)
    terms = [
        (_matching_words(query_words, index, counts), weight)
        for index, weight in _query_weights(query_words).items()
    ]
    # A word is worth 2 even if every tool has it, since many tools may share a subject.
    worth = {
        word: 2 + math.log(1 + len(profiles) / counts[word])
        for matches, _ in terms
        for word in matches
    }
    scored = []
    for profile, outline in zip(profiles, outlines):
        score = 0.0
        matched: set[str] = set()
        for matches, weight in terms:
            found = matches.keys() & profile.weights.keys()
            gains = [matches[word] * profile.weights[word] * worth[word] for word in found]
            score += weight * max(gains, default=0)
            matched |= found
        if outline["name"] == exact_name:
            score = math.inf
        if score:
            scored.append((score * _fit(profile, matched, action, wants_bulk), outline))
    return [outline for _, outline in sorted(scored, key=lambda pair: -pair[0])]


def _fit(profile: _Profile, matched: set[str], action: Action | None, wants_bulk: bool) -> float:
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


def _matching_words(query: list[str], index: int, known: Counter[str]) -> dict[str, float]:
    """Return the tools' words that the query's word at `index` may mean, and how surely."""
    word = stem(query[index])
    matches = {}
    # One begins or ends with the other, as "config" and "configuration" do.
    if len(word) >= 4:
        for other in known:
            shorter, longer = sorted((word, other), key=len)
            if len(shorter) >= 4 and (longer.startswith(shorter) or longer.endswith(shorter)):
                matches[other] = _NEAR_MATCH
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
    return {match: certainty for match, certainty in matches.items() if match in known}


def _initials(phrase: Sequence[str]) -> str:
    return "".join(word[0] for word in phrase) if len(phrase) > 1 else ""


def _profile_of(outline: Json) -> _Profile:
    """Return a tool's profile. An API's operation has its method, path and tags in `_meta`."""
    operation = object_at(object_at(outline, "_meta"), "mcpgreen/operation")
    tags = operation["tags"] if isinstance(operation.get("tags"), list) else []
    texts = (
        outline["name"],
        " ".join(map(str, [outline.get("title") or "", *tags])),
        outline.get("description"),
        operation.get("method"),
        operation.get("path"),
    )
    return _make_profile(*(str(text or "")[:_MAX_TEXT_LENGTH] for text in texts))


@lru_cache(32_768)
def _make_profile(name: str, labels: str, description: str, method: str, path: str) -> _Profile:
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
    return _Profile(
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
