"""`Api`, the Source whose tools are the operations of an API's documents."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Callable, Protocol, TypedDict
from urllib.parse import urlsplit

from mcpgreen.errors import INTERNAL_ERROR, ConfigError, RpcError, ToolError
from mcpgreen.expose.openapi.document import Document, Unusable
from mcpgreen.expose.openapi.extensions import WRITES
from mcpgreen.expose.openapi.loading import load_document
from mcpgreen.expose.openapi.masking import SecretMasker
from mcpgreen.expose.openapi.names import with_portable_names
from mcpgreen.expose.openapi.operations import SKIP, Operation
from mcpgreen.expose.openapi.parsing import MAX_DOCUMENT_BYTES
from mcpgreen.expose.openapi.requests import accept_header, request_for
from mcpgreen.expose.openapi.results import result_of
from mcpgreen.expose.openapi.routes import ApiRoute, ModelsOf, RouteFilter, routes_of
from mcpgreen.expose.openapi.selecting import Selection
from mcpgreen.expose.openapi.senders import (
    SAFE_METHODS,
    ApiRequest,
    Sender,
    origin_of,
    quote_query,
    to_http,
)
from mcpgreen.expose.openapi.servers import Destination, Servers, withheld_from
from mcpgreen.expose.openapi.skips import Skip, report_skips
from mcpgreen.expose.openapi.tool import OperationTool
from mcpgreen.expose.patterns import Patterns
from mcpgreen.expose.secrets import IsSecret
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.background import on_new_thread
from mcpgreen.runtime.diagnostics import report, report_exception, report_once
from mcpgreen.runtime.patching.apply import patch_for_threads
from mcpgreen.runtime.scope import wait_safely
from mcpgreen.runtime.waiting import Mutex, Outcome
from mcpgreen.schema.results.responses import whole_body
from mcpgreen.server.context import Context
from mcpgreen.server.features.sources import Entry, Invocation, Source
from mcpgreen.server.seam import authorization_of, require_write_scope
from mcpgreen.server.settings import Settings

SEARCH_ABOVE = 40
GIVE_A_TOKEN = "give --api-header 'Authorization: Bearer ${TOKEN}', or headers=."
OTHER_PATH = (
    "With these arguments, the path would be another operation's. If what you mean has another "
    "name, such as a number, give that."
)
_MAX_GENERATED_AT_START = 2 * SEARCH_ABOVE


class ApiOptions(TypedDict, total=False):
    """What every way of serving an API takes."""

    base_url: str | None
    headers: Mapping[str, str] | None
    api_hosts: Iterable[str]
    allow_writes: bool
    only: Iterable[str]
    exclude: Iterable[str]
    timeout: float
    thread: bool | None


class _Server(Protocol):
    """What an Api needs of a Server."""

    settings: Settings

    def add_source(self, source: Source) -> object: ...


class Api(Source):
    """An API's operations. Call `read`, `add_documents` or `generate`, and then `add_to`.

    Calls go to `base_url` if there is one, else to `send`, else to the server that the document
    names. The other arguments are those of `Server.expose_openapi`. Raises ConfigError.
    """

    # How many operations there seem to be, for use until the documents have been generated.
    expected_count = 0
    # Set before the documents are read, it lets `exclude` match an operation by its models.
    models_of: ModelsOf | None = None
    # The scheme and host of the base URL, or else of the application, where they are known.
    origin = ""
    # Where the application's router can be asked, this takes the place of our guess at it. Given an
    # operation's object, a method and a path, it raises ToolError if the path is another's.
    check_path: Callable[[Json, str, str], None] | None = None
    # If it is set, the values whose names it accepts are blanked in each result.
    is_secret: IsSecret | None = None

    def __init__(
        self,
        send: Sender | None,
        *,
        base_url: str | None = None,
        headers: Mapping[str, str] | None = None,
        api_hosts: Iterable[str] = (),
        allow_writes: bool = False,
        only: Iterable[str] = (),
        exclude: Iterable[str] = (),
        timeout: float = 60,
        thread: bool | None = None,
    ) -> None:
        self._servers = Servers(send, base_url or "", headers, api_hosts, timeout)
        self.origin = self._servers.origin
        self.title = ""
        self.may_write = allow_writes
        self.is_in_process = send is not None and not base_url
        self.thread = bool(thread)
        if thread:
            patch_for_threads(find_old_objects=True)
        # A document that was fetched with the headers may repeat them, as in an example.
        self.document_masker = SecretMasker(())
        self._application = send
        self._allows_writes = allow_writes
        self._only = Patterns.of(only, "--only")
        self._exclude = Patterns.of(exclude, "--except")
        self._exclude.request_tests.append(self._excludes_request)
        self._timeout = timeout
        self._mutex = Mutex()
        # None until the documents have been read.
        self._tools: dict[str, OperationTool] | None = None
        self._has_failed = False
        # By process id, since a forked child has none of its parent's threads.
        self._generating: dict[int, Outcome[None]] = {}

    def add_to(self, server: _Server) -> None:
        """Have a Server offer the operations, with a search if they are many."""
        if not server.settings.search_above:
            server.settings = dataclasses.replace(server.settings, search_above=SEARCH_ABOVE)
        server.add_source(self)

    def read(self, source: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        """Serve a dict, a file, a URL, or a path that the application serves."""
        self._serve([load_document(source, self._fetch)])

    def add_documents(self, found: list[Any]) -> None:
        """Serve documents that are already parsed."""
        self._serve([Document(each) for each in found])

    def generate(self, make: Callable[[], list[Any]]) -> Callable[[], Iterator[None]]:
        """Serve what `make` returns, which may take long. Returns the lifespan that starts it."""
        self._make = make
        if (self._only or self._exclude) and self.expected_count <= _MAX_GENERATED_AT_START:
            # So that a pattern that matches nothing stops the start.
            self.add_documents(make())
        else:
            self._only.expect_late_list(self._wait_for_tools)
            self._exclude.expect_late_list(self._wait_for_tools)

        def lifespan() -> Iterator[None]:
            if self._tools is None:
                self._start_generating()
            yield

        return lifespan

    def entries(self, kind: str, ctx: Context) -> Iterable[Entry]:
        return self._served_tools().values()

    def get(self, kind: str, key: str, ctx: Context) -> Entry | None:
        return self._served_tools().get(key)

    def count(self, ctx: Context, enough: int) -> int:
        # The guess is rough, so it is trusted only where it is far past what is asked.
        is_many = self.expected_count > 2 * enough and not (self._only or self._exclude)
        return self.expected_count if is_many and self._tools is None else len(self._served_tools())

    def loaded_tools(self, ctx: Context) -> Iterable[Entry]:
        return ()

    def __str__(self) -> str:
        return f"the API {self.title}".strip()

    def call(self, operation: Operation, invocation: Invocation) -> Any:
        """Make an operation's request, and return its result."""
        ctx = invocation.context
        selection = Selection(invocation.arguments.get("_select"))
        request = request_for(operation, invocation.arguments)
        route, destination = operation.route, operation.destination
        if self.check_path is not None:
            self.check_path(route.raw, request.method, request.path.removeprefix(route.base_path))
        elif request.variables and self._filter.leads_elsewhere(route, request.path):
            listed = operation.listed_path_values(invocation.arguments)
            if self._filter.leads_elsewhere(route, request.path, listed):
                raise ToolError(OTHER_PATH)
        if self._filter.is_left_out_by_its_query(route, request.query):
            raise ToolError(OTHER_PATH)
        if operation.is_a_get_that_writes:
            require_write_scope(ctx)
            # An unread parameter is then only noted: an error would have the write repeated.
            request = request._replace(undeclared=())
        token = authorization_of(ctx)
        request = destination.with_headers(request)._replace(
            callers_authorization="" if ctx.principal is None else token,
        )
        response = destination.send(request, ctx)
        if response.status in (401, 403) and destination.lacks_credentials:
            note = f"The request went to {destination.origin}. {withheld_from(destination.origin)}"
            response = response._replace(notes=(*response.notes, note))
        elif response.status == 401 and not ctx.is_remote:
            report_once(f"The API answered 401. If it needs a token, {GIVE_A_TOKEN}")
        masker = SecretMasker([*self._servers.secrets, ("Authorization", token)], self.is_secret)
        sent_to = self._sent_to(destination)
        try:
            return result_of(request, response, operation, selection, masker, sent_to)
        except RecursionError:
            raise ToolError(f"The response, a {response.status}, is nested too deeply.") from None

    def _excludes_request(self, method: str, path: str) -> bool:
        """Whether `exclude` leaves out a request's operation. With no document, any may be."""
        self._wait_for_tools()
        return not hasattr(self, "_filter") or self._filter.excludes_request(method, path)

    def _sent_to(self, destination: Destination) -> str:
        """Return the origin as the application sees it, which the operator's Host changes."""
        origin = destination.origin or self.origin
        hosts = [value for name, value in destination.headers.items() if name.lower() == "host"]
        return f"{urlsplit(origin).scheme}://{hosts[0]}" if origin and hosts else origin

    def _fetch(self, where: str) -> bytes | None:
        """Get a document from a URL, or a path of the API. Returns None if `where` is neither.

        Raises OSError.
        """
        servers = self._servers
        # Whether each attempt has the credentials. A 401 or a 403 leads to the next.
        attempts = [True]
        if "://" in where:
            send = to_http(where, self._timeout, MAX_DOCUMENT_BYTES)
            # They are for the API's host only. With no base URL that is not known yet, so they
            # are sent only if the document cannot be had without them.
            if origin_of(where) != servers.origin:
                attempts = [False] if servers.origin else [False, True]
        elif where.startswith("/") and (self._application or servers.origin):
            send = self._application or to_http(servers.origin, self._timeout, MAX_DOCUMENT_BYTES)
        else:
            return None
        parts = urlsplit(where)
        try:
            for has_credentials in attempts:
                headers, query = (servers.headers, servers.query) if has_credentials else ({}, "")
                pairs = dict.fromkeys(f"{quote_query(parts.query)}&{query}".split("&"))
                query = "&".join(filter(None, pairs))
                request = ApiRequest(
                    "GET", parts.path or "/", query, {"Accept": accept_header(), **headers}
                )
                response = send(request, None)
                if response.status not in (401, 403):
                    break
            if response.status == 200:
                self.document_masker = SecretMasker(servers.secrets if has_credentials else ())
                return whole_body(200, response.headers, response.body, MAX_DOCUMENT_BYTES)
        except ToolError as error:
            raise OSError(str(error).removesuffix(".")) from None
        raise OSError(f"it is not a file, and asking for it gave the status {response.status}")

    def _start_generating(self) -> Outcome[None]:
        with self._mutex:
            if os.getpid() not in self._generating:
                self._generating = {os.getpid(): on_new_thread(self._generate)}
            return self._generating[os.getpid()]

    def _generate(self) -> None:
        """Make the documents and serve them, on a thread. A failure is reported, not raised."""
        try:
            self.add_documents(self._make())
        except Exception as error:
            self._has_failed = True
            self._tools = {}
            if isinstance(error, ConfigError):
                report(str(error))
            else:
                report_exception("Generating the API's document", error, True)
        with contextlib.suppress(RpcError):
            # Stderr hears of a pattern that matches nothing at once, and not at the first call.
            self._served_tools()
        if len(self._tools or ()) < self.expected_count // 2:
            # A list may have been answered on the guess.
            self.changed()

    def _wait_for_tools(self) -> None:
        if self._tools is None:
            wait_safely(self._start_generating().ready)

    def _served_tools(self) -> dict[str, OperationTool]:
        """Wait for the tools. Raises RpcError if they failed, or a pattern matches nothing."""
        self._wait_for_tools()
        if self._has_failed:
            raise RpcError(
                INTERNAL_ERROR,
                "The API is not served: its document could not be generated. See stderr.",
            )
        self._only.require_matched()
        self._exclude.require_matched()
        return self._tools or {}

    def _serve(self, documents: list[Document]) -> None:
        """Make the tools, and report the operations that are skipped."""
        taken: dict[str, int] = {}
        named = with_portable_names([each for one in documents for each in routes_of(one, taken)])
        routes: list[ApiRoute] = []
        for document in documents:
            self.title = self.title or document.title
            own = [route for route in named if route.document is document]
            routes += self._servers.locate(document, own, self.origin)
        self._filter = RouteFilter(routes, self._only, self._exclude, self.models_of)
        self._only.check()
        self._exclude.check()
        tools, skipped = self._make_tools(routes)
        report_skips(skipped, [tool.operation for tool in tools.values()])
        self._servers.report_other_hosts(tool.operation.route for tool in tools.values())
        if not tools:
            self._has_failed = any(SKIP in route.raw and self._is_chosen(route) for route in routes)
            hint = " Check --only and --except. Without --allow-writes, only reads are served."
            report(
                f"The API has {len(taken)} operations, and none is served.{hint if taken else ''}"
            )
        self.may_write = not all(tool.annotations["readOnlyHint"] for tool in tools.values())
        self._tools = tools

    def _is_allowed(self, route: ApiRoute) -> bool:
        return self._allows_writes or route.method in SAFE_METHODS

    def _is_chosen(self, route: ApiRoute) -> bool:
        return self._is_allowed(route) and route.name not in self._filter.left_out

    def _make_tools(self, routes: list[ApiRoute]) -> tuple[dict[str, OperationTool], list[Skip]]:
        """Return the tools by name, and each route that is skipped unasked."""
        tools, skipped = {}, []
        for route in routes:
            try:
                if self._is_chosen(route) or not route.method:
                    tools[route.name] = OperationTool(self, self._operation_of(route))
                elif self._is_allowed(route) and route.name in self._filter.aliases:
                    original = self._filter.aliases[route.name].path
                    raise Unusable(f"it is another way to {original}, which is left out")
            except Unusable as reason:
                skipped.append(Skip(route, str(reason)))
        return tools, skipped

    def _operation_of(self, route: ApiRoute) -> Operation:
        """Read a route's operation. Raises Unusable."""
        if route.problem:
            raise Unusable(route.problem)
        if WRITES in route.raw and not self._allows_writes:
            raise Unusable("it seems to change something, so it needs --allow-writes")
        return Operation(route, self._servers.destination_of(route))
