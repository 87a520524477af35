"""Finds the models whose records each operation of the site's API shows, for `--except`."""

from __future__ import annotations

import contextlib
import inspect
import re
import typing
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from django.apps import apps
from django.urls import get_resolver

from mcpgreen.contrib.django.documents import is_rest_framework, ninja_api_of, routes

# A path's parts, with "{}" for each variable.
Shape = tuple[str, ...]


class ModelsShown:
    """Called with an operation's method and path, it gives labels such as "shop.Order"."""

    def __init__(self) -> None:
        self._by_serializer: dict[type, set[Any]] = {}

    def __call__(self, method: str, path: str) -> list[str]:
        method, shape = method.lower(), _shape_of(path)
        # A generator writes the API's version in place of its variable.
        others = [(*shape[:at], "{}", *shape[at + 1 :]) for at in range(len(shape))]
        models: set[Any] = set()
        if (method, shape) in self._ninja_operations:
            models = _in_ninja_operation(self._ninja_operations[method, shape])
        else:
            views = next(filter(None, map(self._views.get, [shape, *others])), [])
            for view in views:
                models |= self._in_view(view, method)
        return sorted({label for model in models for label in self._labels_of(model)})

    def _labels_of(self, model: Any) -> list[str]:
        """A record is also one of its model's parents, and of each proxy of those."""
        tables = [model._meta.concrete_model, *model._meta.get_parent_list()]
        return [label for table in tables for label in self._labels_by_table.get(table, ())]

    @cached_property
    def _labels_by_table(self) -> dict[Any, list[str]]:
        labels: dict[Any, list[str]] = {}
        for model in apps.get_models():
            labels.setdefault(model._meta.concrete_model, []).append(model._meta.label)
        return labels

    @cached_property
    def _views(self) -> dict[Shape, list[Any]]:
        views: dict[Shape, list[Any]] = {}
        for pattern, view in _patterns(get_resolver().url_patterns, ""):
            if is_rest_framework(view):
                from django.contrib.admindocs.views import simplify_regex

                views.setdefault(_shape_of(simplify_regex(pattern)), []).append(view)
        return views

    @cached_property
    def _ninja_operations(self) -> dict[tuple[str, Shape], Any]:
        found = {}
        prefixes = {ninja_api_of(view): at for at, view in routes(get_resolver().url_patterns, "/")}
        for api, prefix in prefixes.items():
            if api is not None:
                for path, item in _operations_of(api, prefix).items():
                    for method, details in item.items():
                        found[method, _shape_of(path)] = details["operation"]
        return found

    def _in_view(self, callback: Any, method: str) -> set[Any]:
        """Ask a view of REST framework's, as a generator would: with no request."""
        action = getattr(callback, "actions", {}).get(method, method)
        # What is asked may well fail without a request, so what is declared counts too.
        found = [
            callback.initkwargs.get(name, getattr(callback.cls, name, None))
            for name in ("queryset", "serializer_class")
        ]
        for name in ("get_queryset", "get_serializer_class"):
            with contextlib.suppress(Exception):
                view = callback.cls(**callback.initkwargs)
                vars(view).update(action=action, request=None, kwargs={}, swagger_fake_view=True)
                found.append(getattr(view, name)())
        found.extend(_documented(callback, getattr(callback.cls, action, None)))
        return self._in_values(found)

    def _in_values(self, values: Any) -> set[Any]:
        from django.db.models import Manager, QuerySet
        from rest_framework.serializers import BaseSerializer

        models = set()
        for value in values:
            kind = value if isinstance(value, type) else type(value)
            if isinstance(value, (Manager, QuerySet)):
                models.add(value.model)
            elif isinstance(value, dict):
                models |= self._in_values(value.values())
            elif isinstance(value, (list, tuple)):
                models |= self._in_values(value)
            elif hasattr(value, "child"):
                models |= self._in_values([value.child])
            elif issubclass(kind, BaseSerializer):
                models |= self._in_serializer(kind)
            elif kind.__name__ == "OpenApiResponse":
                models |= self._in_values([value.response])
        return models

    def _in_serializer(self, kind: Any) -> set[Any]:
        """Return its own model, and those of the serializers that it nests."""
        if kind not in self._by_serializer:
            # Noted first, since a serializer may nest itself.
            models = self._by_serializer[kind] = set()
            model = getattr(getattr(kind, "Meta", None), "model", None)
            if hasattr(model, "_meta"):
                models.add(model)
            fields = dict(getattr(kind, "_declared_fields", {}))
            with contextlib.suppress(Exception):
                fields = dict(kind().fields)
            models |= self._in_values(fields)
            for name, field in fields.items():
                models.update(_read_through_relations(model, name, field))
        return self._by_serializer[kind]


