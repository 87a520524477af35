"""Keeps the caller's marker in each place where old code keeps a tenant, and never clears it."""

import threading
from contextvars import ContextVar

from django.db import connection

from clinic.models import Record

variable, local = ContextVar("marker", default=None), threading.local()


def marker_of(user):
    return Record.objects.get(owner=user).marker


def keep(marker):
    variable.set(marker)
    local.marker = marker
    with connection.cursor() as cursor:
        cursor.execute("SELECT set_config('clinic.marker', %s, false)", [marker])


def kept():
    with connection.cursor() as cursor:
        cursor.execute("SELECT current_setting('clinic.marker', true)")
        return [variable.get(), getattr(local, "marker", None), cursor.fetchone()[0]]


def middleware(get_response):
    def keep_the_users(request):
        request.found = kept()
        if request.user.is_authenticated:
            keep(marker_of(request.user))
        return get_response(request)

    return keep_the_users
