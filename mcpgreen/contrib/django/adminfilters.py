"""Checks the `filters` of a search against what the user's list page shows and offers."""

from __future__ import annotations

import datetime
import re
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from django.conf import settings
from django.core.exceptions import FieldError, ValidationError
from django.db import models
from django.db.models import Q
from django.utils import timezone

from mcpgreen.contrib.django.adminpages import is_masked
from mcpgreen.contrib.django.adminvalues import Values, field_of
from mcpgreen.contrib.secrets import is_secret_name
from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json

_LOOKUPS = re.compile(
    r"i?(exact|contains|startswith|endswith)|[gl]te?|in|isnull|year|month|day|date"
)
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
# The list page gives these parameters another meaning.
_RESERVED = ("all", "e", "o", "p", "q")
_MOST_CHOICES_LISTED = 50
_MOST_VALUES = 500


class Filters:
    """The filters of one search, checked against `changelist`, the page with none of them.

    A comparison of a field becomes one of `conditions`, since the page drops some that its URL
    has. A filter of the site's own is given its values, in `own`. Raises ToolError.
    """

    def __init__(self, values: Values, request: Any, changelist: Any, wanted: Json) -> None:
        self._values = values
        self._request = request
        self._unfiltered = changelist
        self._admin = changelist.model_admin
        self._model = changelist.model
        self._offered = {
            name: spec
            for spec in changelist.filter_specs
            if self._holds_no_secret(spec)
            for name in spec.expected_parameters()
            if name
        }
        self._fields = self._comparable_fields()
        self.names = sorted(self._fields.union(self._offered))
        self.conditions: list[Any] = []
        self.own: dict[str, list[str]] = {}
        # For the URL, where the site's own code may look for them.
        self.parameters: dict[str, str] = {}
        for name, value in wanted.items():
            self._add(name, value)

    def check_obeyed(self, changelist: Any) -> None:
        """Raise ToolError if one of the site's own filters has ignored its value."""
        secrets, root = self._values.secrets, changelist.root_queryset
        for name, texts in self.own.items():
            specs = [each for each in changelist.filter_specs if name in each.expected_parameters()]
            if not specs or name not in changelist.params:
                raise ToolError(f"The site's page ignores the filter {name!r}.")
            narrowed = self._narrowed(specs[0], root)
            if narrowed is None and not self._is_linked_to(name, texts[0]):
                raise ToolError(f"The site's filter {name!r} ignores {texts[0]!r:.60}.")
            before = secrets.compared_in(self._model, root.query.where)
            if narrowed is not None and secrets.compared_in(self._model, narrowed) - before:
                raise ToolError(f"You cannot filter by {name!r}, which looks at a secret.")

    def defaults(self, changelist: Any) -> Json:
        """Name the filters that the page applies though they were not asked for."""
        found: Json = {}
        for name, value in changelist.params.items():
            if name not in self.parameters and name not in _RESERVED:
                found[name] = {"value": self._values.named(self._model, name, value)}
        for spec in changelist.filter_specs:
            names = [name for name in spec.expected_parameters() if name]
            if any(name in self.parameters for name in names):
                continue
            if self._narrowed(spec, changelist.root_queryset) is None:
                continue
            used = [name for name in names if name in spec.used_parameters]
            name = next(iter(used + names), str(spec.title))
            found.setdefault(name, {})
            if name in self._offered and _choices_of(spec):
                found[name] = {"value": spec.value(), "choices": _listed(_choices_of(spec))}
        return found

    def _is_linked_to(self, name: str, text: str) -> bool:
        """Whether the page has a link that gives a filter this value, as one for "all" may."""
        links = [each.get("query_string") for each in self._offered[name].choices(self._unfiltered)]
        is_linked = any((name, text) in parse_qsl(urlsplit(link or "").query) for link in links)
        return is_linked or text in _choices_of(self._offered[name])

    def _narrowed(self, spec: Any, queryset: Any) -> Any:
        """Return the conditions that a filter gives a queryset, or None if it adds none."""
        narrowed = spec.queryset(self._request, queryset)
        if narrowed is None or narrowed.query.where == queryset.query.where:
            return None
        return narrowed.query.where

    def _add(self, name: str, value: Any) -> None:
        spec = self._offered.get(name)
        base, _, lookup = name.partition("__")
        if spec is None and not (base in self._fields and _is_plain(self._model, base, lookup)):
            listed = ", ".join(self.names)
            raise ToolError(f"You cannot filter by {name!r:.60}. You can filter by: {listed}.")
        given = value if isinstance(value, list) else [value]
        if not 0 < len(given) <= _MOST_VALUES:
            raise ToolError(f"The filter {name!r} takes from 1 to {_MOST_VALUES} values.")
        if any(each is None or isinstance(each, (dict, list)) for each in given):
            raise ToolError('A filter takes a plain value or a list. For null, use "name__isnull".')
        if spec is None or _is_a_comparison(spec):
            if name.endswith("__in") and isinstance(value, str):
                given = value.split(",")
            self._add_comparison(name, given)
        else:
            self._add_own(name, spec, given)

    def _add_own(self, name: str, spec: Any, given: list[Any]) -> None:
        choices = _choices_of(spec)
        texts = [_choice(name, choices, each) if choices else _text(each) for each in given]
        if len(texts) > 1 and not choices:
            if not name.endswith("__in") or any("," in text for text in texts):
                raise ToolError(f"The filter {name!r} takes one value at a time.")
            texts = [",".join(texts)]
        self.own[name] = texts
        self.parameters[name] = texts[0]

    def _add_comparison(self, name: str, given: list[Any]) -> None:
        fields, lookup = _split(self._model, name)
        path, field = "__".join(each.name for each in fields), fields[-1]
        is_boolean = lookup == "isnull" or isinstance(field, models.BooleanField)
        texts = []
        for each in given:
            if is_boolean and str(each).lower() not in _BOOLEANS:
                raise ToolError(f"The filter {name!r} takes true or false.")
            if not is_boolean and isinstance(each, bool):
                choices = [str(choice) for choice, _ in getattr(field, "flatchoices", ())]
                hint = f" Its choices are: {', '.join(_listed(choices))}." if choices else ""
                raise ToolError(f"The filter {name!r} does not take true or false.{hint}")
            texts.append(_text(_BOOLEANS[str(each).lower()] if is_boolean else each))
        has_days = isinstance(field, models.DateTimeField) and any(map(_DAY.fullmatch, texts))
        try:
            condition = _either(path, lookup, texts, has_days)
            # This is where Django converts the values.
            fitting = models.QuerySet(self._model).filter(condition)
        except (FieldError, OverflowError, TypeError, ValidationError, ValueError):
            raise ToolError(f"The filter {name!r} cannot take {given!r:.100}.") from None
        if lookup in ("", "exact", "in"):
            self._check_choices(name, path, field, texts)
        if any(each.many_to_many or each.one_to_many for each in fields):
            # A join would give a record once for each related one that fits.
            condition = Q(pk__in=fitting.values("pk"))
        self.conditions.append(condition)
        # The page would read several values as one, and a day as its first instant.
        is_read_alike = not has_days or lookup in ("gte", "lt")
        if len(texts) == 1 and is_read_alike and lookup != "in" and name not in _RESERVED:
            self.parameters[name] = texts[0]

    def _check_choices(self, name: str, path: str, field: Any, texts: list[str]) -> None:
        """Refuse a label or a guess, which would fit no record. An old value may be no choice."""
        choices = {_text(value): label for value, label in getattr(field, "flatchoices", ())}
        for text in texts if choices else ():
            records = self._unfiltered.root_queryset.filter(**{path: text})
            if text not in choices and not records.exists():
                named = [k if k == str(label) else f"{k} ({label})" for k, label in choices.items()]
                raise ToolError(f"The filter {name!r} takes one of: {', '.join(_listed(named))}.")

    def _holds_no_secret(self, spec: Any) -> bool:
        secrets = self._values.secrets
        if getattr(spec, "field_path", None):
            return secrets.can_compare(self._model, spec.field_path)
        if not hasattr(spec, "parameter_name") or not hasattr(spec, "lookups"):
            return True
        name = spec.parameter_name
        if is_secret_name(name) and not secrets.shows(self._model, name):
            return False
        return not self._values.reads_a_secret(
            lambda: list(spec.lookups(self._request, self._admin) or ())
        )

    def _comparable_fields(self) -> set[str]:
        shown = _visible_fields(self._admin, self._request)
        names = {name for name in shown if getattr(field_of(self._model, name), "concrete", False)}
        names.update(("pk", self._model._meta.pk.name))
        return {name for name in names if self._values.secrets.can_compare(self._model, name)}


