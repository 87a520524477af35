"""Names a document's operations, and applies `--only` and `--except` to them.

What is left out must stay out. So an excluded operation's other versions go with it, and no
argument may turn the path of an operation that is served into that of another.
"""

from __future__ import annotations

import glob
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any, Callable, NamedTuple
from urllib.parse import parse_qsl, unquote

from mcpgreen.expose.openapi.document import VARIABLE, Document, Unusable, items_at
from mcpgreen.expose.openapi.names import distinct_name, tool_name
from mcpgreen.expose.patterns import Patterns
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.headers import HEADER_NAME
from mcpgreen.protocol.messages import object_at

# What stands between the slashes of a path, in lower case.
Segments = tuple[str, ...]
# Given a method and a path, it returns the labels of the models that the operation shows.
ModelsOf = Callable[[str, str], Iterable[str]]

# The keys of a path's operations. Only the first five are looked for in an application's code.
METHODS = ("get", "post", "put", "patch", "delete")
_RARE_METHODS = ("head", "options", "query", "trace")
_OTHER_KEYS = (*METHODS, "additionalOperations")
_NEVER_SENT = {
    "TRACE": "its response would repeat the request's credentials",
    "CONNECT": "it opens a tunnel",
}
FOR_BROWSERS = "with no name or description, an OPTIONS is taken to be for browsers"
_VERSION = re.compile(r"v\d[\w.-]*|\d+\.\d+|\{[\w-]{0,9}version\}")
_FORMAT_SUFFIX = re.compile(r"/?(\.?\{_?format\}|\.(json|xml|ya?ml|csv|html))$")


class ApiRoute(NamedTuple):
    """An operation that has been named, and not yet read."""

    name: str
    # Its name before a number was added to tell it from another's.
    stem: str
    # As it is sent.
    method: str
    # As the document writes it, perhaps with a query or a fragment to tell operations apart.
    written_path: str
    # The path's object.
    item: Json
    # The operation's object.
    raw: Json
    document: Document
    # Why it cannot be called. If the path's object cannot be read, the route has no method, and
    # is named by its path.
    problem: str = ""
    # The base paths of its own server, and of the API's main one.
    base_path: str = ""
    main_path: str = ""

    @property
    def path(self) -> str:
        """Its path in the document."""
        return self.written_path.partition("#")[0].partition("?")[0]

    @property
    def heading(self) -> str:
        """What the operator is shown for it, such as "GET /orders"."""
        return f"{self.method} {self.written_path}".lstrip()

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


def routes_of(document: Document, taken: dict[str, int]) -> Iterator[ApiRoute]:
    """Name all of a document's operations, served or not, so that no flag changes a name."""
    items = {}
    # Azure's documents keep apart the paths that differ only in a query.
    paths = {**object_at(document.root, "paths"), **object_at(document.root, "x-ms-paths")}
    for path, node in paths.items():
        if path.startswith("x-") or not node:
            continue
        try:
            item = items[path] = document.resolve(node)
        except Unusable as reason:
            yield ApiRoute(path, path, "", path, {}, {}, document, str(reason))
            continue
        for key in METHODS:
            if key in item:
                yield _route(document, path, item, key.upper(), item[key], taken)
    # These come last, so that a HEAD never takes a name that it shares with a GET.
    for path, item in items.items():
        for method, node, problem in _rare_operations(document, item):
            route = _route(document, path, item, method, node, taken)
            yield route._replace(problem=problem or _NEVER_SENT.get(method.upper(), route.problem))


def _route(
    document: Document, path: str, item: Json, method: str, node: Any, taken: dict[str, int]
) -> ApiRoute:
    try:
        raw, problem = document.resolve(node), ""
    except Unusable as reason:
        raw, problem = {}, str(reason)
    stem = tool_name(raw or (node if isinstance(node, dict) else {}), method.lower(), path)
    return ApiRoute(distinct_name(stem, taken), stem, method, path, item, raw, document, problem)


