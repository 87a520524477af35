"""Checks the `filters` of a search against what the user's list page shows and offers.

A filter is obeyed or refused, never ignored, and it may compare only what the user could see. A
"spec", as in Django, is one of the ListFilter objects of a ChangeList.
"""

from __future__ import annotations

import copy
import datetime
import re
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from django.conf import settings
from django.contrib.admin import FieldListFilter, ModelAdmin
from django.contrib.admin.utils import flatten_fieldsets
from django.core.exceptions import FieldError, ValidationError
from django.db.models import BooleanField, DateTimeField, Q, QuerySet
from django.utils import timezone

from mcpgreen.contrib.django.admin.markup import shown_name, shown_text
from mcpgreen.contrib.django.admin.pages import is_masked
from mcpgreen.contrib.django.admin.policy import field_of
from mcpgreen.contrib.django.admin.records import RecordReader
from mcpgreen.contrib.django.handler import SiteRequest
from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.schema.secret_names import is_secret_name

_PLAIN_LOOKUP = re.compile(
    r"i?(exact|contains|startswith|endswith)|[gl]te?|in|isnull|year|month|day|date"
)
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
# Each spelling of a boolean, and how the admin's own links write it.
_BOOLEANS = {"true": "1", "1": "1", "false": "0", "0": "0"}
# The list page gives these parameters another meaning.
_RESERVED = ("all", "e", "o", "p", "q")
# A ModelAdmin that overrides one of these may show a field of only some records.
_PER_RECORD_METHODS = (
    "change_view",
    "changeform_view",
    "get_exclude",
    "get_fields",
    "get_fieldsets",
    "get_form",
    "get_object",
    "has_change_permission",
    "has_view_or_change_permission",
    "has_view_permission",
    "render_change_form",
)
_MAX_CHOICES_LISTED = 50
_MAX_VALUES = 500


