"""Lists a Django site's routes, for `find_pages` and for checking the operator's patterns."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.contrib.admindocs.utils import replace_named_groups, replace_unnamed_groups
from django.http import HttpRequest
from django.utils import translation

from mcpgreen.contrib.django.languages import site_language
from mcpgreen.contrib.django.site_urls import SiteUrl, site_urls
from mcpgreen.expose.pages.browsing.sites import SiteRoute

_VARIABLE = re.compile(r"<(?:\w+:)?(\w+)>")
_CHARACTER_CLASS = re.compile(r"\[[^\]]*\]|\\[dwS]")
_SEGMENT_WITH_A_PATTERN = re.compile(r"[^/]*[*+|()\[][^/]*")
# The admin's page for an app has the labels of all as the choices in one regular expression.
_APP_LABELS = re.compile(r"\(\?P<app_label>([\w|]+)\)")


def all_routes() -> list[SiteRoute]:
    """Return every route, and one in any language for each of `i18n_patterns`."""
    routes = [route for route, _ in _routes()]
    other = next((code for code, _ in settings.LANGUAGES if code != site_language()), None)
    if other is not None and is_language_prefix_patterns_used(settings.ROOT_URLCONF)[0]:
        known = {route.path for route in routes}
        with translation.override(other):
            paths = {path for url in site_urls() for path in _paths_of(url)} - known
        routes += [SiteRoute(path.replace(f"/{other}/", "/{language}/", 1)) for path in paths]
    return routes


def routes_for(user: Any) -> list[SiteRoute]:
    """Return the routes, but for the admin's of models that `user` may not see. None sees all."""
    request = HttpRequest()
    request.user = user

    @cache
    def is_allowed(admin: Any) -> bool:
        # The site's code may want more of a request than its user.
        with contextlib.suppress(Exception):
            return any(admin.get_model_perms(request).values())
        return False

    return [route for route, admin in _routes() if None in (user, admin) or is_allowed(admin)]


@cache
def _routes() -> list[tuple[SiteRoute, Any]]:
    """Return each route in the site's own language, with its ModelAdmin if it has one."""
    with translation.override(site_language()):
        return [
            (SiteRoute(path, _words_of(url)), getattr(url.view, "model_admin", None))
            for url in site_urls()
            for path in _paths_of(url)
        ]


def _paths_of(url: SiteUrl) -> Iterator[str]:
    """Yield a URL's paths, with each variable as {name}."""
    is_an_old_redirect = url.name is None and url.pattern.endswith("<path:object_id>/")
    # The admin's own would fit any slip of the pen.
    if is_an_old_redirect or getattr(url.view, "__name__", "") == "catch_all_view":
        return
    labels = _APP_LABELS.search(url.pattern)
    for label in labels[1].split("|") if labels else [""]:
        path = replace_unnamed_groups(replace_named_groups(_APP_LABELS.sub(label, url.pattern)))
        path = _VARIABLE.sub(r"{\1}", _CHARACTER_CLASS.sub("*", path)).removesuffix("\\Z")
        if "}?" in path:
            yield _plain(re.sub(r"\{\w+\}\?", "", path))
        yield _plain(path)


def _plain(path: str) -> str:
    """Take what is left of a regular expression out of a path."""
    return _SEGMENT_WITH_A_PATTERN.sub("{part}", re.sub(r"[\^$?\\]", "", path))


def _words_of(url: SiteUrl) -> str:
    words = re.sub("[-_]", " ", url.name or "")
    admin = getattr(url.view, "model_admin", None)
    if admin is None:
        return words
    action = words.rpartition(" ")[2].replace("changelist", "list")
    return f"{admin.opts.verbose_name_plural}: {action}"