def _rare_operations(document: Document, item: Json) -> Iterator[tuple[str, Any, str]]:
    """Give the method, the object and any problem of a path's operations other than METHODS."""
    for key, node in item.items():
        if key in _RARE_METHODS:
            if node != {} or key not in ("head", "options"):
                yield key.upper(), node, FOR_BROWSERS if _is_for_browsers(key, node) else ""
        elif key not in _OTHER_KEYS and not key.startswith("x-") and _is_like_an_operation(node):
            yield key.upper(), node, f"a path has no field '{key:.60}' in OpenAPI"
    for method, node in object_at(item, "additionalOperations").items():
        # Each of them reads these again.
        document.count_use([item.get("parameters"), item.get("servers")])
        is_own = HEADER_NAME.fullmatch(method) and method.lower() not in (*METHODS, *_RARE_METHODS)
        yield method, node, "" if is_own else "additionalOperations cannot have that method"


def _is_for_browsers(key: str, node: Any) -> bool:
    """Whether it is an OPTIONS with no name and no words, as gateways add for CORS."""
    words = {"operationId", "summary", "description", "$ref"}
    return key == "options" and isinstance(node, dict) and not node.keys() & words


def _is_like_an_operation(node: Any) -> bool:
    return isinstance(node, dict) and ("responses" in node or "operationId" in node)


