"""Makes the office's data. Every secret has SECRET in it, and nothing else has."""

import datetime
import json

import django
from django.core.management import call_command

django.setup()
call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)


def fill():
    from django.contrib.admin.models import CHANGE, LogEntry
    from django.contrib.auth.models import User
    from django.contrib.contenttypes.models import ContentType
    from django.contrib.sessions.models import Session
    from django.utils import timezone
    from django_otp.plugins.otp_totp.models import TOTPDevice
    from knox.models import AuthToken
    from oauth2_provider.models import AccessToken
    from rest_framework.authtoken.models import Token
    from rest_framework_simplejwt.token_blacklist.models import OutstandingToken

    from office import models

    now = timezone.now()
    root = User.objects.create(username="root", is_staff=True, is_superuser=True)
    token = Token.objects.create(user=root, key="SECRET-token-0123456789")
    Session.objects.create(session_key="SECRET-session", session_data="", expire_date=now)
    TOTPDevice.objects.create(user=root, name="Phone")
    AuthToken.objects.create(user=root)
    AccessToken.objects.create(user=root, token="SECRET-access", expires=now)
    OutstandingToken.objects.create(user=root, jti="1", token="SECRET-jwt", expires_at=now)
    coupon = models.Coupon.objects.create(secret="SECRET-coupon", title="Spring")
    integration = models.Integration.objects.create(
        name="Mailer",
        owner=root,
        api_key="SECRET-api-key",
        smtp_password="SECRET-smtp",
        pin=4321,
        config={
            "region": "eu",
            "smtp": {"password": "SECRET-nested"},
            "headers": [{"name": "X-Api-Key", "value": "SECRET-header"}],
        },
        endpoint="https://ann:SECRET-url@mail.example.com/?k=SECRET-api-key&token=SECRET-query",
        login=token,
        coupon=coupon,
    )
    for event in "abc":
        models.Hook.objects.create(integration=integration, event=event, key=f"SECRET-{event}")
    models.Setting.objects.create(key="colour", value="green")
    models.Setting.objects.create(key="SMTP_PASSWORD", value="SECRET-setting")

    supplier = models.Supplier.objects.create(name="Acme")
    tags = models.Tag.objects.bulk_create(models.Tag(pk=n, name=str(n)) for n in range(1, 131))
    rows = [("Hats, red", "open"), ("Pins", "paid"), ("Ink", "void"), ("Cups", "open")]
    for number, (title, status) in enumerate(rows, 1):
        invoice = models.Invoice.objects.create(
            title=title,
            status=status,
            total=number * 10,
            is_sent=number < 3,
            placed=timezone.make_aware(datetime.datetime(2024, number, 15, 0, 30)),
            paid_on=datetime.date(2024, 5, 1) if status == "paid" else None,
            supplier=supplier,
            p=number,
        )
        invoice.tags.set({1: tags[:2], 2: tags}.get(number, []))
    text = 'A "long" remark, déjà vu. ' * 25
    models.Remark.objects.bulk_create(models.Remark(invoice=invoice, text=text) for _ in range(150))

    added = json.dumps([{"added": {"name": "Token", "object": token.key}}])
    for record in (token, coupon, integration, root, invoice, supplier):
        LogEntry.objects.create(
            user=root,
            content_type=ContentType.objects.get_for_model(record),
            object_id=record.pk,
            object_repr=str(record),
            action_flag=CHANGE,
            change_message=added if record is root else "[]",
        )


fill()
