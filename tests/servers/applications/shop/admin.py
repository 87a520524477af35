import dataclasses

from django.contrib import admin
from django.utils.html import format_html

from shop.models import Key, Line, Order


@dataclasses.dataclass
class Card:
    number: str

    def __str__(self):
        return "**** 1111"


class Lines(admin.TabularInline):
    model = Line


@admin.register(Order)
class Orders(admin.ModelAdmin):
    list_display = ["item", "owner", "state", "loud"]
    list_filter = ["owner__is_staff"]
    search_fields = ["item"]
    fields = ["item", "note", "loud"]
    readonly_fields = ["loud"]
    inlines = [Lines]
    list_per_page = 2
    ordering = ["pk"]

    def get_queryset(self, request):
        assert request.passed_middleware
        orders = super().get_queryset(request)
        return orders if request.user.is_superuser else orders.filter(owner=request.user)

    def loud(self, order):
        return format_html("<b>{}</b>", order.item.upper())


@admin.register(Key)
class Keys(admin.ModelAdmin):
    list_display = ["user", "careless", "card"]

    def formfield_for_foreignkey(self, field, request, **options):
        offered = field.related_model.objects.exclude(username="bob")
        return super().formfield_for_foreignkey(field, request, queryset=offered, **options)

    def card(self, key):
        return Card("4111 1111")

    def careless(self, key):
        return f"Signs in with {key.user.password}"
