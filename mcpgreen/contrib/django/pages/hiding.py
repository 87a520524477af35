"""Keeps a Django site's hidden models and fields out of its pages, by what each request loads.

A page's HTML does not say what it shows. But its code must load a record in order to show it, so:

- The secrets of each record that is loaded are blanked, wherever they stand.
- A page that loads a record of a model that is left out is refused.
- So is a list of the admin that has been searched, filtered or sorted by a secret.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Callable

from django.apps import apps
from django.db.models.signals import post_init
from django.urls import Resolver404, resolve

from mcpgreen.contrib.django.admin.policy import SecretPolicy, is_json
from mcpgreen.contrib.django.admin.records import RecordReader
from mcpgreen.contrib.django.handler import SiteRequest
from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.visitors import Visit
from mcpgreen.expose.patterns import Patterns
from mcpgreen.expose.secrets import blank_hashes, blank_inside, is_secret_name

_SEARCHES_A_SECRET = "That would search, filter or sort by a secret, so the page is not shown."


@dataclass
class _Loaded:
    """What one request has loaded of the models that have something to hide."""

    hiding: Hiding
    records: list[Any] = field(default_factory=list)


_current: ContextVar[_Loaded | None] = ContextVar("mcpgreen_page_records", default=None)


class Hiding:
    """Applies the operator's patterns, and the admin's SecretPolicy, to any page of the site."""

    def __init__(self, exclude: Patterns, show: Patterns) -> None:
        self.policy = SecretPolicy(exclude, show)
        self._reader = RecordReader(self.policy)
        # By model, the fields that may hold a secret.
        self._secret_fields: dict[Any, list[Any]] = {}
        self._excluded: set[Any] = set()
        self._logs: set[Any] = set()
        for model in apps.get_models(include_auto_created=True):
            self.policy.match_patterns(model)
            fields = [
                each for each in model._meta.concrete_fields if self._may_be_secret(model, each)
            ]
            if self.policy.excludes(model):
                self._excluded.add(model)
            if self._reader.is_filtered_log(model):
                self._logs.add(model)
            if fields or model in self._excluded or model in self._logs:
                self._secret_fields[model] = fields
                post_init.connect(_on_record, sender=model)

    @contextlib.contextmanager
    def watching(self, request: SiteRequest, visit: Visit, user: Any) -> Iterator[None]:
        """Note in `visit` what the request's page must not show. Raises ToolError to refuse it."""
        loaded = _Loaded(self)
        contexts: list[Any] = []
        # What the middleware loads, such as the user and their session, is not what the page shows.
        before_view = 0

        def on_view() -> None:
            nonlocal before_view
            before_view = len(loaded.records)
            admin = getattr(getattr(request.resolver_match, "func", None), "model_admin", None)
            if admin is not None:
                _narrow_search(admin)

        request.mcpgreen.before_view.append(on_view)
        request.mcpgreen.after_view.append(
            lambda response: contexts.append(getattr(response, "context_data", None))
        )
        token = _current.set(loaded)
        try:
            yield
        finally:
            _current.reset(token)
        context = contexts[0] if contexts and isinstance(contexts[0], dict) else {}
        withheld = self._withhold_inlines(context, visit)
        self._refuse_searching_secrets(context.get("cl"), request)
        for record in loaded.records[before_view:]:
            model = type(record)
            is_the_user = user is not None and record == user
            is_stored = not record._state.adding  # noqa: SLF001
            if model in self._excluded and is_stored and not is_the_user and model not in withheld:
                raise ToolError(f"The page shows {model._meta.label}, which is left out.")
        visit.secrets.update(text for record in loaded.records for text in self._secrets_of(record))
        visit.secrets.update(self._hidden_names(loaded.records))

    def _may_be_secret(self, model: Any, field: Any) -> bool:
        if field.is_relation or field.choices:
            return False
        policy = self.policy
        return bool(
            is_json(field)
            or policy.naming_fields(model, field)
            or policy.holds_secret(model, field)
        )

    def _secrets_of(self, record: Any) -> Iterator[str]:
        model = type(record)
        values = vars(record)
        for each in self._secret_fields.get(model, ()):
            value = values.get(each.attname)
            if not value or isinstance(value, (bool, float)):
                continue
            names = [values.get(name) for name in self.policy.naming_fields(model, each)]
            found: list[Any] = []
            if self.policy.holds_secret(model, each) or any(is_secret_name(str(n)) for n in names):
                found.append(value)
            elif is_json(each) and not self.policy.shows(model, each.name):
                blank_inside(value, found.append)
            # A hash is known by its form, which is quicker than to look for each of many.
            yield from (text for text in map(str, found) if blank_hashes(text) == text)

    def _hidden_names(self, records: list[Any]) -> Iterator[str]:
        """Yield the names of hidden records that a log has kept, as the admin's own does."""
        for model in self._logs:
            entries = {each.pk: each for each in records if type(each) is model and each.pk}
            if entries:
                stored = model._default_manager.filter(pk__in=list(entries)[:900])
                shown = set(
                    self._reader.without_hidden_entries(stored).values_list("pk", flat=True)
                )
                yield from (entries[pk].object_repr for pk in entries.keys() - shown)

    def _withhold_inlines(self, context: dict[str, Any], visit: Visit) -> set[Any]:
        """Leave out an admin page's inlines of hidden models, and return those models."""
        withheld = set()
        for inline in context.get("inline_admin_formsets", ()):
            if self.policy.hides_model(inline.opts.model):
                withheld.add(inline.opts.model)
                visit.hidden_ids.add(f"{inline.formset.prefix}-group")
        return withheld

    def _refuse_searching_secrets(self, changelist: Any, request: SiteRequest) -> None:
        if not (request.GET and hasattr(changelist, "root_queryset")):
            return
        model, query = changelist.model, changelist.queryset.query
        own = self.policy.secrets_in(model, changelist.root_queryset.query)
        if self.policy.secrets_in(model, query) - own:
            raise ToolError(_SEARCHES_A_SECRET)
        names = [each.lstrip("-") for each in query.order_by if isinstance(each, str)]
        # Every list is sorted by its key in the end.
        names = [name for name in names if name != "pk"] if "o" in request.GET else []
        if not all(self.policy.can_compare(model, name) for name in names):
            raise ToolError(_SEARCHES_A_SECRET)


def _on_record(instance: Any, **others: Any) -> None:
    loaded = _current.get()
    if loaded is not None:
        loaded.records.append(instance)


@cache
def _narrow_search(admin: Any) -> None:
    """Have a ModelAdmin leave its secrets out of our requests' searches."""
    original: Callable[[Any], Any] = admin.get_search_fields

    def get_search_fields(request: Any) -> Any:
        fields, loaded = original(request), _current.get()
        if loaded is None or not fields:
            return fields
        policy = loaded.hiding.policy
        safe = [each for each in fields if policy.can_compare(admin.model, str(each).lstrip("^=@"))]
        # With none, the words would be ignored. With these, the search is refused.
        return safe or fields

    admin.get_search_fields = get_search_fields


def model_of_path(path: str) -> Any:
    """Return the model whose page is at a path, if its view names one."""
    try:
        view = resolve(path).func
    except Resolver404:
        return None
    admin = getattr(view, "model_admin", None)
    view_class = getattr(view, "view_class", None) or getattr(view, "cls", None)
    arguments = getattr(view, "view_initkwargs", None) or {}
    queryset = vars(view_class).get("queryset") if view_class else None
    for owner in (admin, view_class, queryset):
        model = arguments.get("model") or getattr(owner, "model", None)
        if isinstance(model, type) and hasattr(model, "_meta"):
            return model
    return None
