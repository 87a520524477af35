"""Decides where each operation's requests go, and whether the operator's credentials go with them.

The main server is the base URL, or else the application in this process, or else the first that
the document names. An operation or its path may name a server of its own. If that is on another
host, it gets the credentials only if the operator has named the host too.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple
from urllib.parse import SplitResult, unquote_plus, urlsplit

from mcpgreen.errors import ConfigError
from mcpgreen.expose.openapi.document import Document, Unusable
from mcpgreen.expose.openapi.masking import SecretMasker, is_public_header
from mcpgreen.expose.openapi.media_types import can_label
from mcpgreen.expose.openapi.routes import ApiRoute
from mcpgreen.expose.openapi.senders import (
    ApiRequest,
    ApiResponse,
    Sender,
    checked_headers,
    host_of,
    origin_of,
    quote_query,
    to_http,
)
from mcpgreen.expose.openapi.server_urls import base_path_of, own_urls, root_urls
from mcpgreen.protocol.messages import as_list
from mcpgreen.protocol.text import MIN_SECRET_LENGTH
from mcpgreen.runtime.diagnostics import report
from mcpgreen.schema.secret_names import is_secret_name
from mcpgreen.server.context import Context

_MAX_HOSTS_REPORTED = 20
_NO_DEFAULT = "its server's URL has a variable with no default"
_UNKNOWN_PLACE = "The document does not say where the API is. Give a base URL."


class Destination(NamedTuple):
    """Where an operation's requests go, and what goes with each of them."""

    send: Sender
    # The scheme and host. It is empty for the application in this process.
    origin: str
    # These two are percent-encoded.
    base_path: str
    query: str
    headers: dict[str, str]
    # Whether the operator has given credentials that may not go there.
    lacks_credentials: bool = False

    @property
    def cookies(self) -> str:
        """The operator's Cookie header, if it goes there."""
        return next((value for name, value in self.headers.items() if name.lower() == "cookie"), "")

    def with_headers(self, request: ApiRequest) -> ApiRequest:
        """Add the operator's headers to a request. As a rule, they replace its own."""
        headers = {name.lower(): (name, value) for name, value in request.headers.items()}
        for name, value in self.headers.items():
            key = name.lower()
            if key == "cookie" and key in headers:
                value = f"{value}; {headers[key][1]}"
            elif key == "content-type" and key in headers and not can_label(value, headers[key][1]):
                continue
            headers[key] = (name, value)
        return request._replace(headers=dict(headers.values()))


class _Root(NamedTuple):
    """The server of those of a document's operations that have none of their own."""

    # None if nobody has said where it is.
    main: Destination | None
    # The base path that the document gives it.
    declared_path: str
    # The hosts that the base URL, or the application, takes the place of.
    replaced_hosts: set[str]


