"""Generates the OpenAPI documents of a Django site, with drf-spectacular, drf-yasg or Ninja.

A generator gives up at the first view that it cannot describe. Each is subclassed here, so that
only that view's operation is skipped.
"""

from __future__ import annotations

import contextlib
from functools import partial
from importlib.util import find_spec
from typing import Any, Callable

from django import db
from django.apps import apps
from django.conf import settings

from mcpgreen.contrib.django.connections import is_in_a_transaction
from mcpgreen.contrib.django.languages import in_site_language
from mcpgreen.contrib.django.site_urls import is_drf_view, ninja_api_of, site_urls
from mcpgreen.contrib.site_api import skip_reason, skipped_operation
from mcpgreen.errors import ConfigError
from mcpgreen.expose.openapi.extensions import EXTRA_QUERY
from mcpgreen.runtime.diagnostics import report
from mcpgreen.runtime.libraries import require
from mcpgreen.runtime.versions import require_version

_METHODS = ("get", "post", "put", "patch", "delete")

# Returns OpenAPI documents, and may take seconds.
Generate = Callable[[], list[Any]]


def find_generators(with_writes: bool) -> tuple[Generate, int]:
    """Return the function that generates the site's documents, and about how many operations.

    Raises ConfigError if the site has no API, or nothing that could describe it.
    """
    if not hasattr(settings, "ROOT_URLCONF"):
        raise ConfigError("The settings have no ROOT_URLCONF. Give those that manage.py names.")
    # One for each NinjaAPI, and one for all of REST framework, in the order of their URLs.
    generators: dict[Any, Generate] = {}
    operations = set()
    with in_site_language():
        urls = list(site_urls())
    for view, _, prefix, _ in urls:
        if is_drf_view(view):
            generators.setdefault("rest_framework", _from_drf)
            methods = getattr(view, "actions", None) or dir(view.cls)
            served = _METHODS if with_writes else ("get",)
            operations |= {(view, method) for method in served if method in methods}
        ninja = ninja_api_of(view)
        if ninja is not None:
            generators.setdefault(ninja, partial(_from_ninja, ninja, prefix))
    if not generators:
        raise ConfigError(
            "The site's URLs have no view of Django REST framework or Django Ninja. Name its "
            "document with --openapi."
        )
    if "rest_framework" in generators:
        _require_drf_generator()

    def generate_all() -> list[Any]:
        try:
            with in_site_language():
                return [document for generate in generators.values() for document in generate()]
        finally:
            if not is_in_a_transaction():
                db.connections.close_all()

    return generate_all, len(operations)


def _require_drf_generator() -> None:
    """Raise ConfigError unless a REST framework site can be described."""
    require_version("rest_framework")
    if _uses_yasg():
        return
    if not find_spec("drf_spectacular"):
        raise ConfigError("To describe a plain REST framework site, install mcpgreen[drf].")
    require("drf_spectacular", "--api", "drf")


def _from_ninja(api: Any, prefix: str) -> list[Any]:
    """Generate the document of a NinjaAPI whose URLs are at `prefix`."""
    from ninja.openapi.schema import OpenAPISchema

    class SkippingSchema(OpenAPISchema):  # type: ignore[misc]
        def operation_details(self, operation: Any) -> Any:
            try:
                return super().operation_details(operation)
            except Exception as error:
                name = operation.operation_id or api.get_openapi_operation_id(operation)
                return {"operationId": name, **skipped_operation(error)}

    try:
        # First, since the site may have overridden it.
        document = api.get_openapi_schema(path_prefix=prefix)
    except Exception:
        document = SkippingSchema(api, prefix)
    return [{**document, "servers": []}]


def _from_drf() -> list[Any]:
    """Generate a document for each version of a REST framework API."""
    generate = _from_yasg if _uses_yasg() else _from_spectacular
    documents = [generate(version) for version in _versions()]
    for document in documents:
        for item in document["paths"].values():
            for method in item.keys() & set(_METHODS):
                _allow_undeclared_input(item[method], method)
    return documents


def _allow_undeclared_input(operation: Any, method: str) -> None:
    """Let an operation take any query, and a write any body: no generator sees all that is read."""
    operation["parameters"] = [*operation.get("parameters", ()), EXTRA_QUERY]
    has_body = any(each.get("in") in ("body", "formData") for each in operation["parameters"])
    if method in ("post", "put", "patch") and not has_body:
        operation.setdefault("requestBody", {"content": {"application/json": {}}})


