"""Lists a Django site's routes, for `find_pages` and for checking the operator's patterns."""

from __future__ import annotations

import contextlib
import re
from functools import cache
from typing import Any

from django.contrib.admindocs.utils import replace_named_groups, replace_unnamed_groups
from django.http import HttpRequest

from mcpgreen.contrib.django.site_urls import site_urls
from mcpgreen.expose.pages.sites import SiteRoute

_VARIABLE = re.compile(r"<(?:\w+:)?(\w+)>")


def routes_for(user: Any, prefix: str) -> list[SiteRoute]:
    """Return the routes, but for the admin's of models that `user` may not see. None sees all."""
    request = HttpRequest()
    request.user = user

    @cache
    def is_allowed(admin: Any) -> bool:
        # The site's code may want more of a request than its user.
        with contextlib.suppress(Exception):
            return any(admin.get_model_perms(request).values())
        return False

    return [
        route._replace(path=prefix + route.path)
        for route, admin in _routes()
        if user is None or admin is None or is_allowed(admin)
    ]


@cache
def _routes() -> list[tuple[SiteRoute, Any]]:
    """Return each route, with its ModelAdmin if it has one."""
    routes = []
    for url in site_urls():
        admin = getattr(url.view, "model_admin", None)
        is_the_admins = admin is not None or hasattr(url.view, "admin_site")
        # These only redirect, or take whatever no other route of the admin has.
        is_a_catch_all = url.name in (None, "app_list") and url.pattern.endswith(
            (">/", ")$", ")/$")
        )
        is_an_old_redirect = url.name is None and url.pattern.endswith("<path:object_id>/")
        if is_an_old_redirect or (
            is_a_catch_all and (is_the_admins or _is_catch_all_view(url.view))
        ):
            continue
        path = replace_unnamed_groups(replace_named_groups(url.pattern))
        path = re.sub(r"[\^$?\\]", "", _VARIABLE.sub(r"{\1}", path).removesuffix("\\Z"))
        words = re.sub("[-_]", " ", url.name or "")
        if admin is not None:
            action = words.rpartition(" ")[2].replace("changelist", "list")
            words = f"{admin.opts.verbose_name_plural}: {action}"
        routes.append((SiteRoute(path, words), admin))
    return routes


def _is_catch_all_view(view: Any) -> bool:
    return bool(getattr(view, "__name__", "") == "catch_all_view")
