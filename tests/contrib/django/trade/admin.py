from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.db.models import Count, F, Max, Sum
from django.utils.html import format_html

from trade import models


def column(ordering, show):
    def shown(self, sale):
        return show(sale)

    shown.admin_order_field = ordering
    return shown


class State(admin.SimpleListFilter):
    title = parameter_name = "state"
    default = None

    def lookups(self, request, model_admin):
        return [("o", "Open"), ("p", "Paid")]

    def queryset(self, request, queryset):
        value = self.value() or self.default
        return queryset.filter(status=value) if value else queryset


@admin.register(models.Sale)
class Sales(admin.ModelAdmin):
    list_display = [
        *("customer", "status", "total", "placed", "api_key", "lines", "worth", "area", "buyer"),
        *("masked", "keyed", "doubled", "tagged", "shout", "latest", "owed", "net", "pan"),
    ]
    fields = ["discount", "took", "due", "tags", "note"]
    list_filter = ["is_sent", "line__item", State]
    search_fields = ["line__item"]
    list_per_page = 2

    worth = column("worth", lambda sale: format_html("<b>€{}</b>", sale.worth))
    area = column("customer__region__name", lambda sale: sale.customer.region.name)
    buyer = column("customer", lambda sale: f"See {sale.customer}")
    masked = column("card", lambda sale: f"**** {sale.card[-4:]}")
    pan = column("pan", lambda sale: f"**** {sale.pan[-4:]}")
    keyed = column("api_key", lambda sale: "Set")
    doubled = column(F("discount") * 2, lambda sale: sale.discount and sale.discount * 2)
    tagged = column("tags__name", lambda sale: sale.tags.count())
    latest = column("latest", lambda sale: f"{sale.latest:%d %B %Y}")
    owed = column("-total", lambda sale: -sale.total)
    net = column("total", lambda sale: sale.total - (sale.discount or 0))
    shout = column(None, lambda sale: sale.status.upper())
    lines = column(None, lambda sale: sale.lines)

    def get_queryset(self, request):
        sales = super().get_queryset(request).filter(seller=request.user)
        return sales.annotate(
            lines=Count("line"),
            worth=Sum("line__price"),
            pan=F("card"),
            unseen=F("margin"),
            latest=Max("placed"),
        )

    def has_add_permission(self, request):
        return False


class Plain(admin.ModelAdmin):
    list_display = ["status", "total"]
    fields = ["note"]

    def get_queryset(self, request):
        return super().get_queryset(request).filter(seller=request.user)


@admin.register(models.Joined)
class Joined(Plain):
    def get_queryset(self, request):
        return super().get_queryset(request).filter(line__price__gt=0)


@admin.register(models.Distinct)
class Distinct(Joined):
    def get_queryset(self, request):
        return super().get_queryset(request).distinct().reverse()


@admin.register(models.Busy)
class Busy(Plain):
    ordering = ["line__price"]

    def get_queryset(self, request):
        return super().get_queryset(request).annotate(lines=Count("line")).filter(lines__gt=1)


@admin.register(models.Raw)
class Raw(Plain):
    def get_queryset(self, request):
        sales = super().get_queryset(request).only("status")
        return sales.extra({"twice": "total * 2"}, ["trade_sale.total > 1"], order_by=["twice"])


class FirstOfEach(ChangeList):
    def get_queryset(self, request):
        return super().get_queryset(request).order_by("status", "placed").distinct("status")


class Largest(ChangeList):
    def get_queryset(self, request):
        return super().get_queryset(request).order_by("-total")[:3]


class Trimming(ChangeList):
    def get_results(self, request):
        super().get_results(request)
        self.result_list = [sale for sale in self.result_list if sale.margin > 7]


admin.site.register(models.Sliced, Plain, get_changelist=lambda self, request: Largest)
admin.site.register(models.Trimmed, Plain, get_changelist=lambda self, request: Trimming)
admin.site.register(models.Open, Plain, list_filter=[type("State", (State,), {"default": "o"})])
admin.site.register(models.Firsts, Plain, get_changelist=lambda self, request: FirstOfEach)
admin.site.register(models.Export, list_display=["country", "total"])
admin.site.register(models.Voucher)
admin.site.register(models.Payment, list_display=["batch", "amount"])
