"""The admin, to read. Each tool asks for the user's own page, and reads what it would show."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Annotated, Any, Callable, Optional

from django.apps import apps
from django.http import HttpResponse
from django.urls import NoReverseMatch, get_script_prefix, resolve, reverse

from mcpgreen.contrib.django import adminpages
from mcpgreen.contrib.django.adminlists import ListPage
from mcpgreen.contrib.django.adminpaging import page_of
from mcpgreen.contrib.django.adminvalues import Values, watch_fields
from mcpgreen.contrib.django.callers import Callers
from mcpgreen.contrib.django.handler import REPLACE_VIEW, exchange, handler, sign_in
from mcpgreen.contrib.django.secrets import Secrets
from mcpgreen.contrib.secrets import is_secret_name
from mcpgreen.errors import ConfigError, ToolError
from mcpgreen.expose.openapi.requests import Request
from mcpgreen.protocol.codec import Json
from mcpgreen.schema.field import Field
from mcpgreen.server.auth.users import require_all_rights
from mcpgreen.server.context import Context
from mcpgreen.server.features.sources import RESULT_FOR_A_MODEL
from mcpgreen.server.features.tools import Tool
from mcpgreen.server.patterns import Patterns

Model = Annotated[str, "As admin_models gives it: app_label.model_name."]
Filters = Annotated[
    Optional[dict[str, Any]],
    'Such as {"status": ["open", "paid"], "total__gte": 100}. A list means any of its values. '
    "A result lists the names that may be used.",
]
# Takes the request, and a function that runs the page's own view. Returns what it has read.
Reader = Callable[[Any, Callable[[], Any]], Any]


class _Refused(ToolError):
    """The site shows this user no such page."""


def expose(server: Any, callers: Callers, exclude: Patterns, show: Patterns) -> None:
    """Add the admin's three tools to `server`."""
    if not (apps.is_installed("django.contrib.admin") and any(_sites())):
        raise ConfigError("The site's URLs have no Django admin.")
    handler()
    secrets = Secrets(exclude, show)
    for model in apps.get_models(include_auto_created=True):
        secrets.match_patterns(model)
    for site in _sites():
        for model_admin in _registered(site):
            for each in (model_admin, *model_admin.inlines):
                secrets.match_patterns(each.model, _column_names(each))
    exclude.check()
    show.check()
    watch_fields(secrets)
    admin = _Admin(callers, exclude, secrets)
    for function in (admin.admin_models, admin.admin_search, admin.admin_get):
        tool = Tool(function, annotations={"readOnlyHint": True}, pinned=True)
        tool.in_frameworks, tool.usual_result_bytes = False, RESULT_FOR_A_MODEL
        server.tools.add(tool)


def _sites() -> Iterator[Any]:
    """Give the admin sites that have URLs, the usual one first."""
    from django.contrib.admin.sites import all_sites

    for site in sorted(all_sites, key=lambda site: (site.name != "admin", site.name)):
        try:
            index = reverse(f"{site.name}:index")
        except NoReverseMatch:
            continue
        # Another site may have the same name, and be the one that is served.
        if getattr(resolve(_within_the_site(index)).func, "admin_site", site) is site:
            yield site


def _registered(site: Any) -> list[Any]:
    # Before Django 5.0, there is no public way to a model's ModelAdmin.
    return list(vars(site)["_registry"].values())


def _column_names(admin: Any) -> list[str]:
    """Name what an admin or an inline may show besides its model's fields."""
    listed = [*getattr(admin, "list_display", ()), *admin.readonly_fields]
    names = [each if isinstance(each, str) else each.__name__ for each in listed]
    names += [getattr(each, "parameter_name", "") for each in getattr(admin, "list_filter", ())]
    # An admin may also choose its columns for each request, among its methods and its model's.
    methods = [name for name in (*dir(admin), *dir(admin.model)) if is_secret_name(name)]
    return [*filter(None, names), *admin.form.declared_fields, *methods]


def _within_the_site(url: str) -> str:
    return "/" + url.removeprefix(get_script_prefix())


