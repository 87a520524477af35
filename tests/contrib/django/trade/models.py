from django.contrib.auth.models import User
from django.db import models


def proxy(name, base):
    meta = type("Meta", (), {"proxy": True})
    return type(name, (base,), {"Meta": meta, "__module__": __name__})


class Region(models.Model):
    name = models.CharField(max_length=50)


class Customer(models.Model):
    name = models.CharField(max_length=50)
    region = models.ForeignKey(Region, models.CASCADE, null=True)

    def __str__(self):
        return f"{self.name} of {self.region.name}"


class Tag(models.Model):
    name = models.CharField(max_length=50)

    def __str__(self):
        return self.name


class Sale(models.Model):
    seller = models.ForeignKey(User, models.CASCADE)
    customer = models.ForeignKey(Customer, models.CASCADE, null=True)
    status = models.CharField(max_length=1, choices=[("o", "Open"), ("p", "Paid")])
    total = models.DecimalField(max_digits=15, decimal_places=2)
    discount = models.IntegerField(null=True)
    took = models.DurationField(null=True)
    is_sent = models.BooleanField(default=False)
    placed = models.DateTimeField()
    due = models.DateField(null=True)
    tags = models.ManyToManyField(Tag, limit_choices_to={"name__startswith": "r"})
    note = models.CharField(max_length=99)
    margin = models.IntegerField(default=7)
    card = models.CharField(max_length=16, default="4000123412341111")
    api_key = models.CharField(max_length=50, default="SECRET-api-key")

    class Meta:
        ordering = ["-placed", "note"]


class Line(models.Model):
    sale = models.ForeignKey(Sale, models.CASCADE)
    item = models.CharField(max_length=50)
    price = models.DecimalField(max_digits=8, decimal_places=2)


class Payment(models.Model):
    batch = models.IntegerField()
    customer = models.ForeignKey(Customer, models.CASCADE)
    amount = models.DecimalField(max_digits=15, decimal_places=2)


class Voucher(models.Model):
    secret = models.CharField(max_length=50, primary_key=True)


class Export(Sale):
    country = models.CharField(max_length=2)


Busy, Raw, Firsts = (proxy(name, Sale) for name in ("Busy", "Raw", "Firsts"))
Joined, Distinct, Sliced, Trimmed, Open = (
    proxy(name, Sale) for name in ("Joined", "Distinct", "Sliced", "Trimmed", "Open")
)
