"""Decides which addresses are the site's, and which of those are served.

An *address* is a percent-encoded path with any query, such as "/orders/?page=2". Every path, link,
form and redirect becomes one in `locate`, and is judged in `refusal`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase, translate
from typing import Callable, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, unquote_plus, urljoin, urlsplit

from mcpgreen.errors import ConfigError
from mcpgreen.expose.patterns import Patterns
from mcpgreen.expose.sensitive_paths import (
    ACTION_PARAMETERS,
    is_credential_parameter,
    is_credential_path,
)
from mcpgreen.net.target import Origin, origin

Pairs = Sequence[tuple[str, str]]

CHANGES_CREDENTIALS = "it signs out, or changes a password or a second factor"
# Most links are like this, and need neither joining nor quoting.
_PLAIN_ADDRESS = re.compile(r"(?:/[\w~-][\w~.-]*)*/?(?:\?[\w~.=&%+/,:;-]+)?", re.ASCII)
# Brackets are quoted too, since they would end a link in Markdown.
_SAFE_IN_PATH = "/%:@!$&'*+,;="
_SAFE_IN_QUERY = "/%:@!$&*+,;=?"
# Servers disagree on what these mean, so that a path could be judged as one and served as another.
_AMBIGUOUS_PATH = re.compile(r"/\.\.?(?:[/;]|$)|[\\\x00-\x1f\x7f]")
_ENCODED_SLASH = re.compile("%2f", re.IGNORECASE)
# Rails serves /payroll as /payroll.csv too, and Windows drops a final dot or space.
_FORMAT_SUFFIX = re.compile(r"(\.[a-z]{2,5}|[. ]+)/?$", re.IGNORECASE)
_INDEX_FILE = re.compile(r"/(index|default)\.[a-z]{2,5}$", re.IGNORECASE)
_MAX_LENGTH = 8000


def path_of(address: str) -> str:
    """Return an address less its query."""
    return address.partition("?")[0]


def query_of(address: str) -> list[tuple[str, str]]:
    """Return the parameters in an address."""
    return _split_query(address.partition("?")[2])


def without_parameters(address: str, is_dropped: Callable[[str], object]) -> str:
    """Return an address less the parameters with certain names. The rest keep their encoding."""
    path, _, query = address.partition("?")
    parts = filter(None, query.split("&"))
    kept = [each for each in parts if not is_dropped(unquote_plus(each.partition("=")[0]))]
    return f"{path}?{'&'.join(kept)}" if kept else path


def differs_by_a_slash(address: str, other: str) -> bool:
    """Whether two addresses are the same, but that one's path has a final slash."""
    path, other_path = path_of(address), path_of(other)
    is_alike = path != other_path and path.rstrip("/") == other_path.rstrip("/")
    return is_alike and query_of(address) == query_of(other)


def locate(href: str, base: str, site_url: str, encoding: str = "utf-8") -> str | None:
    """Return the address that a link on the page `base` leads to, or None if it leaves the site.

    `site_url` is the site's scheme and host. A query is encoded in the page's `encoding`.
    """
    if href.startswith("/") and _PLAIN_ADDRESS.fullmatch(href):
        return href
    before_query, mark, query = href.strip().partition("#")[0].partition("?")
    try:
        # To a browser, a backslash is a slash.
        url = urljoin(site_url + base, before_query.replace("\\", "/") + mark + query)
        if not _is_on_site(url, site_url):
            return None
        parts = urlsplit(url)
        path = quote(parts.path or "/", _SAFE_IN_PATH)
        # `urljoin` would keep the page's own query for a bare "?".
        query = "" if mark and not query else parts.query
        query = quote(query, _SAFE_IN_QUERY, encoding, "xmlcharrefreplace")
    except ValueError:
        return None
    return f"{path}?{query}" if query else path


def _is_on_site(url: str, site_url: str) -> bool:
    if url.startswith(f"{site_url}/"):
        return True
    found, own = origin(url), origin(site_url)
    # Behind a proxy that does the TLS, a site writes "http". The request still goes by HTTPS.
    is_secure = own.scheme == "https" and own.port == 443
    return found in (own, Origin("http", own.host, 80) if is_secure else own)


class _PathPattern(NamedTuple):
    """One pattern: a glob for the path, and perhaps one for each of some parameters."""

    path: re.Pattern[str]
    parameters: Pairs

    @classmethod
    def of(cls, text: str, is_excluding: bool) -> _PathPattern:
        path, mark, query = text.partition("?")
        if "=" not in query:
            # It is the glob's own question mark.
            path, query = path + mark + query, ""
        path = unquote(path).removesuffix("/")
        globs = [path]
        if is_excluding and path:
            # A folder's own path is another name for its index file.
            globs += [f"{path}/*", _INDEX_FILE.sub("", path)]
        pattern = re.compile("|".join(map(translate, globs)), re.IGNORECASE)
        return cls(pattern, parse_qsl(query.casefold()))

    def fits(self, paths: Iterable[str], parameters: Pairs, needs_each_value: bool) -> bool:
        """Whether any spelling of a path fits. A site may read any value of a repeated name."""
        if not any(map(self.path.match, paths)):
            return False
        for name, glob in self.parameters:
            values = [value for key, value in parameters if key.casefold() == name]
            fitting = [fnmatchcase(value.casefold(), glob) for value in values]
            if not any(fitting) or (needs_each_value and not all(fitting)):
                return False
        return True


