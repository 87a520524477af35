"""Finds the models whose records each operation of the site's API shows.

`--except shop.Order` leaves out each such operation. A REST framework view is judged by its
queryset, its serializers and its documented responses, and a Ninja operation by its schemas.
"""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, get_args

from django.apps import apps
from django.db.models import Manager, QuerySet

from mcpgreen.contrib.django.site_urls import is_drf_view, ninja_api_of, site_urls

# The segments of a path, with "{}" for each variable.
Segments = tuple[str, ...]


class OperationModels:
    """Finds the models of operations. It reads the site's URLs when it is first asked."""

    def __init__(self) -> None:
        self._by_serializer: dict[type, set[Any]] = {}

    def labels(self, method: str, path: str) -> list[str]:
        """Return the labels, such as "shop.Order", of the models that an operation shows."""
        # A record is also one of its model's parents, and of each proxy of those.
        tables: set[Any] = set()
        for model in self._in_operation(method.lower(), _segments_of(path)):
            tables.update([model._meta.concrete_model], model._meta.get_parent_list())
        shown = [model for model in apps.get_models() if model._meta.concrete_model in tables]
        return sorted(model._meta.label for model in shown)

    @cached_property
    def _drf_views(self) -> dict[Segments, list[Any]]:
        from django.contrib.admindocs.views import simplify_regex

        views: dict[Segments, list[Any]] = {}
        for url in site_urls():
            if is_drf_view(url.view):
                views.setdefault(_segments_of(simplify_regex(url.pattern)), []).append(url.view)
        return views

    @cached_property
    def _ninja_operations(self) -> dict[tuple[str, Segments], Any]:
        operations = {}
        for api, prefix in {ninja_api_of(url.view): url.prefix for url in site_urls()}.items():
            if api is not None:
                for path, item in _ninja_paths(api, prefix).items():
                    for method, details in item.items():
                        operations[method, _segments_of(path)] = details["operation"]
        return operations

    def _in_operation(self, method: str, path: Segments) -> Iterable[Any]:
        if (method, path) in self._ninja_operations:
            return _in_ninja_operation(self._ninja_operations[method, path])
        # A generator writes the API's version in place of its variable.
        versioned = [(*path[:index], "{}", *path[index + 1 :]) for index in range(len(path))]
        for candidate in (path, *versioned):
            if candidate in self._drf_views:
                return self._in_values(
                    [_sources_of(view, method) for view in self._drf_views[candidate]]
                )
        return ()

    def _in_values(self, values: Iterable[Any]) -> Iterator[Any]:
        """Yield the models of any querysets and serializers among `values`, however deep."""
        from rest_framework.serializers import BaseSerializer

        for value in values:
            kind = value if isinstance(value, type) else type(value)
            if isinstance(value, (Manager, QuerySet)):
                yield value.model
            elif isinstance(value, (dict, list, tuple)):
                yield from self._in_values(value.values() if isinstance(value, dict) else value)
            elif hasattr(value, "child"):
                yield from self._in_values([value.child])
            elif issubclass(kind, BaseSerializer):
                yield from self._in_serializer(kind)
            elif kind.__name__ == "OpenApiResponse":
                yield from self._in_values([value.response])

    def _in_serializer(self, kind: Any) -> set[Any]:
        """Return the model of a serializer class, and those that it nests or reads through."""
        if kind not in self._by_serializer:
            # Noted first, since a serializer may nest itself.
            models = self._by_serializer[kind] = set()
            model = getattr(getattr(kind, "Meta", None), "model", None)
            if hasattr(model, "_meta"):
                models.add(model)
            fields = dict(getattr(kind, "_declared_fields", {}))
            with contextlib.suppress(Exception):
                fields = dict(kind().fields)
            models |= set(self._in_values(fields.values()))
            for name, field in fields.items():
                if not field.write_only:
                    models.update(_read_through_relations(model, name, field))
        return self._by_serializer[kind]


def _segments_of(path: str) -> Segments:
    plain = re.sub(r"<[^<>]*>|\{[^{}]*\}", "{}", path.replace("\\", ""))
    return tuple(plain.strip("/").split("/"))


def _sources_of(view: Any, method: str) -> list[Any]:
    """Return a REST framework view's querysets, serializers and documented responses."""
    action = getattr(view, "actions", {}).get(method, method)
    found = []
    for name in ("queryset", "serializer_class"):
        found.append(view.initkwargs.get(name, getattr(view.cls, name, None)))
        # The view is also asked as a generator would ask it: with no request, which may well fail.
        with contextlib.suppress(Exception):
            instance = view.cls(**view.initkwargs)
            vars(instance).update(action=action, request=None, kwargs={}, swagger_fake_view=True)
            found.append(getattr(instance, f"get_{name}")())
    # What drf-yasg's `swagger_auto_schema` and drf-spectacular's `extend_schema` were told.
    for holder in (view, getattr(view.cls, action, None)):
        found.append(getattr(holder, "_swagger_auto_schema", None))
        found.extend(_responses_in(getattr(holder, "kwargs", {}).get("schema")))
    found.extend(_responses_in(type(inspect.getattr_static(view.cls, "schema", None))))
    return found


def _responses_in(schema_class: Any) -> Iterator[Any]:
    """Yield the `responses` given to `extend_schema`, which keeps them only in closures."""
    for kind in getattr(schema_class, "__mro__", ()):
        method = vars(kind).get("get_response_serializers")
        if inspect.isfunction(method) and "responses" in method.__code__.co_freevars:
            yield inspect.getclosurevars(method).nonlocals["responses"]


def _read_through_relations(model: Any, name: str, field: Any) -> Iterator[Any]:
    """Yield the related models of which a serializer's field shows more than the key."""
    from rest_framework.relations import HyperlinkedRelatedField, PrimaryKeyRelatedField

    steps = (field.source or name).split(".")
    single = getattr(field, "child_relation", field)
    if isinstance(single, (HyperlinkedRelatedField, PrimaryKeyRelatedField)):
        steps.pop()
    if isinstance(getattr(single, "slug_field", None), str):
        steps += single.slug_field.split("__")
    for step in steps:
        model = _related_model(model, step)
        if model is not None:
            yield model


def _related_model(model: Any, attribute: str) -> Any:
    """Return the model that an attribute of `model`'s records leads to, or None."""
    for field in model._meta.get_fields() if hasattr(model, "_meta") else ():
        # A reverse relation is read as `line_set`, though its name is `line`.
        name = field.get_accessor_name() if hasattr(field, "get_accessor_name") else field.name
        if name == attribute:
            return field.related_model
    return None


def _ninja_paths(api: Any, prefix: str) -> Any:
    """Return a NinjaAPI's paths, with its own objects in place of the operations' descriptions."""
    from ninja.openapi.schema import OpenAPISchema

    class OperationLister(OpenAPISchema):  # type: ignore[misc]
        def operation_details(self, operation: Any) -> Any:
            return {"operation": operation}

    return OperationLister(api, prefix)["paths"]


def _in_ninja_operation(operation: Any) -> set[Any]:
    """Return the model of each ModelSchema in an operation's responses, however deep."""
    models, seen = set(), set()
    waiting = list(operation.response_models.values())
    while waiting:
        hint = waiting.pop()
        waiting.extend(get_args(hint))
        if isinstance(hint, type) and hasattr(hint, "model_fields") and hint not in seen:
            seen.add(hint)
            waiting.extend(field.annotation for field in hint.model_fields.values())
            for options in ("Meta", "Config"):
                models.add(getattr(getattr(hint, options, None), "model", None))
    return {model for model in models if hasattr(model, "_meta")}
