"""Django on PostgreSQL. $DRIVER chooses psycopg2 or psycopg; $SETUP how calls come to overlap."""

import os
import sys
import time

import django
from django.conf import settings
from django.db import connection, transaction

from mcpgreen import Server
from mcpgreen.contrib.django import install

if os.environ["DRIVER"] == "psycopg2":
    # Django would otherwise prefer psycopg 3.
    sys.modules["psycopg"] = None
if os.environ["SETUP"] == "wait_callback":
    import psycopg2.extras

    psycopg2.extensions.set_wait_callback(psycopg2.extras.wait_select)

database = {
    "ENGINE": "django.db.backends.postgresql",
    "HOST": os.environ["PGHOST"],
    "NAME": "postgres",
    "USER": "postgres",
    "CONN_MAX_AGE": int(os.environ["CONN_MAX_AGE"]),
    "OPTIONS": {"application_name": "ledger"},
}
settings.configure(DATABASES={"default": database})
django.setup()

server = Server("ledger")
install(server)
tool = server.tool(thread=os.environ["SETUP"] == "thread")


@tool
def query(sql: str):
    assert connection.Database.__name__ == os.environ["DRIVER"]
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchall()


@tool
@transaction.atomic
def transfer(batch: int, safe_point: bool):
    """Write two rows, waiting between them for a lock that the test holds."""
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO entries VALUES (%s)", [batch])
        cursor.execute("SELECT pg_advisory_xact_lock(1)")
        if safe_point:
            time.sleep(0.01)
        cursor.execute("INSERT INTO entries VALUES (%s)", [batch])
