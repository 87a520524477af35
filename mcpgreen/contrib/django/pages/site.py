"""Sends the page tools' requests through a Django site, with its sessions and its CSRF check."""

from __future__ import annotations

import contextlib
import mimetypes
import re
from collections.abc import Iterable
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.core.exceptions import SuspiciousOperation
from django.core.files.storage import default_storage
from django.urls import Resolver404, resolve

from mcpgreen.app import Server
from mcpgreen.contrib.django.admin.links import ServedPages
from mcpgreen.contrib.django.callers import SiteUsers
from mcpgreen.contrib.django.handler import SiteRequest, load_handler, site_url
from mcpgreen.contrib.django.languages import without_language
from mcpgreen.contrib.django.pages import sessions, views
from mcpgreen.contrib.django.pages.hiding import Hiding
from mcpgreen.contrib.django.pages.routes import all_routes, routes_for
from mcpgreen.contrib.django.pages.writes import bookkeeping_tables, guard_the_site, writable_tables
from mcpgreen.contrib.django.redirects import moves_to_another_host, send_following
from mcpgreen.contrib.site_api import with_callers_token
from mcpgreen.contrib.site_pages import SignedOut, require_login_or_user, send_signed_in
from mcpgreen.expose.openapi.senders import ApiRequest, ApiResponse, read_body
from mcpgreen.expose.pages.browsing.sites import Site, SiteRoute, refusal_of, require_not_left_out
from mcpgreen.expose.pages.browsing.visitors import Visit, Visitor
from mcpgreen.expose.pages.browsing.write_guard import (
    current_guard,
    guard_databases,
    raise_if_stopped,
)
from mcpgreen.expose.pages.options import PageOptions
from mcpgreen.expose.pages.parsing.addresses import ServedPaths, path_of
from mcpgreen.expose.pages.tools import add_pages
from mcpgreen.expose.patterns import Patterns
from mcpgreen.server.context import Context
from mcpgreen.server.seam import require_all_rights

# Each of Django's pages for developers ends by saying why it is shown.
_DEBUG_PAGE = re.compile(rb"DEBUG\s*=\s*True")
# Its panels have the settings and each query.
_DEBUG_TOOLBAR_ID = "djDebug"


def add_site(
    server: Server, patterns: Iterable[str], users: SiteUsers, options: PageOptions
) -> None:
    """Add the page tools to `server`, and let the admin's results link to them."""
    load_handler()
    site = DjangoSite(users, has_login=bool(options.get("login")))
    options = options.copy()
    options["writable_tables"] = writable_tables(options.get("writable_tables", ()))
    browser = add_pages(server, site, patterns, options)
    served = server.registry.ensure_state(ServedPages)
    served.allows = lambda path: browser.is_linked(site.prefix + path)


