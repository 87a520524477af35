"""Turns what an admin page would show of a record into data, with whatever is hidden blanked.

A secret can reach a page in four ways, and each is closed here:

- It is a field's value. The `SecretPolicy` says which fields are hidden.
- Another value of the record repeats it. Each is searched for the record's secrets.
- The site's code makes a column or a name of it. That code runs under a `QueryLog`.
- A log, such as the admin's own, has stored such a name. Those entries are left out.
"""

from __future__ import annotations

import contextlib
import datetime
import json
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cache, cached_property, partial
from typing import Any, Callable

from django.apps import apps
from django.contrib.admin.utils import lookup_field
from django.core.exceptions import ObjectDoesNotExist
from django.db import models, router, transaction
from django.utils import translation

from mcpgreen.contrib.django.admin.markup import shown_text
from mcpgreen.contrib.django.admin.policy import SecretPolicy, field_of, is_json
from mcpgreen.contrib.django.admin.read_tracking import QueryLog, ReadLog, track_field
from mcpgreen.expose.secrets import HIDDEN, HIDDEN_HASH, blank, blank_hashes, blank_inside
from mcpgreen.protocol.codec import Json
from mcpgreen.schema.secret_names import is_secret_name

_MAX_RELATED = 100
# A shorter secret may stand in another field by chance.
_MIN_COPY_LENGTH = 8
# Values of exactly these types are plain data already.
_PLAIN_TYPES = frozenset(
    (type(None), bool, int, float, datetime.date, datetime.datetime, datetime.time)
)


def track_hidden_fields(policy: SecretPolicy) -> None:
    """Track the reads of each field, of all the site's models, that may hold something hidden."""
    for model in apps.get_models():
        for field in model._meta.concrete_fields:
            if is_log(model) or policy.may_hide(model, field):
                track_field(model, field)


def add_without_replacing(values: Json, name: str, value: Any) -> None:
    """Add a value as "name", or else "name 2" and so on: a page may have two parts of one name."""
    key, number = name, 1
    while key in values:
        number += 1
        key = f"{name} {number}"
    values[key] = value


def column_label(entry: Any) -> str:
    """Return the name that an entry of `list_display` has in a row."""
    name = entry if isinstance(entry, str) else entry.__name__
    return "text" if name == "__str__" else str(name)


