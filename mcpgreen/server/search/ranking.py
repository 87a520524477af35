"""Orders tools by how well they fit a request in plain words.

A tool scores for each word of the request that it has, by how rare the word is and where it stands:
in the tool's subject, elsewhere in its name, path or tags, or in its description. Tools of one API
differ mostly in their subject and their action, so those two decide between the rest.
"""

from __future__ import annotations

import math
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at
from mcpgreen.server.search import words
from mcpgreen.server.search.words import CREATE, DELETE, LIST, READ, UPDATE, split, stem

_IN_SUBJECT, _IN_NAME, _IN_DESCRIPTION = 1.0, 0.75, 0.35
_NEAR_WORD = 0.6
MOST_WORDS = 40
# Profiles are cached, so only this much of each of a tool's texts is read.
_MOST_READ = 600
_METHODS = {"POST": CREATE, "PUT": UPDATE, "PATCH": UPDATE, "DELETE": DELETE}


class _Profile(NamedTuple):
    """What is known of a tool: the weight of each word, its subject's words, and its action."""

    weights: dict[str, float]
    subject: tuple[str, ...]
    action: str | None
    # Whether it changes a whole collection, and whether its subject lies under another's.
    is_bulk: bool
    is_nested: bool


def rank(query: str, outlines: list[Json]) -> list[Json]:
    """Return the tools that have anything to do with `query`, best first."""
    profiles = list(map(_profile_of, outlines))
    asked = split(query)[:MOST_WORDS]
    as_a_name = query.strip()
    action = _action_asked(asked)
    counts = Counter(word for profile in profiles for word in profile.weights)
    terms = [(_spellings(asked, at, counts), share) for at, share in _shares(asked).items()]
    rarity = {
        word: math.log(1 + len(profiles) / counts[word]) for forms, _ in terms for word in forms
    }
    wants_many = not words.MANY.isdisjoint(asked)
    scored = []
    for profile, outline in zip(profiles, outlines):
        score, named = 0.0, {}
        for forms, share in terms:
            found = {w: near for w, near in forms.items() if w in profile.weights}
            # A subject's own word is worth much even if many tools share that subject.
            gains = [near * profile.weights[w] * (2 + rarity[w]) for w, near in found.items()]
            score += share * max(gains, default=0)
            named.update(found)
        if outline["name"] == as_a_name:
            score = math.inf
        if score:
            scored.append((score * _fit(profile, named, action, wants_many), outline))
    return [outline for _, outline in sorted(scored, key=lambda pair: -pair[0])]


def _fit(profile: _Profile, named: dict[str, float], action: str | None, wants_many: bool) -> float:
    subject = profile.subject
    covered = sum(word in named for word in subject) / len(subject) if subject else 0.5
    if _initials(subject) in named:
        covered = 1
    fit = (0.3 + 0.7 * covered**2) * _action_fit(profile.action, action)
    if profile.action in (UPDATE, DELETE) and profile.is_bulk != wants_many:
        fit *= 0.7
    return fit * (0.9 if profile.is_nested else 1)


def _action_fit(done: str | None, asked: str | None) -> float:
    """Say how near a tool's action is to the one asked for. Asking for none suggests a list."""
    pair = {done, asked or LIST}
    if len(pair) == 1:
        return 1
    if done is None or pair == {LIST, READ}:
        return 0.8
    return 0.6 if asked is None or pair == {CREATE, UPDATE} else 0.4


def _action_asked(asked: list[str]) -> str | None:
    verbs = [word for word in asked if word not in words.FILLERS][:2]
    if asked[:2] == ["set", "up"] or (verbs[:1] == ["open"] and "new" in asked):
        return CREATE
    if verbs == ["get", "rid"]:
        return DELETE
    if verbs[:1] == ["get"] and not {"all", "every"}.isdisjoint(asked):
        return LIST
    if asked[1:] and asked[0] not in words.ACTIONS and _is_order(asked):
        return CREATE
    return next((words.ACTIONS[word] for word in verbs if word in words.ACTIONS), None)


def _is_order(asked: list[str]) -> bool:
    """Say whether a request begins as "refund a payment" does, with a verb and its object."""
    is_minor = asked[0] in words.FILLERS or asked[0] in words.PREPOSITIONS
    return not is_minor and asked[1] in words.DETERMINERS


