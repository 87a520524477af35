import json

from django.contrib.auth.models import User
from django.db import models
from rest_framework.authtoken.models import Token


class JSONField(models.TextField):
    """Like that of a package, which sites had before Django 3.1."""

    def from_db_value(self, value, expression, connection):
        return json.loads(value)

    def get_prep_value(self, value):
        return value if isinstance(value, str) else json.dumps(value)


def proxy(name, base):
    meta = type("Meta", (), {"proxy": True})
    return type(name, (base,), {"Meta": meta, "__module__": __name__})


class Badge(Token):
    colour = models.CharField(max_length=20)


Pass = proxy("Pass", Token)


class Coupon(models.Model):
    secret = models.CharField(max_length=50, primary_key=True)
    title = models.CharField(max_length=50)


class Integration(models.Model):
    name = models.CharField(max_length=50)
    owner = models.ForeignKey(User, models.CASCADE)
    api_key = models.CharField(max_length=50)
    smtp_password = models.CharField(max_length=50)
    pin = models.IntegerField()
    config = getattr(models, "JSONField", JSONField)()
    endpoint = models.CharField(max_length=200)
    login = models.ForeignKey(Token, models.CASCADE)
    coupon = models.ForeignKey(Coupon, models.CASCADE)
    author = models.CharField(max_length=50, default="Ann")
    max_tokens = models.IntegerField(default=512)
    sort_key = models.CharField(max_length=50, default="a")
    passengers = models.IntegerField(default=3)
    token_count = models.IntegerField(default=7)

    def __str__(self):
        return f"{self.name} ({self.api_key})"


class Hook(models.Model):
    integration = models.ForeignKey(Integration, models.CASCADE)
    event = models.CharField(max_length=50)
    key = models.CharField(max_length=50)


class Setting(models.Model):
    key = models.CharField(max_length=50)
    value = models.CharField(max_length=50)


class Supplier(models.Model):
    name = models.CharField(max_length=50)

    def __str__(self):
        return self.name


Vendor = proxy("Vendor", Supplier)


class Tag(models.Model):
    name = models.CharField(max_length=50)


class Invoice(models.Model):
    title = models.CharField(max_length=50)
    status = models.CharField(max_length=9, choices=[(s, s) for s in ("open", "paid", "void")])
    total = models.IntegerField()
    is_sent = models.BooleanField()
    placed = models.DateTimeField()
    paid_on = models.DateField(null=True)
    supplier = models.ForeignKey(Supplier, models.CASCADE)
    tags = models.ManyToManyField(Tag)
    p = models.IntegerField()

    def __str__(self):
        return self.title


class Remark(models.Model):
    invoice = models.ForeignKey(Invoice, models.CASCADE)
    text = models.TextField()


Report, Banner, Chart, Due, Sent, Found, Deaf = (
    proxy(name, Invoice) for name in ("Report", "Banner", "Chart", "Due", "Sent", "Found", "Deaf")
)
Shuffled, Growing = proxy("Shuffled", Remark), proxy("Growing", Remark)
Unsent, Endless = proxy("Unsent", Invoice), proxy("Endless", Remark)
Lookup = proxy("Lookup", Integration)
