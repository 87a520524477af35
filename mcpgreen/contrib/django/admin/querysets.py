"""Helpers for querysets that the site's code has made, and that may be of any shape."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from django.db import connections
from django.db.models import Model

from mcpgreen.contrib.django.admin.policy import field_of

# How many relations deep a record's name is followed.
_MAX_DEPTH = 4


def refinable(queryset: Any) -> Any:
    """Return the same records in a queryset that can be filtered and sorted.

    A slice cannot be, and which records DISTINCT ON keeps depends on the order.
    """
    if queryset.query.can_filter() and not queryset.query.distinct_fields:
        return queryset
    keys = queryset.values_list("pk", flat=True)
    if not connections[queryset.db].features.allow_sliced_subqueries_with_in:
        keys = list(keys)
    whole = queryset.all()
    whole.query.clear_limits()
    whole.query.distinct_fields = ()
    return whole.filter(pk__in=keys)


def with_followed_relations(queryset: Any) -> Iterator[Any]:
    """Yield each record. Once the caller follows a relation from one, the rest come with it.

    So the names of any number of records take a few queries, though each names another record.
    """
    # A field that is deferred would take a query for each record, and cannot be joined.
    queryset = queryset.defer(None)
    pending = {record.pk: record for record in queryset}
    joined: set[str] = set()
    while pending:
        _, record = pending.popitem()
        yield record
        followed = set(_loaded_relations(record))
        if not followed <= joined:
            joined |= followed
            # `prefetch_related` fails on SQLite for 1,000 records, in Django 5.2.
            again = queryset.select_related(*joined)
            pending = {each.pk: each for each in again if each.pk in pending}


def _loaded_relations(record: Any, parents: tuple[Any, ...] = ()) -> Iterator[str]:
    """Yield the path of each related record that has been loaded through `record`."""
    for name, related in record._state.fields_cache.items():  # noqa: SLF001
        # A generic key has no model to join, and a one-to-one field also caches the way back.
        can_join = getattr(field_of(record, name), "related_model", None) is not None
        if can_join and not any(related is parent for parent in parents):
            yield name
            if isinstance(related, Model) and len(parents) < _MAX_DEPTH:
                for path in _loaded_relations(related, (*parents, record)):
                    yield f"{name}__{path}"