class Servers:
    """An API's servers. The arguments are those of `Api`. Raises ConfigError."""

    def __init__(
        self,
        application: Sender | None,
        base_url: str,
        headers: Mapping[str, str] | None,
        api_hosts: Iterable[str],
        timeout: float,
    ) -> None:
        self.headers = checked_headers(headers)
        # These two are the base URL's. Its query often holds a key.
        self.origin = origin_of(base_url) if base_url else ""
        self.query = quote_query(urlsplit(base_url).query)
        # The names and values that no result or listing may show.
        self.secrets = [*self.headers.items(), *_secrets_in_query(self.query)]
        self._base_path = base_path_of(urlsplit(base_url))
        self._application = None if base_url else application
        self._is_replaced = bool(base_url or application)
        # Each is made at its first use, since one for HTTPS loads the certificates.
        self._sender_to = cache(partial(to_http, timeout=timeout))
        self._named_origins = {*map(_origin_of_host, as_list(api_hosts)), self.origin}
        self._main_origins: set[str] = set()
        # By the name of a route that has been located.
        self._destinations: dict[str, Destination] = {}

    def locate(self, document: Document, routes: list[ApiRoute], site_url: str) -> list[ApiRoute]:
        """Return a document's routes with their base paths, or with why they cannot be called.

        `site_url` is the address of the application in this process, where that is known.
        """
        root = self._root_of(document, routes, site_url)
        main_path = root.main.base_path if root.main else ""
        located = []
        for route in routes:
            route = route._replace(base_path=main_path, main_path=main_path)
            try:
                if not route.problem:
                    route = route._replace(base_path=self._place(root, route).base_path)
            except Unusable as reason:
                route = route._replace(problem=str(reason))
            located.append(route)
        return located

    def destination_of(self, route: ApiRoute) -> Destination:
        """Return where the requests of a route that has been located go."""
        return self._destinations[route.name]

    def _root_of(self, document: Document, routes: list[ApiRoute], site_url: str) -> _Root:
        urls = root_urls(document)
        if not urls and self._is_replaced:
            # Some documents repeat their one server in each operation, and have none at the root.
            urls = _common_url(routes)
        if not urls:
            urls = [urlsplit(document.url)._replace(path="", query="")]
        hosts = {host_of(url) for url in urls} if self._is_replaced else set()
        if self._application is not None:
            hosts.add(host_of(urlsplit(site_url)))
        main = self._main(document, urls[0])
        if main is not None:
            self._main_origins.add(main.origin)
        elif not routes:
            raise ConfigError(_UNKNOWN_PLACE)
        return _Root(main, base_path_of(urls[0]), hosts)

    def _main(self, document: Document, url: SplitResult) -> Destination | None:
        """Return the main server, for a document that says that the API is at `url`."""
        path = self._base_path or base_path_of(url)
        query = self._with_operators_query(quote_query(url.query))
        if self._application is not None:
            return Destination(self._application, "", path, query, self.headers)
        if self.origin:
            return self._remote(self.origin, path, query, self.headers)
        if not (url.scheme and url.netloc) or "{" in url.geturl():
            return None
        origin = origin_of(url.geturl())
        is_elsewhere = document.url and origin_of(document.url) != origin
        if is_elsewhere and origin not in self._named_origins and SecretMasker(self.secrets):
            # Whoever serves the document would choose who gets the credentials.
            raise ConfigError(
                f"The document says that the API is on another host, at {origin}{path}. To send "
                "your headers there, give that as --base-url, or base_url=."
            )
        report(f"Calls go to {origin}{path}, as the document says.")
        return self._remote(origin, path, query, self.headers)

    def _place(self, root: _Root, route: ApiRoute) -> Destination:
        """Find a route's Destination, and keep it. Raises Unusable."""
        # If the operator has said where the API is, it is not where its document came from.
        urls = own_urls(route, follows_document=not self._is_replaced)
        url = next(filter(self._is_named, urls), urls[0]) if urls else None
        if url is not None and url.netloc and host_of(url) not in root.replaced_hosts:
            destination = self._own_server(root.main, url)
        elif root.main is None:
            raise ConfigError(_UNKNOWN_PLACE)
        elif url is None:
            destination = root.main
        else:
            path = self._path_on_main(url, root.declared_path, root.main.base_path)
            destination = root.main._replace(
                base_path=path, query=self._with_operators_query(quote_query(url.query))
            )
        self._destinations[route.name] = destination
        return destination

    def _with_operators_query(self, query: str) -> str:
        """Add the base URL's query to that of a server's URL. It replaces pairs of its names."""
        names = {pair.partition("=")[0] for pair in self.query.split("&")}
        kept = [pair for pair in query.split("&") if pair.partition("=")[0] not in names]
        return "&".join(filter(None, [*kept, self.query]))

    def _is_named(self, url: SplitResult) -> bool:
        return f"{url.scheme}://{host_of(url)}" in self._named_origins

    def _path_on_main(self, url: SplitResult, declared: str, given: str) -> str:
        """Return the base path for an operation's own `url`, which is on the main server's host.

        The document has `declared` as that server's base path, and `given` takes its place.
        """
        own = _own_base_path(url)
        if own == declared:
            return given
        is_beneath = bool(given) and f"{own}/".startswith(f"{given}/")
        if is_beneath or f"{url.scheme}://{host_of(url)}" == self.origin:
            return own
        if given.endswith(declared):
            # The base URL has put the whole host beneath a prefix, as a gateway does.
            return given.removesuffix(declared) + own
        return given + own.removeprefix(declared) if own.startswith(f"{declared}/") else own

    def _own_server(self, main: Destination | None, url: SplitResult) -> Destination:
        """Return the Destination for a server that the main one does not stand for."""
        if "{" in url.netloc:
            raise Unusable(_NO_DEFAULT)
        try:
            origin = origin_of(url._replace(scheme=url.scheme or "https").geturl())
        except ConfigError:
            raise Unusable("its server's URL is not http:// or https:// and a host") from None
        path, query = _own_base_path(url), quote_query(url.query)
        if main is not None and origin in (main.origin, main.origin.replace("http:", "https:")):
            return self._remote(origin, path, self._with_operators_query(query), self.headers)
        # The operator's Host header is the main server's name.
        headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
        if origin in self._named_origins:
            return self._remote(origin, path, self._with_operators_query(query), headers)
        if self._application is not None:
            raise Unusable(
                f"its server is not this application. To call it there, {_naming_hint(origin)}"
            )
        public = {name: value for name, value in headers.items() if is_public_header(name)}
        is_withheld = bool(self.query) or public != headers
        return self._remote(origin, path, query, public)._replace(lacks_credentials=is_withheld)

    def _remote(self, origin: str, path: str, query: str, headers: dict[str, str]) -> Destination:
        def send(request: ApiRequest, ctx: Context | None) -> ApiResponse:
            return self._sender_to(origin)(request, ctx)

        return Destination(send, origin, path, query, headers)

    def report_other_hosts(self, served: Iterable[ApiRoute]) -> None:
        """Tell the operator of each host that is called, other than the main server's."""
        destinations = [self._destinations[route.name] for route in served]
        counts = Counter(
            (each.origin, each.lacks_credentials)
            for each in destinations
            if each.origin and each.origin not in self._main_origins
        )
        for (origin, lacks_credentials), count in counts.most_common(_MAX_HOSTS_REPORTED):
            subject = "1 operation goes" if count == 1 else f"{count} operations go"
            advice = f" {withheld_from(origin)}" if lacks_credentials else ""
            report(f"{subject} to {origin}, as the document says.{advice}")
        if len(counts) > _MAX_HOSTS_REPORTED:
            report(f"Other operations go to {len(counts) - _MAX_HOSTS_REPORTED} more hosts.")


