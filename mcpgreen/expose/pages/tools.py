"""The three tools, and `add_pages`, which sets them up for a site."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Optional, Protocol, Union

from mcpgreen.errors import ConfigError, ToolError
from mcpgreen.expose.openapi.senders import checked_headers
from mcpgreen.expose.pages.browsing.browser import Browser, WouldWrite
from mcpgreen.expose.pages.browsing.login import Login
from mcpgreen.expose.pages.browsing.navigation import Navigator
from mcpgreen.expose.pages.browsing.sites import Site
from mcpgreen.expose.pages.browsing.visitors import Visit, Visitors
from mcpgreen.expose.pages.finding import find_pages
from mcpgreen.expose.pages.options import PageOptions
from mcpgreen.expose.pages.parsing.addresses import ServedPaths, is_path_pattern
from mcpgreen.expose.pages.reading.results import View, result_of
from mcpgreen.expose.pages.route_patterns import match_routes
from mcpgreen.expose.pages.sending.submitting import FormCall
from mcpgreen.expose.patterns import Patterns
from mcpgreen.protocol.messages import as_list
from mcpgreen.protocol.results import ToolResult
from mcpgreen.schema.field import Field
from mcpgreen.server.context import Context
from mcpgreen.server.features.tools import Tool

Query = Annotated[Optional[dict[str, Any]], "Query parameters, such as the fields of a GET form."]
Words = Annotated[
    str, "Keeps only the lines with these words. To see all of a field's choices, give its name."
]
Offset = Annotated[int, Field(ge=0, description="Where to go on in a long page.")]
PageName = Annotated[str, "The form's page: a path, or the reference after `page:` in a result."]
Values = Annotated[
    Optional[dict[str, Any]],
    "By field name or label. Other fields keep their values. A choice is its label or value, and "
    "several are a list. A checkbox is a boolean. A file is {filename, text or base64}.",
]
ButtonName = Annotated[
    Optional[str],
    "Its label; by default the form's first. Or the text of a link that changes something.",
]
FormName = Annotated[Union[str, int, None], "Its number, if several forms fit."]

_LOGIN_IS_SHARED = (
    "With --login, every caller would be one user of the site. If that is meant, give "
    "--login-shared, or login_shared=True."
)


class _Server(Protocol):
    """What the tools need of a Server."""

    @property
    def tools(self) -> Any: ...

    def lifespan(self, function: Any) -> Any: ...


def add_pages(
    server: _Server, site: Site, patterns: Iterable[str], options: PageOptions
) -> Browser:
    """Add the tools for a site's pages to `server`. Raises ConfigError."""
    unknown = options.keys() - PageOptions.__annotations__.keys()
    if unknown:
        raise TypeError(f"expose_pages() has no option {', '.join(sorted(unknown))}.")
    chosen = Patterns.of(patterns, "--pages")
    exclude = Patterns.of(options.get("exclude", ()), "--except")
    show = Patterns.of(options.get("show_secrets", ()), "--show-secrets")
    headers = checked_headers(options.get("headers"))
    headers = {name.title(): value for name, value in headers.items()}
    if "Host" in headers:
        site.url = f"{site.url.partition('://')[0]}://{headers['Host']}"
    served = ServedPaths(chosen, exclude, site.prefix, show)
    _check_patterns(site, chosen, exclude, show)
    writable_tables = as_list(options.get("writable_tables", ()))
    browser = Browser(site, served, exclude, show, headers, writable_tables)
    if writable_tables and not site.is_in_process:
        raise ConfigError("--writable-table is for a site in this process, and not at a base URL.")
    login = _login_of(browser, options)
    allow_writes = options.get("allow_writes", False)
    tools = _PageTools(Navigator(browser, login), allow_writes, options.get("login_shared", False))
    # Where a GET cannot be stopped at a write, nothing says that it only reads.
    reads = {"readOnlyHint": True} if site.has_write_guard else None
    thread = bool(options.get("thread"))
    added = [
        Tool(tools.find_pages, annotations=reads, pinned=True, thread=thread),
        Tool(tools.open_page, annotations=reads, pinned=True, thread=thread),
    ]
    if allow_writes:
        writer = Tool(tools.submit_form, pinned=True, thread=thread)
        writer.needs_write_scope = True
        added.append(writer)
    for tool in added:
        # The site applies its own transactions and error pages.
        tool.in_frameworks = False
        tool.runs_to_its_end = site.is_in_process or tool.needs_write_scope
        server.tools.add(tool)
    server.lifespan(tools.lifespan)
    return browser


