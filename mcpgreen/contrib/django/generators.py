"""Runs drf-spectacular, drf-yasg and Ninja so that a view which defeats one is lost alone."""

from __future__ import annotations

from typing import Any

from mcpgreen.contrib.undescribed import reason_for, skipped_operation
from mcpgreen.runtime.diagnostics import report


def from_ninja(api: Any, prefix: str) -> Any:
    """Return the document of a NinjaAPI whose URLs are at `prefix`."""
    from ninja.openapi.schema import OpenAPISchema

    class Schema(OpenAPISchema):  # type: ignore[misc]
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
        document = Schema(api, prefix)
    return {**document, "servers": []}


def from_yasg(version: str | None) -> Any:
    """Return drf-yasg's document for one version of the API."""
    from drf_yasg import openapi
    from drf_yasg.app_settings import swagger_settings

    base = swagger_settings.DEFAULT_GENERATOR_CLASS

    class Generator(base):  # type: ignore[misc, valid-type]
        endpoint_enumerator_class = _leaving_out_unmade(
            base.endpoint_enumerator_class,
            lambda callback, method: generator.create_view(callback, method),
        )

        def get_operation(self, *arguments: Any, **options: Any) -> Any:
            try:
                return super().get_operation(*arguments, **options)
            except Exception as error:
                return skipped_operation(error)

    info = swagger_settings.DEFAULT_INFO or openapi.Info("", "")
    generator: Any = Generator(info, version or "", url="")
    return generator.get_schema(None, public=True)


def from_spectacular(version: str | None) -> Any:
    """Return drf-spectacular's document for one version of the API."""
    from drf_spectacular.drainage import GENERATOR_STATS
    from drf_spectacular.openapi import AutoSchema
    from drf_spectacular.settings import spectacular_settings

    base = spectacular_settings.DEFAULT_GENERATOR_CLASS

    class Guarded(AutoSchema):  # type: ignore[misc]
        """Stands in front of a view's own schema, which other views may share."""

        def __init__(self, own: Any) -> None:
            super().__init__()
            self._own = own

        def get_operation(self, path: str, *arguments: Any, **options: Any) -> Any:
            self.view.schema = self._own
            components = vars(generator.registry)["_components"]
            count = len(components)
            try:
                return self._own.get_operation(path, *arguments, **options)
            except Exception as error:
                # Another view would take a half-made component for a finished one.
                for key in list(components)[count:]:
                    del components[key]
                return {"operationId": self._name_or(path), **skipped_operation(error)}

        def _name_or(self, path: str) -> str:
            """The generator needs a name for every operation, and a pattern may match it."""
            try:
                return str(self._own.get_operation_id())
            except Exception:
                return path

    class Generator(base):  # type: ignore[misc, valid-type]
        endpoint_inspector_cls = _leaving_out_unmade(
            base.endpoint_inspector_cls,
            lambda callback, method: generator.create_view(callback, method),
        )

        def create_view(self, *arguments: Any, **options: Any) -> Any:
            view = super().create_view(*arguments, **options)
            own = view.schema
            # The site's settings may name another generator's class.
            view.schema = Guarded(own if isinstance(own, AutoSchema) else AutoSchema())
            return view

    generator: Any = Generator(api_version=version)
    with GENERATOR_STATS.silence():
        document = generator.get_schema(None, public=True)
    is_trimmed = spectacular_settings.SCHEMA_PATH_PREFIX_TRIM
    return document if is_trimmed else {**document, "servers": []}


def _leaving_out_unmade(enumerator: Any, create_view: Any) -> Any:
    """Return a class that lists a generator's endpoints, but for views that cannot even be made."""

    class Enumerator(enumerator):  # type: ignore[misc]
        def should_include_endpoint(
            self, path: str, callback: Any, *more: Any, **options: Any
        ) -> Any:
            if not super().should_include_endpoint(path, callback, *more, **options):
                return False
            try:
                for method in self.get_allowed_methods(callback):
                    create_view(callback, method)
            except Exception as error:
                report(f"Skipped {path}: {reason_for(error)}.")
                return False
            return True

    return Enumerator
