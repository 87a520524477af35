"""Makes the site's data."""

from datetime import date, datetime, timedelta

import django
from django.core.management import call_command
from django.db import connection

django.setup()
call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)


def fill():
    from django.contrib.auth.models import User

    from trade import models

    ann, bob = (
        User.objects.create(username=name, is_staff=True, is_superuser=True)
        for name in ("ann", "bob")
    )
    numbers = range(1, 1001)
    models.Region.objects.bulk_create(models.Region(n, f"R{n}") for n in numbers)
    models.Customer.objects.bulk_create(models.Customer(n, f"C{n}", n) for n in numbers)
    red, round_, private = (models.Tag.objects.create(name=n) for n in ("red", "round", "private"))

    def sell(status, total, placed, customer_id, prices=(), tags=(), seller=ann, **others):
        placed = datetime.fromisoformat(f"{placed}+00:00")
        sale = models.Sale.objects.create(
            seller=seller,
            status=status,
            total=total,
            placed=placed,
            customer_id=customer_id,
            **others,
        )
        sale.tags.set(tags)
        for price in prices:
            sale.line_set.create(item="hat" if sale.pk < 3 else "pin", price=price)

    # In Paris, the first is in the new year. The third is in the first ISO week of 2025.
    first = {"discount": 5, "took": timedelta(hours=1), "due": date(2021, 1, 3), "is_sent": True}
    sell("o", "10.10", "2023-12-31 23:30", 1, ["0.10", "0.20", "0.30"], [red, round_], **first)
    second = {"discount": 2, "took": timedelta(days=1, hours=1), "note": "Use SECRET-api-key"}
    sell("p", "10.10", "2024-01-20 12:00", 1, ["1.00", "2.00"], [red, private], **second)
    sell("p", "30.00", "2024-12-30 12:00", 2, ["4.00"], note='{"token": "SECRET-token"}')
    sell("o", "0.05", "2025-01-10 12:00", None)
    sell("p", "999.00", "2024-01-20 12:00", 3, ["9.00"], [red], seller=bob)

    models.Export.objects.create(seller=bob, total=5, placed="2024-01-01 00:00Z", country="FR")
    models.Voucher.objects.create(secret="SECRET-voucher")

    # Batch 1 has 100 payments of 3 customers, and batch 2 has 100,000 of 1,000.
    with connection.cursor() as cursor:
        insert = "INSERT INTO trade_payment (batch, customer_id, amount) SELECT "
        cursor.execute(insert + "1, 1 + id / 34, 0.10 FROM trade_region WHERE id <= 100")
        pairs = "trade_region a, trade_region b WHERE b.id <= 100"
        cursor.execute(insert + f"2, a.id, 9876543210987.61 FROM {pairs}")
    for amount in ("0.10", "0.20", "-0.30"):
        models.Payment.objects.create(batch=3, customer_id=1, amount=amount)


fill()
