import base64

from django.contrib import admin
from django.shortcuts import redirect

from depot import models
from depot.views import page

admin.site.register(models.Customer, search_fields=["name"], ordering=["pk"])


@admin.register(models.Carrier)
class Carriers(admin.ModelAdmin):
    list_display = ["name", "__str__", "encoded", "pin"]
    list_filter = ["pin"]
    readonly_fields = ["encoded"]
    search_fields = ["name", "api_key"]

    def encoded(self, carrier):
        return base64.b64encode(carrier.api_key.encode()).decode()


class Payments(admin.TabularInline):
    model = models.Payment
    extra = 0


@admin.register(models.Order)
class Orders(admin.ModelAdmin):
    list_display = ["title", "status", "total", "customer"]
    list_editable = ["total"]
    list_filter = ["status"]
    search_fields = ["title"]
    autocomplete_fields = ["customer"]
    inlines = [Payments]
    actions = ["ship", "rename"]
    ordering = ["pk"]

    def ship(self, request, orders):
        self.message_user(request, f"Shipped {orders.update(status='s')}.")

    def rename(self, request, orders):
        if "title" in request.POST:
            self.message_user(request, f"Renamed {orders.update(title=request.POST['title'])}.")
            return redirect(request.path)
        form = """<form method="post">{% csrf_token %}<input type=hidden name=action value=rename>
            {% for order in orders %}
            <input type=hidden name=_selected_action value={{ order.pk }}>{% endfor %}
            <label>New title <input name=title></label><button>Rename</button></form>"""
        return page(request, form, orders=orders)
