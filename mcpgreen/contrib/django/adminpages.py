"""Reads the admin's pages before they are rendered: the index, a list, and one record."""

from __future__ import annotations

import datetime
import html
import re
from typing import Any, Callable

from django.core.exceptions import FieldDoesNotExist, ObjectDoesNotExist, PermissionDenied
from django.forms import PasswordInput
from django.utils.html import strip_tags

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json

_LOOKUPS = re.compile(
    r"i?(exact|contains|startswith|endswith)|[gl]te?|in|isnull|year|month|day|date"
)
# As Django's hashers write them, and as crypt does. One could be in any column that a site adds.
_HASH = re.compile(
    r"\b(pbkdf2_\w+|argon2|bcrypt\w*|scrypt|(unsalted_)?(md5|sha1)|crypt)\$[\w$./+=,-]{20,}"
    r"|\$(2[aby]|argon2\w*|[156y])\$[\w$./+=,-]{20,}"
)
NOT_SHOWN = "This page of the admin is the site's own, and cannot be read."
_MOST_RELATED = 100


def models(admins: dict[str, Any], request: Any, show: Callable[[], Any]) -> Json | None:
    """Read the index, or return None if the user is not let in."""
    if show().status_code != 200:
        return None
    return {
        label: {
            "model": label,
            "name": str(admin.opts.verbose_name_plural),
            "searchable": bool(admin.get_search_fields(request)),
        }
        for label, admin in admins.items()
        if admin.has_module_permission(request) and admin.has_view_or_change_permission(request)
    }


def filter_text(value: Any) -> str:
    """Write a filter's value as the admin's own links do."""
    if isinstance(value, list):
        return ",".join(map(filter_text, value))
    if value is None or isinstance(value, dict):
        raise ToolError('A filter takes a plain value or a list. For null, use "name__isnull".')
    return str(int(value) if isinstance(value, bool) else value)


def check_filters(admin: Any, request: Any, wanted: dict[str, str]) -> list[str]:
    """Return what the user may filter by. Raises ToolError if `wanted` has anything else."""
    fields = {"pk", admin.opts.pk.name, *_visible_fields(admin, request)}
    fields = {name for name in fields if name == "pk" or _is_a_shown_field(admin.model, name)}
    # The page's own filters may reach into other models, but only in the ways that they offer.
    has_filters = admin.get_list_filter(request)
    specs = admin.get_changelist_instance(request).filter_specs if has_filters else ()
    offered = {name for spec in specs for name in spec.expected_parameters()}
    for name in wanted:
        base, _, lookup = name.partition("__")
        if name not in offered and not (base in fields and _is_plain(admin.model, base, lookup)):
            listed = ", ".join(sorted(fields | offered))
            raise ToolError(f"You cannot filter by {name!r:.60}. You can filter by: {listed}.")
    return sorted(fields | offered)


def rows(request: Any, response: Any, page: int) -> Json:
    """Read a list of records."""
    changelist = (getattr(response, "context_data", None) or {}).get("cl")
    if changelist is None:
        is_refused = response.status_code == 302 or hasattr(response, "context_data")
        raise ToolError(
            "There is no such page, or a filter's value does not suit its field."
            if is_refused
            else NOT_SHOWN
        )
    pages, admin = changelist.paginator.num_pages, changelist.model_admin
    columns = [each for each in changelist.list_display if each != "action_checkbox"]
    found = [
        {"pk": _plain(each.pk), **_values(each, columns, admin)}
        for each in (changelist.result_list if page <= pages else ())
    ]
    return {"count": changelist.result_count, "page": page, "pages": pages, "rows": found}


def record(admin: Any, request: Any, show: Callable[[], Any]) -> Json:
    """Read one record, and those that its page has inline."""
    try:
        response = show()
    except PermissionDenied:
        response = None
    context = getattr(response, "context_data", None) or {}
    if "adminform" not in context:
        is_own_page = response is not None and response.status_code == 200
        raise ToolError(NOT_SHOWN if is_own_page else "There is no such record that you can read.")
    found = _form_values(context["adminform"], admin)
    inlines = {
        str(inline.opts.verbose_name_plural): [
            _form_values(form, inline.opts) for form in inline if form.original is not None
        ]
        for inline in context.get("inline_admin_formsets", ())
    }
    return {**found, "inlines": inlines} if inlines else found


