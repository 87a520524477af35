"""Loads the users of a Flask app, through Flask-Login."""

from __future__ import annotations

from typing import Any

from mcpgreen.errors import ConfigError
from mcpgreen.server.seam import UserFrom


def require_user(app: Any, user_id: str | None, user_from: UserFrom | None) -> None:
    """Raise ConfigError if the app cannot be called as that user, or has none for `user_from`."""
    login_manager = getattr(app, "login_manager", None)
    if login_manager is None and (user_id is not None or user_from is not None):
        raise ConfigError("The app does not use Flask-Login, so it has no users to call as.")
    if user_id is not None:
        with app.app_context():
            if load_active_user(login_manager, user_id) is None:
                raise ConfigError(f"The app's user_loader has no active user {user_id!r}.")


def load_active_user(login_manager: Any, user_id: str) -> Any:
    """Return the user whom the app's `user_loader` gives, or None unless that one is active."""
    user_loader = login_manager.user_callback
    try:
        user = user_loader(user_id) if user_loader else None
    except ValueError:
        # As `int(user_id)` does, for a name.
        return None
    return user if getattr(user, "is_active", False) else None
