"""An app's `teardown_request` hooks, for a function that is no view.

They release what the function has opened, such as peewee's connection. But no `before_request` hook
has run, so one of them may look for something that is not there.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

from mcpgreen.runtime.diagnostics import report_once

# The classes that the errors of DB-API drivers, SQLAlchemy and peewee derive from.
_DATABASE_ERRORS = frozenset(
    {"DatabaseError", "InterfaceError", "SQLAlchemyError", "PeeweeException"}
)


def teardown_hooks(app: Any) -> list[Callable[[Any], Any]]:
    """Return the hooks that apply to every request, each made to do without `before_request`."""
    hooks = app.teardown_request_funcs.get(None, ())
    return [functools.partial(_run, app, hook) for hook in hooks]


def _run(app: Any, hook: Callable[[Any], Any], error: BaseException | None) -> None:
    try:
        # Flask 2 has this, for hooks that are `async def`.
        getattr(app, "ensure_sync", lambda hook: hook)(hook)(error)
    except Exception as failure:
        # A commit that failed has lost the call's writes, and the client must hear of that.
        if any(base.__name__ in _DATABASE_ERRORS for base in type(failure).__mro__):
            raise
        report_once(
            f"The teardown_request hook {getattr(hook, '__name__', type(hook).__name__)} raised "
            f"{type(failure).__name__} after a function that is no view, for which no "
            "before_request hook runs. That is ignored."
        )