def _uses_yasg() -> bool:
    return bool(apps.is_installed("drf_yasg") and not apps.is_installed("drf_spectacular"))


def _versions() -> list[str | None]:
    """Return each version that has URLs of its own, the default first, or else the one to use."""
    options = getattr(settings, "REST_FRAMEWORK", {})
    scheme = str(options.get("DEFAULT_VERSIONING_CLASS"))
    named = [options.get("DEFAULT_VERSION"), *reversed(list(options.get("ALLOWED_VERSIONS") or ()))]
    versions: list[str | None] = list(dict.fromkeys(filter(None, named)))
    if "URLPath" in scheme or "Namespace" in scheme:
        return versions or [None]
    if "AcceptHeader" in scheme:
        return versions[:1] or ["1"]
    return [None]


def _from_yasg(version: str | None) -> Any:
    """Return drf-yasg's document for one version of the API."""
    from drf_yasg import openapi
    from drf_yasg.app_settings import swagger_settings

    class SkippingGenerator(swagger_settings.DEFAULT_GENERATOR_CLASS):  # type: ignore[misc]
        def get_operation(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return super().get_operation(*args, **kwargs)
            except Exception as error:
                return skipped_operation(error)

    info = swagger_settings.DEFAULT_INFO or openapi.Info("", "")
    generator = SkippingGenerator(info, version or "", url="")
    generator.endpoint_enumerator_class = _skipping_enumerator(
        generator.endpoint_enumerator_class, generator
    )
    return generator.get_schema(None, public=True)


def _from_spectacular(version: str | None) -> Any:
    """Return drf-spectacular's document for one version of the API."""
    from drf_spectacular.drainage import GENERATOR_STATS
    from drf_spectacular.openapi import AutoSchema
    from drf_spectacular.settings import spectacular_settings

    class SkippingSchema(AutoSchema):  # type: ignore[misc]
        """Stands in front of a view's own schema, which other views may share."""

        def __init__(self, original: Any) -> None:
            super().__init__()
            self._original = original

        def get_operation(self, path: str, *args: Any, **kwargs: Any) -> Any:
            self.view.schema = self._original
            components = vars(generator.registry)["_components"]
            count = len(components)
            try:
                return self._original.get_operation(path, *args, **kwargs)
            except Exception as error:
                skipped = {"operationId": path, **skipped_operation(error)}
            # Another view would take a half-made component for a finished one.
            for key in list(components)[count:]:
                del components[key]
            # The generator needs some name. The true one is better, since a pattern may match it.
            with contextlib.suppress(Exception):
                skipped["operationId"] = str(self._original.get_operation_id())
            return skipped

    class SkippingGenerator(spectacular_settings.DEFAULT_GENERATOR_CLASS):  # type: ignore[misc]
        def create_view(self, *args: Any, **kwargs: Any) -> Any:
            view = super().create_view(*args, **kwargs)
            schema = view.schema
            # The site's settings may name another generator's class.
            view.schema = SkippingSchema(schema if isinstance(schema, AutoSchema) else AutoSchema())
            return view

    generator: Any = SkippingGenerator(api_version=version)
    generator.endpoint_inspector_cls = _skipping_enumerator(
        generator.endpoint_inspector_cls, generator
    )
    with GENERATOR_STATS.silence():
        document = generator.get_schema(None, public=True)
    is_trimmed = spectacular_settings.SCHEMA_PATH_PREFIX_TRIM
    return document if is_trimmed else {**document, "servers": []}


def _skipping_enumerator(base: Any, generator: Any) -> type:
    """Subclass a generator's lister of endpoints, to skip the views that cannot be instantiated."""

    class SkippingEnumerator(base):  # type: ignore[misc]
        def should_include_endpoint(
            self, path: str, callback: Any, *args: Any, **kwargs: Any
        ) -> bool:
            if not super().should_include_endpoint(path, callback, *args, **kwargs):
                return False
            try:
                for method in self.get_allowed_methods(callback):
                    generator.create_view(callback, method)
            except Exception as error:
                report(f"Skipped {path}: {skip_reason(error)}.")
                return False
            return True

    return SkippingEnumerator
