"""The Source whose tools are an API's operations."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Callable, TypedDict
from urllib.parse import quote, urlsplit

from mcpgreen.errors import INTERNAL_ERROR, ConfigError, RpcError, ToolError
from mcpgreen.expose.openapi import document as documents
from mcpgreen.expose.openapi import operations, results, senders
from mcpgreen.expose.openapi.document import Document, Unusable
from mcpgreen.expose.openapi.masking import Secrets
from mcpgreen.expose.openapi.operations import Operation
from mcpgreen.expose.openapi.requests import ACCEPT, Request, request_for
from mcpgreen.expose.openapi.routes import Choice, ModelsOf, Route, routes_of
from mcpgreen.expose.openapi.selecting import Selection
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.background import on_a_thread
from mcpgreen.runtime.diagnostics import report, report_exception, report_once
from mcpgreen.runtime.scope import wait_safely
from mcpgreen.runtime.waiting import Mutex, Outcome
from mcpgreen.schema.results.responses import whole_body
from mcpgreen.server.auth.principal import authorization_in
from mcpgreen.server.context import Context
from mcpgreen.server.features.sources import RESULT_FOR_A_MODEL, Entry, Invocation, Source
from mcpgreen.server.patterns import Patterns

SEARCH_ABOVE = 40
GIVE_A_TOKEN = "give --api-header 'Authorization: Bearer ${TOKEN}', or headers=."
OTHER_PATH = "With these arguments, the path would be another operation's."
_NOT_GENERATED = "The API is not served: its document could not be generated. See stderr."
_ANNOTATIONS = {
    "GET": {"readOnlyHint": True, "idempotentHint": True},
    # A POST may do anything, so the specification's cautious default stands.
    "POST": {"readOnlyHint": False, "idempotentHint": False},
    "PATCH": {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False},
    "PUT": {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": True},
    "DELETE": {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": True},
}
_MOST_SKIPS_REPORTED = 20
_MOST_GENERATED_AT_START = 2 * SEARCH_ABOVE


class ApiOptions(TypedDict, total=False):
    """What every way of serving an API takes."""

    base_url: str | None
    headers: Mapping[str, str] | None
    allow_writes: bool
    only: Iterable[str]
    exclude: Iterable[str]
    timeout: float
    thread: bool


class Api(Source):
    """Calls go to `base_url` if there is one, else to `send`, else to the document's server."""

    # How many operations there seem to be, for use until the documents have been generated.
    expected_count = 0

    def __init__(
        self,
        send: senders.Sender | None,
        *,
        base_url: str | None = None,
        headers: Mapping[str, str] | None = None,
        allow_writes: bool = False,
        only: Iterable[str] = (),
        exclude: Iterable[str] = (),
        timeout: float = 60,
        thread: bool = False,
    ) -> None:
        self.headers = {name: str(value).strip() for name, value in (headers or {}).items()}
        for name, value in self.headers.items():
            if not (
                operations.HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()
            ):
                raise ConfigError("A header's name or value has a character that it cannot carry.")
        self.thread = thread
        self.title = ""
        self.may_write = allow_writes
        # Set before the documents are read, it lets `exclude` match an operation by its models.
        self.models_of: ModelsOf | None = None
        self.is_in_process = send is not None and not base_url
        # A document that was fetched with the headers may repeat them, as in an example.
        self.document_secrets = Secrets(())
        self._application = send
        self._base_url = base_url or ""
        self._methods = operations.METHODS if allow_writes else ("get",)
        self._only = Patterns.of(only, "--only")
        self._exclude = Patterns.of(exclude, "--except")
        self._timeout = timeout
        self._send = senders.to_http(base_url, timeout) if base_url else send
        self._mutex = Mutex()
        self._tools: dict[str, _Tool] | None = None
        self._has_failed = False
        self._generating: tuple[int, Outcome[None]] | None = None

    def add_to(self, server: Any) -> None:
        """Have a Server offer the operations, with a search if they are many."""
        if not server.settings.search_above:
            server.settings = dataclasses.replace(server.settings, search_above=SEARCH_ABOVE)
        server.add_source(self)

    def read(self, source: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        """Serve a dict, a file, a URL, or a path that the application serves."""
        self._serve([documents.load(source, self._fetch)])

    def take(self, found: list[Any]) -> None:
        """Serve documents that are already parsed."""
        self._serve([Document(each) for each in found])

    def generate(self, make: Callable[[], list[Any]]) -> Callable[[], Iterator[None]]:
        """Serve what `make` returns, which may take long. Returns the lifespan that starts it."""
        self._make = make
        if (self._only or self._exclude) and self.expected_count <= _MOST_GENERATED_AT_START:
            # So that a pattern that matches nothing stops the start.
            self.take(make())
        else:
            self._only.expect_late_list(self._wait_for_tools)
            self._exclude.expect_late_list(self._wait_for_tools)

        def lifespan() -> Iterator[None]:
            if self._tools is None:
                self._start_generating()
            yield

        return lifespan

    def entries(self, kind: str, ctx: Context) -> Iterable[Entry]:
        return self._ready().values()

    def get(self, kind: str, key: str, ctx: Context) -> Entry | None:
        return self._ready().get(key)

    def count(self, ctx: Context, enough: int) -> int:
        # The guess is rough, so it is trusted only where it is far past what is asked.
        is_many = self.expected_count > 2 * enough and not (self._only or self._exclude)
        return self.expected_count if is_many and self._tools is None else len(self._ready())

    def at_hand(self, ctx: Context) -> Iterable[Entry]:
        return ()

    def __str__(self) -> str:
        return f"the API {self.title}".strip()

    def call(self, operation: Operation, route: Route, invocation: Invocation) -> Any:
        """Make an operation's request, and return its result."""
        selection = Selection(invocation.arguments.get("_select"))
        try:
            request = request_for(operation, invocation.arguments)
        except RecursionError:
            raise ToolError("The arguments are nested too deeply.") from None
        path = route.base_path + request.path
        if request.variables and self._choice.leads_elsewhere(route, path):
            raise ToolError(OTHER_PATH)
        request = request._replace(path=path, headers={**request.headers, **self.headers})
        assert self._send is not None
        response = self._send(request, invocation.context)
        if response.status == 401 and not invocation.context.is_remote:
            report_once(f"The API answered 401. If it needs a token, {GIVE_A_TOKEN}")
        token = authorization_in(invocation.context.call.request.route.caller)
        secrets = Secrets([*self.headers.items(), ("Authorization", token)])
        try:
            return results.result_of(request, response, invocation.name, selection, secrets)
        except RecursionError:
            raise ToolError(f"The response, a {response.status}, is nested too deeply.") from None

    def _fetch(self, where: str) -> bytes | None:
        parts, tries = urlsplit(where), [self.headers]
        if "://" in where:
            send = senders.to_http(where, self._timeout, documents.MAX_BYTES)
            # The headers are for the API's host only. With no base URL that is not known yet,
            # so they are sent only if the document cannot be had without them.
            if urlsplit(self._base_url)[:2] != parts[:2]:
                tries = [{}] if self._base_url else [{}, self.headers]
        elif where.startswith("/") and (own := self._application or self._send) is not None:
            send = own
        else:
            return None
        try:
            for headers in tries:
                accepted = {"Accept": ACCEPT, **headers}
                response = send(Request("GET", parts.path or "/", parts.query, accepted), None)
                if response.status not in (401, 403):
                    break
            if response.status == 200:
                self.document_secrets = Secrets(headers.items())
                return whole_body(200, response.headers, response.body, documents.MAX_BYTES)
        except ToolError as error:
            raise OSError(str(error).removesuffix(".")) from None
        raise OSError(f"it is not a file, and asking for it gave the status {response.status}")

    def _start_generating(self) -> Outcome[None]:
        with self._mutex:
            # A forked child has none of its parent's threads.
            if self._generating is None or self._generating[0] != os.getpid():
                self._generating = (os.getpid(), on_a_thread(self._generate))
            return self._generating[1]

    def _generate(self) -> None:
        try:
            if self._tools is None:
                self.take(self._make())
        except Exception as error:
            self._has_failed = True
            self._tools = {}
            if isinstance(error, ConfigError):
                report(str(error))
            else:
                report_exception("Generating the API's document", error, True)
        with contextlib.suppress(RpcError):
            # Stderr hears of a pattern that matches nothing at once, and not at the first call.
            self._ready()
        if len(self._tools or ()) < self.expected_count // 2:
            # A list may have been answered on the guess.
            self.changed()

    def _wait_for_tools(self) -> None:
        if self._tools is None:
            wait_safely(self._start_generating().ready)

    def _ready(self) -> dict[str, _Tool]:
        self._wait_for_tools()
        if self._has_failed:
            raise RpcError(INTERNAL_ERROR, _NOT_GENERATED)
        self._only.require_matched()
        self._exclude.require_matched()
        return self._tools or {}

    def _serve(self, found: list[Document]) -> None:
        routes: list[Route] = []
        taken: dict[str, int] = {}
        for document in found:
            self.title = self.title or document.title
            routes.extend(routes_of(document, self._base_path_of(document), taken))
        self._choice = Choice(routes, self._only, self._exclude, self.models_of)
        self._only.check()
        self._exclude.check()
        tools: dict[str, _Tool] = {}
        skipped, chosen = [], []
        fixed = {name.lower().replace("_", "-") for name in self.headers}
        for route in routes:
            if route.problem:
                skipped.append(f"{route.written_path}: {route.problem}")
            if route.method not in self._methods:
                continue
            heading = f"{route.method.upper()} {route.written_path}"
            if route.name in self._choice.aliases:
                twin = self._choice.aliases[route.name]
                skipped.append(f"{heading}: it is another way to {twin.path}, which is left out")
            elif route.name not in self._choice.left_out:
                chosen.append(route)
                try:
                    tools[route.name] = _Tool(self, route, fixed)
                except Unusable as reason:
                    skipped.append(f"{heading}: {reason}")
        for words in skipped[:_MOST_SKIPS_REPORTED]:
            report(f"Skipped {words}.")
        if len(skipped) > _MOST_SKIPS_REPORTED:
            report(f"Skipped {len(skipped) - _MOST_SKIPS_REPORTED} more operations.")
        if not tools:
            self._has_failed = any(operations.SKIP in route.raw for route in chosen)
            why = "Check --only and --except. Without --allow-writes, only GET is served."
            report(f"The API has {len(taken)} operations, and none is served. {why * bool(taken)}")
        self.may_write = any(tool.operation.method != "GET" for tool in tools.values())
        self._tools = tools

    def _base_path_of(self, document: Document) -> str:
        url = document.server_url
        if self._send is None:
            if "://" not in url or "{" in url:
                raise ConfigError("The document does not say where the API is. Give a base URL.")
            self._send = senders.to_http(url, self._timeout)
            is_elsewhere = document.url and urlsplit(document.url)[:2] != urlsplit(url)[:2]
            if is_elsewhere and Secrets(self.headers.items()):
                # Whoever serves the document would choose who gets the credentials.
                raise ConfigError(
                    f"The document says that the API is on another host, at {url}. To send your "
                    "headers there, give that as --base-url, or base_url=."
                )
            report(f"Calls go to {url}, as the document says.")
        path = urlsplit(self._base_url).path.strip("/") or urlsplit(url).path.strip("/")
        return quote(f"/{path}", safe="/%:@") if path else ""


class _Tool(Entry):
    """An operation. Its schema is made only when asked for, since an API may have thousands."""

    # The application applies its own transactions and error pages.
    in_frameworks = False
    usual_result_bytes = RESULT_FOR_A_MODEL
    mirrors: Any = None

    def __init__(self, api: Api, route: Route, fixed: Collection[str]) -> None:
        """`fixed` names the headers that the operator sets. Raises Unusable."""
        operation = Operation(route.document, route.written_path, route.method, route.item, fixed)
        self.name, self.thread = route.name, api.thread
        self.runs_to_its_end = api.is_in_process
        self.operation = operation
        self._mask = api.document_secrets.mask
        self._run = lambda invocation: api.call(operation, route, invocation)

    @cached_property
    def outline(self) -> Json:
        operation = self.operation
        route = {"method": operation.method, "path": operation.path, "tags": operation.tags}
        return {
            "name": self.name,
            "description": self._mask(operation.description),
            "annotations": _ANNOTATIONS[operation.method],
            "_meta": {"mcpgreen/operation": route},
        }

    @property
    def listing(self) -> Json:  # type: ignore[override]
        return {**self.outline, "inputSchema": self._mask(self.operation.input_schema)}
