"""Copies of a request, on which to try a token."""

from __future__ import annotations

import copy
import io
from typing import Any


def request_with_token(
    request: Any, authorization: str, resource: str = "", method: str | None = None
) -> Any:
    """Copy a request, with another Authorization header and no body.

    django-oauth-toolkit compares a token's audience with the request's URL. `resource` is the URL
    that the token really came to, where the request is one that we made.
    """
    trial = copy.copy(request)
    trial.method = method or request.method
    trial.META = {**request.META, "HTTP_AUTHORIZATION": authorization}
    trial.META.update(REQUEST_METHOD=trial.method, CONTENT_LENGTH="0")
    # A class may look for a token in the body, which can be read only once.
    vars(trial).update(_stream=io.BytesIO())
    vars(trial).pop("headers", None)
    if resource:
        trial.build_absolute_uri = lambda location=None: resource
    return trial


def is_toolkits(kind: type) -> bool:
    """Whether a class is one of django-oauth-toolkit's, or made from one."""
    return any(base.__module__.startswith("oauth2_provider.") for base in kind.__mro__)
