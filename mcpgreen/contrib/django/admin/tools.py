"""The admin's four tools. Each requests the user's own page, and reads what it would show."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Callable, Optional, Union

from django.apps import apps
from django.contrib.admin.sites import all_sites
from django.contrib.admin.utils import quote
from django.http import HttpResponse
from django.urls import resolve

from mcpgreen.app import Server
from mcpgreen.contrib.django.admin.changelist import ListPage, Search
from mcpgreen.contrib.django.admin.links import ServedPages, reverse_or_none, url_name_of
from mcpgreen.contrib.django.admin.pages import NO_RECORD, NOT_SHOWN, read_index, read_record
from mcpgreen.contrib.django.admin.pagination import page_of
from mcpgreen.contrib.django.admin.policy import SecretPolicy
from mcpgreen.contrib.django.admin.records import RecordReader, track_hidden_fields
from mcpgreen.contrib.django.admin.report import MAX_GROUPS, Report
from mcpgreen.contrib.django.callers import SiteUsers
from mcpgreen.contrib.django.handler import (
    RunView,
    SiteRequest,
    load_handler,
    sign_in,
)
from mcpgreen.contrib.django.languages import in_site_language, without_language
from mcpgreen.contrib.django.redirects import Hop, is_same_page, send_following
from mcpgreen.errors import ConfigError, ToolError
from mcpgreen.expose.openapi.senders import ApiRequest
from mcpgreen.expose.patterns import Patterns
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.schema.field import Field
from mcpgreen.schema.secret_names import is_secret_name
from mcpgreen.server.context import Context
from mcpgreen.server.features.tools import Tool
from mcpgreen.server.seam import MODEL_RESULT_BYTES, require_all_rights, result_limit

FilterValues = Optional[dict[str, Any]]
Names = Union[str, list[str], None]
# Runs in place of a page's view, and returns the tool's result, or None if the user is not let in.
ReadPage = Callable[[SiteRequest, RunView], Optional[Json]]
# The same for a page of one model. The first argument is the ModelAdmin.
ReadModelPage = Callable[[Any, SiteRequest, RunView], Json]
_MODEL_HINT = "See admin_models. A name is like app_label.model_name."


def add_admin(
    server: Server, users: SiteUsers, exclude: Patterns, show: Patterns, thread: bool
) -> None:
    """Add the admin's tools to `server`. Raises ConfigError for a pattern that matches nothing."""
    if not (apps.is_installed("django.contrib.admin") and any(_admin_sites())):
        raise ConfigError("The site's URLs have no Django admin.")
    load_handler()
    policy = SecretPolicy(exclude, show)
    for model in apps.get_models(include_auto_created=True):
        policy.match_patterns(model)
    for site in _admin_sites():
        for model_admin in _model_admins(site):
            for admin in (model_admin, *model_admin.inlines):
                policy.match_patterns(admin.model, _column_names(admin))
    exclude.check()
    show.check()
    track_hidden_fields(policy)
    tools = _AdminTools(server, users, exclude, policy)
    for function in (tools.admin_models, tools.admin_search, tools.admin_report, tools.admin_get):
        tool = Tool(function, annotations={"readOnlyHint": True}, pinned=True, thread=thread)
        # The site's handler applies its own transactions and error pages.
        tool.in_frameworks = False
        tool.default_result_bytes = MODEL_RESULT_BYTES
        server.tools.add(tool)


def _admin_sites() -> Iterator[Any]:
    """Yield each AdminSite that has URLs, the usual one first."""
    for site in sorted(all_sites, key=lambda site: (site.name != "admin", site.name)):
        path = reverse_or_none(f"{site.name}:index", [])
        # Another site may have the same name, and be the one that is served.
        if path is not None and getattr(resolve(path).func, "admin_site", site) is site:
            yield site


def _model_admins(site: Any) -> list[Any]:
    # Before Django 5.0, there is no public way to a model's ModelAdmin.
    return list(vars(site)["_registry"].values())


def _column_names(admin: Any) -> list[str]:
    """Name what a ModelAdmin or an inline may show besides its model's fields."""
    listed = [*getattr(admin, "list_display", ()), *admin.readonly_fields]
    names = [each if isinstance(each, str) else each.__name__ for each in listed]
    names += [getattr(each, "parameter_name", "") for each in getattr(admin, "list_filter", ())]
    # An admin may also choose its columns for each request, among its methods and its model's.
    methods = [name for name in (*dir(admin), *dir(admin.model)) if is_secret_name(name)]
    return [*filter(None, names), *admin.form.declared_fields, *methods]


