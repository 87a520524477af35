"""What business code does: a query through Django, and a thousand rows out or in.

$PGHOST is the folder of the database's socket. $ROWS changes the number of rows.
"""

import datetime
import os
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import django
from django.conf import settings
from django.db import connection, models

DATABASE = {
    "ENGINE": "django.db.backends.postgresql",
    "HOST": os.environ.get("PGHOST"),
    "NAME": "postgres",
    "USER": "postgres",
    "CONN_MAX_AGE": 300,
}
settings.configure(DATABASES={"default": DATABASE})
django.setup()


class Customer(models.Model):
    """The benchmark's driver makes this table."""

    id = models.IntegerField(primary_key=True)
    name = models.TextField()

    class Meta:
        """It belongs to no installed app."""

        app_label = "bench"
        db_table = "customers"


@dataclass
class Row:
    """A line of a statement."""

    id: int
    name: str
    amount: Decimal
    due: datetime.date


@dataclass
class Statement:
    """Many lines."""

    rows: list[Row]


# What a driver would have fetched.
FETCHED = [
    (n, f"Customer {n}", Decimal(n * 37) / 100, datetime.date(2026, 1 + n % 12, 1 + n % 28))
    for n in range(int(os.environ.get("ROWS", 1000)))
]
_AS_JSON = [(n, name, float(amount), due.isoformat()) for n, name, amount, due in FETCHED]


def query(id: int) -> str:
    """Name a customer."""
    return Customer.objects.get(pk=id).name


def sql_query(id: int) -> str:
    """Name a customer, without the ORM."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT name FROM customers WHERE id = %s", [id])
        return cursor.fetchone()[0]


def dataclass_rows() -> Statement:
    """Return the rows as dataclasses."""
    return Statement([Row(*row) for row in FETCHED])


def dict_rows() -> dict[str, Any]:
    """Return the rows as dicts."""
    return {"rows": [{"id": n, "name": t, "amount": a, "due": d} for n, t, a, d in FETCHED]}


def json_rows() -> dict[str, Any]:
    """Return the rows as dicts of what JSON has."""
    return {"rows": [{"id": n, "name": t, "amount": a, "due": d} for n, t, a, d in _AS_JSON]}


def take_rows(rows: list[Row]) -> str:
    """Add up the amounts."""
    return str(sum(row.amount for row in rows))


TOOLS = [query, sql_query, dataclass_rows, dict_rows, json_rows, take_rows]
