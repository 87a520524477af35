"""Opens a model's list page with a search's query and filters, and sees that it obeys them."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from django.core.exceptions import FieldError
from django.db.models import F, Model, Q
from django.http import QueryDict

from mcpgreen.contrib.django.adminfilters import Filters
from mcpgreen.contrib.django.adminpages import NOT_SHOWN, Show, search_fields
from mcpgreen.contrib.django.adminvalues import Values
from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json

# On a request of ours, its ListPage.
_LIST_PAGE = "mcpgreen_list_page"
_UNSUITED = "The site's page does not take these filters, or a value does not suit its filter."


class ListPage:
    """One model's list, for one request. `first` is the ChangeList of its first page."""

    def __init__(
        self, values: Values, admin: Any, request: Any, show: Show, query: str, wanted: Json
    ) -> None:
        self.values = values
        self.admin = admin
        self.search_fields = search_fields(values.secrets, admin, request)
        if query and not self.search_fields:
            raise ToolError(f"The admin cannot search {admin.opts.label_lower}. Use filters.")
        self._request = request
        self._show = show
        get_changelist = admin.get_changelist
        if not isinstance(get_changelist, _GetChangeList):
            admin.get_changelist = _GetChangeList(get_changelist)
        setattr(request, _LIST_PAGE, self)

        # The page says which filters it has only once it is open.
        self.query = "" if wanted else query
        self.filters: Filters | None = None
        response = self._respond(1)
        _require_rows_are_shown(request, response)
        self.first = response.context_data["cl"]
        filters = Filters(values, request, self.first, wanted)
        if wanted:
            self.query, self.filters = query, filters
            self.first = self.open(1)
            filters.check_obeyed(self.first)
        self.notes = self._notes(filters)

    def open(self, number: int) -> Any:
        """Return the ChangeList of one of the site's own pages."""
        return self._respond(number).context_data["cl"]

    def _notes(self, filters: Filters) -> Json:
        """Say what can be filtered by, and how the list differs from what was asked for."""
        notes: Json = {"filters": filters.names}
        defaults = filters.defaults(self.first)
        if defaults:
            notes["default_filters"] = defaults
        all_fields = self.admin.get_search_fields(self._request) if self.query else ()
        skipped = [str(each) for each in all_fields if each not in self.search_fields]
        if skipped:
            notes["not_searched"] = skipped
        if self.values.hides_entries_of(self.admin.model):
            notes["left_out"] = "Any entries about hidden records, or whose names may hold secrets."
        return notes

    def _respond(self, number: int) -> Any:
        parameters = self.filters.parameters if self.filters else {}
        asked = {**parameters, "q": self.query, "p": str(number)}
        response = self._respond_to(asked)
        target = urlsplit(response.get("Location", ""))
        if response.status_code in (301, 302) and target.path in ("", self._request.path):
            added = dict(parse_qsl(target.query))
            if "e" in added:
                raise ToolError(_UNSUITED)
            # A site may turn a filter on by sending the user to the same page with it.
            response = self._respond_to({**added, **asked})
        changelist = (getattr(response, "context_data", None) or {}).get("cl")
        if not isinstance(changelist, _Obedient) or changelist.page_num != number:
            raise ToolError(NOT_SHOWN)
        if not all(isinstance(each, Model) for each in changelist.result_list):
            raise ToolError(NOT_SHOWN)
        if self.query and not changelist.has_searched:
            raise ToolError("The site's page ignores this query. Use other words, or filters.")
        return response

    def _respond_to(self, parameters: dict[str, str]) -> Any:
        from django.contrib.admin.exceptions import DisallowedModelAdminLookup
        from django.contrib.admin.options import IncorrectLookupParameters

        text = urlencode(parameters, errors="replace")
        self._request.META["QUERY_STRING"], self._request.GET = text, QueryDict(text)
        try:
            return self._show()
        except (DisallowedModelAdminLookup, IncorrectLookupParameters):
            raise ToolError(_UNSUITED) from None


