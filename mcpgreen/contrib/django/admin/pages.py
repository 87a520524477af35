"""Reads two of the admin's pages before they are rendered: the index, and one record's."""

from __future__ import annotations

from typing import Any

from django.contrib.admin.utils import flatten_fieldsets
from django.core.exceptions import PermissionDenied
from django.forms import PasswordInput

from mcpgreen.contrib.django.admin.links import RecordLinks, ServedPages, model_links
from mcpgreen.contrib.django.admin.markup import shown_name
from mcpgreen.contrib.django.admin.policy import SecretPolicy, field_of
from mcpgreen.contrib.django.admin.records import RecordReader, add_without_replacing
from mcpgreen.contrib.django.handler import RunView, SiteRequest
from mcpgreen.errors import ToolError
from mcpgreen.expose.secrets import HIDDEN
from mcpgreen.protocol.codec import Json

NOT_SHOWN = "This page of the admin is the site's own, and cannot be read."
NO_RECORD = "There is no such record that you can read."


def read_index(
    policy: SecretPolicy,
    served: ServedPages,
    admins: dict[str, Any],
    request: SiteRequest,
    run_view: RunView,
) -> Json | None:
    """Describe those of `admins` that the user may view, or return None if they are not let in."""
    if run_view().status_code != 200:
        return None
    return {
        label: {
            "model": label,
            "name": shown_name(admin.opts.verbose_name_plural),
            "searchable": bool(safe_search_fields(policy, admin, request)),
            **model_links(served, admin, request),
        }
        for label, admin in admins.items()
        if admin.has_module_permission(request) and admin.has_view_or_change_permission(request)
    }


def safe_search_fields(policy: SecretPolicy, admin: Any, request: SiteRequest) -> list[Any]:
    """Return those of a ModelAdmin's `search_fields` that hold no secret."""
    return policy.searchable(admin.model, admin.get_search_fields(request) or ())


def is_masked(form_field: Any) -> bool:
    """Whether a form keeps a field's value from whoever looks at the page."""
    is_hash = type(form_field).__name__ == "ReadOnlyPasswordHashField"
    return is_hash or form_field.widget.is_hidden or isinstance(form_field.widget, PasswordInput)


def read_record(
    reader: RecordReader, served: ServedPages, admin: Any, request: SiteRequest, run_view: RunView
) -> Json:
    """Return the fields of a record's page, and its inline records. Raises ToolError."""
    if reader.policy.hides_field(admin.model, admin.opts.pk):
        raise ToolError("The keys of these records are secrets. Use admin_search.")
    try:
        response = run_view()
    except PermissionDenied:
        raise ToolError(NO_RECORD) from None
    context = getattr(response, "context_data", None) or {}
    if "adminform" not in context:
        raise ToolError(NOT_SHOWN if response.status_code == 200 else NO_RECORD)
    if reader.hides_record(context["adminform"].form.instance):
        raise ToolError(NO_RECORD)
    values = _form_values(reader, context["adminform"], admin, admin.get_queryset(request))
    values.update(RecordLinks(served, reader.policy, admin).of(context["adminform"].form.instance))
    inlines: Json = {}
    for inline in context.get("inline_admin_formsets", ()):
        if not reader.policy.hides_model(inline.opts.model):
            rows = [
                _form_values(reader, form, inline.opts, inline.formset.queryset)
                for form in inline
                if form.original is not None and not reader.hides_record(form.original)
            ]
            name = shown_name(inline.opts.verbose_name_plural)
            add_without_replacing(inlines, name, rows)
    if inlines:
        add_without_replacing(values, "inlines", inlines)
    return values


def _form_values(reader: RecordReader, admin_form: Any, admin: Any, queryset: Any) -> Json:
    """Return what an AdminForm shows of its record, which came from `queryset`."""
    form = admin_form.form
    record = form.instance
    model = type(record)
    values = {"pk": reader.key(record)}
    for name in flatten_fieldsets(admin_form.fieldsets):
        form_field = form.fields.get(name) if isinstance(name, str) else None
        if form_field is not None and (is_masked(form_field) or reader.is_password(model, name)):
            continue
        model_field = field_of(record, name)
        is_editable = form_field is not None and name not in admin_form.readonly_fields
        if is_editable and hasattr(form_field, "queryset"):
            initial = form.get_initial_for_field(form_field, name)
            values[name] = offered_records(reader, form_field, initial)
        elif is_editable and model_field is None:
            initial = form.get_initial_for_field(form_field, name)
            values[name] = reader.form_value(record, name, initial)
        elif is_editable and not model_field.is_relation:
            # A form may show less than the record holds.
            initial = form.get_initial_for_field(form_field, name)
            values[name] = reader.field_value(record, model_field, initial)
        else:
            for label, value in reader.columns(record, [name], admin, queryset).items():
                add_without_replacing(values, label, value)
    return values


def offered_records(reader: RecordReader, field: Any, selected: Any) -> Any:
    """Return the related records that a form's field shows: only those that it offers."""
    initial = field.prepare_value(selected)
    if initial in (None, ""):
        return None
    keys = initial if isinstance(initial, list) else [initial]
    offered = field.queryset.filter(**{f"{field.to_field_name or 'pk'}__in": keys})
    shown = reader.references(offered, field.label_from_instance)
    if isinstance(initial, list) or shown == HIDDEN:
        return shown
    return shown[0] if shown else None