class _Admin:
    def __init__(self, callers: Callers, exclude: Patterns, secrets: Secrets) -> None:
        self._callers = callers
        self._exclude = exclude
        self._secrets = secrets

    def admin_models(self, ctx: Context) -> Json:
        """List the kinds of record that you can read in the site's admin."""
        self._exclude.require_matched()
        found: dict[str, Json] = {}
        refusals = []
        for site in _sites():
            read = functools.partial(adminpages.models, self._secrets, self._admins_of(site))
            try:
                found = {**self._read(ctx, f"{site.name}:index", [], read), **found}
            except _Refused as refusal:
                refusals.append(refusal)
        if refusals and not found:
            raise refusals[0]
        return {"models": sorted(found.values(), key=lambda each: str(each["model"]))}

    def admin_search(
        self,
        model: Model,
        ctx: Context,
        query: Annotated[str, "Words for the admin's search box."] = "",
        filters: Filters = None,
        page: Annotated[int, Field(ge=1)] = 1,
    ) -> Json:
        """List the records of one model, with the columns of its admin page."""

        def read(admin: Any, request: Any, show: Callable[[], Any]) -> Any:
            values = Values(self._secrets)
            listing = ListPage(values, admin, request, show, query.strip(), filters or {})
            return page_of(listing, page, ctx.call.result_limit or RESULT_FOR_A_MODEL)

        return self._read_model(ctx, model, "changelist", [], read)

    def admin_get(self, model: Model, pk: str | int, ctx: Context) -> Json:
        """Read one record, with the fields of its admin page."""
        from django.contrib.admin.utils import quote

        read = functools.partial(adminpages.record, Values(self._secrets))
        return self._read_model(ctx, model, "change", [quote(str(pk))], read)

    def _admins_of(self, site: Any) -> dict[str, Any]:
        shown = [each for each in _registered(site) if not self._secrets.hides_model(each.model)]
        return {each.opts.label_lower: each for each in shown}

    def _read_model(self, ctx: Context, model: str, page: str, args: list[str], read: Any) -> Json:
        self._exclude.require_matched()
        for site in _sites():
            if (admin := self._admins_of(site).get(model.lower())) is not None:
                name = f"{site.name}:{admin.opts.app_label}_{admin.opts.model_name}_{page}"

                def checked(request: Any, show: Any, admin: Any = admin) -> Any:
                    is_let_in = admin.admin_site.has_permission(request)
                    if is_let_in and admin.has_view_or_change_permission(request):
                        return read(admin, request, show)
                    return None

                try:
                    return self._read(ctx, name, args, checked)
                except _Refused:
                    continue
        # A forbidden model gets the same words as a missing one, so that none is revealed.
        raise ToolError(f"There is no model {model!r:.100} that you can read. See admin_models.")

    def _read(self, ctx: Context, name: str, args: list[str], read: Reader) -> Json:
        """Ask for a page, and have `read` take the place of rendering it."""
        outcomes: list[Any] = []

        def replace(match: Any) -> Any:
            @functools.wraps(match.func)
            def view(request: Any, *args: Any, **kwargs: Any) -> Any:
                try:
                    # A key such as "1/delete" must not lead to another page.
                    if match.url_name != name.partition(":")[2]:
                        outcomes.append(ToolError(adminpages.NOT_SHOWN))
                    else:
                        outcomes.append(read(request, lambda: match.func(request, *args, **kwargs)))
                except ToolError as error:
                    outcomes.append(error)
                return HttpResponse()

            return view

        def prepare(request: Any) -> None:
            require_all_rights(ctx)
            sign_in(request, self._callers.of(ctx)[0])
            setattr(request, REPLACE_VIEW, replace)

        try:
            path = _within_the_site(reverse(name, args=args))
        except NoReverseMatch:
            # The site has taken the page out of its URLs, unless it is the key that fits none.
            is_empty_key = args == [""]
            raise ToolError(
                adminpages.NO_RECORD if is_empty_key else adminpages.NOT_SHOWN
            ) from None
        with exchange(Request("GET", path, "", {}), ctx, prepare) as response:
            if response.status_code >= 500:
                raise RuntimeError(f"The admin's page answered {response.status_code}.")
        if outcomes and isinstance(outcomes[0], ToolError):
            raise outcomes[0]
        if not outcomes or outcomes[0] is None:
            raise _Refused("The site does not let you into its admin.")
        return dict(outcomes[0])
