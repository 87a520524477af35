"""Reads two of the admin's pages before they are rendered: the index, and one record."""

from __future__ import annotations

from typing import Any, Callable

from django.core.exceptions import PermissionDenied
from django.forms import PasswordInput

from mcpgreen.contrib.django.adminvalues import Values, add_under_a_free_name, field_of
from mcpgreen.contrib.django.secrets import Secrets
from mcpgreen.contrib.secrets import HIDDEN
from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json

NOT_SHOWN = "This page of the admin is the site's own, and cannot be read."
NO_RECORD = "There is no such record that you can read."

# Runs the page's own view, and returns its response.
Show = Callable[[], Any]


def models(secrets: Secrets, admins: dict[str, Any], request: Any, show: Show) -> Json | None:
    """Read the index, or return None if the user is not let in."""
    if show().status_code != 200:
        return None
    return {
        label: {
            "model": label,
            "name": str(admin.opts.verbose_name_plural),
            "searchable": bool(search_fields(secrets, admin, request)),
        }
        for label, admin in admins.items()
        if admin.has_module_permission(request) and admin.has_view_or_change_permission(request)
    }


def search_fields(secrets: Secrets, admin: Any, request: Any) -> list[Any]:
    """Return those of an admin's `search_fields` that hold no secret."""
    fields = admin.get_search_fields(request) or ()
    return [each for each in fields if secrets.can_compare(admin.model, str(each).lstrip("^=@"))]


def is_masked(form_field: Any) -> bool:
    """Whether a form keeps a field's value from whoever looks at the page."""
    is_hash = type(form_field).__name__ == "ReadOnlyPasswordHashField"
    return is_hash or form_field.widget.is_hidden or isinstance(form_field.widget, PasswordInput)


def record(values: Values, admin: Any, request: Any, show: Show) -> Json:
    """Read one record, and those that its page has inline."""
    if values.secrets.hides_field(admin.model, admin.opts.pk):
        raise ToolError("The keys of these records are secrets. Use admin_search.")
    try:
        response = show()
    except PermissionDenied:
        response = None
    context = getattr(response, "context_data", None) or {}
    if "adminform" not in context:
        is_own_page = response is not None and response.status_code == 200
        raise ToolError(NOT_SHOWN if is_own_page else NO_RECORD)
    if values.hides_record(context["adminform"].form.instance):
        raise ToolError(NO_RECORD)
    found = _form_values(values, context["adminform"], admin, admin.get_queryset(request))
    inlines: Json = {}
    for inline in context.get("inline_admin_formsets", ()):
        if values.secrets.hides_model(inline.opts.model):
            continue
        rows = [
            _form_values(values, form, inline.opts, inline.formset.queryset)
            for form in inline
            if form.original is not None and not values.hides_record(form.original)
        ]
        add_under_a_free_name(inlines, str(inline.opts.verbose_name_plural), rows)
    if inlines:
        add_under_a_free_name(found, "inlines", inlines)
    return found


def _form_values(values: Values, admin_form: Any, admin: Any, queryset: Any) -> Json:
    from django.contrib.admin.utils import flatten_fieldsets

    form, instance = admin_form.form, admin_form.form.instance
    found = {"pk": values.key(instance)}
    for name in flatten_fieldsets(admin_form.fieldsets):
        own = form.fields.get(name) if isinstance(name, str) else None
        if own is not None and (is_masked(own) or values.is_left_out(instance, name)):
            continue
        field = field_of(instance, name)
        is_edited = own is not None and name not in admin_form.readonly_fields
        if is_edited and hasattr(own, "queryset"):
            found[name] = _chosen(values, form, name)
        elif is_edited and field is None:
            initial = values.initial(instance, form.get_initial_for_field(own, name))
            found[name] = values.named(type(instance), name, initial)
        elif is_edited and not field.is_relation:
            # A form may show less than the record holds.
            found[name] = values.stored(instance, field, form.get_initial_for_field(own, name))
        else:
            for label, value in values.columns(instance, [name], admin, queryset).items():
                add_under_a_free_name(found, label, value)
    return found


def _chosen(values: Values, form: Any, name: str) -> Any:
    """Return the related records that a form shows, which are only those that it offers."""
    field = form.fields[name]
    initial = field.prepare_value(form.get_initial_for_field(field, name))
    if initial in (None, ""):
        return None
    keys = initial if isinstance(initial, list) else [initial]
    offered = field.queryset.filter(**{f"{field.to_field_name or 'pk'}__in": keys})
    shown = values.several(offered, field.label_from_instance)
    if isinstance(initial, list) or shown == HIDDEN:
        return shown
    return next(iter(shown), None)
