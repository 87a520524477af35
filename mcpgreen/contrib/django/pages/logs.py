"""Blanks the names of hidden records in the entries that a page loads from a log.

The admin's index and its histories show such entries. A name there may be that of a record that
is gone, so nothing else would know it for a secret.
"""

from __future__ import annotations

from typing import Any

from django.db.models.signals import post_init, pre_save

from mcpgreen.contrib.django.admin.read_tracking import ReadLog
from mcpgreen.contrib.django.pages.findings import current_findings, unwatched

# In an entry: for each field that was blanked, its stored value and what has taken its place.
_BLANKED = "_mcpgreen_blanked"


def blank_entries_of(model: Any) -> None:
    """Have our requests load a log's entries with those names blanked."""
    post_init.connect(_blank, sender=model)
    pre_save.connect(_restore, sender=model)


def _blank(sender: Any, instance: Any, **others: Any) -> None:
    findings = current_findings.get()
    values = vars(instance)
    is_new = values.get(sender._meta.pk.attname) is None
    if findings is None or is_new or not findings.reader.is_filtered_log(sender):
        return
    # To find which names are hidden reads records that are not the page's.
    with unwatched(), ReadLog():
        blanked = findings.reader.blanked_entry(instance)
    values[_BLANKED] = {name: (values[name], blanked[name]) for name in blanked}
    values.update(blanked)


def _restore(instance: Any, **others: Any) -> None:
    values = vars(instance)
    for name, (stored, blanked) in values.pop(_BLANKED, {}).items():
        if values[name] == blanked:
            values[name] = stored