class SearchFilters:
    """The filters of one search, checked against `changelist`, the page with none of them.

    Raises ToolError for a name that cannot be filtered by, or a value that does not suit it.
    """

    def __init__(
        self, reader: RecordReader, request: SiteRequest, changelist: Any, values: Json
    ) -> None:
        self._reader = reader
        self._request = request
        self._unfiltered = changelist
        self._model = changelist.model
        # The page's own filters, by their parameters.
        self.specs = {
            name: spec
            for spec in filter(self._holds_no_secret, changelist.filter_specs)
            for name in spec.expected_parameters()
            if name
        }
        # The names of the model's fields that may be compared.
        self.fields = self._comparable_fields()
        # All that may be filtered by.
        self.names = sorted(self.fields.union(self.specs))
        # A Q for each comparison of a field, since the page drops some that its URL has.
        self.conditions: list[Any] = []
        # The values for each filter that runs the site's own code.
        self.custom: dict[str, list[str]] = {}
        # For the URL, where the site's own code may look for them.
        self.parameters: dict[str, str] = {}
        for name, value in values.items():
            self._add(name, value)

    def check_obeyed(self, changelist: Any) -> None:
        """Raise ToolError if a custom filter has ignored its value, or has compared a secret."""
        root = changelist.root_queryset
        for name, texts in self.custom.items():
            specs = [spec for spec in changelist.filter_specs if name in spec.expected_parameters()]
            if not specs or name not in changelist.params:
                raise ToolError(f"The site's page ignores the filter {name!r}.")
            where = self._where_after(specs[0], root)
            if where is None and not self._is_offered(name, texts[0]):
                raise ToolError(f"The site's filter {name!r} ignores {texts[0]!r:.60}.")
            if where is not None:
                self._refuse_secrets(name, root, where)

    def _refuse_secrets(self, name: str, root: Any, where: Any) -> None:
        """Raise ToolError if a filter's WHERE clause compares more secrets than `root` does."""
        policy = self._reader.policy
        if policy.secrets_in(self._model, where) - policy.secrets_in(self._model, root.query.where):
            raise ToolError(f"You cannot filter by {name!r}, which looks at a secret.")

    def defaults(self, changelist: Any) -> Json:
        """Describe, by name, the filters that the page applies though they were not asked for."""
        found: Json = {}
        for name, value in changelist.params.items():
            if name not in self.parameters and name not in _RESERVED:
                found[name] = {"value": self._reader.blank_by_name(self._model, name, value)}
        for spec in changelist.filter_specs:
            names = [name for name in spec.expected_parameters() if name]
            was_asked_for = any(name in self.parameters for name in names)
            if was_asked_for or self._where_after(spec, changelist.root_queryset) is None:
                continue
            # The parameter that it has used, or else any that it takes, or else its title.
            used = [name for name in names if name in spec.used_parameters]
            name = (used or names or [shown_name(spec.title)])[0]
            found.setdefault(name, {})
            if name in self.specs and _choices_of(spec):
                found[name] = {"value": spec.value(), "choices": _first_choices(_choices_of(spec))}
        return found

    def _is_offered(self, name: str, text: str) -> bool:
        """Whether the page offers this value of a filter, which may then be one for "all"."""
        links = [each.get("query_string") for each in self.specs[name].choices(self._unfiltered)]
        is_linked = any((name, text) in parse_qsl(urlsplit(link or "").query) for link in links)
        return is_linked or text in _choices_of(self.specs[name])

    def _where_after(self, spec: Any, queryset: Any) -> Any:
        """Return a queryset's WHERE clause once a spec has filtered it, or None if it is as was."""
        filtered = spec.queryset(self._request, queryset)
        if filtered is None or filtered.query.where == queryset.query.where:
            return None
        return filtered.query.where

    def _known_name(self, name: str) -> str:
        """Return a filter's name as the page has it. Raises ToolError if it cannot be used."""
        field, _, lookup = name.partition("__")
        if name in self.specs or (field in self.fields and _is_plain(self._model, field, lookup)):
            return name
        for parameter, spec in self.specs.items():
            # A report has `owner` for what the page's filter calls `owner__id__exact`.
            if getattr(spec, "field_path", None) == name and parameter.endswith("__exact"):
                return str(parameter)
        raise ToolError(
            f"You cannot filter by {name!r:.60}. You can filter by: {', '.join(self.names)}."
        )

    def _add(self, name: str, value: Any) -> None:
        is_negated = name.endswith("__ne") and name not in self.specs
        name = self._known_name(name.removesuffix("__ne") if is_negated else name)
        spec = self.specs.get(name)
        values = value if isinstance(value, list) else [value]
        if not 0 < len(values) <= _MAX_VALUES:
            raise ToolError(f"The filter {name!r} takes from 1 to {_MAX_VALUES} values.")
        if any(each is None or isinstance(each, (dict, list)) for each in values):
            raise ToolError('A filter takes a plain value or a list. For null, use "name__isnull".')
        if spec is not None and is_custom(spec):
            add = self._exclude_custom if is_negated else self._add_custom
            add(name, spec, values)
        elif name.endswith("__in") and isinstance(value, str):
            self._add_comparison(name, value.split(","), is_negated)
        else:
            self._add_comparison(name, values, is_negated)

    def _add_custom(self, name: str, spec: Any, values: list[Any]) -> None:
        choices = _choices_of(spec)
        texts = [_choice(name, choices, value) if choices else _text(value) for value in values]
        if len(texts) > 1 and not choices:
            if not name.endswith("__in") or any("," in text for text in texts):
                raise ToolError(f"The filter {name!r} takes one value at a time.")
            texts = [",".join(texts)]
        self.custom[name] = texts
        self.parameters[name] = texts[0]

    def _exclude_custom(self, name: str, spec: Any, values: list[Any]) -> None:
        """Leave out the records that a SimpleListFilter gives for any of the values."""
        choices = _choices_of(spec)
        if not choices:
            raise ToolError(f"The site's filter {name!r} cannot end in __ne.")
        root = self._unfiltered.root_queryset
        for value in values:
            narrowed = filtered_by(spec, _choice(name, choices, value), self._request, root)
            self._refuse_secrets(name, root, narrowed.query.where)
            self.conditions.append(~Q(pk__in=narrowed.values("pk")))

    def _add_comparison(self, name: str, values: list[Any], is_negated: bool) -> None:
        fields, lookup = split_name(self._model, name)
        path = "__".join(field.name for field in fields)
        texts = [_comparison_text(name, fields[-1], lookup, value) for value in values]
        has_days = isinstance(fields[-1], DateTimeField) and any(map(_DAY.fullmatch, texts))
        try:
            condition = _matches_any(path, lookup, texts, has_days)
            # This is where Django converts the values.
            matching = QuerySet(self._model).filter(condition)
        except (FieldError, OverflowError, TypeError, ValidationError, ValueError):
            raise ToolError(f"The filter {name!r} cannot take {values!r:.100}.") from None
        if lookup in ("exact", "in"):
            self._check_choices(name, path, fields[-1], texts)
        if any(map(is_to_many, fields)):
            # A join would give a record once for each related one that fits.
            condition = Q(pk__in=matching.values("pk"))
        if is_negated:
            # Unlike SQL's NOT, Django's keeps the records whose value is null.
            self.conditions.append(~condition)
            return
        self.conditions.append(condition)
        # The page would read several values as one, and a day as its first instant.
        is_read_alike = not has_days or lookup in ("gte", "lt")
        if len(texts) == 1 and is_read_alike and lookup != "in" and name not in _RESERVED:
            self.parameters[name] = texts[0]

    def _check_choices(self, name: str, path: str, field: Any, texts: list[str]) -> None:
        """Raise ToolError for a label or a guess, which would match no record.

        A value that is no longer a choice passes while some record has it.
        """
        labels = {
            _text(value): shown_text(label) for value, label in getattr(field, "flatchoices", ())
        }
        records = self._unfiltered.root_queryset
        for text in texts:
            if labels and text not in labels and not records.filter(**{path: text}).exists():
                named = [
                    key if key == label else f"{key} ({label})" for key, label in labels.items()
                ]
                raise ToolError(f"The filter {name!r} takes one of: {_listed(named)}.")

    def _holds_no_secret(self, spec: Any) -> bool:
        """Whether a spec neither compares a secret nor makes its choices of one."""
        policy = self._reader.policy
        if getattr(spec, "field_path", None):
            return policy.can_compare(self._model, spec.field_path)
        if not hasattr(spec, "parameter_name") or not hasattr(spec, "lookups"):
            return True
        if is_secret_name(spec.parameter_name) and not policy.shows(
            self._model, spec.parameter_name
        ):
            return False
        return not self._reader.reads_a_secret(
            lambda: list(spec.lookups(self._request, self._unfiltered.model_admin) or ())
        )

    def _comparable_fields(self) -> set[str]:
        shown = _visible_fields(self._unfiltered.model_admin, self._request)
        names = {name for name in shown if _is_stored(field_of(self._model, name))}
        names.update(("pk", self._model._meta.pk.name))
        return {name for name in names if self._reader.policy.can_compare(self._model, name)}


