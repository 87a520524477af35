"""Makes the documents of a Flask app's Flask-RESTX APIs, whether or not the app serves them."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from mcpgreen.contrib.flask.view_code import body_format_of
from mcpgreen.contrib.site_api import skip_reason, skipped_operation
from mcpgreen.errors import ConfigError
from mcpgreen.expose.openapi.extensions import EXTRA_QUERY, any_body
from mcpgreen.expose.openapi.routes import METHODS
from mcpgreen.schema.results.jsonable import to_jsonable


def restx_documents(app: Any) -> list[Any]:
    """Return a document for each Api of the app. It needs a request context. Raises ConfigError."""
    restx = sys.modules.get("flask_restx")
    if restx is None:
        return []
    # The app keeps no list of them, but each adds a view for its root, whatever its options.
    return [
        _document_of(restx, _rooted_at(view.__self__, endpoint))
        for endpoint, view in app.view_functions.items()
        if isinstance(getattr(view, "__self__", None), restx.Api)
        and endpoint.rpartition(".")[2] == "root"
    ]


def _rooted_at(api: Any, endpoint: str) -> Any:
    """Return a copy of an Api that finds its root even in a nested or renamed blueprint."""
    # `copy.copy` would recurse in the Api's `__getattr__`.
    copied: Any = object.__new__(type(api))
    vars(copied).update(vars(api), endpoint=lambda name: endpoint)
    return copied


def _document_of(restx: Any, api: Any) -> Any:
    """Return an Api's document, in which a resource that cannot be described is skipped."""

    class Generator(restx.Swagger):  # type: ignore[misc]
        def serialize_resource(self, ns: Any, resource: Any, *args: Any, **kwargs: Any) -> Any:
            item = super().serialize_resource(ns, resource, *args, **kwargs)
            return item and _completed(item, resource)

    class CarefulGenerator(Generator):
        def serialize_resource(self, ns: Any, resource: Any, *args: Any, **kwargs: Any) -> Any:
            # A generator keeps the models that it meets, and a bad one would fail it at its end.
            trial = Generator(api)
            try:
                to_jsonable(trial.serialize_resource(ns, resource, *args, **kwargs))
                to_jsonable(trial.serialize_definitions())
            except Exception as error:
                return {each.lower(): skipped_operation(error) for each in resource.methods or ()}
            return super().serialize_resource(ns, resource, *args, **kwargs)

    with contextlib.suppress(Exception):
        return to_jsonable(Generator(api).as_dict())
    try:
        return CarefulGenerator(api).as_dict()
    except Exception as error:
        raise ConfigError(f"The API {api.title} cannot be served: {skip_reason(error)}.") from error


def _completed(item: Any, resource: Any) -> Any:
    """Let a path's operations take the query parameters and the body that they do not declare."""
    for method in item.keys() & set(METHODS):
        operation = item[method]
        operation["parameters"] = [*operation.get("parameters", ()), EXTRA_QUERY]
        declared = [*item.get("parameters", ()), *operation["parameters"]]
        if method != "get" and not any(each["in"] in ("body", "formData") for each in declared):
            operation.update(any_body(body_format_of(getattr(resource, method), method)))
    return item
