"""Loads the users of a Flask app, through Flask-Login."""

from __future__ import annotations

from typing import Any

from mcpgreen.errors import ConfigError
from mcpgreen.runtime.versions import require_version
from mcpgreen.server.seam import UserFrom


def require_user(app: Any, user_id: str | None, user_from: UserFrom | None) -> None:
    """Raise ConfigError if the app cannot be called as that user, or has none for `user_from`."""
    require_version("flask_login")
    login_manager = getattr(app, "login_manager", None)
    if login_manager is None and (user_id is not None or user_from is not None):
        raise ConfigError("The app does not use Flask-Login, so it has no users to call as.")
    if user_id is not None:
        with app.app_context():
            if load_active_user(login_manager, user_id) is None:
                raise ConfigError(f"The app's user_loader has no active user {user_id!r}.")


def has_request_loader(login_manager: Any) -> bool:
    """Whether the app has a `request_loader`, which finds a user by a request's token."""
    return login_manager._request_callback is not None  # noqa: SLF001


def load_active_user(login_manager: Any, user_id: str) -> Any:
    """Return the user whom the app's `user_loader` gives, or None unless that one is active."""
    # Flask-Login 0.5 has no public name for it.
    user_loader = login_manager._user_callback  # noqa: SLF001
    try:
        user = user_loader(user_id) if user_loader else None
    except ValueError:
        # As `int(user_id)` does, for a name.
        return None
    return user if getattr(user, "is_active", False) else None