def filtered_by(spec: Any, text: str, request: SiteRequest, queryset: Any) -> Any:
    """Return what a SimpleListFilter makes of a queryset, given one value."""
    spec = copy.copy(spec)
    spec.used_parameters = {spec.parameter_name: text}
    narrowed = spec.queryset(request, queryset)
    return queryset if narrowed is None else narrowed


def _is_stored(field: Any) -> bool:
    """Whether a field is one that a model stores. In Django 6, a many-to-many is not `concrete`."""
    return field is not None and bool(field.concrete or (field.many_to_many and field.editable))


def is_to_many(field: Any) -> bool:
    """Whether a field leads to any number of records."""
    return bool(field.many_to_many or field.one_to_many)


def _visible_fields(admin: Any, request: SiteRequest) -> set[Any]:
    """Name the fields that the user can see of every record that they can list."""
    listed = {*admin.get_list_display(request), admin.date_hierarchy}
    decides_per_record = any(
        getattr(type(admin), name) is not getattr(ModelAdmin, name) for name in _PER_RECORD_METHODS
    )
    if decides_per_record or admin.form is not ModelAdmin.form:
        return listed
    names = flatten_fieldsets(admin.get_fieldsets(request))
    # With no `fields`, it would work out the fieldsets again.
    form_fields = admin.get_form(request, change=True, fields=list(names)).base_fields
    masked = {name for name, field in form_fields.items() if is_masked(field)}
    return listed | (set(names) - masked)


def is_custom(spec: Any) -> bool:
    """Whether a spec does more than pass its parameters on as lookups, as most of Django's do."""
    if type(spec).queryset is not FieldListFilter.queryset:
        return True
    return not all(name.startswith(spec.field_path) for name in spec.expected_parameters())