def _login_of(browser: Browser, options: PageOptions) -> Login | None:
    """Return the Login that the options describe, if they do. Raises ConfigError."""
    path = options.get("login")
    if path:
        return Login(browser, path, options.get("login_fields") or {})
    if options.get("login_fields") or options.get("login_shared"):
        raise ConfigError("login_fields and login_shared need the login page: give login=.")
    return None


def _check_patterns(site: Site, chosen: Patterns, exclude: Patterns, show: Patterns) -> None:
    """Raise ConfigError for a pattern that fits none of the site's routes or models."""
    site.hide(exclude, show)
    routes = site.routes(None)
    for patterns in (chosen, exclude):
        if routes is not None:
            match_routes(patterns, routes, site.prefix)
        for pattern in filter(is_path_pattern, patterns if routes is None else ()):
            patterns.note_match(pattern)
        patterns.check()
    for pattern in show:
        # Nothing lists the names that a site's forms have.
        if "." not in pattern or is_path_pattern(pattern):
            show.note_match(pattern)
    show.check()


class _PageTools:
    """The three tools. Their docstrings are what the model reads."""

    def __init__(self, navigator: Navigator, allow_writes: bool, login_shared: bool) -> None:
        self._navigator = navigator
        self._allow_writes = allow_writes
        self._login_shared = login_shared
        self._visitors = Visitors(navigator.browser.site.end_session)

    def find_pages(self, ctx: Context, query: str = "") -> str:
        """Find pages of the site by a few words, such as "orders" or "add product".

        With no words, it lists where to start. It searches menus, routes and links that you have
        seen, not records: for those, open their list and use its search form.
        """
        with self._visit(ctx) as visit:
            return find_pages(self._navigator, visit, query)

    def open_page(
        self, path: str, ctx: Context, query: Query = None, find: Words = "", offset: Offset = 0
    ) -> ToolResult:
        """Read a page of the site as Markdown, or download a file.

        A field is shown as `Label* {name: value}`, where * means required.
        """
        navigator = self._navigator
        with self._visit(ctx) as visit:
            # A form that is being sent has the first claim on the site's message.
            with visit.visitor.submitting:
                page = navigator.held_page(visit, path)
            view = View(find, offset, reference=None if page is None else path)
            if page is not None and query:
                raise ToolError("A reference takes no query.")
            if page is None:
                address = navigator.address_of(visit, path, query)
                try:
                    page = navigator.open(visit, address, stops_writes=True)
                except WouldWrite as error:
                    raise ToolError(f"{error} {self._how_to_write()}") from None
                visit.visitor.pages_read.update({address: True})
            problem = navigator.problem_with(page)
            if problem is not None:
                raise ToolError(problem)
            return result_of(navigator, visit, page, view)

    def submit_form(
        self,
        page: PageName,
        ctx: Context,
        values: Values = None,
        button: ButtonName = None,
        form: FormName = None,
    ) -> ToolResult:
        """Fill in a form, send it once, and read the page that follows."""
        form_name = None if form in (None, "") else str(form)
        with self._visit(ctx) as visit, visit.visitor.submitting:
            return FormCall(
                self._navigator, visit, page, values or {}, button or None, form_name
            ).run()

    def lifespan(self) -> Iterator[None]:
        """End every caller's session as the server stops."""
        yield
        self._visitors.end_all()
        self._navigator.browser.site.close()

    @contextlib.contextmanager
    def _visit(self, ctx: Context) -> Iterator[Visit]:
        """Give the call's Visit. An error may quote a page, so its secrets are blanked too."""
        if self._navigator.login is not None and ctx.is_remote and not self._login_shared:
            raise ToolError(_LOGIN_IS_SHARED)
        visit = Visit(ctx, self._visitors.of(ctx))
        try:
            yield visit
        except ToolError as error:
            raise ToolError(self._navigator.masker(visit).mask(str(error))) from None
        finally:
            while visit.cleanups:
                visit.cleanups.pop()()

    def _how_to_write(self) -> str:
        if self._allow_writes:
            return "To go ahead, give submit_form this path as `page`, or its link as `button`."
        return "submit_form could follow this link, but the operator has not given --allow-writes."
