"""Chooses the operations to serve, and keeps their arguments from leading to any other."""

from __future__ import annotations

import contextlib
import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Callable, NamedTuple
from urllib.parse import unquote

from mcpgreen.expose.openapi.document import Document, Unusable
from mcpgreen.expose.openapi.operations import (
    METHODS,
    VARIABLE,
    distinct_name,
    name_for,
    path_items,
    tags_of,
)
from mcpgreen.protocol.codec import Json
from mcpgreen.server.patterns import Patterns

Parts = tuple[str, ...]
ModelsOf = Callable[[str, str], Iterable[str]]

_VERSION = re.compile(r"v\d[\w.-]*|\d+\.\d+|\{[\w-]{0,9}version\}")
_FORMAT_SUFFIX = re.compile(r"/?(\.?\{_?format\}|\.(json|xml|ya?ml|csv|html))$")


class Route(NamedTuple):
    """An operation that has been named, and not yet read."""

    name: str
    # Its name before a number was added to tell it from another's.
    stem: str
    method: str
    # As the document writes it, perhaps with a query or a fragment.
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


def routes_of(document: Document, base_path: str, taken: dict[str, int]) -> Iterator[Route]:
    """Name all of a document's operations, so that no flag changes a name."""
    for path, item in path_items(document):
        if isinstance(item, Unusable):
            yield Route(path, path, "", path, base_path, {}, {}, document, str(item))
            continue
        for method in filter(item.__contains__, METHODS):
            stem = name_for(item, path, method)
            raw: Json = {}
            # If it cannot be read, that is said when it is chosen.
            with contextlib.suppress(Unusable):
                raw = document.use(item[method])
            name = distinct_name(stem, taken)
            yield Route(name, stem, method, path, base_path, item, raw, document)


class Choice:
    """What `only` and `exclude` make of all of an API's routes, served or not.

    `models_of(method, path)` gives the labels of the models that a route shows, for `exclude`.
    """

    def __init__(
        self,
        routes: list[Route],
        only: Patterns,
        exclude: Patterns,
        models_of: ModelsOf | None,
    ) -> None:
        unwanted, excluded = set(), set()
        for route in routes if only or exclude else ():
            names = [route.name, route.path, route.full_path, *tags_of(route.raw)]
            if only and not only.matches(*names):
                unwanted.add(route.name)
            if exclude and models_of is not None and not route.problem:
                names.extend(models_of(route.method.upper(), route.full_path))
            if exclude.matches(route.stem, *names):
                excluded.add(route.name)
        # By the name of a route that no pattern left out, the excluded one that it would reach.
        self.aliases = _aliases(routes, excluded) if excluded else {}
        self.left_out = unwanted | excluded | self.aliases.keys()
        # By their length, the paths' parts, each with whether an operation on it is left out.
        self._paths: dict[int, dict[Parts, bool]] = defaultdict(dict)
        for route in routes:
            parts = _parts(route.full_path)
            known = self._paths[len(parts)]
            known[parts] = route.name in self.left_out or known.get(parts, False)

    def leads_elsewhere(self, route: Route, sent_path: str) -> bool:
        """Whether arguments have made `/users/{id}` into another path, such as `/users/export`."""
        own, sent = _parts(route.full_path), _parts(unquote(sent_path))
        own_text, readings = _fixed_text(own), list(map(_readings, sent))
        for other, is_left_out in self._paths[len(own)].items():
            if is_left_out:
                # Which route wins is the application's affair, so any that might is refused.
                fits = all(map(_any_fits, readings, other))
                if fits and any(a > b for a, b in zip(_fixed_text(other), own_text)):
                    return True
            elif all(map(_fits, sent, other)) and _fixed_text(other) > own_text:
                return True
        return False


def _aliases(routes: list[Route], excluded: set[str]) -> dict[str, Route]:
    """Find the routes that are an excluded one again: in another version, or with a suffix."""
    versions: dict[tuple[Document, str], list[Route]] = defaultdict(list)
    for route in routes:
        version, _ = _split_version(route.full_path)
        versions[route.document, version].append(route)
    by_shape: dict[tuple[str, ...], Route] = {}
    by_stem: dict[tuple[str, str], Route] = {}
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
        twin = by_shape.get(_shape(route, route.full_path))
        twin = twin or by_shape.get(_shape(route, without_suffix))
        namesake = by_stem.get((route.method, route.stem))
        if namesake is not None and namesake.document is not route.document:
            twin = twin or namesake
        if twin is not None and route.name not in excluded:
            aliases[route.name] = twin
    return aliases


def _shape(route: Route, path: str) -> tuple[str, ...]:
    """Return what tells an operation from others, whatever its version and its variables' names."""
    parts = [VARIABLE.sub("{}", part) for part in _split_version(path)[1]]
    return (route.method, route.written_path.removeprefix(route.path), *parts)


def _split_version(path: str) -> tuple[str, Parts]:
    """Return the API's version in a path, or nothing, and the other parts."""
    parts = _parts(path)
    for at, part in enumerate(parts[:-1]):
        if _VERSION.fullmatch(part):
            return part, parts[:at] + parts[at + 1 :]
        if "{" in part:
            # What follows is a version of some record.
            break
    return "", parts


def _parts(path: str) -> Parts:
    return tuple(path.casefold().strip("/").split("/"))


def _readings(part: str) -> set[str]:
    """Return what routers may take a part of a path for, as `me` for `me.json` or `me;v=1`."""
    trimmed = unquote(part).casefold().partition(";")[0].strip()
    return {part, trimmed, trimmed.rpartition(".")[0] or trimmed}


def _any_fits(readings: set[str], template: str) -> bool:
    return any(_fits(reading, template) for reading in readings)


def _fits(part: str, template: str) -> bool:
    if "{" not in template:
        return part == template
    # Not a regular expression, which a long argument could keep backtracking for hours.
    pattern = "?*".join(map(glob.escape, VARIABLE.split(template)[::2]))
    return fnmatchcase(part, pattern)


def _fixed_text(parts: Parts) -> list[int]:
    """Routers prefer the path whose first part to differ is fixed, or has more fixed text."""
    return [len(VARIABLE.sub("", part)) for part in parts]
