"""Refuses a form that would sign out, or change a password or a second factor.

Most such forms have a path that says so. These are the ones on a page that does much else too.
"""

from __future__ import annotations

import re

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.parsing.addresses import CHANGES_CREDENTIALS, path_of, query_of
from mcpgreen.expose.pages.parsing.forms import Control, Form
from mcpgreen.expose.pages.parsing.passwords import is_password
from mcpgreen.expose.pages.parsing.secret_names import SecretNames
from mcpgreen.expose.sensitive_paths import (
    is_credential_path,
    is_second_factor_name,
    may_name_an_action,
)
from mcpgreen.schema.secret_names import words_of

_ADDING_WORDS = frozenset({"add", "adduser", "new", "newuser", "create", "register", "invite"})
_CHANGING_WORDS = frozenset({"edit", "change", "update"})
_NAMES_A_USER = re.compile("user|login|mail|name", re.IGNORECASE)


def adds_a_user(address: str, form: Form, is_held: bool) -> bool:
    """Whether a form, not yet filled in, is for a new record, which may be given a password."""
    # Only the end of a path says what its page does: /new-york/users/7 adds nothing.
    parts = path_of(address).rstrip("/").split("/")[-2:]
    parts += [value for name, value in query_of(address) if may_name_an_action(name)]
    words = words_of(" ".join(parts))
    if _ADDING_WORDS.isdisjoint(words) or not _CHANGING_WORDS.isdisjoint(words):
        return False
    if is_held:
        # It has come back with the caller's own values, so only its address can tell.
        return True
    typed = [each for each in form.controls if each.kind in ("text", "email")]
    return bool(typed) and not any(each.value for each in typed if _NAMES_A_USER.search(each.name))


def require_no_credential_button(button: Control | None) -> None:
    """Raise ToolError if a button says that it signs out, or changes a password or the like."""
    if button is not None and is_credential_path(button.label):
        raise ToolError(f"The button {button.label!r:.100} is not served: {CHANGES_CREDENTIALS}.")


def require_no_credentials(
    named: list[Control], names: SecretNames, may_set_a_password: bool
) -> None:
    """Raise ToolError if any field that the caller has `named` is a password or a second factor."""
    for control in named:
        if names.shows(control.name):
            continue
        if is_password(control) and not may_set_a_password:
            raise ToolError(f"{control.name!r:.100} is a password, which cannot be changed here.")
        if is_second_factor_name(control.name):
            raise ToolError(
                f"{control.name!r:.100} is a second factor, which cannot be changed here."
            )
