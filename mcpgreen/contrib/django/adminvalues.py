"""Turns what a page would show of a record into data, with whatever is hidden blanked."""

from __future__ import annotations

import contextlib
import datetime
import html
import json
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial
from typing import Any, Callable

from django.apps import apps
from django.core.exceptions import FieldDoesNotExist, ObjectDoesNotExist
from django.db import models, router, transaction
from django.utils import translation
from django.utils.html import strip_tags

from mcpgreen.contrib.django.adminwatch import Reads, noting_reads, watch
from mcpgreen.contrib.django.secrets import Secrets, is_json
from mcpgreen.contrib.secrets import (
    HIDDEN,
    HIDDEN_HASH,
    blank,
    blank_hashes,
    blank_inside,
    is_secret_name,
)
from mcpgreen.protocol.codec import Json

_MOST_RELATED = 100
# A shorter secret may stand in another field by chance.
_SHORTEST_COPY = 8


def watch_fields(secrets: Secrets) -> None:
    """Watch each field that may hold something hidden."""
    for model in apps.get_models():
        for field in model._meta.concrete_fields:
            depends_on_record = is_log(model) or secrets.naming_fields(model, field)
            if depends_on_record or is_json(field) or secrets.hides_field(model, field):
                watch(model, field)


def is_log(model: Any) -> bool:
    """Whether a model stores other records' names, as the admin's LogEntry and audit logs do."""
    has_type = getattr(field_of(model, "content_type"), "is_relation", False)
    return has_type and field_of(model, "object_repr") is not None


def field_of(model: Any, name: Any) -> Any:
    """Return the field of that name of a model or record, or None."""
    try:
        return model._meta.get_field(name)
    except FieldDoesNotExist:
        return None


def add_under_a_free_name(values: Json, name: str, value: Any) -> None:
    """Add a value without replacing another, since a page may have two parts of one name."""
    free, number = name, 1
    while free in values:
        number += 1
        free = f"{name} {number}"
    values[free] = value


