"""Makes the depot's data. Every secret has SECRET in it, and nothing else has."""

import django
from django.core.files.base import ContentFile
from django.core.management import call_command
from django.db import connection

django.setup()
for database in ("default", "archive"):
    call_command("migrate", database=database, run_syncdb=True, verbosity=0, skip_checks=True)
call_command("createcachetable")


def fill():
    from django.contrib.auth.models import User

    from depot import models

    connection.cursor().execute("CREATE TABLE tally (number integer)")
    customer = models.Customer.objects.create(name="Zed")
    models.Customer.objects.create(name="Yew")
    models.Carrier.objects.create(name="Acme", api_key="SECRET-of-the-carrier")
    for name in ("ann", "bob"):
        user = User.objects.create_superuser(name, "", f"{name}-passphrase")
        models.Profile.objects.create(user=user)
        order = models.Order.objects.create(title=f"Hats for {name}", total=10, customer=customer)
        order.receipt.save(f"{name}.txt", ContentFile(f"Paid by {name}"))
        models.Payment.objects.create(order=order, amount=777)


fill()
