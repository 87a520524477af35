"""Has the database total the records of a user's list, in a fixed number of queries.

The list's queryset only chooses the records, by their keys. So its joins, annotations and ordering
cannot count a record twice, or split a group.
"""

from __future__ import annotations

from itertools import accumulate
from typing import Any

from django.db.models import F, QuerySet
from django.utils import timezone

from mcpgreen.contrib.django.admin.changelist import ListPage
from mcpgreen.contrib.django.admin.columns import sort_term, unknown_name
from mcpgreen.contrib.django.admin.filters import is_to_many
from mcpgreen.contrib.django.admin.groups import Grouping
from mcpgreen.contrib.django.admin.metrics import Metric
from mcpgreen.contrib.django.admin.pagination import result_size, room_for_rows
from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json

MAX_GROUPS = 1000
_MAX_NAMES = 20


class Report:
    """The totals of one list. Raises ToolError for a name that the user may not use."""

    def __init__(
        self, listing: ListPage, group_by: list[str], metrics: list[str], order_by: list[str]
    ) -> None:
        if not metrics or max(len(group_by), len(metrics), len(order_by)) > _MAX_NAMES:
            raise ToolError(f"A report takes a metric, and at most {_MAX_NAMES} names in a list.")
        self._listing = listing
        listed = listing.all_records()
        self._records = QuerySet(listed.model, using=listed.db).order_by()
        self._records = self._records.filter(pk__in=listed.order_by().values("pk"))
        self._groupings = [
            Grouping(name, f"mcpgreen_group_{number}", listing.columns)
            for number, name in enumerate(dict.fromkeys(group_by))
        ]
        self._metrics = [
            Metric(name, f"mcpgreen_metric_{number}", listing.columns, listed.db)
            for number, name in enumerate(dict.fromkeys(metrics))
        ]
        if "count" in group_by and "count" in metrics:
            raise ToolError("The group 'count' has the name of a metric. Use another metric.")
        self._aggregates = {
            alias: each for metric in self._metrics for alias, each in metric.aggregates.items()
        }
        self._ordering = self._ordering_by(order_by)

    def result(self, limit: int, max_bytes: int) -> Json:
        """Return the first `limit` groups, or as many as fit in `max_bytes`."""
        totals = self._figures(self._records.aggregate(**self._aggregates))
        notes = {name: note for name, note in self._listing.notes.items() if name != "filters"}
        if not self._groupings:
            return {"rows": [totals], **notes}
        if any(each.depends_on_zone for each in self._groupings):
            notes["time_zone"] = timezone.get_current_timezone_name()
        if any(is_to_many(each.column.field) for each in self._groupings):
            notes["overlap"] = "A record may be in several groups. It is in the totals once."

        keys = {each.alias: each.expression for each in self._groupings}
        groups = self._records.annotate(**keys).values(*keys)
        count = groups.distinct().count()
        rows = self._rows(groups.annotate(**self._aggregates).order_by(*self._ordering)[:limit])
        room = room_for_rows(max_bytes, {"totals": totals, **notes})
        fitting = sum(size <= room for size in accumulate(map(result_size, rows)))
        if fitting < count:
            can_grow = fitting == limit < MAX_GROUPS
            advice = "Raise limit for more." if can_grow else "Use filters for the rest."
            notes["_truncated"] = f"These are the first {fitting} of {count} groups. {advice}"
        return {"groups": count, "rows": rows[:fitting], "totals": totals, **notes}

    def _ordering_by(self, names: list[str]) -> list[Any]:
        """Return the terms that sort by `names`, and then by the groups, which settles any tie."""
        parts: list[Grouping | Metric] = [*self._groupings, *self._metrics]
        keys = {part.name: F(part.alias) for part in parts}
        terms = {}
        for name in (*names, *(each.name for each in self._groupings)):
            key = name.removeprefix("-")
            if key not in keys:
                raise unknown_name("sort this report by", key, keys)
            if key not in terms:
                terms[key] = sort_term(keys[key], name.startswith("-"))
        return list(terms.values())

    def _rows(self, groups: Any) -> list[Json]:
        found = list(groups)
        labels = {
            each.name: each.labels(
                self._listing.reader, self._records, [group[each.alias] for group in found]
            )
            for each in self._groupings
        }
        return [
            {**{name: labels[name][index] for name in labels}, **self._figures(group)}
            for index, group in enumerate(found)
        ]

    def _figures(self, row: Json) -> Json:
        to_data = self._listing.reader.to_data
        return {metric.name: to_data(metric.value(row)) for metric in self._metrics}