class DjangoSite(Site):
    """The site in this process. With `has_login`, its own form says who the user is."""

    def __init__(self, users: SiteUsers, has_login: bool) -> None:
        require_login_or_user(has_login, users.is_named)
        self._users = users
        self.has_users = users.exist and not has_login
        self.url = site_url()
        self.prefix = (settings.FORCE_SCRIPT_NAME or "").rstrip("/")
        self.bookkeeping_tables = bookkeeping_tables()
        media_path = urlsplit(str(settings.MEDIA_URL or "")).path
        # With no MEDIA_URL, Django gives the site's root.
        if media_path.rstrip("/") not in ("", self.prefix):
            self.media_prefix = media_path
        guard_the_site()

    def hide(self, exclude: Patterns, show: Patterns) -> None:
        # The routes come first, since to load them may register more of the admin.
        all_routes()
        # By now the views have imported whatever else they keep data with.
        self.has_write_guard = guard_databases()
        self._hiding = Hiding(exclude, show)
        self._exclude = exclude
        self._show = show
        plain = Patterns([without_language(self._own_path(each)) for each in exclude], "--except")
        self._in_any_language = ServedPaths(Patterns(["*"], "--pages"), plain, "", show)

    def shows_credentials(self, address: str) -> bool:
        match = self._match(path_of(address))
        verdict = None if match is None else views.is_refused(match, self._hiding.policy)
        return super().shows_credentials(address) if verdict is None else verdict

    def routes(self, ctx: Context | None) -> list[SiteRoute]:
        if ctx is not None:
            routes = routes_for(self._users.calling(ctx)[0] if self.has_users else None)
            return [route._replace(path=self.prefix + route.path) for route in routes]
        files = [SiteRoute(f"{self.media_prefix}{{file}}")] if self.media_prefix else []
        return [*files, *(each._replace(path=self.prefix + each.path) for each in all_routes())]

    def end_session(self, visitor: Visitor) -> None:
        sessions.end(visitor, self.url)

    def send(self, request: ApiRequest, visit: Visit) -> ApiResponse:
        self._require_served(request)
        user = None
        if self.has_users:
            require_all_rights(visit.ctx)
            user = self._users.calling(visit.ctx)[0]
        response = send_signed_in(request, partial(self._send_once, request, visit, user))
        if response.status == 404 and request.method == "GET":
            response = self._stored_file(request.path) or response
        if settings.DEBUG:
            visit.hidden_ids.add(_DEBUG_TOOLBAR_ID)
            if response.status >= 400 and _DEBUG_PAGE.search(response.body):
                return ApiResponse(response.status, {}, b"")
        return response

    def _own_path(self, path: str) -> str:
        """Return a path less the site's prefix."""
        return path.removeprefix(self.prefix) if path.startswith(f"{self.prefix}/") else path

    def _match(self, path: str) -> Any:
        try:
            return resolve(self._own_path(unquote(path)))
        except Resolver404:
            return None

    def _require_served(self, request: ApiRequest) -> None:
        """Refuse another way to what the operator has left out."""
        if self._exclude:
            path = without_language(self._own_path(request.path))
            require_not_left_out(self._exclude, request, path)
            reason = self._in_any_language.refusal(f"{path}?{request.query}")
            if reason is not None:
                raise refusal_of(request, f"{request.path:.200} is not served: {reason}.")

    def _send_once(self, request: ApiRequest, visit: Visit, user: Any) -> ApiResponse:
        plain = with_callers_token(request, visit.ctx, self.has_users)
        sent = self.with_cookies(plain, visit)
        if user is not None and not sessions.was_added(plain, sent):
            sessions.begin(visit.visitor, user, self.url)
            sent = self.with_cookies(plain, visit)
        sent = sent._replace(path=sent.path.removeprefix(self.prefix))

        def prepare(site_request: SiteRequest) -> None:
            site_request._dont_enforce_csrf_checks = False  # noqa: SLF001
            hooks = site_request.mcpgreen
            if user is not None:
                sessions.expect(site_request, user)
            hooks.before_view.append(partial(self._require_allowed_view, site_request, request))
            # Before the middleware can store a message, if the view has caught the stop.
            hooks.after_view.append(lambda response: raise_if_stopped(current_guard.get()))
            stack.enter_context(self._hiding.watching(site_request, visit))

        try:
            with contextlib.ExitStack() as stack:
                # The browser follows the rest, but takes another host for another site.
                return send_following(sent, visit.ctx, prepare, self.url, moves_to_another_host)
        except SignedOut:
            self.end_session(visit.visitor)
            raise

    def _require_allowed_view(self, site_request: SiteRequest, request: ApiRequest) -> None:
        """Judge the view that was found. Middleware may choose the language, or other URLs."""
        match = site_request.resolver_match
        is_refused = match is not None and views.is_refused(match, self._hiding.policy)
        if is_refused and not self._show.matches(request.path):
            raise refusal_of(request, views.NOT_SERVED)

    def _stored_file(self, path: str) -> ApiResponse | None:
        """Read an uploaded file, which outside DEBUG is the web server's to serve."""
        if self.media_prefix is None or not path.startswith(self.media_prefix):
            return None
        match = self._match(path)
        if match and f"/{match.route.lstrip('^')}".startswith(self._own_path(self.media_prefix)):
            # The site has a view of its own for its files, and that has refused this one.
            return None
        name = unquote(path).removeprefix(self.media_prefix)
        try:
            with default_storage.open(name) as file:
                body = read_body(file.chunks())
        except (OSError, SuspiciousOperation):
            return None
        media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
        # As a download, so that an uploaded page cannot pose as one of the site's.
        headers = {"content-type": media_type, "content-disposition": "attachment"}
        return ApiResponse(200, headers, body)
