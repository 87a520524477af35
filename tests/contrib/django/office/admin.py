import base64
import json

import django
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.contrib.auth.admin import UserAdmin
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db.models import F
from django.http import HttpResponse, HttpResponseRedirect
from django.utils.html import format_html
from rest_framework.authtoken.models import Token

from office import models


def inline(model, **options):
    return type("Inline", (admin.TabularInline,), {"model": model, **options})


def simple_filter(name, choices, narrow):
    class Filter(admin.SimpleListFilter):
        title = parameter_name = name

        def lookups(self, request, model_admin):
            return [(each, each) for each in (choices() if callable(choices) else choices)]

        def queryset(self, request, queryset):
            return narrow(queryset, self.value())

    return Filter


admin.site.register([Session, models.Badge, models.Pass, models.Supplier, models.Vendor])
admin.site.register(models.Coupon, list_display=["__str__", "secret", "title"])
admin.site.register(models.Setting, list_display=["key", "value"], ordering=["pk"])
admin.site.register(
    models.Hook,
    list_display=["event", "key", "integration", "integration_key"],
    list_filter=["integration__api_key", "integration__login__key"],
    search_fields=["integration__api_key", "=integration__login__key"],
    ordering=["integration__smtp_password", "key"],
    integration_key=lambda self, hook: hook.integration.api_key,
)
admin.site.register(
    LogEntry,
    list_display=["__str__", "object_id", "object_repr", "change_message"],
    search_fields=["object_repr", "change_message"],
    ordering=["pk"],
)
admin.site.unregister(User)


@admin.register(User)
class Users(UserAdmin):
    list_display = ["username", "joined", "picked", "annotated", "is_connected", "logins"]
    list_select_related = ["auth_token"]
    inlines = [inline(Token), inline(LogEntry)]

    def get_queryset(self, request):
        return super().get_queryset(request).annotate(extra=F("auth_token__key"))

    def joined(self, user):
        return user.auth_token.key[:12]

    def picked(self, user):
        return Token.objects.filter(user=user).values_list("key", flat=True).first()

    def annotated(self, user):
        return user.extra

    def is_connected(self, user):
        return bool(user.auth_token.key)

    def logins(self, user):
        return Token.objects.filter(user=user).count()


@admin.register(models.Integration)
class Integrations(admin.ModelAdmin):
    computed = ["start", "encoded", "pretty", "part", "plucked", "shout"]
    list_display = [
        "__str__",
        *(field.name for field in models.Integration._meta.fields),
        *("coupon_id", "login_id", *computed),
    ]
    readonly_fields = computed
    search_fields = ["name", "api_key", "config", "coupon__secret"]
    list_filter = [
        "api_key",
        "coupon",
        simple_filter(
            "account",
            lambda: [each.api_key for each in models.Integration.objects.all()],
            lambda rows, value: rows,
        ),
        simple_filter(
            "prefix",
            [""],
            lambda rows, value: rows.filter(api_key__startswith=value) if value else rows,
        ),
    ]
    inlines = [inline(models.Hook)]

    def start(self, row):
        return row.api_key[:6] + "..."

    def encoded(self, row):
        return base64.b64encode(row.smtp_password.encode()).decode()

    def pretty(self, row):
        return format_html("<pre>{}</pre>", json.dumps(row.config, indent=2))

    def part(self, row):
        return f"{row.config['region']} {row.config['smtp']['password']}"

    def plucked(self, row):
        return models.Integration.objects.values_list("api_key", flat=True).get(pk=row.pk)

    def shout(self, row):
        return f"{row.owner.username} owns {row.name}".upper()


@admin.register(models.Lookup)
class Lookups(admin.ModelAdmin):
    search_fields = ["name"]

    def get_search_results(self, request, queryset, term):
        found, has_duplicates = super().get_search_results(request, queryset, term)
        return found | queryset.filter(api_key__startswith=term), has_duplicates


def by_size(rows, value):
    ranges = {"small": (0, 10), "medium": (11, 30), "large": (31, 99)}
    return rows.filter(total__range=ranges[value]) if value in ranges else rows


@admin.register(models.Invoice)
class Invoices(admin.ModelAdmin):
    list_display = ["title", "status", "total", "supplier", "seller"]
    list_filter = [
        "supplier",
        "tags",
        "is_sent",
        ("paid_on", getattr(admin, "EmptyFieldListFilter", admin.DateFieldListFilter)),
        simple_filter(
            "vip",
            ["yes"],
            lambda rows, value: rows.filter(total__gt=30) if value == "yes" else rows,
        ),
        simple_filter("size", ["small", "medium", "large"], by_size),
        simple_filter(
            "above",
            [""],
            lambda rows, value: rows.filter(total__gt=value) if (value or "").isdigit() else rows,
        ),
    ]
    date_hierarchy = "placed"
    search_fields = ["title"]
    ordering = ["pk"]
    inlines = [inline(models.Remark), inline(models.Remark, fields=["text"])]

    def seller(self, invoice):
        return invoice.supplier.name.upper()


admin.site.register(models.Remark, list_display=["text"], ordering=["pk"], list_max_show_all=5)
admin.site.register(models.Shuffled, list_display=["pk"], ordering=["?"], list_per_page=40)
admin.site.register(
    models.Growing,
    list_display=["body"],
    ordering=["pk"],
    body=lambda self, remark: remark.text if remark.pk > 100 else "Short",
    list_per_page=50,
)
admin.site.register(models.Report, change_list_template="report.html")
admin.site.register(models.Banner, change_list_template="banner.html", ordering=["pk"])
admin.site.register(models.Chart, changelist_view=lambda self, request: HttpResponse("A chart"))


@admin.register(models.Due)
class Due(admin.ModelAdmin):
    list_filter = [
        simple_filter(
            "state",
            ["paid", "all"],
            lambda rows, value: rows if value == "all" else rows.filter(status=value or "open"),
        )
    ]
    ordering = ["pk"]


@admin.register(models.Sent)
class Sent(admin.ModelAdmin):
    list_filter = ["is_sent", "status"]
    ordering = ["pk"]

    def changelist_view(self, request, extra_context=None):
        if "is_sent__exact" not in request.GET:
            return HttpResponseRedirect("?is_sent__exact=1")
        request.GET = request.GET.copy()
        request.GET.setdefault("status__exact", "open")
        return super().changelist_view(request, extra_context)


class NotByDefault(admin.BooleanFieldListFilter):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.used_parameters.setdefault(
            self.lookup_kwarg, [False] if django.VERSION[0] > 4 else False
        )


admin.site.register(models.Unsent, list_filter=[("is_sent", NotByDefault)])


@admin.register(models.Endless)
class Endless(admin.ModelAdmin):
    list_display = ["text"]
    ordering = ["pk"]

    def changelist_view(self, request, extra_context=None):
        request.GET = request.GET.copy()
        request.GET["all"] = ""
        return super().changelist_view(request, extra_context)


@admin.register(models.Found)
class Found(Invoices):
    def get_search_results(self, request, queryset, term):
        found, has_duplicates = super().get_search_results(request, queryset, term)
        if term.isdigit():
            found |= self.model.objects.filter(total=int(term))
        return found, has_duplicates


@admin.register(models.Deaf)
class Deaf(Invoices):
    def get_search_results(self, request, queryset, term):
        return queryset, False