def _is_plain(model: Any, name: str, lookup: str) -> bool:
    """Whether a lookup only compares the field, and does not reach into another record."""
    related = getattr(field_of(model, name), "related_model", None)
    if related is not None:
        lookup = re.sub(rf"^(pk|{related._meta.pk.name})(__|$)", "", lookup)
        return lookup in ("", "exact", "in", "isnull") and field_of(related, lookup) is None
    return not lookup or bool(_PLAIN_LOOKUP.fullmatch(lookup))


def _choices_of(spec: Any) -> list[str]:
    """Return the values that a SimpleListFilter offers. One that takes free text has none."""
    if not hasattr(spec, "parameter_name"):
        return []
    choices = [each[0] for each in getattr(spec, "lookup_choices", ()) if each]
    return [str(choice) for choice in choices if choice not in (None, "")]


def _first_choices(choices: list[str]) -> list[str]:
    """Cut a long list of choices, and end it with the number of the rest."""
    if len(choices) <= _MAX_CHOICES_LISTED:
        return choices
    return [*choices[:_MAX_CHOICES_LISTED], f"and {len(choices) - _MAX_CHOICES_LISTED} more"]


def _choice(name: str, choices: list[str], value: Any) -> str:
    """Return the one of a filter's `choices` that `value` stands for, or raise ToolError."""
    spellings = [_text(value)]
    if isinstance(value, bool):
        spellings += [str(value), str(value).lower()]
    for spelling in spellings:
        if spelling in choices:
            return spelling
    raise ToolError(f"The filter {name!r} takes one of: {_listed(choices)}.")


def _listed(choices: list[str]) -> str:
    return ", ".join(_first_choices(choices))


def _text(value: Any) -> str:
    """Write a filter's value as the admin's own links do."""
    return str(int(value) if isinstance(value, bool) else value)


def _comparison_text(name: str, field: Any, lookup: str, value: Any) -> str:
    """Write a value to compare. Raises ToolError if only one of it and the field is boolean."""
    if lookup == "isnull" or isinstance(field, BooleanField):
        if str(value).lower() not in _BOOLEANS:
            raise ToolError(f"The filter {name!r} takes true or false.")
        return _BOOLEANS[str(value).lower()]
    if isinstance(value, bool):
        choices = [str(choice) for choice, _ in getattr(field, "flatchoices", ())]
        hint = f" Its choices are: {_listed(choices)}." if choices else ""
        raise ToolError(f"The filter {name!r} does not take true or false.{hint}")
    return str(value)


def split_name(model: Any, name: str) -> tuple[list[Any], str]:
    """Split a filter's name, such as `owner__id__in`, into the fields it follows and the lookup."""
    parts = name.split("__")
    fields = []
    while parts and model is not None:
        field = model._meta.pk if parts[0] == "pk" else field_of(model, parts[0])
        if field is None:
            break
        fields.append(field)
        model = field.related_model
        del parts[0]
    return fields, "__".join(parts) or "exact"


def _matches_any(path: str, lookup: str, texts: list[str], has_days: bool) -> Any:
    """Return the Q that a field fits any of the values."""
    if lookup in ("exact", "in") and not has_days:
        return Q((f"{path}__in", texts))
    lookup = "exact" if lookup == "in" else lookup
    condition = Q()
    for text in texts:
        if lookup == "isnull":
            condition |= Q((f"{path}__isnull", text == "1"))
        elif has_days and _DAY.fullmatch(text) and lookup in ("exact", "gt", "gte", "lt", "lte"):
            condition |= _compare_with_day(path, lookup, text)
        else:
            condition |= Q((f"{path}__{lookup}", text))
    return condition


def _compare_with_day(path: str, lookup: str, day: str) -> Any:
    """Return the Q that compares a DateTimeField with all of a day, in the user's time zone."""
    start = datetime.datetime.fromisoformat(day)
    end = start + datetime.timedelta(days=1)
    if settings.USE_TZ:
        start, end = timezone.make_aware(start), timezone.make_aware(end)
    bounds = {
        "exact": {"gte": start, "lt": end},
        "gt": {"gte": end},
        "gte": {"gte": start},
        "lt": {"lt": start},
        "lte": {"lt": end},
    }
    return Q(**{f"{path}__{kind}": bound for kind, bound in bounds[lookup].items()})
