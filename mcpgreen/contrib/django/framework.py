"""The Framework that `install` adds, which runs a server's functions as Django runs a view.

A function has the transactions of ATOMIC_REQUESTS. Of an exception, the model is told what a web
user is with DEBUG off.
"""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Callable

from django.apps import apps
from django.core import exceptions
from django.db import connections, transaction
from django.http import Http404

from mcpgreen.contrib.django.connections import give_back
from mcpgreen.schema.callables import layers_of
from mcpgreen.schema.results.responses import WebResult
from mcpgreen.server.core.frameworks import Framework

# The messages of get_object_or_404 and QuerySet.get. Any other might hold data.
_NO_MATCH = re.compile(r"No (\w+) matches the given query\.|(\w+) matching query does not exist\.")
# A message that no template has by itself, and that needs no escaping.
_TEST_MESSAGE = "mcpgreen0exception0message"
# It came with Django 3.2.
_BadRequest = getattr(exceptions, "BadRequest", exceptions.SuspiciousOperation)


@dataclass(frozen=True)
class DjangoFramework(Framework):
    """Applies Django's transactions and error pages. All instances are equal."""

    is_concurrent = True

    def enclose(
        self, function: Callable[..., Any], arguments: dict[str, Any]
    ) -> contextlib.AbstractContextManager[Any]:
        aliases = [
            alias
            for alias, settings in connections.settings.items()
            if settings.get("ATOMIC_REQUESTS") and not _is_non_atomic(function, alias)
        ]
        return _atomic(aliases) if aliases else contextlib.nullcontext()

    def before_long_wait(self) -> None:
        give_back()

    def explain_error(self, error: Any) -> WebResult | None:
        if isinstance(error, exceptions.ValidationError):
            has_fields = hasattr(error, "error_dict")
            return WebResult(error.message_dict if has_fields else " ".join(error.messages), 400)
        if isinstance(error, (exceptions.ObjectDoesNotExist, Http404)):
            model = _missing_model(error)
            if model is None and isinstance(error, Http404):
                return _error_page(error, 404, "Not found")
            return WebResult(f"No {model or 'object'} matches the given query.", 404)
        if isinstance(error, exceptions.PermissionDenied):
            return _error_page(error, 403, "Permission denied")
        if isinstance(error, (_BadRequest, exceptions.SuspiciousOperation)):
            # Django keeps these messages even from the site's own 400.html.
            return WebResult("Bad request.", 400)
        drf: Any = sys.modules.get("rest_framework.exceptions")
        if drf is not None and isinstance(error, drf.APIException):
            return WebResult(error.detail, error.status_code)
        return None


def _is_non_atomic(function: Callable[..., Any], alias: str) -> bool:
    """Whether a function, or one that it wraps, has `non_atomic_requests` for this database."""
    return any(alias in getattr(each, "_non_atomic_requests", ()) for each in layers_of(function))


@contextlib.contextmanager
def _atomic(aliases: list[str]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for alias in aliases:
            stack.enter_context(transaction.atomic(using=alias))
        yield


def _missing_model(error: Exception) -> str | None:
    """Name the model that has no such record, by the exception's class or else by its message."""
    for kind in type(error).__mro__:
        owner, _, name = kind.__qualname__.rpartition(".")
        if owner and name == "DoesNotExist":
            return owner.rpartition(".")[2]
    found = _NO_MATCH.fullmatch(str(error))
    return None if found is None else found[1] or found[2]


def _error_page(error: Exception, status: int, title: str) -> WebResult:
    """Return `title`, with the exception's message if the site's page for `status` shows that."""
    # A resolver's Http404 carries the site's URL patterns in place of a message.
    has_message = len(error.args) == 1 and not isinstance(error.args[0], dict) and str(error)
    if has_message and _site_shows_messages(status):
        return WebResult(f"{title}: {error}", status)
    return WebResult(f"{title}.", status)


def _site_shows_messages(status: int) -> bool:
    """Whether a web user reads the message. Django's own pages leave it out, but DRF does not."""
    from django.template.loader import render_to_string

    if apps.is_installed("rest_framework"):
        return True
    try:
        return _TEST_MESSAGE in render_to_string(f"{status}.html", {"exception": _TEST_MESSAGE})
    except Exception:
        # There is no such page, or it cannot do without a request.
        return False
