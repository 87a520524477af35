"""Keeps what is hidden out of the admin's columns, searches and filters, in our requests only.

Without these, a list with one secret column or filter would have to be refused as a whole.
"""

from __future__ import annotations

from functools import cache, wraps
from typing import Any, Callable

from django.apps import apps

from mcpgreen.contrib.django.admin.records import is_log
from mcpgreen.contrib.django.pages.findings import Findings, current_findings, unwatched
from mcpgreen.contrib.django.pages.views import NOT_SERVED
from mcpgreen.expose.secrets import HIDDEN, blank

# Given the findings, a ModelAdmin and what one of its methods has returned, it gives what to use.
Narrow = Callable[[Findings, Any, Any], Any]


def hook_the_admin() -> None:
    """Patch the admin, if the site has one, and each ModelAdmin that is registered by now."""
    if not apps.is_installed("django.contrib.admin"):
        return
    from django.contrib.admin import helpers
    from django.contrib.admin.sites import all_sites
    from django.contrib.admin.templatetags import admin_list

    for module in (admin_list, helpers):
        _blank_columns_of(module)
    for site in all_sites:
        for admin in vars(site)["_registry"].values():
            _narrow(admin, "get_search_fields", _search_fields)
            _narrow(admin, "get_list_filter", _filters)
            if is_log(admin.model):
                _narrow(admin, "get_queryset", _log_entries)


@cache
def _blank_columns_of(module: Any) -> None:
    """Blank each column or read-only field whose code reads something hidden."""
    lookup_field = module.lookup_field

    @wraps(lookup_field)
    def lookup_or_blank(name: Any, record: Any, *args: Any, **kwargs: Any) -> Any:
        findings = current_findings.get()
        if findings is None or name == "action_checkbox":
            return lookup_field(name, record, *args, **kwargs)
        findings.update()
        secret_count, excluded_count = len(findings.secrets), len(findings.excluded)
        found = lookup_field(name, record, *args, **kwargs)
        value = found[2]
        findings.update()
        is_hidden = len(findings.excluded) > excluded_count
        if hasattr(value, "_meta") and findings.policy.hides_model(type(value)):
            is_hidden = True
        elif not is_hidden and len(findings.secrets) > secret_count and blank(value) == HIDDEN:
            is_hidden = findings.would_leak(str(value), secret_count)
        if not is_hidden:
            return found
        # What is blanked is not shown, so it is no reason to refuse the page.
        del findings.excluded[excluded_count:]
        return None, None, HIDDEN

    module.lookup_field = lookup_or_blank


@cache
def _narrow(admin: Any, method: str, narrow: Narrow) -> None:
    original = getattr(admin, method)

    @wraps(original)
    def narrowed(*args: Any, **kwargs: Any) -> Any:
        found, findings = original(*args, **kwargs), current_findings.get()
        if findings is None or found is None:
            return found
        with unwatched():
            return narrow(findings, admin, found)

    setattr(admin, method, narrowed)


def _search_fields(findings: Findings, admin: Any, fields: Any) -> Any:
    # The one view for autocomplete fields serves every model.
    if findings.policy.hides_model(admin.model):
        findings.refusal = NOT_SERVED
    # With none, the words would be ignored. With the secret ones, the search is refused.
    return findings.policy.searchable(admin.model, fields) or fields


def _filters(findings: Findings, admin: Any, filters: Any) -> list[Any]:
    """Leave out the filters by hidden fields, since each lists its values."""

    def is_shown(entry: Any) -> bool:
        path = entry[0] if isinstance(entry, (list, tuple)) else entry
        return not isinstance(path, str) or findings.policy.can_compare(admin.model, path)

    return list(filter(is_shown, filters))


def _log_entries(findings: Findings, admin: Any, entries: Any) -> Any:
    """Leave out of a log's own list what a search of it would give away."""
    reader = findings.reader
    return (
        reader.without_hidden_entries(entries) if reader.is_filtered_log(admin.model) else entries
    )
