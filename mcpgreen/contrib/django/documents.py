"""Finds what can generate the OpenAPI documents of a Django site."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any, Callable

from django import db
from django.apps import apps
from django.conf import settings
from django.urls import get_resolver

from mcpgreen.contrib.django import generators
from mcpgreen.contrib.django.connections import is_in_a_transaction
from mcpgreen.errors import ConfigError

_VERBS = ("get", "post", "put", "patch", "delete")
_ANY_QUERY = {
    "name": "_query",
    "in": "query",
    "description": "Further query parameters, by name, that the view reads but does not declare.",
    "schema": {"type": "object", "additionalProperties": {}},
}


def find(with_writes: bool) -> tuple[Callable[[], list[Any]], int]:
    """Return what generates the documents, which may be slow, and a guess at their operations."""
    if not hasattr(settings, "ROOT_URLCONF"):
        raise ConfigError("The settings have no ROOT_URLCONF. Give those that manage.py names.")
    makers: dict[Any, Callable[[], list[Any]]] = {}
    operations = set()
    for prefix, view in routes(get_resolver().url_patterns, "/"):
        if is_rest_framework(view):
            verbs = getattr(view, "actions", None) or [v for v in _VERBS if hasattr(view.cls, v)]
            wanted = _VERBS if with_writes else ("get",)
            operations |= {(view, verb) for verb in verbs if verb in wanted}
            makers.setdefault("rest_framework", _from_rest_framework)
        ninja = ninja_api_of(view)
        if ninja is not None:
            makers.setdefault(ninja, partial(_from_ninja, ninja, prefix))
    if not makers:
        raise ConfigError(
            "The site's URLs have no view of Django REST framework or Django Ninja. Name its "
            "document with --openapi."
        )

    if "rest_framework" in makers and not (_uses_yasg() or find_spec("drf_spectacular")):
        raise ConfigError("To describe a plain REST framework site, install mcpgreen[drf].")

    def make() -> list[Any]:
        try:
            return [document for each in makers.values() for document in each()]
        finally:
            if not is_in_a_transaction():
                db.connections.close_all()

    return make, len(operations)


def is_rest_framework(view: Any) -> bool:
    """Whether a view is one of Django REST framework's."""
    return hasattr(getattr(view, "cls", None), "authentication_classes")


def ninja_api_of(view: Any) -> Any:
    """Return the NinjaAPI of which `view` is one of the built-in views, or None."""
    api = getattr(view, "keywords", {}).get("api")
    return api if hasattr(api, "get_openapi_schema") else None


def routes(patterns: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Give each view, after the path at which its URLs are included."""
    for each in patterns:
        if hasattr(each, "url_patterns"):
            part = re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", str(each.pattern).lstrip("^"))
            yield from routes(each.url_patterns, prefix + part)
        else:
            yield prefix, each.callback


def _uses_yasg() -> bool:
    return bool(apps.is_installed("drf_yasg") and not apps.is_installed("drf_spectacular"))


def _from_rest_framework() -> list[Any]:
    """A view may read what no generator can see, so leave room for that in each operation."""
    generate = generators.from_yasg if _uses_yasg() else generators.from_spectacular
    documents = list(map(generate, _versions()))
    for item in (item for document in documents for item in document["paths"].values()):
        for verb in item.keys() & set(_VERBS):
            operation = item[verb]
            operation["parameters"] = [*operation.get("parameters", ()), _ANY_QUERY]
            has_body = any(
                each.get("in") in ("body", "formData") for each in operation["parameters"]
            )
            if verb in ("post", "put", "patch") and not has_body:
                operation.setdefault("requestBody", {"content": {"application/json": {}}})
    return documents


def _from_ninja(api: Any, prefix: str) -> list[Any]:
    return [generators.from_ninja(api, prefix)]


def _versions() -> list[str | None]:
    """Return each version that has URLs of its own, the default first, or else the one to use."""
    options = getattr(settings, "REST_FRAMEWORK", {})
    kind = str(options.get("DEFAULT_VERSIONING_CLASS"))
    named = [options.get("DEFAULT_VERSION"), *reversed(list(options.get("ALLOWED_VERSIONS") or ()))]
    versions: list[str | None] = list(dict.fromkeys(filter(None, named)))
    if "URLPath" in kind or "Namespace" in kind:
        return versions or [None]
    return (versions[:1] or ["1"]) if "AcceptHeader" in kind else [None]
