"""Notices that a form is no longer the one that the caller saw.

`submit_form` opens its page afresh. If rows have moved meanwhile, `lines-0-amount` is another
record's. If the version has moved, the site's own check against lost updates would be passed
unasked. So the hidden fields that say such things are compared with those last shown.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from mcpgreen.expose.pages.forms import Form
from mcpgreen.expose.pages.formsets import ROW_FIELD
from mcpgreen.expose.secrets import words_of

_ID_WORDS = frozenset({"id", "ids", "pk", "ptr", "uuid", "guid"})
_VERSION_WORDS = frozenset(
    ("version", "rowversion", "rev", "revision", "etag", "lock", "modified", "updated", "changed")
) | {"changecheck", "changetime", "edittime", "lastmodified"}
_SMALL_NUMBER = re.compile(r"\d{1,9}")
# A form whose target has one of these is for one record, as in /orders/7/delete.
_NUMBER_IN_PATH = re.compile(r"\d")
_MAX_KEPT = 100


class FormVersion(NamedTuple):
    """By name, the hidden values that say which records a form is for, and at which version."""

    records: dict[str, str]
    # None once the caller's own change has moved it.
    versions: dict[str, str] | None

    def differences(self, other: FormVersion) -> set[str]:
        """Name the fields whose values are not the same in both."""
        changed = self.records.items() ^ other.records.items()
        if self.versions is not None and other.versions is not None:
            changed |= self.versions.items() ^ other.versions.items()
        return {name for name, _ in changed}


def version_of(form: Form) -> FormVersion:
    """Read a form's FormVersion."""
    records: dict[str, str] = {}
    versions: dict[str, str] = {}
    action = re.split("[?;]", form.attributes.get("action", ""))[0]
    if _NUMBER_IN_PATH.search(action):
        records["the form's action"] = action
    for control in form.controls:
        name = control.name
        if control.kind != "hidden" or not control.value or control.has_label_element:
            continue
        words = words_of(name)
        if not words or name.startswith("initial-"):
            continue
        is_a_number = _SMALL_NUMBER.fullmatch(control.value) and "time" not in name.lower()
        if not _VERSION_WORDS.isdisjoint(words):
            versions[name] = control.value[:_MAX_KEPT]
        elif words[-1] in _ID_WORDS or ROW_FIELD.fullmatch(name) or is_a_number:
            # A list of ids repeats one name.
            records[name] = f"{hash(records.get(name, 0))} {control.value:.{_MAX_KEPT}}"
    return FormVersion(records, versions)
