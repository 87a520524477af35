"""Notices that a form is no longer the one that the caller saw.

`submit_form` opens its page afresh. If rows have moved meanwhile, `lines-0-amount` is another
record's. If the version has moved, the site's own check against lost updates would be passed
unasked. So the hidden fields that say such things are compared with those last shown.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from mcpgreen.expose.pages.parsing.addresses import path_of, query_of
from mcpgreen.expose.pages.parsing.forms import SUBMIT_KINDS, Form
from mcpgreen.expose.pages.parsing.formsets import ROW_FIELD, row_of
from mcpgreen.expose.sensitive_paths import may_name_an_action
from mcpgreen.schema.secret_names import words_of

_ID_WORDS = frozenset({"id", "ids", "pk", "ptr", "uuid", "guid"})
_VERSION_WORDS = frozenset(
    ("version", "rowversion", "rev", "revision", "etag", "lock", "modified", "updated", "changed")
) | {"changecheck", "changetime", "edittime", "lastmodified"}
_SMALL_NUMBER = re.compile(r"\d{1,9}")
# A form whose target has one of these is for one record, as in /orders/7/delete.
_NUMBER_IN_PATH = re.compile(r"\d")
# These change with the session or the clock. Some sites make the token the name.
_TOKEN_NAME = re.compile(r"[cx]srf|tok|nonce|sess|^sid$|time|^__|^[0-9a-f]{32}$", re.IGNORECASE)
_ACTION = "the form's action"
_MAX_KEPT = 100


class FormVersion(NamedTuple):
    """By name, the hidden values that say which records a form is for, and at which version."""

    records: dict[str, str]
    versions: dict[str, str]
    # All else that it sends unseen. Where each row has a form, any of these may tell them apart.
    others: dict[str, str]

    def differences(self, other: FormVersion, is_one_of_many: bool) -> set[str]:
        """Name the fields whose values are not the same in both."""
        changed = self.records.items() ^ other.records.items()
        changed |= self.versions.items() ^ other.versions.items()
        if is_one_of_many:
            changed |= self.others.items() ^ other.others.items()
        return {name for name, _ in changed}

    def is_like(self, other: FormVersion) -> bool:
        """Whether both have a field of one name that says which record or version they are for."""
        return not {*self.records, *self.versions}.isdisjoint([*other.records, *other.versions])


def version_of(form: Form) -> FormVersion:
    """Read a form's FormVersion."""
    version = FormVersion({}, {}, {})
    path, _, query = form.attributes.get("action", "").partition("?")
    path = path.partition(";")[0]
    _note(version.records if _NUMBER_IN_PATH.search(path) else version.others, _ACTION, path)
    for name, value in query_of(f"?{query}"):
        if not _TOKEN_NAME.search(name):
            _note(version.others, name, value)
    for control in form.controls:
        name, value = control.name, control.value
        if control.kind in SUBMIT_KINDS:
            _note(version.others, name or _ACTION, value + control.attributes.get("formaction", ""))
        elif control.kind == "hidden" and name and value and not control.has_label_element:
            values = _place_of(version, name, value)
            if values is not None:
                _note(values, name, value)
    return version


def changes_in(
    form: Form,
    forms: list[Form],
    seen: list[FormVersion],
    named: list[str],
    is_chosen_by_number: bool,
) -> set[str]:
    """Name what is not as the caller saw it, in one of a page's `forms`.

    `named` has the names of the fields and the button that the call means.
    """
    now = version_of(form)
    in_its_place = seen[form.number - 1 : form.number]
    if not is_chosen_by_number:
        # Its fields or its button have singled it out, and it may have moved.
        earlier = list(filter(now.is_like, seen)) or [*in_its_place, *seen]
        differences = [_changes_since(each, now, named, False) for each in earlier]
        return min(differences, key=len, default=set(now.records))
    if not in_its_place:
        return {"its number"}
    alike = [each for each in seen if each.others.keys() == now.others.keys()]
    # The last row that is left has none beside it now, but had.
    is_one_of_many = len(alike) > 1 or len(seen) != len(forms)
    return _changes_since(in_its_place[0], now, named, is_one_of_many)


def last_seen(
    address: str, form: Form, forms: list[Form], pages: list[tuple[str, list[FormVersion]]]
) -> list[FormVersion] | None:
    """Return the forms last shown of the page at `address`, which now has `forms`.

    `pages` are those seen, the oldest first. A query may only say where the caller came from, so
    a page has many addresses.
    """
    exact = dict(pages).get(address)
    if exact is not None:
        return exact
    now = version_of(form)
    search_fields = {
        each.name
        for other in forms
        if not other.posts()
        for each in other.controls
        if each.is_field
    }
    search = {(name, value) for name, value in query_of(address) if name in search_fields}
    for other, seen in reversed(pages):
        # With a search of their own, the caller means the rows that it finds.
        is_one_page = _may_be_one_page(address, other) and search <= set(query_of(other))
        if is_one_page and any(map(now.is_like, seen)):
            return seen
    return None


def _may_be_one_page(address: str, other: str) -> bool:
    """Whether two addresses have one path, and queries that name no different records."""
    if path_of(address).rstrip("/") != path_of(other).rstrip("/"):
        return False
    others = dict(query_of(other))
    return not any(
        value.isdecimal() or may_name_an_action(name) or not _ID_WORDS.isdisjoint(words_of(name))
        for name, value in query_of(address)
        if others.get(name, value) != value
    )


def _changes_since(
    seen: FormVersion, now: FormVersion, named: list[str], is_one_of_many: bool
) -> set[str]:
    """Name the differences, less the rows that have been added and that the call leaves alone."""
    changed = seen.differences(now, is_one_of_many)
    known_rows = set(map(row_of, [*seen.records, *seen.versions, *named]))
    rows = {name: row_of(name) for name in changed}
    added = {name: row[0] for name, row in rows.items() if row and row not in known_rows}
    counters = {
        f"{prefix}-{kind}_FORMS" for prefix in added.values() for kind in ("TOTAL", "INITIAL")
    }
    return changed - added.keys() - counters


def _place_of(version: FormVersion, name: str, value: str) -> dict[str, str] | None:
    """Return the part of a FormVersion in which a hidden value belongs, if it does in any."""
    words = [word for word in words_of(name) if not word.isdecimal()]
    if not words or name.startswith("initial-"):
        return None
    if not _VERSION_WORDS.isdisjoint(words):
        return version.versions
    if words[-1] in _ID_WORDS or ROW_FIELD.fullmatch(name):
        return version.records
    if _TOKEN_NAME.search(name):
        return None
    return version.records if _SMALL_NUMBER.fullmatch(value) else version.others


def _note(values: dict[str, str], name: str, value: str) -> None:
    """Keep a value, in bounded space. A list of ids repeats one name."""
    value = f"{values[name]} {value}" if name in values else value
    values[name] = value if len(value) <= _MAX_KEPT else str(hash(value))
