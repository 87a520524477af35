"""Sends the page tools' requests through a Django site, with its sessions and its CSRF check."""

from __future__ import annotations

import contextlib
import mimetypes
from collections.abc import Iterable
from functools import cache
from typing import Any, Callable
from urllib.parse import unquote

from django.apps import apps
from django.conf import settings
from django.core.exceptions import SuspiciousOperation
from django.core.files.storage import default_storage
from django.db import connections

from mcpgreen.app import Server
from mcpgreen.contrib.django.admin.links import ServedPages
from mcpgreen.contrib.django.callers import SiteUsers
from mcpgreen.contrib.django.handler import SiteRequest, load_handler, send_to_site, site_url
from mcpgreen.contrib.django.pages.hiding import Hiding, model_of_path
from mcpgreen.contrib.django.pages.routes import routes_for
from mcpgreen.contrib.django.pages.sessions import Sessions, SignedOut
from mcpgreen.contrib.site_api import with_callers_token
from mcpgreen.errors import ConfigError
from mcpgreen.expose.openapi.senders import ApiRequest, ApiResponse, read_body
from mcpgreen.expose.pages.addresses import path_of
from mcpgreen.expose.pages.options import PageOptions
from mcpgreen.expose.pages.sites import Site, SiteRoute
from mcpgreen.expose.pages.tools import add_pages
from mcpgreen.expose.pages.visitors import Visit, Visitor
from mcpgreen.expose.pages.write_guard import current_guard, guard_sqlalchemy
from mcpgreen.expose.patterns import Patterns
from mcpgreen.server.context import Context
from mcpgreen.server.seam import require_all_rights


def add_site(
    server: Server, patterns: Iterable[str], users: SiteUsers, options: PageOptions
) -> None:
    """Add the page tools to `server`, and let the admin's results link to them."""
    load_handler()
    site = DjangoSite(users, has_login=bool(options.get("login")))
    # A cache's table may have any name.
    caches = [
        each for each in settings.CACHES.values() if each["BACKEND"].endswith("DatabaseCache")
    ]
    site.bookkeeping_tables = [each["LOCATION"] for each in caches]
    browser = add_pages(server, site, patterns, options)
    server.registry.ensure_state(ServedPages).allows = lambda path: browser.is_linked(
        site.prefix + path
    )


class DjangoSite(Site):
    """The site in this process. With `has_login`, its own form says who the user is."""

    has_write_guard = True

    def __init__(self, users: SiteUsers, has_login: bool) -> None:
        if has_login and users.is_named:
            raise ConfigError("A login and a user each say who is calling. Give one.")
        self._users = users
        self._sessions = Sessions()
        self.has_users = users.exist and not has_login
        self.url = site_url()
        self.prefix = (settings.FORCE_SCRIPT_NAME or "").rstrip("/")
        media_url = str(settings.MEDIA_URL or "")
        # With no MEDIA_URL, Django gives the site's root.
        if media_url.startswith("/") and media_url.rstrip("/") not in ("", self.prefix):
            self.media_prefix = media_url
        guard_sqlalchemy()

    def hide(self, exclude: Patterns, show: Patterns) -> None:
        self._hiding = Hiding(exclude, show)

    def shows_credentials(self, address: str) -> bool:
        model = model_of_path(unquote(path_of(address)).removeprefix(self.prefix))
        if model is None:
            return super().shows_credentials(address)
        return self._hiding.policy.hides_model(model)

    def routes(self, ctx: Context | None) -> list[SiteRoute]:
        user = self._users.calling(ctx)[0] if ctx is not None and self.has_users else None
        return routes_for(user, self.prefix)

    def end_session(self, visitor: Visitor) -> None:
        self._sessions.end(visitor, self.url)

    def send(self, request: ApiRequest, visit: Visit) -> ApiResponse:
        user = None
        if self.has_users:
            require_all_rights(visit.ctx)
            user = self._users.calling(visit.ctx)[0]
            self._sessions.begin(visit.visitor, user, self.url)
        try:
            response = self._send_once(request, visit, user)
        except SignedOut:
            self.end_session(visit.visitor)
            if request.method != "GET":
                raise
            # The session has lapsed, and no view has run.
            self._sessions.begin(visit.visitor, user, self.url)
            response = self._send_once(request, visit, user)
        if response.status == 404 and request.path.startswith(self.media_prefix or "\0"):
            return self._stored_file(request.path) or response
        if (
            settings.DEBUG
            and response.status >= 400
            and b"<code>DEBUG = True</code>" in response.body
        ):
            return ApiResponse(response.status, {}, b"")
        return response

    def _send_once(self, request: ApiRequest, visit: Visit, user: Any) -> ApiResponse:
        request = self.with_cookies(with_callers_token(request, visit.ctx, self.has_users), visit)
        request = request._replace(path=request.path.removeprefix(self.prefix))
        with contextlib.ExitStack() as stack:

            def prepare(site_request: SiteRequest) -> None:
                site_request._dont_enforce_csrf_checks = False  # noqa: SLF001
                if user is not None:
                    self._sessions.expect(site_request, user)
                stack.enter_context(self._hiding.watching(site_request, visit, user))

            if current_guard.get() is not None:
                for connection in connections.all():
                    stack.enter_context(connection.execute_wrapper(_guarded))
            return send_to_site(request, visit.ctx, prepare, self.url)

    def _stored_file(self, path: str) -> ApiResponse | None:
        """Read an uploaded file, which outside DEBUG is the web server's to serve."""
        name = unquote(path).removeprefix(self.media_prefix or "")
        try:
            with default_storage.open(name) as file:
                body = read_body(file.chunks())
        except (OSError, SuspiciousOperation):
            return None
        media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
        # As a download, so that an uploaded page cannot pose as one of the site's.
        headers = {"content-type": media_type, "content-disposition": "attachment"}
        return ApiResponse(200, headers, body)


def _guarded(execute: Callable[..., Any], sql: Any, *arguments: Any) -> Any:
    """Show a statement to the request's WriteGuard, and then run it."""
    guard = current_guard.get()
    if guard is not None:
        guard.check(str(sql), _columns_of)
    return execute(sql, *arguments)


@cache
def _columns_of(table: str) -> list[str]:
    models = [model for model in apps.get_models() if model._meta.db_table.lower() == table]
    return [field.column for model in models for field in model._meta.concrete_fields]
