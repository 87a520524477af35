"""Treats each call as Flask treats a request from someone who has not signed in."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from mcpgreen.contrib.flask.framework import FlaskFramework
from mcpgreen.runtime.versions import require_version

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from mcpgreen.app import Server
    from mcpgreen.expose.openapi.source import ApiOptions
    from mcpgreen.expose.pages.options import PageOptions
    from mcpgreen.server.seam import UserFrom

__all__ = ["expose_api", "expose_pages", "install"]

require_version("flask")


def install(server: Server, app: Any) -> None:
    """Run each call in `app`'s context, and each function as if for an anonymous request.

    The app's views return what they do on the web, and the errors that a web user would see
    reach the model.
    """
    server.around(app.app_context)
    server.add_framework(FlaskFramework(app))


def expose_api(
    server: Server,
    app: Any,
    document: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    *,
    user: str | None = None,
    user_from: UserFrom | None = None,
    show_secrets: Iterable[str] = (),
    writable_tables: Iterable[str] = (),
    **options: Unpack[ApiOptions],
) -> None:
    """Serve the app's API, through the app itself, as the Flask-Login user who is calling.

    Over stdio, `user` is the id that its `user_loader` takes. Over HTTP it is the principal, or
    `user_from(principal)`. With no `document`, that of Flask-RESTX, flask-smorest or flasgger is
    used, or else the app's routes are served. The options are those of `Server.expose_openapi`.

    In those routes' results, values that are named as secrets are blanked, but for the names in
    `show_secrets`. Without `allow_writes`, a route is stopped at its first write to the database,
    unless that is to one of `writable_tables`.
    """
    from mcpgreen.contrib.flask.api import make_api
    from mcpgreen.contrib.flask.threads import with_thread_chosen
    from mcpgreen.expose.patterns import Patterns

    show = Patterns.of(show_secrets, "--show-secrets")
    writable = Patterns.of(writable_tables, "--writable-table")
    options = with_thread_chosen(app, options)
    make_api(app, document, user, user_from, show, writable, options).add_to(server)


def expose_pages(
    server: Server,
    app: Any,
    patterns: str | Iterable[str],
    *,
    user: str | None = None,
    user_from: UserFrom | None = None,
    **options: Unpack[PageOptions],
) -> None:
    """Serve the app's pages and forms, as the Flask-Login user who is calling.

    `user` and `user_from` are as for `expose_api`. The patterns and the options are those of
    `Server.expose_pages`.
    """
    from mcpgreen.expose.pages.options import require_pages_extra

    require_pages_extra()
    from mcpgreen.contrib.flask.pages import FlaskSite
    from mcpgreen.contrib.flask.threads import with_thread_chosen
    from mcpgreen.expose.pages.tools import add_pages

    options = with_thread_chosen(app, options)
    add_pages(server, FlaskSite(app, user, user_from, options), patterns, options)
