"""Opens a model's list page with a search's query and filters, and checks that it obeys them.

For our requests only, `_CheckedChangeList` is mixed into the site's ChangeList class. It applies
the filters that a URL cannot express, and keeps secrets out of the searching and the ordering.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Callable
from urllib.parse import parse_qsl, urlencode, urlsplit

from django.contrib.admin.exceptions import DisallowedModelAdminLookup
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import FieldError
from django.db.models import F, Model, Q, QuerySet
from django.http import QueryDict

from mcpgreen.contrib.django.admin.columns import ListColumns
from mcpgreen.contrib.django.admin.filters import SearchFilters, filtered_by
from mcpgreen.contrib.django.admin.links import RecordLinks, ServedPages
from mcpgreen.contrib.django.admin.pages import NOT_SHOWN, safe_search_fields
from mcpgreen.contrib.django.admin.querysets import refinable
from mcpgreen.contrib.django.admin.read_tracking import QueryLog
from mcpgreen.contrib.django.admin.records import RecordReader
from mcpgreen.contrib.django.handler import RunView, SiteRequest
from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.versions import is_before

_BAD_FILTERS = "The site's page does not take these filters, or a value does not suit its filter."
# The number that the admin gives to the first page of a list.
_FIRST_PAGE = 0 if is_before("django", "3.2") else 1


@dataclass
class Search:
    """What a caller asks of a list."""

    query: str
    filters: Json
    order_by: list[str] = field(default_factory=list)
    # The columns to show, or None for the list's own.
    fields: list[str] | None = None


class ListPage:
    """One model's list, for one request. Raises ToolError if it does not obey the search.

    `first` is the ChangeList of the site's first page, and `notes` go into the result.
    """

    def __init__(
        self,
        reader: RecordReader,
        served: ServedPages,
        admin: Any,
        request: SiteRequest,
        run_view: RunView,
        search: Search,
    ) -> None:
        self.reader = reader
        self.admin = admin
        self.search_fields = safe_search_fields(reader.policy, admin, request)
        if search.query and not self.search_fields:
            raise ToolError(f"The admin cannot search {admin.opts.label_lower}. Use filters.")
        self._links = RecordLinks(served, reader.policy, admin)
        self._request = request
        self._run_view = run_view
        if getattr(admin.get_changelist, "func", None) is not _get_changelist:
            admin.get_changelist = partial(_get_changelist, admin, admin.get_changelist)
        request.mcpgreen_list_page = self

        # The page says which filters it has only once it is open, so it first opens with none.
        self._query = "" if search.filters else search.query
        self.filters: SearchFilters | None = None
        self.ordering: list[Any] = []
        response = self._checked_response(1)
        _require_table(request, response)
        self.first = response.context_data["cl"]
        filters = SearchFilters(reader, request, self.first, search.filters)
        if search.filters:
            self._query = search.query
            self.filters = filters
            self.first = self.open(1)
            filters.check_obeyed(self.first)
        self.columns = ListColumns(reader, request, self.first, filters)
        self._chosen = None if search.fields is None else self.columns.chosen(search.fields)
        if search.order_by:
            self.ordering = self.columns.ordering(search.order_by)
            self.first = self.open(1)
            shown = getattr(self.first.result_list, "query", self.first.queryset.query)
            if list(shown.order_by) != self.ordering:
                raise ToolError("The site's page keeps its own order. Leave out order_by.")
        self.notes = self._notes(filters)

    def open(self, number: int) -> Any:
        """Return the ChangeList of one of the site's own pages, counted from 1."""
        return self._checked_response(number).context_data["cl"]

    def rows(self, changelist: Any, part: slice) -> list[Json]:
        """Return the key and the columns of some of a ChangeList's records."""
        records = list(changelist.result_list)[part]
        # So that the log of each computed cell need not wrap the connections.
        with QueryLog():
            return [
                {
                    "pk": self.reader.key(record),
                    **self.columns.values(record, self._chosen, changelist.queryset),
                    **self._links.of(record),
                }
                for record in records
            ]

    def all_records(self) -> Any:
        """Return the queryset of the whole list. Raises ToolError if the page shows less."""
        queryset, page = self.first.queryset, self.first.result_list
        if not (isinstance(page, QuerySet) and page.query.where == queryset.query.where):
            expected = queryset[: self.first.paginator.per_page]
            if not {record.pk for record in expected} <= {record.pk for record in page}:
                raise ToolError(
                    "The site's page picks its rows outside the database. Use admin_search."
                )
        return refinable(queryset)

    def _notes(self, filters: SearchFilters) -> Json:
        """Say what can be filtered by, and how the list differs from what was asked for."""
        all_fields = self.admin.get_search_fields(self._request) if self._query else ()
        notes: Json = {
            "default_filters": filters.defaults(self.first),
            "not_searched": [str(field) for field in all_fields if field not in self.search_fields],
        }
        if self.reader.is_filtered_log(self.admin.model):
            notes["left_out"] = "Any entries about hidden records, or whose names may hold secrets."
        return {"filters": filters.names, **{name: note for name, note in notes.items() if note}}

    def _checked_response(self, number: int) -> Any:
        """Return the view's response for a page. Raises ToolError if that is not the list."""
        parameters = self.filters.parameters if self.filters else {}
        page_num = number - 1 + _FIRST_PAGE
        parameters = {**parameters, "q": self._query, "p": str(page_num)}
        response = self._run_view_with(parameters)
        target = urlsplit(response.get("Location", ""))
        if response.status_code in (301, 302) and target.path in ("", self._request.path):
            added = dict(parse_qsl(target.query))
            # This is how the admin reports a bad lookup.
            if "e" in added:
                raise ToolError(_BAD_FILTERS)
            # A site may turn a filter on by sending the user to the same page with it.
            response = self._run_view_with({**added, **parameters})
        changelist = (getattr(response, "context_data", None) or {}).get("cl")
        if not (
            isinstance(changelist, _CheckedChangeList)
            and changelist.page_num == page_num
            and all(isinstance(record, Model) for record in changelist.result_list)
        ):
            raise ToolError(NOT_SHOWN)
        if self._query and not changelist.has_searched:
            raise ToolError("The site's page ignores this query. Use other words, or filters.")
        return response

    def _run_view_with(self, parameters: dict[str, str]) -> Any:
        query_string = urlencode(parameters, errors="replace")
        self._request.META["QUERY_STRING"] = query_string
        self._request.GET = QueryDict(query_string)
        try:
            return self._run_view()
        except (DisallowedModelAdminLookup, IncorrectLookupParameters):
            raise ToolError(_BAD_FILTERS) from None