class RecordReader:
    """Reads records for one request. What it has found out is kept only for that long."""

    def __init__(self, policy: SecretPolicy) -> None:
        self.policy = policy
        self._hides_entry: Callable[[Any, Any], bool] = cache(self._is_hidden_entry)
        self._column_of: Callable[[Any, Any], tuple[str, Any] | None] = cache(self._find_column)

    def key(self, record: Any) -> Any:
        """Return a record's primary key, or HIDDEN."""
        if self.policy.hides_field(type(record), record._meta.pk):
            return HIDDEN
        return self.to_data(record.pk)

    def columns(self, record: Any, names: Iterable[Any], admin: Any, queryset: Any) -> Json:
        """Return the columns or read-only fields of a record that came from `queryset`.

        Each of `names` is a string or a function, as in `list_display`.
        """
        values: Json = {}
        model = type(record)
        secrets = self._secrets_of(record, queryset)
        for name in names:
            column = self._column_of(model, name)
            if column is None:
                continue
            label, field = column
            try:
                if field is not None:
                    value = self.field_value(record, field, getattr(record, name), secrets)
                else:
                    value = self._computed(partial(_column_value, name, record, admin), secrets)
                    value = self.blank_by_name(model, label, value)
            except (ObjectDoesNotExist, AttributeError, ValueError):
                # The admin shows these as empty too.
                value = None
            add_without_replacing(values, label, value)
        return values

    def _find_column(self, model: Any, name: Any) -> tuple[str, Any] | None:
        """Return a column's label, and its field unless it is computed. None leaves it out."""
        label = column_label(name)
        if label == "pk" or self.is_password(model, label):
            return None
        field = field_of(model, name)
        return label, field if getattr(field, "concrete", False) and field.name == name else None

    def is_password(self, model: Any, name: str) -> bool:
        """Whether a column is a hidden password, which is left out and not merely blanked."""
        if name.rpartition("__")[2] != "password":
            return False
        field = field_of(model, name)
        if field is None:
            return not self.policy.shows(model, name)
        return self.policy.hides_field(model, field)

    def field_value(
        self, record: Any, field: Any, value: Any, secrets: list[str] | None = None
    ) -> Any:
        """Return what may be shown of the `value` of a record's field.

        `secrets` are the texts that it must not repeat. By default, those are the record's own.
        """
        if field.is_relation:
            return self.to_data(value)
        if self.policy.hides_value(record, field):
            return blank(value)
        labels = dict(field.flatchoices) if type(value) is int else {}
        if labels and value in labels:
            # A choice that is a number would say nothing by itself.
            return {"value": value, "text": shown_text(labels[value])}
        if self.policy.shows(type(record), field.name):
            return self.to_data(value)
        if secrets is None:
            secrets = self._secrets_of(record)
        return blank_inside(_blank_texts(secrets, self.to_data(value)))

    def form_value(self, record: Any, name: str, value: Any) -> Any:
        """Return what may be shown of the `value` of a field that only the record's form has."""
        data = _blank_texts(self._secrets_of(record), self.to_data(value))
        return self.blank_by_name(type(record), name, data)

    def loose_value(self, model: Any, name: str, value: Any, hidden: list[Any]) -> Any:
        """Return what may be shown of a value that was read with no record, as a group's is.

        `hidden` are the values of hidden fields that it must not repeat.
        """
        data = self.to_data(value)
        if self.policy.shows(model, name):
            return data
        return blank_inside(_blank_texts(_long_texts_in(hidden), data))

    def blank_by_name(self, model: Any, name: str, value: Any) -> Any:
        """Blank a value that is no field's if `name` is a secret's, or else the secrets inside."""
        if self.policy.shows(model, name):
            return value
        return blank(value) if is_secret_name(name) else blank_inside(value)

    def references(self, queryset: Any, label: Callable[[Any], Any] = str) -> Any:
        """Return the key and name of each related record. Past a limit, the rest are counted."""
        if self.policy.hides_model(queryset.model):
            return HIDDEN
        shown = [self.reference(record, label) for record in queryset[: _MAX_RELATED + 1]]
        if len(shown) > _MAX_RELATED:
            shown[-1] = {"not_shown": queryset.count() - _MAX_RELATED}
        return shown

    def reference(self, record: Any, label: Callable[[Any], Any] = str) -> Any:
        """Return all that a page shows of another record: its key and its name."""
        # These reads are ours, and no sign that an enclosing column has used a secret.
        with QueryLog():
            if self.hides_record(record):
                return HIDDEN
            key = self.key(record)
            secrets = self._secrets_of(record)
        return {"pk": key, "text": blank_inside(self._computed(lambda: label(record), secrets))}

    def to_data(self, value: Any) -> Any:
        """Convert a value to plain data, which says no more than the page's text would."""
        if type(value) in _PLAIN_TYPES:
            return value
        if type(value) in (str, Decimal):
            return blank_hashes(str(value))
        if isinstance(value, models.Model):
            return self.reference(value)
        if hasattr(value, "all") and hasattr(value, "model"):
            return self.references(value.all())
        if hasattr(value, "storage"):
            # It is a FileField's file.
            value = value.name or None
        if isinstance(value, dict):
            return {str(key): self.to_data(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.to_data(item) for item in value]
        if isinstance(value, (int, float, datetime.date, datetime.time)):
            return value
        # The page shows anything else as its text, which may be less than its fields.
        return blank_hashes(shown_text(value))

    def _secrets_of(self, record: Any, queryset: Any = None) -> list[str]:
        """Return the secrets in a record's fields, and in the annotations of its `queryset`."""
        model = type(record)
        hidden = self.policy.hidden_fields(model)
        secrets = _long_texts_in([vars(record).get(field.attname) for field in hidden])
        annotations = queryset.query.annotations if queryset is not None else {}
        for name, expression in annotations.items():
            value = vars(record).get(name)
            if isinstance(value, str) and self.policy.secrets_in(model, expression):
                secrets.extend(texts_in(value))
        return secrets

    # Values that the site's code computes

    def reads_a_secret(self, compute: Callable[[], Any]) -> bool:
        """Run the site's code, and say whether it has read anything hidden."""
        with QueryLog() as log:
            compute()
        if any(map(self._selects_a_secret, log.queries)):
            return True
        return any(self.policy.hides_value(record, field) for record, field, _ in log.fields)

    def _computed(self, compute: Callable[[], Any], secrets: list[str]) -> Any:
        """Run the site's code, and blank in its result both `secrets` and any that it has read."""
        with QueryLog() as log:
            value = self.to_data(compute())
        if blank(value) != HIDDEN:
            return value
        if any(map(self._selects_a_secret, log.queries)):
            return HIDDEN
        if not log.fields:
            return _blank_texts(secrets, value)
        hidden, nested = self._secrets_read(log)
        text = json.dumps(value, ensure_ascii=False, default=str)
        for secret in hidden:
            is_whole = json.dumps(secret, ensure_ascii=False)[1:-1] in text
            if not (is_whole and isinstance(value, (str, list, dict))):
                # The value may be a part of the secret, or another spelling of it.
                return HIDDEN
        return _blank_texts([*hidden, *nested, *secrets], value)

    def _secrets_read(self, log: ReadLog) -> tuple[list[str], list[str]]:
        """Return the hidden values that were read, and the secrets inside any JSON that was."""
        hidden: list[Any] = []
        nested: list[Any] = []
        # The policy reads fields too, which must not go into an enclosing log.
        with QueryLog():
            for record, field, value in log.fields:
                if self.policy.hides_value(record, field) or self.hides_record(record):
                    hidden.append(value)
                elif is_json(field) and not self.policy.shows(type(record), field.name):
                    blank_inside(value, nested.append)
        return list(texts_in(hidden)), list(texts_in(nested))

    def _selects_a_secret(self, words: set[str]) -> bool:
        """Whether a query reads hidden values other than into records, whose fields are tracked."""
        for table in words.intersection(self._models_by_table):
            model = self._models_by_table[table]
            if self.policy.hides_model(model):
                return True
            fields = model._meta.local_concrete_fields
            selected = [field for field in fields if field.column.lower() in words]
            is_partial = len(selected) < len(fields)
            if is_partial and any(self.policy.hides_field(model, field) for field in selected):
                return True
        return False

    @cached_property
    def _models_by_table(self) -> dict[str, Any]:
        # Where a proxy is shown and its parent is not, the table can be read.
        hidden_first = sorted(apps.get_models(), key=self.policy.hides_model, reverse=True)
        tables = {model._meta.db_table.lower(): model for model in hidden_first}
        return {
            table: model if self.policy.hides_model(model) else model._meta.concrete_model
            for table, model in tables.items()
        }

    # Logs, whose entries hold the names of other records

    def hides_record(self, record: Any) -> bool:
        """Whether a record is of a hidden model, or is a log's entry that may name a secret."""
        model = type(record)
        if self.policy.hides_model(model):
            return True
        return self.is_filtered_log(model) and self._hides_entry(model, record.pk)

    def is_filtered_log(self, model: Any) -> bool:
        """Whether a model is a log, some of whose entries may be left out."""
        return is_log(model) and not self.policy.shows(model, "object_repr")

    def without_hidden_entries(self, entries: Any) -> Any:
        """Filter a log's queryset of entries about hidden models, or that may name a secret."""
        entries = entries.exclude(content_type__in=list(self._hidden_content_types))
        if field_of(entries.model, "change_message") is not None:
            # The entry of a record also has the names of the inline records that changed with it.
            for name in self._hidden_verbose_names:
                entries = entries.exclude(change_message__contains=f'"name": {json.dumps(name)}')
        return entries

    def blanked_entry(self, entry: Any) -> dict[str, str]:
        """Return those loaded fields of a log's entry that may name a secret, with that blanked."""
        values = vars(entry)
        blanked = {}
        content_type = values.get("content_type_id")
        if content_type is None or content_type in self._hidden_content_types:
            blanked["object_repr"] = HIDDEN
        if content_type is None or self._hidden_content_types.get(content_type):
            blanked["object_id"] = HIDDEN
        message = values.get("change_message")
        if isinstance(message, str) and '"object"' in message:
            with contextlib.suppress(ValueError):
                changes = json.loads(message, object_hook=self._blank_change)
                blanked["change_message"] = json.dumps(changes)
        return {name: text for name, text in blanked.items() if isinstance(values.get(name), str)}

    def _blank_change(self, change: Json) -> Json:
        """Blank the name in a part of a change's message, if it is a hidden inline record's."""
        is_hidden = "object" in change and change.get("name") in self._hidden_verbose_names
        return {**change, "object": HIDDEN} if is_hidden else change

    def _is_hidden_entry(self, model: Any, pk: Any) -> bool:
        return not self.without_hidden_entries(models.QuerySet(model).filter(pk=pk)).exists()

    @cached_property
    def _hidden_verbose_names(self) -> set[str]:
        with translation.override(None):
            return {str(model._meta.verbose_name) for model in self._models_with_hidden_names}

    @cached_property
    def _hidden_content_types(self) -> dict[Any, bool]:
        """The keys of those whose records' names are hidden, and whether their keys are too."""
        content_types = apps.get_model("contenttypes.ContentType").objects.all()
        # None is for a model that is gone, since what it had for a name cannot be known.
        hidden = [None, *self._models_with_hidden_names]
        models_by_key = {each.pk: each.model_class() for each in content_types}
        return {
            key: model is None or self.policy.hides_field(model, model._meta.pk)
            for key, model in models_by_key.items()
            if model in hidden
        }

    @cached_property
    def _models_with_hidden_names(self) -> list[Any]:
        return [model for model in apps.get_models() if self._has_hidden_name(model)]

    def _has_hidden_name(self, model: Any) -> bool:
        """Whether `str()` of a model's records may show something hidden."""
        if self.policy.hides_field(model, model._meta.pk):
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
        return any(self.reads_a_secret(partial(_try_str, sample)) for sample in samples)


@cache
def is_log(model: Any) -> bool:
    """Whether a model stores other records' names, as the admin's LogEntry and audit logs do."""
    has_type = getattr(field_of(model, "content_type"), "is_relation", False)
    return has_type and field_of(model, "object_repr") is not None


def _column_value(name: Any, record: Any, admin: Any) -> Any:
    return lookup_field(name, record, admin)[2]


def _try_str(record: Any) -> None:
    # The site's code may fail on an empty record. What it has read until then still counts.
    with contextlib.suppress(Exception):
        str(record)


def texts_in(value: Any) -> Iterator[str]:
    """Yield the text of each value in nested data, as a `RecordReader` would show it."""
    if isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif blank(value) == HIDDEN:
        yield blank_hashes(str(value))


def _long_texts_in(hidden: list[Any]) -> list[str]:
    """Return the texts in hidden values that another field would not have by chance."""
    return [text for value in hidden for text in texts_in(value) if len(text) >= _MIN_COPY_LENGTH]


def _blank_texts(secrets: list[str], value: Any) -> Any:
    """Blank each of `secrets` wherever it stands in plain data."""
    if not secrets:
        return value
    if isinstance(value, dict):
        return {_blank_texts(secrets, k): _blank_texts(secrets, v) for k, v in value.items()}
    if isinstance(value, list):
        return [_blank_texts(secrets, item) for item in value]
    if not isinstance(value, str):
        return HIDDEN if str(value) in secrets else value
    # HTML shows any run of white space as one space.
    spellings = {*secrets, *filter(None, (" ".join(secret.split()) for secret in secrets))}
    for secret in sorted(spellings - {HIDDEN_HASH}, key=len, reverse=True):
        value = value.replace(secret, HIDDEN)
    return value
