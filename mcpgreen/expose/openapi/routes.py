"""Names a document's operations, and applies `--only` and `--except` to them.

What is left out must stay out. So an excluded operation's other versions go with it, and no
argument may turn the path of an operation that is served into that of another.
"""

from __future__ import annotations

import contextlib
import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Callable, NamedTuple
from urllib.parse import unquote

from mcpgreen.expose.openapi.document import VARIABLE, Document, Unusable, items_at
from mcpgreen.expose.openapi.names import distinct_name, tool_name
from mcpgreen.expose.patterns import Patterns
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at

# What stands between the slashes of a path, in lower case.
Segments = tuple[str, ...]
# Given a method and a path, it returns the labels of the models that the operation shows.
ModelsOf = Callable[[str, str], Iterable[str]]

METHODS = ("get", "post", "put", "patch", "delete")
_VERSION = re.compile(r"v\d[\w.-]*|\d+\.\d+|\{[\w-]{0,9}version\}")
_FORMAT_SUFFIX = re.compile(r"/?(\.?\{_?format\}|\.(json|xml|ya?ml|csv|html))$")


class ApiRoute(NamedTuple):
    """An operation that has been named, and not yet read."""

    name: str
    # Its name before a number was added to tell it from another's.
    stem: str
    # In lower case.
    method: str
    # As the document writes it, perhaps with a query or a fragment to tell operations apart.
    written_path: str
    base_path: str
    # The path's object.
    item: Json
    # The operation's object.
    raw: Json
    document: Document
    # Why the path's object cannot be read. Such a route has no method, and is named by its path.
    problem: str = ""

    @property
    def path(self) -> str:
        """Its path in the document."""
        return self.written_path.partition("#")[0].partition("?")[0]

    @property
    def full_path(self) -> str:
        """Its path on the server."""
        return unquote(self.base_path) + self.path

    @property
    def query_pairs(self) -> list[str]:
        """Each `name=value` of a query that is written in its path."""
        query = self.written_path.partition("#")[0].partition("?")[2]
        return [pair for pair in query.split("&") if pair]

    @property
    def tags(self) -> list[str]:
        """The operation's tags."""
        return [str(tag) for tag in items_at(self.raw, "tags")]


def routes_of(document: Document, base_path: str, taken: dict[str, int]) -> Iterator[ApiRoute]:
    """Name all of a document's operations, served or not, so that no flag changes a name."""
    for path, node in object_at(document.root, "paths").items():
        if path.startswith("x-") or not node:
            continue
        try:
            item = document.resolve(node)
        except Unusable as reason:
            yield ApiRoute(path, path, "", path, base_path, {}, {}, document, str(reason))
            continue
        for method in METHODS:
            if method in item:
                raw: Json = {}
                # If it cannot be read, that is said when it is chosen.
                with contextlib.suppress(Unusable):
                    raw = document.resolve(item[method])
                stem = tool_name(object_at(item, method), method, path)
                name = distinct_name(stem, taken)
                yield ApiRoute(name, stem, method, path, base_path, item, raw, document)


