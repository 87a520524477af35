"""The shop's admin."""

from django.contrib import admin

from shop.models import Customer, Order

admin.site.register(Customer)


@admin.register(Order)
class OrderAdmin(admin.ModelAdmin):
    """A list of 100 orders to a page, with a relation and a computed column."""

    list_display = ("reference", "customer", "status", "total", "placed", "is_large")
    list_filter = ("status",)
    search_fields = ("reference",)
    raw_id_fields = ("customer",)

    def is_large(self, order: Order) -> bool:
        """Whether the order is of 100 or more."""
        return order.total >= 100
