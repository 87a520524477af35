"""What a report is grouped by, such as `status` or `placed__month`, and how each group is named."""

from __future__ import annotations

import datetime
from decimal import Decimal
from typing import Any, Callable

from django.conf import settings
from django.db import models
from django.db.models.functions import Cast, Trunc, TruncDate

from mcpgreen.contrib.django.admin.columns import ListColumns, unknown_name
from mcpgreen.contrib.django.admin.markup import shown_text
from mcpgreen.contrib.django.admin.metrics import decimal_text
from mcpgreen.contrib.django.admin.policy import is_json
from mcpgreen.contrib.django.admin.records import RecordReader

# How each period is named, given its first day.
_PERIODS: dict[str, Callable[[datetime.date], Any]] = {
    "year": lambda start: start.year,
    "month": lambda start: start.isoformat()[:7],
    "week": lambda start: "{:04}-W{:02}".format(*start.isocalendar()),
    "day": lambda start: start.isoformat(),
}


class Grouping:
    """One entry of `group_by`. Raises ToolError if the user may not group by `name`.

    The query selects `expression` as `alias`.
    """

    def __init__(self, name: str, alias: str, columns: ListColumns) -> None:
        self.name = name
        self.alias = alias
        self._columns = columns
        by_name = columns.by_name
        dates = [each for each in by_name if isinstance(by_name[each].field, models.DateField)]
        field, _, self._period = (name, "", "") if name in by_name else name.rpartition("__")
        columns.refuse_computed(field or name)
        if name not in by_name and not (field in dates and self._period in _PERIODS):
            periods = [f"{each}__{'|'.join(_PERIODS)}" for each in dates]
            raise unknown_name("group by", name, [*by_name, *periods])
        self.column = by_name[field]
        self.expression = columns.for_plain_records(self.column)
        has_time = isinstance(self.column.field, models.DateTimeField)
        if self._period:
            # Before Django 3.2, Trunc would take the date in UTC.
            day = TruncDate(self.expression) if has_time else self.expression
            self.expression = Trunc(day, self._period, models.DateField())
        self.depends_on_zone = bool(self._period and has_time and settings.USE_TZ)

    def labels(self, reader: RecordReader, records: Any, values: list[Any]) -> list[Any]:
        """Return what is shown for each value. `records` is the report's queryset, ungrouped."""
        field = self.column.field
        if self._period:
            return [start and _PERIODS[self._period](start) for start in values]
        if field.is_relation:
            names = self._columns.related_names(self.column, values)
            return [None if key is None else names[key] for key in values]
        choices = dict(field.flatchoices) if self.column.is_stored else {}
        if all(value == shown_text(label) for value, label in choices.items()):
            choices = {}
        is_free_text = isinstance(field, (models.CharField, models.TextField)) and not field.choices
        secrets = self._secrets_repeated(reader, records, values) if is_free_text else {}
        labels = []
        for value in values:
            plain = decimal_text(value, self.column) if isinstance(value, Decimal) else value
            label = reader.loose_value(records.model, self.name, plain, secrets.get(value, []))
            if value is not None and value in choices:
                label = {"value": label, "text": shown_text(choices[value])}
            labels.append(label)
        return labels

    def _secrets_repeated(
        self, reader: RecordReader, records: Any, texts: list[Any]
    ) -> dict[str, list[Any]]:
        """Return, by a group's text, the hidden values of its records that the text may repeat."""
        hidden = reader.policy.hidden_fields(records.model)
        if not hidden:
            return {}
        records = records.annotate(mcpgreen_text=self.expression)
        records = records.filter(mcpgreen_text__in=set(texts) - {None})
        if not any(map(is_json, hidden)):
            repeats = models.Q()
            for field in hidden:
                repeats |= models.Q(mcpgreen_text__contains=Cast(field.attname, models.TextField()))
            records = records.filter(repeats)
        found: dict[str, list[Any]] = {}
        names = [field.attname for field in hidden]
        for text, *values in records.values_list("mcpgreen_text", *names).distinct():
            found.setdefault(text, []).extend(values)
        return found
