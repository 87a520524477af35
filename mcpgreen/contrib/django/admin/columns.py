"""Decides what a user may show, sort, group and total a list by, and how the database reads each.

The fields are those that can be filtered by. A column that the site's code computes is known to
the database only if an annotation or a field has its name. What the admin sorts it by may be any
other value, so that serves only to sort.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Callable

from django.contrib import admin
from django.core.exceptions import FieldError
from django.db.models import (
    Aggregate,
    BinaryField,
    CharField,
    F,
    Func,
    OuterRef,
    Subquery,
    TextField,
)
from django.db.models.expressions import Col, OrderBy

from mcpgreen.contrib.django.admin.filters import SearchFilters, is_custom, is_to_many, split_name
from mcpgreen.contrib.django.admin.pages import offered_records
from mcpgreen.contrib.django.admin.policy import field_of, is_json
from mcpgreen.contrib.django.admin.querysets import refinable, with_followed_relations
from mcpgreen.contrib.django.admin.read_tracking import QueryLog
from mcpgreen.contrib.django.admin.records import RecordReader, column_label
from mcpgreen.contrib.django.handler import SiteRequest
from mcpgreen.errors import ToolError
from mcpgreen.expose.secrets import HIDDEN
from mcpgreen.protocol.codec import Json
from mcpgreen.schema.secret_names import is_secret_name

# With one of these filters, a user can tell each record's value. One for free text tells less.
_REVEALING_FILTERS = (
    admin.AllValuesFieldListFilter,
    admin.BooleanFieldListFilter,
    admin.ChoicesFieldListFilter,
    admin.DateFieldListFilter,
    admin.RelatedFieldListFilter,
)


@dataclass
class Column:
    """A value that the database has for each record of a list."""

    name: str
    # It may name the list's annotations.
    expression: Any
    # The value's type. It is a relation only where the user is shown the related record's name.
    field: Any
    # Whether the value is a field's own, so that the field's choices and places hold for it.
    is_stored: bool = True
    # Whether the column rises as its value falls, as an age does.
    is_reversed: bool = False
    # If only a filter shows this relation, the keys that the filter lists.
    listed_keys: set[Any] | None = None


def sort_term(expression: Any, is_falling: bool, may_be_null: bool = True) -> Any:
    """Return a term for `order_by` that puts nulls last, where databases would differ."""
    # Saying where nulls go can keep a database from using an index.
    nulls = {"nulls_last": True} if may_be_null else {}
    return expression.desc(**nulls) if is_falling else expression.asc(**nulls)


def unknown_name(verb: str, name: str, names: Any) -> ToolError:
    """Return the error for a name that cannot be used. A secret and a typo get the same."""
    return ToolError(f"You cannot {verb} {name!r:.60}. You can {verb}: {', '.join(names)}.")


class ListColumns:
    """The columns of one user's list."""

    def __init__(
        self, reader: RecordReader, request: SiteRequest, changelist: Any, filters: SearchFilters
    ) -> None:
        self._reader = reader
        self._request = request
        self._changelist = changelist
        self._filters = filters
        self._model = changelist.model
        self._listed = [name for name in changelist.list_display if name != "action_checkbox"]

    @cached_property
    def by_name(self) -> dict[str, Column]:
        """All the columns that the database can group by or total."""
        # A method often returns the annotation of its own name. But of a text it may show only a
        # part, as of a card's number.
        computed = [
            column
            for column in self._of_site_code(column_label)
            if not isinstance(column.field, (CharField, TextField))
        ]
        return _by_name([*self._of_filters(), *computed, *self._of_fields()])

    @cached_property
    def _sortable(self) -> dict[str, Column]:
        """All the columns that the database can sort by."""
        found = [*self.by_name.values(), *self._of_site_code(self._order_field)]
        return _by_name([each for each in found if not is_to_many(each.field)])

    def chosen(self, names: list[str]) -> list[Any]:
        """Return the entry of `list_display`, or the field, for each name. Raises ToolError."""
        offered = {name: name for name in sorted(self._filters.fields)}
        key = self._model._meta.pk
        if key.name in offered:
            # A key that is a relation does not show the other record's name.
            offered[key.name] = key.attname
        offered.update({column_label(entry): entry for entry in self._listed})
        offered["pk"] = "pk"
        for name in names:
            if name not in offered:
                raise unknown_name("show", name, offered)
        return [offered[name] for name in dict.fromkeys(names)]

    def values(self, record: Any, entries: list[Any] | None, queryset: Any) -> Json:
        """Return the `chosen` columns of a record from `queryset`, or else all of the list's."""
        model_admin = self._changelist.model_admin
        if entries is None:
            return self._reader.columns(record, self._listed, model_admin, queryset)
        values = self._reader.columns(record, entries, model_admin, queryset)
        for name in entries:
            form_field = self._choice_field(name)
            if form_field is not None:
                selected = field_of(record, name).value_from_object(record)
                values[name] = offered_records(self._reader, form_field, selected)
        return values

    def ordering(self, names: list[str]) -> list[Any]:
        """Return the terms that sort by `names`, and then by the key. Raises ToolError."""
        sortable = self._sortable
        terms = []
        for name in names:
            column = sortable.get(name.removeprefix("-"))
            if column is None:
                raise unknown_name("sort by", name.removeprefix("-"), sortable)
            is_falling = name.startswith("-") != column.is_reversed
            is_own = column.name in self._filters.fields
            may_be_null = not is_own or split_name(self._model, column.name)[0][0].null
            terms.append(sort_term(column.expression, is_falling, may_be_null))
        return [*terms, "pk"]

    def for_plain_records(self, column: Column) -> Any:
        """Return a column's expression for a queryset that lacks the list's annotations."""
        expression = column.expression
        if isinstance(expression, F) and split_name(self._model, expression.name)[0]:
            return expression
        own_row = self._annotated(column).filter(pk=OuterRef("pk")).order_by()
        value = Subquery(own_row.values("mcpgreen_value")[:1])
        # Django 3.2 would group a bare subquery by the key that it refers to.
        return Func(value, template="%(expressions)s", output_field=column.field)

    def refuse_computed(self, name: str) -> None:
        """Raise ToolError if the database can sort by a column, and does not have its value."""
        if name in self.by_name or name not in self._sortable:
            return
        field = getattr(self._sortable[name].expression, "name", None)
        hint = (
            f" It is sorted by {field!r}, which may differ from it."
            if field in self.by_name
            else ""
        )
        raise ToolError(
            f"The site works out {name!r} outside the database, which cannot total or group it."
            f"{hint} You can use: {', '.join(self.by_name)}."
        )

    def related_names(self, column: Column, keys: list[Any]) -> dict[Any, Any]:
        """Return, for each key of a relation, the reference that the user's pages would show."""
        related = column.field.related_model
        form_field = self._choice_field(column.name)
        if form_field is not None:
            queryset, label = form_field.queryset, form_field.label_from_instance
        else:
            queryset, label = related._base_manager.using(self._changelist.queryset.db), str  # noqa: SLF001
        target = related._meta.pk if is_to_many(column.field) else column.field.target_field
        wanted = set(keys) - {None}
        if column.listed_keys is not None:
            wanted &= column.listed_keys
        records = refinable(queryset).filter(**{f"{target.name}__in": wanted})
        names = dict.fromkeys(keys, HIDDEN)
        # So that the log of each name need not wrap the connections.
        with QueryLog():
            for record in with_followed_relations(records):
                names[getattr(record, target.attname)] = self._reader.reference(record, label)
        return names

    def _annotated(self, column: Column) -> Any:
        """Return records that have a column's value as `mcpgreen_value`."""
        # The joins of a search or a filter would multiply what an annotation counts.
        queryset = refinable(self._changelist.root_queryset)
        try:
            return queryset.annotate(mcpgreen_value=column.expression)
        except FieldError:
            return self._changelist.queryset.annotate(mcpgreen_value=column.expression)

    def _choice_field(self, name: Any) -> Any:
        """Return the form's field, if a relation is shown only as a choice on the record's page."""
        if name in self._listed or name not in self._filters.fields:
            return None
        field = field_of(self._model, name)
        if field is None or not field.is_relation:
            return None
        form_field = self._form_fields.get(name)
        return form_field if hasattr(form_field, "queryset") else None

    @cached_property
    def _form_fields(self) -> Any:
        return self._changelist.model_admin.get_form(self._request, change=True)().fields

    def _of_fields(self) -> Iterator[Column]:
        for name in self._filters.fields:
            field = split_name(self._model, name)[0][0]
            if not _links_once(field):
                continue
            is_key = name != field.name or (field.primary_key and name not in self._listed)
            yield Column(name, F(name), _plain(field) if is_key else field)

    def _of_filters(self) -> Iterator[Column]:
        for spec in self._filters.specs.values():
            if not isinstance(spec, _REVEALING_FILTERS) or is_custom(spec):
                continue
            *path, field = split_name(self._model, spec.field_path)[0]
            if not (field.auto_created or any(map(is_to_many, path))) and _links_once(field):
                keys = {key for key, _ in spec.lookup_choices} if field.is_relation else None
                yield Column(spec.field_path, F(spec.field_path), field, listed_keys=keys)

    def _of_site_code(self, term_of: Callable[[Any], Any]) -> Iterator[Column]:
        """Yield each computed column for which the database has the value `term_of(entry)`."""
        policy = self._reader.policy
        for entry in self._listed:
            name, term = column_label(entry), term_of(entry)
            if not term or field_of(self._model, entry) is not None:
                continue
            if is_secret_name(name) and not policy.shows(self._model, name):
                continue
            expression, is_reversed = _without_direction(term)
            query = self._changelist.queryset.query.clone()
            try:
                resolved = expression.resolve_expression(query)
                field = _plain(resolved.output_field)
            except FieldError:
                continue
            if policy.secrets_in(self._model, resolved) or not _is_single(resolved, query):
                continue
            path, rest = split_name(self._model, getattr(expression, "name", ""))
            if path and rest == "exact" and path[-1].concrete:
                field = path[-1]
            yield Column(name, expression, field, isinstance(resolved, Col), is_reversed)

    def _order_field(self, entry: Any) -> Any:
        """Return what a browser can have an entry of `list_display` sorted by, or None."""
        sortable_by = self._changelist.sortable_by
        if sortable_by is not None and entry not in sortable_by:
            return None
        try:
            return self._changelist.get_ordering_field(entry)
        except AttributeError:
            return None