class ServedPaths:
    """The addresses that `patterns` choose, less those of `exclude` and those never served.

    A pattern may have the site's `prefix`, such as "/shop", or not. The paths in `show` are
    ordinary pages, whatever their words. Raises ConfigError.
    """

    def __init__(
        self, patterns: Patterns, exclude: Patterns, prefix: str, show: Iterable[str] = ()
    ) -> None:
        if not patterns:
            raise ConfigError("Give a pattern of the pages to serve, such as '/staff/*'.")
        for pattern in patterns:
            if not is_path_pattern(pattern):
                raise ConfigError(f"--pages {pattern!r} is no path. Start it with / or *.")
        self.patterns = list(patterns)
        self._prefix = prefix
        self._chosen = [_PathPattern.of(each, is_excluding=False) for each in patterns]
        self._excluded = [
            _PathPattern.of(each, is_excluding=True) for each in exclude if is_path_pattern(each)
        ]
        # Here "*" means the names of all secrets, and no path.
        self._shown = [
            _PathPattern.of(each, is_excluding=False) for each in show if each.startswith("/")
        ]

    def refusal(self, address: str, posted: Pairs = (), is_chosen: bool = False) -> str | None:
        """Say why an address is not served, or return None if it is.

        `posted` are a form's entries, which a site may read as it does a query. With `is_chosen`,
        the address need not fit the patterns.
        """
        path, _, query = address.partition("?")
        if len(address) > _MAX_LENGTH:
            return f"it is longer than {_MAX_LENGTH:,} characters"
        decoded = unquote(path)
        # A proxy may decode it once, and the site again.
        twice = unquote(decoded)
        if _AMBIGUOUS_PATH.search(twice):
            return "its path has a dot segment, a backslash or a control character"
        parameters = _parameters_as_read(query, posted) if query or posted else ()
        # To some servers, /staff%2Fx is one segment, and so no page under /staff/.
        segments = unquote(_ENCODED_SLASH.sub("%252F", path)) if "%" in path else path
        if not (is_chosen or self._is_chosen(segments, parameters)):
            return f"it is outside {', '.join(self.patterns)}"
        if self._excluded:
            paths = self._spellings(decoded)
            routed = _as_routed(twice)
            if routed != decoded:
                paths += self._spellings(routed)
            if "." in routed or routed.endswith(" "):
                paths += self._spellings(_FORMAT_SUFFIX.sub("", routed))
            if any(each.fits(paths, parameters, False) for each in self._excluded):
                return "the operator has left it out"
        if is_credential_path(decoded) and not self.is_shown(address):
            return CHANGES_CREDENTIALS
        if any(is_credential_parameter(name, value) for name, value in parameters):
            return CHANGES_CREDENTIALS
        return None

    def is_shown(self, address: str) -> bool:
        """Whether the operator has said that a page is an ordinary one, whatever its words."""
        paths, parameters = self._spellings(unquote(path_of(address))), query_of(address)
        return any(each.fits(paths, parameters, True) for each in self._shown)

    def with_prefix(self, address: str) -> str:
        """Return an address that the caller or the operator gave, under the site's prefix."""
        return address if self._is_under_prefix(path_of(address)) else self._prefix + address

    def starts(self) -> list[str]:
        """Return where each pattern begins, such as "/staff/" for "/staff/*"."""
        fixed = [re.split(r"[*\[]", pattern)[0] or "/" for pattern in self.patterns]
        return list(dict.fromkeys(self.with_prefix(quote(each, "/%?=&")) for each in fixed))

    def _is_chosen(self, path: str, parameters: Pairs) -> bool:
        if not self._is_under_prefix(path):
            return False
        paths = self._spellings(path)
        return any(each.fits(paths, parameters, True) for each in self._chosen)

    def _is_under_prefix(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self._prefix}/")

    def _spellings(self, path: str) -> list[str]:
        """Return a path with and without its final slash, and the site's prefix."""
        bare = path.removesuffix("/")
        spellings = [bare, f"{bare}/"]
        if self._prefix:
            spellings += [each.removeprefix(self._prefix) for each in spellings]
        return spellings


def is_path_pattern(pattern: str) -> bool:
    """Whether a pattern is of paths. Others name a model, an operation or a command."""
    return pattern.startswith(("/", "*"))


def _as_routed(path: str) -> str:
    """Return a path as the most forgiving server reads it: with no ";x" and no empty segment."""
    if ";" not in path and "//" not in path:
        return path
    return re.sub("/{2,}", "/", re.sub(";[^/]*", "", path))


def _parameters_as_read(query: str, posted: Pairs) -> Pairs:
    """Return a request's parameters in each way that a site might read them."""
    pairs = _split_query(query)
    if ";" in query:
        # Perl's CGI, and old versions of Python and Rack, also split at a semicolon.
        pairs += _split_query(query.replace(";", "&"))
    pairs += posted
    # PHP drops the spaces before a name, and reads page[]=pay and do[logout]=1 as arrays.
    for name, value in [pair for pair in pairs if "[" in pair[0] or pair[0].startswith(" ")]:
        own_name, _, key = name.lstrip().removesuffix("]").partition("[")
        if not key or key.isdecimal():
            pairs.append((own_name, value))
        elif own_name in ACTION_PARAMETERS:
            pairs.append((own_name, key))
    return pairs


def _split_query(query: str) -> list[tuple[str, str]]:
    """Do what `parse_qsl` does, in a fraction of its time, since every link is judged."""
    parts = (each.partition("=") for each in query.replace("+", " ").split("&") if each)
    return [(unquote(name), unquote(value)) for name, _, value in parts]