def _names(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


class _AdminTools:
    """The public methods are the tools, and their docstrings are what the model reads."""

    def __init__(
        self, server: Server, users: SiteUsers, exclude: Patterns, policy: SecretPolicy
    ) -> None:
        self._server = server
        self._users = users
        self._exclude = exclude
        self._policy = policy

    def admin_models(self, ctx: Context) -> Json:
        """List the site's models that the other admin tools take."""
        self._exclude.require_matched()
        indexes = []
        for site in _admin_sites():
            read = partial(read_index, self._policy, self._served(), self._visible_admins(site))
            indexes.append(self._read_page(ctx, f"{site.name}:index", [], read))
        models = ChainMap(*filter(None, indexes))
        if None in indexes and not models:
            raise ToolError("The site does not let you into its admin.")
        return {"models": [models[label] for label in sorted(models)]}

    def admin_search(
        self,
        model: str,
        ctx: Context,
        query: str = "",
        filters: FilterValues = None,
        order_by: Names = None,
        fields: list[str] | None = None,
        page: Annotated[int, Field(ge=1)] = 1,
    ) -> Json:
        """List a model's records. query is for the admin's search box. filters is like
        {"status": ["open", "paid"], "total__gte": 100, "owner__ne": 3}; a list means any of.
        order_by is like "-total". fields chooses columns.
        """
        search = Search(query.strip(), filters or {}, _names(order_by), fields)
        return self._read_list(
            ctx, model, search, lambda listing, room: page_of(listing, page, room)
        )

    def admin_report(
        self,
        model: str,
        ctx: Context,
        filters: FilterValues = None,
        query: str = "",
        group_by: Names = None,
        metrics: Names = None,
        order_by: Names = None,
        limit: Annotated[int, Field(ge=1, le=MAX_GROUPS)] = 100,
    ) -> Json:
        """Count or total all the records that admin_search would list. metrics is like
        ["count", "sum:total"], also avg, min, max. group_by takes fields, and a date's
        placed__year, __month, __week or __day. order_by is like "-sum:total".
        """

        def read(listing: ListPage, room: int) -> Json:
            figures = ["count"] if metrics is None else _names(metrics)
            return Report(listing, _names(group_by), figures, _names(order_by)).result(limit, room)

        return self._read_list(ctx, model, Search(query.strip(), filters or {}), read)

    def admin_get(self, model: str, pk: str | int, ctx: Context) -> Json:
        """Read one record's admin page."""
        read = partial(read_record, RecordReader(self._policy), self._served())
        return self._read_model_page(ctx, model, "change", [quote(str(pk))], read)

    def _served(self) -> ServedPages:
        # The page tools may be added after these.
        return self._server.registry.ensure_state(ServedPages)

    def _read_list(
        self, ctx: Context, model: str, search: Search, read: Callable[[ListPage, int], Json]
    ) -> Json:
        """Open a model's list. `read` is given that, and the most bytes that it may return."""

        def open_list(admin: Any, request: SiteRequest, run_view: RunView) -> Json:
            reader = RecordReader(self._policy)
            listing = ListPage(reader, self._served(), admin, request, run_view, search)
            return read(listing, result_limit(ctx) or MODEL_RESULT_BYTES)

        return self._read_model_page(ctx, model, "changelist", [], open_list)

    def _visible_admins(self, site: Any) -> dict[str, Any]:
        """Return a site's ModelAdmins by their models' labels, but for those of hidden models."""
        admins = [each for each in _model_admins(site) if not self._policy.hides_model(each.model)]
        return {admin.opts.label_lower: admin for admin in admins}

    def _read_model_page(
        self, ctx: Context, model: str, page: str, args: list[str], read: ReadModelPage
    ) -> Json:
        """Read a model's page, "changelist" or "change", in the first site that allows it."""
        self._exclude.require_matched()
        for site in _admin_sites():
            admin = self._visible_admins(site).get(model.lower())
            if admin is not None:
                url_name = url_name_of(admin, page)
                found = self._read_page(ctx, url_name, args, partial(_if_allowed, read, admin))
                if found is not None:
                    return found
        # A forbidden model gets the same words as a missing one, so that none is revealed.
        raise ToolError(f"There is no model {model!r:.100} that you can read. " + _MODEL_HINT)

    def _read_page(
        self, ctx: Context, url_name: str, args: list[str], read: ReadPage
    ) -> Json | None:
        """Request a page as the calling user, and have `read` take the place of its view.

        Returns what `read` does, or None if the site's middleware keeps the user from the view.
        """
        with in_site_language():
            path = reverse_or_none(url_name, args)
        if path is None:
            # The site has taken the page out of its URLs, unless it is the key that fits none.
            raise ToolError(NO_RECORD if args == [""] else NOT_SHOWN)
        outcome: Json | None = None

        def around_view(request: SiteRequest, run_view: RunView) -> Any:
            nonlocal outcome
            try:
                # A key such as "1/delete" must not lead to another page.
                if request.resolver_match.url_name != url_name.partition(":")[2]:
                    raise ToolError(NOT_SHOWN)
                outcome = read(request, run_view)
            except ToolError as error:
                # If it were raised here, Django would report it as a crash.
                request.mcpgreen.refusal = error
            return HttpResponse()

        def prepare(request: SiteRequest) -> None:
            require_all_rights(ctx)
            sign_in(request, self._users.calling(ctx)[0])
            request.mcpgreen.around_view = around_view

        request = ApiRequest("GET", path, "", {})
        response = send_following(request, ctx, prepare, may_follow=_may_lead_to_the_page)
        if response.status >= 500:
            raise RuntimeError(f"The admin's page answered {response.status}.")
        if outcome is None and response.status != 200:
            # Only the path, since the query of a single sign-on holds secrets.
            place = response.headers.get("location", "").partition("?")[0]
            report_once(
                f"The site's middleware answers a request for the admin with {response.status} "
                f"{place:.200}".rstrip()
            )
        return outcome


def _may_lead_to_the_page(sent: Hop, target: Hop) -> bool:
    """Whether to follow a redirect. Middleware may also add a parameter, or a tenant's prefix."""
    return is_same_page(sent, target) or target.request.path.endswith(
        without_language(sent.request.path)
    )


def _if_allowed(
    read: ReadModelPage, admin: Any, request: SiteRequest, run_view: RunView
) -> Json | None:
    """Read a model's page, or return None if the user may not view that model."""
    if admin.admin_site.has_permission(request) and admin.has_view_or_change_permission(request):
        return read(admin, request, run_view)
    return None
