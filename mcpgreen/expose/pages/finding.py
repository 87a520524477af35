"""The search of `find_pages`, over a site's routes and the links that a caller has been shown."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from math import log
from typing import NamedTuple
from urllib.parse import unquote

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.browsing.browser import WouldWrite
from mcpgreen.expose.pages.browsing.navigation import Navigator
from mcpgreen.expose.pages.browsing.sites import NotSent
from mcpgreen.expose.pages.browsing.visitors import Visit
from mcpgreen.expose.pages.parsing.addresses import path_of, query_of
from mcpgreen.expose.pages.reading.results import View, result_of
from mcpgreen.expose.sensitive_paths import is_sign_in_path
from mcpgreen.server.search.words import ACTIONS, PREPOSITIONS, PURE_VERBS, STOP_WORDS, split, stem

_MAX_FOUND = 15
_MAX_STARTING_POINTS = 60
_MAX_STARTS_READ = 5
_MAX_QUERY_WORDS = 20
_MAX_QUERY_LENGTH = 1000
_MIN_PART_LENGTH = 4
_VARIABLE = re.compile(r"\{[^{}]*\}")


class _Candidate(NamedTuple):
    address: str
    # A link's text, or a route's name.
    words: str
    is_a_link: bool
    # The name of a link's route, which is searched and not shown.
    route_words: str = ""


def find_pages(navigator: Navigator, visit: Visit, query: str) -> str:
    """Return the lines of `find_pages`. Raises ToolError if the site cannot be reached."""
    _read_starts(navigator, visit)
    candidates = _candidates(navigator, visit)
    words = [
        word
        for word in split(query[:_MAX_QUERY_LENGTH])
        if word not in STOP_WORDS and word not in PREPOSITIONS
    ]
    ranked = _rank(candidates, words[:_MAX_QUERY_WORDS])
    lines = []
    limit = _MAX_FOUND
    if not ranked:
        ranked, limit = _starting_points(navigator, candidates), _MAX_STARTING_POINTS
        lines.append("No page fits those words. Start at:" if query.strip() else "Start at:")
    found = []
    for candidate in ranked:
        example = _VARIABLE.sub("1", candidate.address)
        if navigator.browser.refusal(visit, example) is None:
            found.append(candidate)
        if len(found) > limit:
            break
    if not found:
        patterns = ", ".join(navigator.browser.served.patterns)
        return f"No such page is known yet. Give open_page a path that fits {patterns}."
    lines += [f"[{each.words or each.address}]({each.address})" for each in found[:limit]]
    if len(found) > limit:
        lines.append("There are more. Give other words.")
    return navigator.masker(visit).mask("\n".join(lines))


def _read_starts(navigator: Navigator, visit: Visit) -> None:
    """Learn the links of the pages at which the patterns begin, once for each caller."""
    if visit.visitor.has_read_starts:
        return
    visitor = visit.visitor
    starts = navigator.browser.served.starts()[:_MAX_STARTS_READ]
    have_answered = [_read_start(navigator, visit, address) for address in starts]
    general = {
        address: text for address, text in visitor.links.items() if not _is_a_record(address)
    }
    visitor.menu_links.update(general)
    visitor.has_read_starts = all(have_answered)


def _read_start(navigator: Navigator, visit: Visit, address: str) -> bool:
    """Learn one page's links. Returns False if the site has failed, and may not the next time."""
    if navigator.browser.refusal(visit, address) is not None:
        return True
    try:
        page = navigator.open(visit, address, stops_writes=True)
    except NotSent:
        raise
    except ToolError as error:
        return isinstance(error, WouldWrite)
    with contextlib.suppress(ToolError):
        if navigator.problem_with(page) is None and page.is_html:
            # The caller is not shown these forms.
            result_of(navigator, visit, page, View(is_seen=False))
            title = navigator.masker(visit).mask(page.document.title)
            visit.visitor.menu_links.update({page.address: title[:100]})
    return page.status < 500


def _candidates(navigator: Navigator, visit: Visit) -> list[_Candidate]:
    visitor = visit.visitor
    links = {**dict(visitor.links.items()), **dict(visitor.menu_links.items())}
    found = {address: _Candidate(address, text, True) for address, text in links.items()}
    for route in navigator.browser.site.routes(visit.ctx) or ():
        link = found.get(route.path)
        if link is None:
            found[route.path] = _Candidate(route.path, route.words, False)
        else:
            found[route.path] = link._replace(route_words=route.words)
    return [
        candidate
        for address, candidate in found.items()
        if navigator.browser.is_linked(_VARIABLE.sub("1", address))
        and not is_sign_in_path(path_of(address))
    ]


def _rank(candidates: list[_Candidate], words: list[str]) -> list[_Candidate]:
    """Return those that have any of the words. A rare word counts for more, and a verb for less."""
    subjects = {stem(word) for word in words if word not in PURE_VERBS}
    actions = {ACTIONS[word] for word in words if word in PURE_VERBS and word in ACTIONS}
    own_words = [_words_of(each) for each in candidates]
    stems = [set(map(stem, each)) for each in own_words]
    # Old paths run their words together, as in /companyview/.
    long_subjects = [subject for subject in subjects if len(subject) >= _MIN_PART_LENGTH]
    matched = [
        each & subjects | {subject for subject in long_subjects if subject in " ".join(each)}
        for each in stems
    ]
    counts = Counter(word for each in matched for word in each)
    scores = {}
    for index, candidate in enumerate(candidates):
        score = 2 * sum(1 + log(len(candidates) / counts[word]) for word in matched[index])
        has_the_action = any(ACTIONS.get(word) in actions for word in own_words[index])
        if score or (has_the_action and not subjects):
            is_general = not _is_a_record(candidate.address) and "?" not in candidate.address
            score += 2 * has_the_action + is_general + candidate.is_a_link / 2
            scores[candidate] = score - len(stems[index] - subjects) / 10
    # Of a list's rows, and of its orderings, the best one stands for the rest.
    by_shape: dict[tuple[str, frozenset[str]], _Candidate] = {}
    matched_by = dict(zip(candidates, matched))
    for candidate in sorted(scores, key=lambda candidate: -scores[candidate]):
        is_named = not set(map(stem, split(candidate.words))).isdisjoint(subjects)
        shape = re.sub(r"\d+|=[^&]*", "", candidate.address)
        shape += candidate.words if is_named else ""
        by_shape.setdefault((shape, frozenset(matched_by[candidate])), candidate)
    return list(by_shape.values())


def _words_of(candidate: _Candidate) -> list[str]:
    values = [value for _, value in query_of(candidate.address) if not value.startswith("/")]
    path = unquote(path_of(candidate.address))
    return split(" ".join([candidate.words, candidate.route_words, path, *values]))


def _starting_points(navigator: Navigator, candidates: list[_Candidate]) -> list[_Candidate]:
    """Return the pages that are no one record's, the nearest to the top first."""
    general = [each for each in candidates if not _is_a_record(each.address)]
    links = [each for each in general if each.is_a_link]
    starts = [_Candidate(address, "", False) for address in navigator.browser.served.starts()]
    chosen = links if len(links) > 3 else general or starts
    return sorted(
        chosen, key=lambda each: (each.address.rstrip("/").count("/"), "?" in each.address)
    )


def _is_a_record(address: str) -> bool:
    return re.search(r"[/=]\d|\{", address) is not None