def _get_changelist(admin: Any, original: Callable[..., Any], request: Any, **kwargs: Any) -> Any:
    """Stand in for a ModelAdmin's `get_changelist`. A browser's request gets the site's class."""
    base = original(request, **kwargs)
    page: ListPage | None = getattr(request, "mcpgreen_list_page", None)
    if page is None or page.admin is not admin or not issubclass(base, ChangeList):
        return base
    return type(base.__name__, (_CheckedChangeList, base), {"list_page": page})


class _TableReached(Exception):
    """A template has begun to render the table of records."""


class _CheckedChangeList(ChangeList):  # type: ignore[misc]
    """Goes before the site's own ChangeList class, to apply a search exactly and read no secret."""

    list_page: ListPage
    model_admin: Any
    # Whether the query has changed the queryset.
    has_searched = False
    # Set by `_require_table`.
    stops_at_the_table = False

    def get_filters(self, request: SiteRequest) -> Any:
        found = super().get_filters(request)
        custom = self.list_page.filters.custom if self.list_page.filters else {}
        for spec in found[0]:
            texts = custom.get(getattr(spec, "parameter_name", ""), ())
            if len(texts) > 1:
                spec.queryset = partial(_filter_by_any, copy.copy(spec), texts)
        return found

    def get_queryset(self, request: SiteRequest, *args: Any, **kwargs: Any) -> Any:
        page = self.list_page
        shared_admin = self.model_admin
        # The admin serves other requests meanwhile, so a copy of it does the searching.
        admin = self.model_admin = copy.copy(shared_admin)
        admin.search_fields = page.search_fields
        admin.get_search_fields = lambda request: page.search_fields
        admin.get_search_results = partial(self._checked_search, admin.get_search_results)
        try:
            queryset = refinable(super().get_queryset(request, *args, **kwargs))
        finally:
            self.model_admin = shared_admin
        if page.filters is not None:
            queryset = queryset.filter(*page.filters.conditions)
        if page.reader.is_filtered_log(self.model):
            queryset = page.reader.without_hidden_entries(queryset)
        if page.ordering:
            # This comes last, since a site's search may sort by relevance.
            queryset = queryset.order_by(*page.ordering)
            if not queryset.query.standard_ordering:
                queryset = queryset.reverse()
        return queryset

    def get_ordering(self, request: SiteRequest, queryset: Any) -> Any:
        ordering = list(super().get_ordering(request, queryset))
        # With a random order, pages would repeat some records and miss others.
        kept = [term for term in ordering if term != "?" and not self._is_secret(term, queryset)]
        return ordering if len(kept) == len(ordering) else [*kept, "-pk"]

    def get_ordering_field_columns(self) -> Any:
        # The tag that renders the table asks this first, in Django and in packages with their own.
        if self.stops_at_the_table:
            raise _TableReached
        return super().get_ordering_field_columns()

    def _is_secret(self, term: Any, queryset: Any) -> bool:
        """Whether a term of an ordering reads a secret."""
        expression = F(term.lstrip("-")) if isinstance(term, str) else term
        try:
            resolved = expression.resolve_expression(queryset.query.clone())
        except FieldError:
            # It is a column that `extra()` adds.
            return False
        return bool(self.list_page.reader.policy.secrets_in(self.model, resolved))

    def _checked_search(
        self, search: Callable[..., Any], request: SiteRequest, queryset: Any, term: str
    ) -> tuple[Any, bool]:
        """Run the admin's `get_search_results`. Raises ToolError if that compares a secret."""
        found, has_duplicates = search(request, queryset, term)
        if term:
            policy = self.list_page.reader.policy
            before, after = queryset.query, found.query
            if policy.secrets_in(self.model, after) - policy.secrets_in(self.model, before):
                raise ToolError(
                    f"The admin cannot search {self.model._meta.label_lower} without its secrets. "
                    "Use filters."
                )
            self.has_searched = after.where != before.where or after.order_by != before.order_by
            if self.list_page.filters and self.list_page.filters.custom:
                # A site's own search often adds records from outside what was filtered.
                found = refinable(found).filter(pk__in=queryset.values("pk"))
        return found, has_duplicates


def _filter_by_any(spec: Any, texts: list[str], request: SiteRequest, queryset: Any) -> Any:
    """Apply a SimpleListFilter once for each value, and keep the records that any gives."""
    condition = Q()
    for text in texts:
        condition |= Q(pk__in=filtered_by(spec, text, request, queryset).values("pk"))
    return queryset.filter(condition)


def _require_table(request: SiteRequest, response: Any) -> None:
    """Raise ToolError if the model's own template shows something else in place of the table."""
    response.context_data["cl"].stops_at_the_table = True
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
