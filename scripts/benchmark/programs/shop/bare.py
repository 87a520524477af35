"""The floors of the Django site, for the bare loop. Importing it fills an empty database."""

import datetime
import io
from decimal import Decimal
from typing import Any

from bare_browser import Browser
from django.apps import apps
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.handlers.wsgi import WSGIHandler
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db.models import Count, Sum
from django.http import HttpResponse
from django.test import Client


class _UnrenderedHandler(WSGIHandler):
    """Django's handler, which drops each view's template unrendered, and answers with its title."""

    def make_view_atomic(self, view: Any) -> Any:
        return lambda *args, **kwargs: HttpResponse(view(*args, **kwargs).context_data["title"])


def _fill_database() -> Any:
    """Make 100 customers and 1,000 orders, and return a superuser."""
    call_command("migrate", run_syncdb=True, verbosity=0)
    customers = Customer.objects.bulk_create(
        Customer(name=f"Customer {n}", api_key=f"secret-{n:030}") for n in range(100)
    )
    Order.objects.bulk_create(
        Order(
            reference=f"A-{n:04}",
            customer=customers[n % 100],
            status="paid" if n % 4 else "open",
            total=Decimal(n * 37) / 100,
            placed=datetime.date(2026, 1 + n % 12, 1 + n % 28),
        )
        for n in range(1, 1001)
    )
    return get_user_model().objects.create_superuser("clerk")


_browser = Browser(get_wsgi_application())
Customer, Order = apps.get_model("shop.Customer"), apps.get_model("shop.Order")
_client = Client()
_client.force_login(_fill_database())
_browser.cookies[settings.SESSION_COOKIE_NAME] = _client.session.session_key
get, submit = _browser.get, _browser.submit
unrendered = Browser(_UnrenderedHandler(), _browser.cookies).get


def list_queries() -> str:
    """Make the queries of the admin's list of orders: two counts, and a page of records."""
    orders = Order.objects.select_related().order_by("-pk")
    return f"{orders.count()} {Order.objects.count()} {list(orders[:100])[-1]}"


def totals(path: str, field: str) -> str:
    """Run the view of an admin's list, unrendered, and total the orders by a field."""
    unrendered(path)
    return str(list(Order.objects.values(field).annotate(Count("pk"), Sum("total"))))


def command(rows: int) -> str:
    """Run the management command."""
    output = io.StringIO()
    call_command("list_orders", rows=rows, stdout=output)
    return output.getvalue()