def withheld_from(origin: str) -> str:
    """Say that the credentials do not go to a host, and how the operator can have them go."""
    return f"The API's credentials are not sent there. To send them, {_naming_hint(origin)}."


def _naming_hint(origin: str) -> str:
    return f"give --api-host {origin.removeprefix('https://')}, or api_hosts="


def _origin_of_host(host: str) -> str:
    """Return the origin that one of `api_hosts` names. Raises ConfigError."""
    url = host if "://" in host else f"https://{host}"
    with contextlib.suppress(ConfigError):
        origin = origin_of(url)
        if "*" not in origin and not any(urlsplit(url.rstrip("/"))[2:]):
            return origin
    raise ConfigError("An API's host is like files.example.com, or http://localhost:8000.")


def _own_base_path(url: SplitResult) -> str:
    if "{" in url.path:
        raise Unusable(_NO_DEFAULT)
    return base_path_of(url)


def _common_url(routes: list[ApiRoute]) -> list[SplitResult]:
    """Return the first route's own server, if every route has one on that host, or none."""
    try:
        firsts = [own_urls(route, follows_document=False)[:1] for route in routes if route.method]
    except Unusable:
        return []
    is_common = all(firsts) and len({host_of(each[0]) for each in firsts}) == 1
    return firsts[0] if is_common and firsts[0][0].netloc else []


def _secrets_in_query(query: str) -> Iterator[tuple[str, str]]:
    """Give the names and values of a query, as they are written and as they are read."""
    for pair in filter(None, query.split("&")):
        name, has_value, value = pair.partition("=")
        # A key may stand alone. One that is too short to be masked alone is masked with its name.
        if not has_value or (len(value) < MIN_SECRET_LENGTH and is_secret_name(name)):
            value = pair
        yield name, value
        yield name, unquote_plus(value)
