"""Knows the fields and the forms that take a person's password."""

from __future__ import annotations

import re

from mcpgreen.expose.pages.parsing.forms import Control, Form

_PASSWORD_NAME = re.compile(r"(^|[^a-z])(new|old|confirm)?(password|passwd|pwd?|pass)\d?($|[^a-z])")


def is_password(control: Control) -> bool:
    """Whether a control takes someone's password."""
    if control.kind in ("checkbox", "radio", "select"):
        return False
    own = re.sub(r"^.*-\d+-", "", control.name).lower()
    is_qualified = re.match(r"(smtp|ftp|db|mail|api|proxy|ldap|imap|pop)", own)
    return not is_qualified and (control.kind == "password" or bool(_PASSWORD_NAME.search(own)))


def only_changes_a_password(forms: list[Form]) -> bool:
    """Whether a page's forms have no field but a password and its repetition."""
    fields = [each for form in forms if form.posts() for each in form.controls if each.is_field]
    return len(fields) >= 2 and all(
        each.kind == "password" and is_password(each) for each in fields
    )