def _shares(asked: list[str]) -> dict[int, float]:
    """Weigh each word that counts, by its place. What is acted on comes early."""
    shares: dict[int, float] = {}
    share, has_subject = 1.0, False
    for at, word in enumerate(asked):
        is_verb = word in words.ACTIONS and not has_subject and not shares
        if word in words.PREPOSITIONS:
            # In "the status of an order", either may be the subject.
            share *= 1 if not has_subject else 0.9 if word == "of" else 0.6
        elif not (word in words.FILLERS or word in words.PURE_VERBS or word.isdigit()):
            shares[at] = 0.6 if is_verb and at < len(asked) - 1 else share
            has_subject = has_subject or not is_verb
    return shares


def _spellings(asked: list[str], at: int, known: Counter[str]) -> dict[str, float]:
    """Return the tools' words that a word of the request may mean, and how surely."""
    word = stem(asked[at])
    forms = {}
    if len(word) >= 4:
        # As "config" and "configuration", or "reserve" and "reservation".
        for other in known:
            shorter, longer = sorted((word, other), key=len)
            if len(shorter) >= 4 and (longer.startswith(shorter) or longer.endswith(shorter)):
                forms[other] = _NEAR_WORD
    for start in range(max(at - 2, 0), at + 1):
        for run in (asked[start : start + 2], asked[start : start + 3]):
            is_phrase = len(run) > max(at - start, 1) and words.FILLERS.isdisjoint(run)
            if is_phrase and words.PREPOSITIONS.isdisjoint(run):
                forms[stem("".join(run))] = 1
                if len(run) == 3:
                    forms[_initials(tuple(run))] = _NEAR_WORD
    forms.update(dict.fromkeys(words.ALSO_MEANS.get(asked[at], ()), _NEAR_WORD))
    forms[word] = 1
    return {form: sureness for form, sureness in forms.items() if form in known}


def _initials(phrase: tuple[str, ...]) -> str:
    return "".join(word[0] for word in phrase) if len(phrase) > 1 else ""


def _profile_of(outline: Json) -> _Profile:
    route = object_at(object_at(outline, "_meta"), "mcpgreen/operation")
    tags = route["tags"] if isinstance(route.get("tags"), list) else []
    labels = " ".join(map(str, [outline.get("title") or "", *tags]))
    description, method, path = outline.get("description"), route.get("method"), route.get("path")
    texts = (outline["name"], labels, description, method, path)
    return _profile(*(str(text or "")[:_MOST_READ] for text in texts))


@lru_cache(32_768)
def _profile(name: str, labels: str, description: str, method: str, path: str) -> _Profile:
    in_name = split(name)
    parts = [part for part in path.split("/") if part]
    fixed = [part for part in parts if "{" not in part and part != "-"]
    is_item = bool(parts) and "{" in parts[-1]
    verbs = [word for word in in_name if word in words.PURE_VERBS and word in words.ACTIONS]
    named_action = words.ACTIONS[verbs[0]] if verbs else None
    if method == "GET":
        action: str | None = READ if is_item else LIST
    else:
        # Many APIs search, change and delete by POST too.
        action = UPDATE if method == "POST" and is_item else _METHODS.get(method)
        action = named_action if method in ("", "POST", "PUT") and named_action else action
        action = action or words.ACTIONS.get(in_name[0] if in_name else "")
    subject = split(fixed[-1]) if fixed else in_name
    skipped = words.PURE_VERBS | words.FILLERS | words.PREPOSITIONS
    stems = tuple(stem(word) for word in subject if word not in skipped)
    weights = dict.fromkeys(map(stem, split(description)), _IN_DESCRIPTION)
    weights.update(
        dict.fromkeys(map(stem, [*in_name, *split(f"{labels} {' '.join(fixed)}")]), _IN_NAME)
    )
    weights.update(dict.fromkeys(stems, _IN_SUBJECT))
    if len(stems) > 1:
        weights.setdefault(_initials(stems), _IN_NAME)
        weights.setdefault(stem("".join(subject)), _IN_SUBJECT)
    is_nested = any("{" in part for part in parts[:-1]) and not is_item
    return _Profile(weights, stems, action, bool(method) and "{" not in path, is_nested)