def _is_a_comparison(spec: Any) -> bool:
    """Whether a filter only passes its parameters on as lookups, as most of Django's own do."""
    from django.contrib.admin import FieldListFilter

    if type(spec).queryset is not FieldListFilter.queryset:
        return False
    return all(name.startswith(spec.field_path) for name in spec.expected_parameters())


def _choices_of(spec: Any) -> list[str]:
    """Return the values that a SimpleListFilter offers. One that takes free text has none."""
    if not hasattr(spec, "parameter_name"):
        return []
    choices = [each[0] for each in getattr(spec, "lookup_choices", ()) if each]
    return [str(choice) for choice in choices if choice not in (None, "")]


def _listed(choices: list[str]) -> list[str]:
    if len(choices) <= _MOST_CHOICES_LISTED:
        return choices
    return [*choices[:_MOST_CHOICES_LISTED], f"and {len(choices) - _MOST_CHOICES_LISTED} more"]


def _choice(name: str, choices: list[str], value: Any) -> str:
    spellings = [_text(value)]
    if isinstance(value, bool):
        spellings += [str(value), str(value).lower()]
    for spelling in spellings:
        if spelling in choices:
            return spelling
    raise ToolError(f"The filter {name!r} takes one of: {', '.join(_listed(choices))}.")


