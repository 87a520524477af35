"""Treats each call as Django treats a request, and serves a site's API, admin, pages and commands.

This module has the public functions. `install` needs only `framework`, `connections`, `pool`,
`old_connections` and `local_locks`. The rest is imported when it is used, since much of it needs
Django to have been set up.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Callable

import django
from django.apps import apps

from mcpgreen.contrib.django.callers import SiteUsers
from mcpgreen.contrib.django.connections import close_idle_on_exit, lend_connections
from mcpgreen.contrib.django.framework import DjangoFramework
from mcpgreen.contrib.django.local_locks import use_native_locks
from mcpgreen.contrib.django.threads import needs_threads, with_thread_chosen
from mcpgreen.expose.patterns import Patterns
from mcpgreen.runtime.versions import require_version
from mcpgreen.server.seam import UserFrom, is_superuser

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from mcpgreen.app import Server
    from mcpgreen.expose.openapi.source import ApiOptions
    from mcpgreen.expose.pages.options import PageOptions
    from mcpgreen.server.context import Context

__all__ = [
    "expose_admin",
    "expose_api",
    "expose_commands",
    "expose_pages",
    "install",
    "setup",
    "verifier",
]


def setup(settings: str | None = None) -> None:
    """Load Django from `settings` or $DJANGO_SETTINGS_MODULE, so that models can be imported."""
    require_version("django")
    if settings is not None:
        os.environ["DJANGO_SETTINGS_MODULE"] = settings
    if not apps.ready:
        django.setup()


def install(server: Server, settings: str | None = None) -> None:
    """Set Django up if need be, and treat each of the server's calls as a request.

    Database connections are kept for `CONN_MAX_AGE`, `ATOMIC_REQUESTS` applies, and the errors
    that a web user would see reach the model.
    """
    setup(settings)
    if lend_connections in server.registry.arounds:
        return
    # Outermost, since other hooks may use the database.
    server.registry.arounds.insert(0, lend_connections)
    server.lifespan(close_idle_on_exit)
    use_native_locks()
    server.add_framework(DjangoFramework())


def expose_api(
    server: Server,
    document: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    *,
    user: str | None = None,
    user_from: UserFrom | None = None,
    **options: Unpack[ApiOptions],
) -> None:
    """Serve the site's API, through all its middleware, as the user who is calling.

    Over stdio that is `user`. Over HTTP it is the principal, or `user_from(principal)`. With no
    `document`, one is generated. The options are those of `Server.expose_openapi`.
    """
    install(server)
    from mcpgreen.contrib.django.api.sender import add_api

    add_api(server, document, SiteUsers(user, user_from), with_thread_chosen(options))


def expose_admin(
    server: Server,
    *,
    user: str | None = None,
    user_from: UserFrom | None = None,
    exclude: Iterable[str] = (),
    show_secrets: Iterable[str] = (),
    thread: bool | None = None,
) -> None:
    """Serve what the calling user's admin pages would show, to read.

    `exclude` holds patterns of the models to leave out, such as "payroll.*". Credentials and
    fields that are named as secrets are hidden, but for those that `show_secrets` names, such as
    "shop.coupon.secret". A pattern that matches nothing raises ConfigError. Unless `thread` says
    otherwise, calls run on threads if the database's driver does not yield.
    """
    install(server)
    from mcpgreen.contrib.django.admin.tools import add_admin

    add_admin(
        server,
        SiteUsers(user, user_from),
        exclude=Patterns.of(exclude, "--except"),
        show=Patterns.of(show_secrets, "--show-secrets"),
        thread=needs_threads(may_write=False) if thread is None else thread,
    )


def expose_pages(
    server: Server,
    patterns: str | Iterable[str],
    *,
    user: str | None = None,
    user_from: UserFrom | None = None,
    **options: Unpack[PageOptions],
) -> None:
    """Serve the site's pages and forms, through all its middleware, as the user who is calling.

    Over stdio that is `user`. Over HTTP it is the principal, or `user_from(principal)`. The
    patterns and the options are those of `Server.expose_pages`.
    """
    from mcpgreen.expose.pages.options import require_pages_extra

    require_pages_extra()
    install(server)
    from mcpgreen.contrib.django.pages.site import add_site

    add_site(server, patterns, SiteUsers(user, user_from), with_thread_chosen(options))


def expose_commands(
    server: Server,
    names: Iterable[str],
    *,
    allow: Callable[[Context], Any] | None = None,
    user_from: UserFrom | None = None,
    thread: bool | None = None,
) -> None:
    """Serve management commands: over HTTP, to superusers or to those whom `allow(ctx)` admits."""
    install(server)
    from mcpgreen.contrib.django.commands import add_commands

    add_commands(server, names, allow or partial(is_superuser, user_from=user_from), thread)


def verifier(
    jwt: Callable[[str], Any] | None = None,
    *,
    claim: str = "sub",
    field: str | None = None,
    audience: str | None = None,
    thread: bool | None = None,
) -> Callable[[str], Any]:
    """Return a `verify_token` for the site's own tokens. The principal is the token's user.

    Those are the tokens of its REST framework classes, and of django-oauth-toolkit. `audience` is
    the endpoint's public URL. With a `JwtVerifier`, a JWT is accepted too if its `claim` is one
    user's `field`: by default, the username. `thread` is as for `expose_admin`.
    """
    setup()
    from mcpgreen.contrib.django.verify_token import SiteVerifier

    return SiteVerifier(jwt, claim, field, audience, thread)