class RouteFilter:
    """Which of an API's routes `only` and `exclude` leave out.

    With `models_of`, `exclude` also matches a route by the models that it shows.
    """

    def __init__(
        self, routes: list[ApiRoute], only: Patterns, exclude: Patterns, models_of: ModelsOf | None
    ) -> None:
        unwanted, excluded = set(), set()
        for route in routes if only or exclude else ():
            names = [route.name, route.path, route.full_path, *route.tags]
            if only and not only.matches(*names):
                unwanted.add(route.name)
            if exclude and models_of is not None and not route.problem:
                names.extend(models_of(route.method.upper(), route.full_path))
            if exclude.matches(route.stem, *names):
                excluded.add(route.name)
        # By the name of a route that no pattern left out, the excluded one that it would reach.
        self.aliases = _aliases(routes, excluded) if excluded else {}
        self.left_out = unwanted | excluded | self.aliases.keys()
        self._routes = routes
        excluded.update(self.aliases)
        self._excluded = [each for each in routes if each.name in excluded]
        # By their number of segments, all paths, each with whether an operation on it is left out.
        self._paths: dict[int, dict[Segments, bool]] = defaultdict(dict)
        for route in routes:
            segments = _segments(route.full_path)
            paths = self._paths[len(segments)]
            paths[segments] = route.name in self.left_out or paths.get(segments, False)

    def excludes_request(self, method: str, path: str) -> bool:
        """Whether a request that comes another way, as a page's does, is an excluded route's."""
        sent = _segments(_FORMAT_SUFFIX.sub("", unquote(path).removesuffix("/")))
        readings = [_readings(segment) for segment in sent]

        def closest(routes: list[ApiRoute]) -> list[int]:
            own = [each.full_path for each in routes if each.method == method.lower()]
            templates = [_segments(_FORMAT_SUFFIX.sub("", each)) for each in own]
            templates = [each for each in templates if len(each) == len(sent)]
            fitting = [each for each in templates if all(map(_fits, readings, each))]
            return max(map(_fixed_lengths, fitting), default=[])

        excluded = closest(self._excluded)
        # /users/me may be served where /users/{id} is not.
        return bool(excluded) and excluded == closest(self._routes)

    def leads_elsewhere(self, route: ApiRoute, sent_path: str) -> bool:
        """Whether arguments have made `/users/{id}` into another path, such as `/users/export`."""
        own_lengths = _fixed_lengths(_segments(route.full_path))
        sent = _segments(unquote(sent_path))
        exact = [{segment} for segment in sent]
        loose = [_readings(segment) for segment in sent]
        for other, is_left_out in self._paths[len(own_lengths)].items():
            if is_left_out:
                # The application decides which route wins, so any that might is refused.
                fits = all(map(_fits, loose, other))
                if fits and any(a > b for a, b in zip(_fixed_lengths(other), own_lengths)):
                    return True
            elif all(map(_fits, exact, other)) and _fixed_lengths(other) > own_lengths:
                return True
        return False


def _aliases(routes: list[ApiRoute], excluded: set[str]) -> dict[str, ApiRoute]:
    """Find the routes that are an excluded one again: in another version, or with a suffix."""
    versions: dict[tuple[Document, str], list[ApiRoute]] = defaultdict(list)
    for route in routes:
        versions[route.document, _split_version(route.full_path)[0]].append(route)
    by_shape: dict[tuple[str, ...], ApiRoute] = {}
    by_stem: dict[tuple[str, str], ApiRoute] = {}
    for members in versions.values():
        left_out = [route for route in members if route.name in excluded]
        # To leave out the whole of one version is to choose another.
        if len(left_out) < len(members) or len({route.path for route in members}) == 1:
            for route in left_out:
                by_shape[_shape(route, route.full_path)] = route
                by_stem[route.method, route.stem] = route
    aliases = {}
    for route in routes:
        without_suffix = _FORMAT_SUFFIX.sub("", route.full_path.removesuffix("/"))
        original = by_shape.get(_shape(route, route.full_path))
        original = original or by_shape.get(_shape(route, without_suffix))
        same_name = by_stem.get((route.method, route.stem))
        if same_name is not None and same_name.document is not route.document:
            original = original or same_name
        if original is not None and route.name not in excluded:
            aliases[route.name] = original
    return aliases


def _shape(route: ApiRoute, path: str) -> tuple[str, ...]:
    """Return what tells an operation from others, whatever its version and its variables' names."""
    segments = [VARIABLE.sub("{}", segment) for segment in _split_version(path)[1]]
    return (route.method, route.written_path.removeprefix(route.path), *segments)


def _split_version(path: str) -> tuple[str, Segments]:
    """Return the API's version in a path, or nothing, and the other segments."""
    segments = _segments(path)
    for index, segment in enumerate(segments[:-1]):
        if _VERSION.fullmatch(segment):
            return segment, segments[:index] + segments[index + 1 :]
        if "{" in segment:
            # What follows is a version of some record.
            break
    return "", segments


def _segments(path: str) -> Segments:
    return tuple(path.casefold().strip("/").split("/"))


def _readings(segment: str) -> set[str]:
    """Return what routers may take a segment for, such as `me` for `me.json` or `me;v=1`."""
    trimmed = unquote(segment).casefold().partition(";")[0].strip()
    return {segment, trimmed, trimmed.rpartition(".")[0] or trimmed}


def _fits(readings: set[str], template: str) -> bool:
    """Whether any reading of a segment fits a template's segment, such as `{name}.csv`."""
    if "{" not in template:
        return template in readings
    # Not a regular expression, which a long argument could keep backtracking for hours.
    pattern = "?*".join(map(glob.escape, VARIABLE.split(template)[::2]))
    return any(fnmatchcase(reading, pattern) for reading in readings)


def _fixed_lengths(segments: Segments) -> list[int]:
    """Return each segment's length less its variables. Routers prefer the greatest such list."""
    return [len(VARIABLE.sub("", segment)) for segment in segments]