def _form_values(admin_form: Any, admin: Any) -> Json:
    from django.contrib.admin.utils import flatten_fieldsets

    form, values = admin_form.form, {}
    for name in flatten_fieldsets(admin_form.fieldsets):
        is_edited = name in form.fields and name not in admin_form.readonly_fields
        own = form.fields.get(name) if isinstance(name, str) else None
        if own is not None and (own.widget.is_hidden or _is_a_password(name, own)):
            continue
        if is_edited and not getattr(_field(form.instance, name), "is_relation", False):
            # A form may show less than the record holds.
            value = form.get_initial_for_field(own, name)
            values[name] = _labelled(_field(form.instance, name), value)
        elif is_edited and hasattr(own, "queryset"):
            values[name] = _chosen(form, name)
        else:
            values.update(_values(form.instance, [name], admin))
    return {"pk": _plain(form.instance.pk), **values}


def _chosen(form: Any, name: str) -> Any:
    """Return the related records that a form shows, which are only those that it offers."""
    field = form.fields[name]
    initial = field.prepare_value(form.get_initial_for_field(field, name))
    keys = initial if isinstance(initial, list) else [initial] * (initial is not None)
    found = field.queryset.filter(**{f"{field.to_field_name or 'pk'}__in": keys})[:_MOST_RELATED]
    shown = [{**_plain(each), "text": _plain(field.label_from_instance(each))} for each in found]
    return shown if isinstance(initial, list) else next(iter(shown), None)


def _values(instance: Any, names: list[Any], admin: Any) -> Json:
    from django.contrib.admin.utils import lookup_field

    values = {}
    for name in names:
        key = name if isinstance(name, str) else name.__name__
        if key.rpartition("__")[2] == "password":
            continue
        try:
            field, _, value = lookup_field(name, instance, admin)
            values["text" if key == "__str__" else key] = _labelled(field, value)
        except (ObjectDoesNotExist, AttributeError, ValueError):
            # The admin shows these as empty too.
            values[key] = None
    return values


def _labelled(field: Any, value: Any) -> Any:
    """Add the label of a choice that is a number, which would say nothing by itself."""
    labels = dict(getattr(field, "flatchoices", ()))
    is_labelled = type(value) is int and value in labels
    return {"value": value, "text": str(labels[value])} if is_labelled else _plain(value)


def _plain(value: Any) -> Any:
    if hasattr(value, "_meta") and hasattr(value, "pk"):
        # All that the page shows of another record is its name.
        return {"pk": _plain(value.pk), "text": _plain(str(value))}
    if hasattr(value, "all") and hasattr(value, "model"):
        return [_plain(each) for each in value.all()[:_MOST_RELATED]]
    if isinstance(value, str) and hasattr(value, "__html__"):
        value = html.unescape(strip_tags(value)).strip()
    elif hasattr(value, "storage"):
        value = value.name or None
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(_plain, value))
    if value is None or isinstance(value, (int, float, datetime.date, datetime.time)):
        return value
    # The page shows anything else as its text, which may be less than its fields.
    return _HASH.sub("[a password hash]", str(value))


def _is_a_password(name: str, form_field: Any) -> bool:
    is_hash = type(form_field).__name__ == "ReadOnlyPasswordHashField"
    return name == "password" or is_hash or isinstance(form_field.widget, PasswordInput)


def _field(model: Any, name: Any) -> Any:
    try:
        return model._meta.get_field(name)
    except FieldDoesNotExist:
        return None


def _is_plain(model: Any, name: str, lookup: str) -> bool:
    """Whether a lookup only compares the field, and does not reach into another record."""
    related = getattr(_field(model, name), "related_model", None)
    if related is not None:
        lookup = re.sub(rf"^(pk|{related._meta.pk.name})(__|$)", "", lookup)
        return lookup in ("", "exact", "in", "isnull") and _field(related, lookup) is None
    return not lookup or bool(_LOOKUPS.fullmatch(lookup))


def _is_a_shown_field(model: Any, name: Any) -> bool:
    return name != "password" and getattr(_field(model, name), "concrete", False)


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
    masked = {n for n, field in form.items() if field.widget.is_hidden or _is_a_password(n, field)}
    return listed | set(flatten_fieldsets(admin.get_fieldsets(request))) - masked
