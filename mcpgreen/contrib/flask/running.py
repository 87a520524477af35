"""Runs a request through a Flask app's whole WSGI stack, apart from the call's own app context."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import flask

from mcpgreen.contrib.flask.framework import FlaskFramework
from mcpgreen.expose.openapi.senders import ApiResponse, run_wsgi
from mcpgreen.runtime.versions import is_before


def run_request(context: contextvars.Context, app: Any, environ: dict[str, Any]) -> ApiResponse:
    """Run a request in a new `context`, so that it has its own `g` and teardown."""
    if getattr(app, "before_first_request_funcs", None):
        # Not in `context`, whose write guard would stop a hook that makes the app's tables.
        contextvars.Context().run(FlaskFramework(app).run_first_request_hooks)
    if is_before("flask", "2.2"):
        return context.run(_run_on_stacks, app, environ)
    return context.run(run_wsgi, app, environ)


def _run_on_stacks(app: Any, environ: dict[str, Any]) -> ApiResponse:
    with _own_contexts():
        return run_wsgi(app, environ)


@contextlib.contextmanager
def _own_contexts() -> Iterator[None]:
    """Give a request contexts of its own, where Flask keeps them on stacks, and end those."""
    # Flask documents both stacks, for extensions.
    apps, requests = flask._app_ctx_stack, flask._request_ctx_stack  # noqa: SLF001
    # Werkzeug 1 has a stack for each greenlet, and a request would take the call's from its top.
    apps.push(None)
    try:
        yield
    finally:
        left = requests.top
        if left is not None and left.preserved:
            # In debug mode, a request that has failed is kept for the debugger.
            left.pop(vars(left)["_preserved_exc"])
        apps.pop()