def _read_through_relations(model: Any, name: str, field: Any) -> Iterator[Any]:
    """Give the related models of which a serializer's field shows more than the key."""
    from rest_framework.relations import HyperlinkedRelatedField, PrimaryKeyRelatedField

    steps = (field.source or name).split(".")
    each = getattr(field, "child_relation", field)
    if isinstance(each, (HyperlinkedRelatedField, PrimaryKeyRelatedField)):
        steps.pop()
    if isinstance(getattr(each, "slug_field", None), str):
        steps += each.slug_field.split("__")
    for step in () if field.write_only else steps:
        relations = model._meta.get_fields() if hasattr(model, "_meta") else ()
        model = next((r.related_model for r in relations if _attribute_of(r) == step), None)
        if model is not None:
            yield model


def _attribute_of(field: Any) -> Any:
    """A reverse relation is read as `line_set`, though its name is `line`."""
    return field.get_accessor_name() if hasattr(field, "get_accessor_name") else field.name


def _patterns(patterns: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for each in patterns:
        if hasattr(each, "url_patterns"):
            yield from _patterns(each.url_patterns, prefix + str(each.pattern))
        else:
            yield prefix + str(each.pattern), each.callback


def _shape_of(path: str) -> Shape:
    plain = re.sub(r"<[^<>]*>|\{[^{}]*\}", "{}", path.replace("\\", ""))
    return tuple(plain.strip("/").split("/"))


def _documented(callback: Any, action: Any) -> Iterator[Any]:
    """Give what `swagger_auto_schema` and `extend_schema` say that a view answers with."""
    for holder in (callback, action):
        yield getattr(holder, "_swagger_auto_schema", None)
        schema = getattr(holder, "kwargs", {}).get("schema")
        yield from _responses_in(schema)
    yield from _responses_in(type(inspect.getattr_static(callback.cls, "schema", None)))


def _responses_in(schema: Any) -> Iterator[Any]:
    """`extend_schema` keeps its arguments only in the closures of a class that it makes."""
    for kind in getattr(schema, "__mro__", ()):
        method = vars(kind).get("get_response_serializers")
        if inspect.isfunction(method) and "responses" in method.__code__.co_freevars:
            yield inspect.getclosurevars(method).nonlocals["responses"]


def _operations_of(api: Any, prefix: str) -> Any:
    """Return a NinjaAPI's paths, with its own objects in place of their descriptions."""
    from ninja.openapi.schema import OpenAPISchema

    class Listing(OpenAPISchema):  # type: ignore[misc]
        def operation_details(self, operation: Any) -> Any:
            return {"operation": operation}

    return Listing(api, prefix)["paths"]


def _in_ninja_operation(operation: Any) -> set[Any]:
    """Return the model of each ModelSchema in an operation's responses, however deep."""
    models, seen = set(), set()
    waiting = list(operation.response_models.values())
    while waiting:
        hint = waiting.pop()
        waiting.extend(typing.get_args(hint))
        if isinstance(hint, type) and hasattr(hint, "model_fields") and hint not in seen:
            seen.add(hint)
            waiting.extend(field.annotation for field in hint.model_fields.values())
            for options in (getattr(hint, "Meta", None), getattr(hint, "Config", None)):
                if hasattr(getattr(options, "model", None), "_meta"):
                    models.add(options.model)  # type: ignore[union-attr]
    return models
