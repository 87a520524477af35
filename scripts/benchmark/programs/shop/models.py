"""Customers and their orders."""

from django.db import models


class Customer(models.Model):
    """Someone who orders. The key is a secret, which each tool must keep out of its result."""

    name = models.CharField(max_length=100)
    api_key = models.CharField(max_length=40)

    def __str__(self) -> str:
        return self.name


class Order(models.Model):
    """One order."""

    reference = models.CharField(max_length=20)
    customer = models.ForeignKey(Customer, models.CASCADE)
    status = models.CharField(max_length=4, choices=[("open", "Open"), ("paid", "Paid")])
    total = models.DecimalField(max_digits=8, decimal_places=2)
    placed = models.DateField()

    def __str__(self) -> str:
        return self.reference
