"""Django on PostgreSQL. $DRIVER chooses psycopg2 or psycopg; $SETUP how calls come to overlap."""

import os
import sys
import threading
import time

import django
import gevent
from django.conf import settings
from django.db import connection, connections, transaction
from django.db.backends.signals import connection_created
from django.http import HttpResponseForbidden
from django.utils import timezone

from mcpgreen import Client, Context, Server, ToolError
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
    "ATOMIC_REQUESTS": "ATOMIC_REQUESTS" in os.environ,
    "CONN_HEALTH_CHECKS": "HEALTH_CHECKS" in os.environ,
    "OPTIONS": {"application_name": "ledger"},
}
if "POOL" in os.environ:
    database["OPTIONS"]["pool"] = {"min_size": 1, "max_size": 3}
others = {f"other{n}": dict(database) for n in range(int(os.environ.get("OTHERS", 0)))}
settings.configure(DATABASES={"default": database, **others})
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


@tool
def pid(sql: str = "SELECT 2", forgive: bool = False):
    """Run `sql`, and say which backend did."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        (backend,) = cursor.fetchone()
        try:
            cursor.execute(sql)
        except Exception:
            if not forgive:
                raise
    return backend


@tool
def open_a_cursor():
    connection.cursor().close()


@server.tool(interrupt=True)
def interrupted(swallow: bool):
    try:
        query("BEGIN; INSERT INTO entries VALUES (1); SELECT pg_advisory_xact_lock(1), 'theirs'")
    except BaseException:
        if not swallow:
            raise


@tool
def impatient():
    with gevent.Timeout(0.2, False):
        query("SELECT pg_advisory_xact_lock(1), 'theirs'")


local, kept = threading.local(), []


@tool
def remember():
    """Say what an earlier call has left, and leave things for the next."""
    seen = [hasattr(local, "user"), timezone.get_current_timezone_name()]
    local.user = "first"
    timezone.activate("Asia/Tokyo")
    kept.append(connections["default"])
    return [*seen, pid()]


@server.tool
def use_what_was_kept():
    try:
        kept[-1].cursor()
    except django.db.DatabaseError:
        return "refused"


@tool
def forking(idle: list[int]):
    before = pid()
    if (child := os.fork()) == 0:
        with Client.in_process(server) as client:
            own = int(client.call_tool("pid").text)
        os._exit(own in (before, *idle))
    assert os.waitpid(child, 0)[1] == 0
    return before


@tool
def nested():
    """Hold a connection while another run of the server needs one."""
    outer = pid()
    with Client.in_process(server) as client:
        return int(client.call_tool("pid").text) != outer


@tool
def share():
    connection.inc_thread_sharing()
    return pid()


def passes(execute, *arguments):
    return execute(*arguments)


def add_a_lasting_wrapper(connection, **others):
    connection.execute_wrappers.insert(0, passes)


connection_created.connect(add_a_lasting_wrapper)


@tool
def mark(how: str):
    if how == "tenant":
        connection.tenant = "first"
    elif how == "wrapper":
        connection.execute_wrappers.append(passes)
    elif how == "debug":
        connection.force_debug_cursor = True
    with connection.execute_wrapper(passes), transaction.atomic(), transaction.atomic():
        return pid()


@tool
def everywhere():
    backends = []
    for each in connections.all():
        with each.cursor() as cursor:
            cursor.execute("SELECT pg_backend_pid(), pg_sleep(0.01)")
            backends.append(cursor.fetchone()[0])
    return backends


if "TRACKER" in os.environ:
    server.on_error(lambda error: pid())


if "AROUND" in os.environ:

    @server.around
    def tenant():
        pid()
        yield


def verify(token):
    return {"sub": str(pid())}


def enter(ending: str, ctx: Context):
    """Write a row, wait for any lock that the test holds, and end as told."""
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO entries VALUES (1)")
        cursor.execute("SELECT pg_advisory_xact_lock(1)")
        if ending == "bad_sql":
            cursor.execute("SELECT 1 / 0")
    while ending == "given_up" and not ctx.cancelled:
        # A worker hears of a cancellation a moment after its server. This is no safe point.
        gevent.sleep(0.01)
    if ending == "tool_error":
        raise ToolError("No.")
    return HttpResponseForbidden() if ending == "refusal" else "ok"


for way, options in {
    "greenlet": {},
    "thread": {"thread": True},
    "process": {"process": True},
}.items():
    server.tool(enter, name=way, **options)
    server.tool(enter, name=f"timed_{way}", timeout=1, **options)