def _by_name(columns: list[Column]) -> dict[str, Column]:
    """Return the columns that can be compared. Of two with one name, the later is kept."""
    return {
        column.name: column
        for column in sorted(columns, key=lambda column: column.name)
        if not (is_json(column.field) or isinstance(column.field, BinaryField))
    }


def _plain(field: Any) -> Any:
    """Return a field, or for a relation the field of its key."""
    while field.is_relation:
        field = field.target_field
    return field


def _links_once(field: Any) -> bool:
    """Whether a record is in each of a field's groups at most once."""
    # A many-to-many table of the site's own may link two records twice.
    return not field.many_to_many or bool(field.remote_field.through._meta.auto_created)


def _without_direction(term: Any) -> tuple[Any, bool]:
    """Split a term of an ordering into its expression, and whether it falls."""
    if isinstance(term, str):
        return F(term.removeprefix("-")), term.startswith("-")
    if isinstance(term, OrderBy):
        return term.expression, term.descending
    return term, False


def _is_single(expression: Any, query: Any) -> bool:
    """Whether a resolved expression has one value for a record, whatever the other records are."""
    if getattr(expression, "contains_over_clause", False):
        return False
    if isinstance(expression, (Aggregate, Subquery)):
        return True
    if isinstance(expression, Col):
        join = query.alias_map.get(expression.alias)
        while join is not None and join.parent_alias is not None:
            if is_to_many(join.join_field):
                return False
            join = query.alias_map[join.parent_alias]
        return True
    parts: list[Any] = getattr(expression, "get_source_expressions", list)()
    return all(_is_single(part, query) for part in parts)