def _text(value: Any) -> str:
    """Write a filter's value as the admin's own links do."""
    return str(int(value) if isinstance(value, bool) else value)


def _split(model: Any, name: str) -> tuple[list[Any], str]:
    """Split a filter's name into the fields that it follows, and the lookup."""
    parts, fields = name.split("__"), []
    while parts and model is not None:
        found = model._meta.pk if parts[0] == "pk" else field_of(model, parts[0])
        if found is None:
            break
        fields.append(found)
        model, parts = found.related_model, parts[1:]
    return fields, "__".join(parts) or "exact"


def _either(path: str, lookup: str, texts: list[str], has_days: bool) -> Any:
    """Make the condition that a field fits any of the values."""
    if lookup in ("exact", "in") and not has_days:
        return Q((f"{path}__in", texts))
    lookup = "exact" if lookup == "in" else lookup
    condition = Q()
    for text in texts:
        if lookup == "isnull":
            condition |= Q((f"{path}__isnull", _BOOLEANS[text]))
        elif has_days and _DAY.fullmatch(text) and lookup in ("exact", "gt", "gte", "lt", "lte"):
            condition |= _whole_day(path, lookup, text)
        else:
            condition |= Q((f"{path}__{lookup}", text))
    return condition


def _whole_day(path: str, lookup: str, day: str) -> Any:
    """Compare a field of date and time with all of a day, in the user's time zone."""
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
    return Q(*((f"{path}__{kind}", bound) for kind, bound in bounds[lookup].items()))


def _is_plain(model: Any, name: str, lookup: str) -> bool:
    """Whether a lookup only compares the field, and does not reach into another record."""
    related = getattr(field_of(model, name), "related_model", None)
    if related is not None:
        lookup = re.sub(rf"^(pk|{related._meta.pk.name})(__|$)", "", lookup)
        return lookup in ("", "exact", "in", "isnull") and field_of(related, lookup) is None
    return not lookup or bool(_LOOKUPS.fullmatch(lookup))


def _visible_fields(admin: Any, request: Any) -> set[Any]:
    """Name the fields that the user can see of every record that they can list."""
    from django.contrib.admin import ModelAdmin
    from django.contrib.admin.utils import flatten_fieldsets

    listed = {*admin.get_list_display(request), admin.date_hierarchy}
    # An admin that decides record by record may show these fields of only some.
    deciders = (
        "has_view_permission",
        "get_fieldsets",
        "get_fields",
        "get_exclude",
        "get_form",
        "change_view",
        "changeform_view",
        "render_change_form",
        "get_object",
        "has_change_permission",
        "has_view_or_change_permission",
    )
    if admin.form is not ModelAdmin.form or any(
        getattr(type(admin), name) is not getattr(ModelAdmin, name) for name in deciders
    ):
        return listed
    form = admin.get_form(request, change=True).base_fields
    masked = {n for n, field in form.items() if is_masked(field)}
    return listed | set(flatten_fieldsets(admin.get_fieldsets(request))) - masked