class RouteFilter:
    """Which of an API's routes `only` and `exclude` leave out.

    With `models_of`, `exclude` also matches a route by the models that it shows.
    """

    def __init__(
        self, routes: list[ApiRoute], only: Patterns, exclude: Patterns, models_of: ModelsOf | None
    ) -> None:
        unwanted, excluded = set(), set()
        for route in routes if only or exclude else ():
            on_main = unquote(route.main_path) + route.path
            names = [route.name, route.stem, str(route.raw.get("operationId") or route.name)]
            names += [route.path, route.full_path, on_main, *route.tags]
            if only and not only.matches(*names):
                unwanted.add(route.name)
            if exclude and models_of is not None and route.method:
                names.extend(models_of(route.method, route.full_path))
            if exclude.matches(*names):
                excluded.add(route.name)
        # By the name of a route that no pattern left out, the excluded one that it would reach.
        self.aliases = _aliases(routes, excluded) if excluded else {}
        self.left_out = unwanted | excluded | self.aliases.keys()
        self._routes = routes
        excluded.update(self.aliases)
        self._excluded = [each for each in routes if each.name in excluded]
        # By their number of segments, all paths, each with whether an operation on it is left out.
        self._paths: dict[int, dict[Segments, bool]] = defaultdict(dict)
        self._operations = {(route.method, _segments(route.full_path)) for route in routes}
        for route in routes:
            segments = _segments(route.full_path)
            paths = self._paths[len(segments)]
            paths[segments] = route.name in self.left_out or paths.get(segments, False)
        left_out = [route for route in routes if route.name in self.left_out]
        self._left_out_paths = {"/".join(_segments(route.full_path)) for route in left_out}
        # By method and path, what the query of each route that is left out must have.
        self._left_out_queries: dict[tuple[str, str], list[set[tuple[str, str]]]] = {}
        for route in filter(_fixed_pairs, left_out):
            key = (route.method, route.full_path)
            self._left_out_queries.setdefault(key, []).append(_fixed_pairs(route))

    def excludes_request(self, method: str, path: str) -> bool:
        """Whether a request that comes another way, as a page's does, is an excluded route's."""
        sent = _segments(_FORMAT_SUFFIX.sub("", unquote(path).removesuffix("/")))
        readings = [_readings(segment) for segment in sent]

        def closest(routes: list[ApiRoute]) -> list[int]:
            own = [each.full_path for each in routes if each.method == method.upper()]
            templates = [_segments(_FORMAT_SUFFIX.sub("", each)) for each in own]
            templates = [each for each in templates if len(each) == len(sent)]
            fitting = [each for each in templates if all(map(_fits, readings, each))]
            return max(map(_fixed_lengths, fitting), default=[])

        excluded = closest(self._excluded)
        # /users/me may be served where /users/{id} is not.
        return bool(excluded) and excluded == closest(self._routes)

    def leads_elsewhere(
        self, route: ApiRoute, sent_path: str, listed: Collection[str] = ()
    ) -> bool:
        """Whether arguments have made `/users/{id}` into another path, such as `/users/export`.

        `listed` has the values of its arguments that the document itself lists, in lower case.
        Those may make a path that is served, and has only other methods.
        """
        own_lengths = _fixed_lengths(_segments(route.full_path))
        decoded = unquote(sent_path)
        if decoded.count("/") > sent_path.count("/") and self._slashes_lead_out(sent_path):
            return True
        # Some servers decode %2F before they route, and some then merge the slashes in a row.
        readings = {
            tuple(unquote(segment).casefold() for segment in _segments(sent_path)),
            _segments(decoded),
            _segments(re.sub("/+", "/", decoded)),
        }
        own_words = {*_segments(route.full_path), *listed}
        return any(
            is_left_out
            or (route.method, other) in self._operations
            or not listed
            or any("{" not in segment and segment not in own_words for segment in other)
            for sent in readings
            for other, is_left_out in self._rivals(sent, own_lengths)
        )

    def is_left_out_by_its_query(self, route: ApiRoute, query: str) -> bool:
        """Whether a query has all that tells a route which is left out from this one."""
        siblings = self._left_out_queries.get((route.method, route.full_path))
        if not siblings:
            return False
        sent = _pairs_of(query)
        return any(pairs <= sent and not pairs <= _fixed_pairs(route) for pairs in siblings)

    def _slashes_lead_out(self, sent_path: str) -> bool:
        """Whether a path is one that is left out only once its escaped slashes are decoded.

        The variable of such a path may take several segments, as that of a file's path does.
        """
        decoded = "/".join(_segments(re.sub("/+", "/", unquote(sent_path))))
        escaped = "/".join(unquote(each).replace("/", "\0") for each in _segments(sent_path))
        return any(
            _fits({decoded}, template) and not _fits({escaped.casefold()}, template)
            for template in self._left_out_paths
        )

    def _rivals(self, sent: Segments, own_lengths: list[int]) -> Iterator[tuple[Segments, bool]]:
        """Give the paths that a router may prefer to the one that has `own_lengths`, for `sent`.

        Each comes with whether an operation on it is left out.
        """
        if len(sent) not in self._paths:
            return
        exact = [{segment} for segment in sent]
        loose = [_readings(segment) for segment in sent]
        for other, is_left_out in self._paths[len(sent)].items():
            if all(map(_fits, loose if is_left_out else exact, other)):
                lengths = _fixed_lengths(other)
                # The application decides which route wins, so any that might is refused.
                might_win = is_left_out and any(a > b for a, b in zip(lengths, own_lengths))
                if might_win or len(sent) != len(own_lengths) or lengths > own_lengths:
                    yield other, is_left_out


def _pairs_of(query: str) -> set[tuple[str, str]]:
    return set(parse_qsl(query.casefold(), keep_blank_values=True))


def _fixed_pairs(route: ApiRoute) -> set[tuple[str, str]]:
    return _pairs_of("&".join(pair for pair in route.query_pairs if "{" not in pair))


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
        # A HEAD tells some of what its GET would.
        method = "GET" if route.method == "HEAD" else route.method
        without_suffix = _FORMAT_SUFFIX.sub("", route.full_path.removesuffix("/"))
        shapes = [_shape(route, path) for path in (route.full_path, without_suffix)]
        shapes += [(method, *shape[1:]) for shape in shapes]
        original = next((by_shape[shape] for shape in shapes if shape in by_shape), None)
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
