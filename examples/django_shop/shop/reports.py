"""Stock and sales of the shop."""

from collections import namedtuple

from django.db import transaction
from django.db.models import F, Sum

from shop.models import Order, Product

Receipt = namedtuple("Receipt", "accepted order total")


def low_stock(below=10):
    """List the products that are running out.

    :param below: Show those with fewer than this in stock.
    """
    return Product.objects.filter(stock__lt=below).order_by("stock").values("sku", "name", "stock")


def units_sold(since=None):
    """Count the units sold of each product.

    :param since: The first day to count.
    :type since: datetime.date
    """
    orders = Order.objects.filter(placed__gte=since) if since else Order.objects.all()
    return orders.values("product").annotate(units=Sum("quantity")).order_by("-units")


@transaction.atomic
def place_order(sku, quantity=1):
    """Order a product, if there is enough in stock.

    :param str sku: The product's code.
    :param int quantity: How many.
    """
    available = Product.objects.filter(sku=sku, stock__gte=quantity)
    if quantity < 1 or not available.update(stock=F("stock") - quantity):
        return Receipt(False, None, None)
    order = Order.objects.create(product_id=sku, quantity=quantity)
    return Receipt(True, order.pk, order.product.price * quantity)
