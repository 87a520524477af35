"""Checks at the start that each pattern of paths could fit one of the site's routes."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from mcpgreen.expose.pages.browsing.sites import SiteRoute
from mcpgreen.expose.pages.parsing.addresses import is_path_pattern, path_of
from mcpgreen.expose.patterns import Patterns

_MAY_BE_A_LANGUAGE = re.compile(r"[a-z]{2,3}([-_@].+)?|.*[*?\[].*")


def match_routes(patterns: Patterns, routes: list[SiteRoute], prefix: str) -> None:
    """Tell `patterns` which of them could fit a route, so that `check` refuses the others."""
    paths = [route.path.casefold() for route in routes]
    paths += [path.removeprefix(prefix) for path in paths if prefix]
    for path in paths:
        patterns.matches(path)
    for pattern in filter(is_path_pattern, patterns):
        glob = path_of(pattern).casefold()
        first = glob.strip("/").partition("/")[0]
        # A route that takes any path would excuse every slip of the pen.
        beside = [path for path in paths if path.strip("/").partition("/")[0] == first]
        if any(_could_fit(glob, path) for path in beside or paths):
            patterns.note_match(pattern)


def _could_fit(glob: str, route: str) -> bool:
    wanted, parts = glob.strip("/").split("/"), route.strip("/").split("/")
    for index, part in enumerate(parts):
        if index >= len(wanted):
            return False
        if "{" not in part and not fnmatchcase(part, wanted[index]):
            return False
        if part == "{language}" and not _MAY_BE_A_LANGUAGE.fullmatch(wanted[index]):
            return False
        if "*" in wanted[index]:
            return True
    return len(wanted) == len(parts) or "{" in parts[-1] or wanted[len(parts)] == "*"
