"""Tells the write guard what only a Django site's settings and models know."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from functools import cache, wraps
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.mail import EmailMessage
from django.db import Error, connections
from django.db.models.signals import pre_save

from mcpgreen.contrib.django.connections import closing_new_connections
from mcpgreen.expose.pages.browsing.sql_writes import only_record_a_visit
from mcpgreen.expose.pages.browsing.write_guard import (
    current_guard,
    guard_databases,
    raise_if_stopped,
)
from mcpgreen.expose.patterns import Patterns


def writable_tables(given: Iterable[str]) -> list[str]:
    """Return the operator's patterns, with the table of each model that one fits.

    Raises ConfigError for a pattern that fits no model and no table.
    """
    patterns = Patterns(given, "--writable-table")
    if not patterns:
        return []
    tables = [
        model._meta.db_table
        for model in apps.get_models(include_auto_created=True)
        if patterns.matches(model._meta.label, model._meta.db_table)
    ]
    if patterns.has_unmatched:
        # A table may have no model.
        with closing_new_connections():
            for connection in connections.all():
                with contextlib.suppress(Error):
                    patterns.matches(*connection.introspection.table_names(include_views=True))
    patterns.check()
    return [*patterns, *tables]


def bookkeeping_tables() -> list[str]:
    """Return the tables of the site's caches and sessions, which may have any names."""
    from django.contrib.sessions.base_session import AbstractBaseSession

    caches = [each for each in settings.CACHES.values() if "DatabaseCache" in each["BACKEND"]]
    sessions = [each for each in apps.get_models() if issubclass(each, AbstractBaseSession)]
    return [each["LOCATION"] for each in caches] + [each._meta.db_table for each in sessions]


@cache
def guard_the_site() -> None:
    """Put the site's writes under the current guard, and keep a stopped view from sending mail."""
    guard_databases()
    pre_save.connect(_allow_recording_a_visit)
    send = EmailMessage.send

    @wraps(send)
    def send_unless_stopped(*args: Any, **kwargs: Any) -> Any:
        raise_if_stopped(current_guard.get())
        return send(*args, **kwargs)

    EmailMessage.send = send_unless_stopped


def _allow_recording_a_visit(sender: Any, instance: Any, using: str, **others: Any) -> None:
    """Let a `save()` through that only changes such a field as `last_seen`.

    Its statement sets every column, and so does not say which have changed.
    """
    guard = current_guard.get()
    if guard is None or instance._state.adding or others.get("update_fields"):  # noqa: SLF001
        return
    fields = sender._meta.concrete_fields
    fields = [each for each in fields if not getattr(each, "auto_now", False)]
    if not any(only_record_a_visit([each.column]) for each in fields):
        return
    rows = sender._base_manager.using(using).filter(pk=instance.pk)  # noqa: SLF001
    for stored in rows.values(*(each.attname for each in fields)):
        changed = [f.column for f in fields if getattr(instance, f.attname) != stored[f.attname]]
        if not changed or only_record_a_visit(changed):
            guard.harmless.updates.update(each.model._meta.db_table.lower() for each in fields)
