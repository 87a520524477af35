"""Finds the OpenAPI documents of a Flask app, by asking the generators that it uses."""

from __future__ import annotations

import contextlib
import copy
from typing import Any

from mcpgreen.contrib.flask.framework import URL_VARIABLE, host_of
from mcpgreen.contrib.flask.restx import restx_documents
from mcpgreen.contrib.site_api import skipped_operation


def find_documents(app: Any) -> list[Any]:
    """Return the documents that the app's generators give, if it has any. Raises ConfigError."""
    with app.test_request_context(headers={"Host": host_of(app)}):
        documents = restx_documents(app)
        smorest = app.extensions.get("flask-smorest")
        if smorest:
            apis = smorest["apis"].values() if "apis" in smorest else [smorest]
            documents += [each["ext_obj"].spec.to_dict() for each in apis]
        elif getattr(app, "swag", None):
            documents += [_from_flasgger(app.swag, spec) for spec in app.swag.config["specs"]]
    return documents


def _from_flasgger(flasgger: Any, spec: dict[str, Any]) -> Any:
    """Return one of flasgger's documents, in which a view that it cannot describe is skipped."""
    with contextlib.suppress(Exception):
        return flasgger.get_apispecs(spec["endpoint"])

    def describe(rules: list[Any]) -> Any:
        generator = copy.copy(flasgger)
        # It keeps each document, and writes into its template and its settings.
        generator.apispecs = {}
        generator.template = copy.deepcopy(flasgger.template)
        generator.config = copy.deepcopy(flasgger.config)
        generator.get_url_mappings = lambda rule_filter=None: rules
        return generator.get_apispecs(spec["endpoint"])

    described, failures = [], []
    for rule in flasgger.get_url_mappings(spec.get("rule_filter")):
        try:
            describe([rule])
            described.append(rule)
        except Exception as error:
            failures.append((rule, error))
    document = describe(described)
    base_path = (flasgger.template or {}).get("basePath") or ""
    for rule, failure in failures:
        path = URL_VARIABLE.sub(r"{\1}", rule.rule).removeprefix(base_path.removesuffix("/"))
        item = document["paths"].setdefault(path, {})
        item.update({method.lower(): skipped_operation(failure) for method in rule.methods})
    return document
