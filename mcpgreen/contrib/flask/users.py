"""Loads the users of a Flask app, through Flask-Login."""

from __future__ import annotations

from typing import Any


def load_active_user(login_manager: Any, user_id: str) -> Any:
    """Return the user whom the app's `user_loader` gives, or None unless that one is active."""
    user_loader = login_manager.user_callback
    try:
        user = user_loader(user_id) if user_loader else None
    except ValueError:
        # As `int(user_id)` does, for a name.
        return None
    return user if getattr(user, "is_active", False) else None
