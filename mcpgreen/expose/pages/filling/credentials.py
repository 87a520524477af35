"""Refuses a form that would sign out, or change a password or a second factor.

Most such forms have a path that says so. These are the ones on a page that does much else too.
"""

from __future__ import annotations

import re

from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.parsing.addresses import CHANGES_CREDENTIALS, path_of
from mcpgreen.expose.pages.parsing.forms import Control, Form
from mcpgreen.expose.pages.parsing.privacy import SecretNames, is_password
from mcpgreen.expose.secrets import words_of
from mcpgreen.expose.sensitive_paths import is_credential_path, is_second_factor_name

_ADDING_WORDS = frozenset({"add", "adduser", "new", "newuser", "create", "register", "invite"})
_NAMES_A_USER = re.compile("user|login|mail|name", re.IGNORECASE)


def adds_a_user(address: str, form: Form, button: Control | None, is_held: bool) -> bool:
    """Whether a form, not yet filled in, is for a new record, which may be given a password."""
    if is_held:
        # It has come back with the caller's own values, so only its path can tell.
        last_segment = path_of(address).rstrip("/").rpartition("/")[2]
        return not _ADDING_WORDS.isdisjoint(words_of(last_segment))
    typed = [each for each in form.controls if each.kind in ("text", "email")]
    naming = [each for each in typed if _NAMES_A_USER.search(each.name)]
    if not typed or any(each.value for each in naming):
        return False
    words = words_of(f"{address} {button.label if button else ''}")
    return not _ADDING_WORDS.isdisjoint(words)


def require_no_credentials(
    named: list[Control], button: Control | None, names: SecretNames, may_set_a_password: bool
) -> None:
    """Raise ToolError if the button, or any field that the caller has `named`, is such a one."""
    if button is not None and is_credential_path(button.label):
        raise ToolError(f"The button {button.label!r:.100} is not served: {CHANGES_CREDENTIALS}.")
    for control in named:
        if names.shows(control.name):
            continue
        if is_password(control) and not may_set_a_password:
            raise ToolError(f"{control.name!r:.100} is a password, which cannot be changed here.")
        if is_second_factor_name(control.name):
            raise ToolError(
                f"{control.name!r:.100} is a second factor, which cannot be changed here."
            )
