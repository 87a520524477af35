"""What a Django site with DEBUG off tells a web user about an exception."""

from __future__ import annotations

import re
import sys
from typing import Any

from django.apps import apps
from django.core import exceptions
from django.http import Http404

from mcpgreen.schema.results.responses import WebResult

# The words of get_object_or_404, and of QuerySet.get. Any other message might hold data.
_NO_MATCH = re.compile(r"No (\w+) matches the given query\.|(\w+) matching query does not exist\.")
_MARK = "mcpgreen0exception0message"


def explain(error: Exception) -> WebResult | None:
    """Return what may be shown of `error`, or None."""
    if isinstance(error, exceptions.ValidationError):
        return WebResult(_messages(error), 400)
    if isinstance(error, exceptions.ObjectDoesNotExist):
        return WebResult(_no_match(_model_of(error)), 404)
    if isinstance(error, Http404):
        if model := _model_named_in(error):
            return WebResult(_no_match(model), 404)
        return _refusal(error, 404, "Not found")
    if isinstance(error, exceptions.PermissionDenied):
        return _refusal(error, 403, "Permission denied")
    if isinstance(error, (exceptions.BadRequest, exceptions.SuspiciousOperation)):
        # Django keeps these messages even from the site's own 400.html.
        return WebResult("Bad request.", 400)
    rest: Any = sys.modules.get("rest_framework.exceptions")
    if rest is not None and isinstance(error, rest.APIException):
        refusal: Any = error
        return WebResult(refusal.detail, refusal.status_code)
    return None


def _messages(error: Any) -> Any:
    return error.message_dict if hasattr(error, "error_dict") else " ".join(error.messages)


def _no_match(model: str | None) -> str:
    return f"No {model or 'object'} matches the given query."


def _model_of(error: Exception) -> str | None:
    for kind in type(error).__mro__:
        owner, _, name = kind.__qualname__.rpartition(".")
        if owner and name == "DoesNotExist":
            return owner.rpartition(".")[2]
    return _model_named_in(error)


def _model_named_in(error: Exception) -> str | None:
    found = _NO_MATCH.fullmatch(str(error))
    return found and (found[1] or found[2])


def _refusal(error: Exception, status: int, words: str) -> WebResult:
    # A resolver's Http404 carries the site's URL patterns in place of a message.
    has_message = len(error.args) == 1 and not isinstance(error.args[0], dict) and str(error)
    if has_message and _site_shows_messages(status):
        return WebResult(f"{words}: {error}", status)
    return WebResult(f"{words}.", status)


def _site_shows_messages(status: int) -> bool:
    """Django's own 403 and 404 pages leave the message out. A site's may not, nor does DRF."""
    from django.template.loader import render_to_string

    if apps.is_installed("rest_framework"):
        return True
    try:
        return _MARK in render_to_string(f"{status}.html", {"exception": _MARK})
    except Exception:
        # There is no such page, or it cannot do without a request.
        return False