class Values:
    """Reads records for one request."""

    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets
        self._hides_entry: Callable[[Any, Any], bool] = cache(self._is_a_hidden_entry)

    def key(self, record: Any) -> Any:
        """Return a record's primary key, or what stands for it."""
        if self.secrets.hides_field(type(record), record._meta.pk):
            return HIDDEN
        return self._plain(record.pk)

    def columns(self, record: Any, names: Iterable[Any], admin: Any, queryset: Any) -> Json:
        """Read the columns or read-only fields of a record that came from `queryset`."""
        model = type(record)
        values: Json = {}
        copied = self._secrets_of(record, queryset)
        for name in names:
            label = name if isinstance(name, str) else name.__name__
            if label == "pk" or self.is_left_out(record, label):
                continue
            field = field_of(record, name)
            try:
                if getattr(field, "concrete", False) and field.name == name:
                    value = self.stored(record, field, getattr(record, name), copied)
                else:
                    value = self.computed(partial(_column, name, record, admin), copied)
                    value = self.named(model, label, value)
            except (ObjectDoesNotExist, AttributeError, ValueError):
                # The admin shows these as empty too.
                value = None
            add_under_a_free_name(values, "text" if label == "__str__" else label, value)
        return values

    def is_left_out(self, record: Any, name: str) -> bool:
        """Whether a column is a password, which is not even named."""
        if name.rpartition("__")[2] != "password":
            return False
        field = field_of(record, name)
        if field is None:
            return not self.secrets.shows(type(record), name)
        return self.secrets.hides_field(type(record), field)

    def stored(self, record: Any, field: Any, value: Any, copied: list[str] | None = None) -> Any:
        """Return the value of one of a record's own fields."""
        if field.is_relation:
            return self._plain(value)
        if self.secrets.hides_value(record, field):
            return blank(value)
        labels = dict(field.flatchoices) if type(value) is int else {}
        if labels and value in labels:
            # A choice that is a number would say nothing by itself.
            return {"value": value, "text": str(labels[value])}
        if self.secrets.shows(type(record), field.name):
            return self._plain(value)
        if copied is None:
            copied = self._secrets_of(record, None)
        return blank_inside(_without(copied, self._plain(value)))

    def initial(self, record: Any, value: Any) -> Any:
        """Return the value that a form has given a field of its own."""
        return _without(self._secrets_of(record, None), self._plain(value))

    def named(self, model: Any, name: str, value: Any) -> Any:
        """Judge by its name a value that is no field's."""
        if self.secrets.shows(model, name):
            return value
        return blank(value) if is_secret_name(name) else blank_inside(value)

    def computed(self, compute: Callable[[], Any], copied: Iterable[str] = ()) -> Any:
        """Run the site's code, and blank what it has made of anything hidden."""
        with noting_reads() as reads:
            value = self._plain(compute())
        if blank(value) != HIDDEN:
            return value
        if any(map(self._selects_a_secret, reads.selections)):
            return HIDDEN
        hidden, nested = self._hidden_in(reads)
        text = json.dumps(value, ensure_ascii=False, default=str)
        for secret in hidden:
            is_whole = json.dumps(secret, ensure_ascii=False)[1:-1] in text
            if not (is_whole and isinstance(value, (str, list, dict))):
                # The value may be a part of the secret, or another spelling of it.
                return HIDDEN
        return _without([*hidden, *nested, *copied], value)

    def reads_a_secret(self, compute: Callable[[], Any]) -> bool:
        """Run the site's code, and say whether it has read anything hidden."""
        with noting_reads() as reads:
            compute()
        if any(map(self._selects_a_secret, reads.selections)):
            return True
        return any(self.secrets.hides_value(record, field) for record, field, _ in reads.values)

    def related(self, record: Any, label: Callable[[Any], Any] = str) -> Any:
        """Return all that a page shows of another record: its key and its name."""
        # These reads are ours, and no sign that an enclosing column has used a secret.
        with noting_reads():
            if self.hides_record(record):
                return HIDDEN
            key, copied = self.key(record), self._secrets_of(record, None)
        return {"pk": key, "text": blank_inside(self.computed(lambda: label(record), copied))}

    def several(self, queryset: Any, label: Callable[[Any], Any] = str) -> Any:
        """Return related records, and after the first hundred, the number of the rest."""
        if self.secrets.hides_model(queryset.model):
            return HIDDEN
        shown = [self.related(each, label) for each in queryset[: _MOST_RELATED + 1]]
        if len(shown) > _MOST_RELATED:
            shown[-1] = {"not_shown": queryset.count() - _MOST_RELATED}
        return shown

    def hides_record(self, record: Any) -> bool:
        """Whether a record is of a hidden model, or is a log's entry that may name a secret."""
        model = type(record)
        if self.secrets.hides_model(model):
            return True
        return self.hides_entries_of(model) and self._hides_entry(model, record.pk)

    def _is_a_hidden_entry(self, model: Any, pk: Any) -> bool:
        entry = models.QuerySet(model).filter(pk=pk)
        return not self.without_hidden_entries(entry).exists()

    def hides_entries_of(self, model: Any) -> bool:
        """Whether a model is a log, some of whose entries may be left out."""
        return is_log(model) and not self.secrets.shows(model, "object_repr")

    def without_hidden_entries(self, entries: Any) -> Any:
        """Leave out of a log the entries about hidden models, and those that may name a secret."""
        entries = entries.exclude(content_type__in=self._hidden_content_types)
        if field_of(entries.model, "change_message") is not None:
            # The entry of a record also has the names of the inline records that changed with it.
            with translation.override(None):
                kinds = {str(model._meta.verbose_name) for model in self._models_with_hidden_names}
            for kind in kinds:
                entries = entries.exclude(change_message__contains=f'"name": {json.dumps(kind)}')
        return entries

    @cached_property
    def _hidden_content_types(self) -> list[Any]:
        kinds = apps.get_model("contenttypes.ContentType").objects.all()
        # What a model that is gone had for a name cannot be known.
        hidden = [None, *self._models_with_hidden_names]
        return [kind.pk for kind in kinds if kind.model_class() in hidden]

    @cached_property
    def _models_with_hidden_names(self) -> list[Any]:
        return [model for model in apps.get_models() if self._has_hidden_name(model)]

    def _has_hidden_name(self, model: Any) -> bool:
        if self.secrets.hides_field(model, model._meta.pk):
            return True
        if model.__str__ is models.Model.__str__ or is_log(model):
            return False
        samples = []
        # A model's constructor may need arguments, and a model may have no table.
        with contextlib.suppress(Exception):
            # An empty record takes the branch of `self.name or self.key` that a full one does not.
            samples.append(model())
            samples[0]._state.adding = False  # noqa: SLF001
        with contextlib.suppress(Exception), transaction.atomic(router.db_for_read(model)):
            samples.extend(models.QuerySet(model).order_by()[:1])
        return any(self.reads_a_secret(partial(_try_name, sample)) for sample in samples)

    def _hidden_in(self, reads: Reads) -> tuple[list[str], list[str]]:
        """Return the hidden values that were read, and the secrets inside any JSON that was."""
        hidden: list[Any] = []
        nested: list[Any] = []
        with noting_reads():
            for record, field, value in reads.values:
                if self.secrets.hides_value(record, field) or self.hides_record(record):
                    hidden.append(value)
                elif is_json(field) and not self.secrets.shows(type(record), field.name):
                    blank_inside(value, nested.append)
        return list(_texts_in(hidden)), list(_texts_in(nested))

    def _selects_a_secret(self, words: set[str]) -> bool:
        """Whether a query reads hidden values other than into records, whose fields are watched."""
        for table in words.intersection(self._models_by_table):
            model = self._models_by_table[table]
            fields = model._meta.local_concrete_fields
            selected = [field for field in fields if field.column.lower() in words]
            if self.secrets.hides_model(model):
                return True
            is_partial = len(selected) < len(fields)
            if is_partial and any(self.secrets.hides_field(model, each) for each in selected):
                return True
        return False

    @cached_property
    def _models_by_table(self) -> dict[str, Any]:
        # Where a proxy is shown and its parent is not, the table can be read.
        hidden_first = sorted(apps.get_models(), key=self.secrets.hides_model, reverse=True)
        tables = {model._meta.db_table.lower(): model for model in hidden_first}
        return {
            table: model if self.secrets.hides_model(model) else model._meta.concrete_model
            for table, model in tables.items()
        }

    def _secrets_of(self, record: Any, queryset: Any) -> list[str]:
        """Return the secrets that a record carries, which its other values may repeat."""
        model, loaded = type(record), vars(record)
        own = [
            loaded.get(field.attname)
            for field in model._meta.concrete_fields
            if self.secrets.hides_field(model, field)
        ]
        found = [text for text in _texts_in(own) if len(text) >= _SHORTEST_COPY]
        annotations = queryset.query.annotations if queryset is not None else {}
        for name, expression in annotations.items():
            if isinstance(loaded.get(name), str) and self.secrets.compared_in(model, expression):
                found.extend(_texts_in(loaded[name]))
        return found

    def _plain(self, value: Any) -> Any:
        if isinstance(value, models.Model):
            return self.related(value)
        if hasattr(value, "all") and hasattr(value, "model"):
            return self.several(value.all())
        if isinstance(value, str) and hasattr(value, "__html__"):
            value = html.unescape(strip_tags(value)).strip()
        elif hasattr(value, "storage"):
            value = value.name or None
        if isinstance(value, dict):
            return {str(key): self._plain(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return list(map(self._plain, value))
        if value is None or isinstance(value, (int, float, datetime.date, datetime.time)):
            return value
        # The page shows anything else as its text, which may be less than its fields.
        return blank_hashes(str(value))


def _column(name: Any, record: Any, admin: Any) -> Any:
    from django.contrib.admin.utils import lookup_field

    return lookup_field(name, record, admin)[2]


def _try_name(record: Any) -> None:
    # The site's code may fail on an empty record. What it has read until then still counts.
    with contextlib.suppress(Exception):
        str(record)


def _texts_in(value: Any) -> Iterator[str]:
    """Yield the text of each value in nested data, as `Values` would show it."""
    if isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)
    elif blank(value) == HIDDEN:
        yield blank_hashes(str(value))


def _without(secrets: list[str], value: Any) -> Any:
    """Blank these texts wherever they stand in plain data."""
    if not secrets:
        return value
    if isinstance(value, dict):
        return {_without(secrets, key): _without(secrets, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without(secrets, item) for item in value]
    if not isinstance(value, str):
        return HIDDEN if str(value) in secrets else value
    for secret in sorted(set(secrets) - {HIDDEN_HASH}, key=len, reverse=True):
        value = value.replace(secret, HIDDEN)
    return value