class _GetChangeList:
    """Stands in for an admin's `get_changelist`. It changes nothing for a browser's request."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __call__(self, request: Any, **options: Any) -> Any:
        base = self._original(request, **options)
        page = getattr(request, _LIST_PAGE, None)
        if page is None or page.admin.get_changelist is not self:
            return base
        return type(base.__name__, (_Obedient, base), {"list_page": page})


class _TableReached(Exception):
    """A template has begun to render the table of records."""


class _Obedient:
    """Mixed into the site's ChangeList: it applies a search exactly, and looks at no secret."""

    list_page: ListPage
    model: Any
    model_admin: Any
    page_num: int
    result_list: Any
    has_searched = False
    stops_at_the_table = False

    def get_filters(self, request: Any) -> Any:
        specs, *rest = super().get_filters(request)  # type: ignore[misc]
        own = self.list_page.filters.own if self.list_page.filters else {}
        for spec in specs:
            texts = own.get(getattr(spec, "parameter_name", ""), ())
            if len(texts) > 1:
                spec.queryset = partial(_with_either, copy.copy(spec), texts)
        return (specs, *rest)

    def get_queryset(self, request: Any, *args: Any, **options: Any) -> Any:
        page, admin = self.list_page, self.model_admin
        # The admin serves other requests meanwhile, so a copy of it does the searching.
        self.model_admin = copy.copy(admin)
        self.model_admin.search_fields = page.search_fields
        self.model_admin.get_search_fields = lambda request: page.search_fields
        search = self.model_admin.get_search_results
        self.model_admin.get_search_results = partial(self._search, search)
        try:
            queryset = super().get_queryset(request, *args, **options)  # type: ignore[misc]
        finally:
            self.model_admin = admin
        if page.filters is not None:
            queryset = queryset.filter(*page.filters.conditions)
        if page.values.hides_entries_of(self.model):
            queryset = page.values.without_hidden_entries(queryset)
        return queryset

    def get_ordering(self, request: Any, queryset: Any) -> Any:
        ordering = list(super().get_ordering(request, queryset))  # type: ignore[misc]
        # With a random order, pages would repeat some records and miss others.
        kept = [term for term in ordering if term != "?" and not self._is_secret(term, queryset)]
        return ordering if len(kept) == len(ordering) else [*kept, "-pk"]

    def get_ordering_field_columns(self) -> Any:
        # The tag that renders the table asks this first, in Django and in packages with their own.
        if self.stops_at_the_table:
            raise _TableReached
        return super().get_ordering_field_columns()  # type: ignore[misc]

    def _is_secret(self, term: Any, queryset: Any) -> bool:
        expression = F(term.lstrip("-")) if isinstance(term, str) else term
        try:
            resolved = expression.resolve_expression(queryset.query.clone())
        except FieldError:
            # It is a column that `extra()` adds.
            return False
        return bool(self.list_page.values.secrets.compared_in(self.model, resolved))

    def _search(self, search: Any, request: Any, queryset: Any, term: str) -> Any:
        found, has_duplicates = search(request, queryset, term)
        if not term:
            return found, has_duplicates
        secrets, before, after = self.list_page.values.secrets, queryset.query, found.query
        if secrets.compared_in(self.model, after) - secrets.compared_in(self.model, before):
            label = self.model._meta.label_lower
            raise ToolError(f"The admin cannot search {label} without its secrets. Use filters.")
        self.has_searched = after.where != before.where or after.order_by != before.order_by
        if self.list_page.filters and self.list_page.filters.own:
            # A site's own search often adds records from outside what was filtered.
            found = found.filter(pk__in=queryset.values("pk"))
        return found, has_duplicates


def _with_either(spec: Any, texts: list[str], request: Any, queryset: Any) -> Any:
    """Apply a SimpleListFilter once for each value, and keep the records that any gives."""
    condition = Q()
    for text in texts:
        spec.used_parameters = {spec.parameter_name: text}
        narrowed = spec.queryset(request, queryset)
        if narrowed is None:
            return queryset
        condition |= Q(pk__in=narrowed.values("pk"))
    return queryset.filter(condition)


def _require_rows_are_shown(request: Any, response: Any) -> None:
    """Raise ToolError if the model's own template shows something else in place of the table."""
    changelist = response.context_data["cl"]
    changelist.stops_at_the_table = True
    try:
        template = response.resolve_template(response.template_name)
        if template.origin.template_name == "admin/change_list.html":
            return
        template.render(response.context_data, request)
    except Exception:
        # Either the table was reached, or the page cannot be rendered here, as where static files
        # were never collected. Then nothing says that it is a report.
        return
    raise ToolError(NOT_SHOWN)
