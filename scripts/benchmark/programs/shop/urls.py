"""The shop's API and pages."""

from typing import Any

from django.contrib import admin, messages
from django.contrib.auth.decorators import login_required
from django.forms import modelform_factory
from django.http import HttpResponse
from django.shortcuts import redirect
from django.template import engines
from django.urls import include, path
from rest_framework import routers, serializers, viewsets

from shop.models import Order

_TABLE = engines["django"].from_string("""<title>Orders</title><h1>Orders</h1>
<table><tr><th>Order<th>Status<th>Total<th>Placed
{% for order in orders %}<tr><td><a href="/orders/{{ order.pk }}/">{{ order.reference }}</a>
<td>{{ order.status }}<td>{{ order.total }}<td>{{ order.placed }}{% endfor %}</table>""")
_FORM = engines["django"].from_string("""<title>Order</title>
{% for message in messages %}<p class="alert alert-success">{{ message }}</p>{% endfor %}
<form method="post">{% csrf_token %}{{ form.as_p }}<button>Save</button></form>""")
_OrderForm = modelform_factory(Order, fields=["reference", "status", "total", "placed"])


class OrderSerializer(serializers.ModelSerializer):
    """All of an order's fields."""

    class Meta:
        """Its model."""

        model = Order
        fields = "__all__"


class OrderViewSet(viewsets.ReadOnlyModelViewSet):
    """The orders, with no paging."""

    queryset = Order.objects.all()
    serializer_class = OrderSerializer


@login_required
def table(request: Any, rows: int) -> Any:
    """Show some orders."""
    return HttpResponse(_TABLE.render({"orders": Order.objects.all()[:rows]}, request))


@login_required
def edit(request: Any, pk: int) -> Any:
    """Show an order's form, or save it."""
    form = _OrderForm(request.POST or None, instance=Order.objects.get(pk=pk))
    if form.is_valid():
        form.save()
        messages.success(request, "The order was saved.")
        return redirect(request.path)
    return HttpResponse(_FORM.render({"form": form}, request))


_router = routers.SimpleRouter()
_router.register("orders", OrderViewSet)
urlpatterns = [
    path("admin/", admin.site.urls),
    path("api/", include(_router.urls)),
    path("orders/first/<int:rows>/", table),
    path("orders/<int:pk>/", edit),
]
