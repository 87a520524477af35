"""Looks after the database connections of a thread that reads results through Django."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Callable, TypeVar

T = TypeVar("T")


def with_working_connections(read: Callable[[], T]) -> T:
    """Do `read`, and again on a new connection if Django's has broken.

    Django replaces a broken connection only between requests, and this thread serves none.
    """
    if "django_celery_results" not in sys.modules:
        return read()
    from django import db

    try:
        return read()
    except db.Error:
        _close(db.connections.all())
        return read()
    finally:
        # The site's requests need those of its pool.
        _close([each for each in db.connections.all() if each.settings_dict["OPTIONS"].get("pool")])


def _close(connections: list[Any]) -> None:
    for connection in connections:
        # Some drivers refuse to close a connection that has broken. Django forgets it anyway.
        with contextlib.suppress(Exception):
            connection.close()
