"""The paths of the admin's pages. A result gives those that the server's page tools serve."""

from __future__ import annotations

from typing import Any, Callable

from django.contrib.admin.utils import quote
from django.urls import NoReverseMatch, get_script_prefix, reverse

from mcpgreen.contrib.django.admin.policy import SecretPolicy
from mcpgreen.protocol.codec import Json

# In a record, the path of its page.
PATH = "_path"


class ServedPages:
    """A `Server`'s state. `allows` says whether its page tools serve a path; by default, none."""

    def __init__(self) -> None:
        self.allows: Callable[[str], bool] = lambda path: False


def reverse_or_none(url_name: str, args: list[str]) -> str | None:
    """Return the path of a named URL, without the script prefix, or None if there is none."""
    try:
        return "/" + str(reverse(url_name, args=args)).removeprefix(get_script_prefix())
    except NoReverseMatch:
        return None


def url_name_of(admin: Any, page: str) -> str:
    """Return the name of the URL of a ModelAdmin's page, such as "changelist"."""
    return f"{admin.admin_site.name}:{admin.opts.app_label}_{admin.opts.model_name}_{page}"


def model_links(served: ServedPages, admin: Any, request: Any) -> Json:
    """Return the paths of a model's list, and of its page for a new record if the user may add."""
    links = _link(served, "path", admin, "changelist", [])
    add = _link(served, "add_path", admin, "add", [])
    return {**links, **add} if add and admin.has_add_permission(request) else links


def record_link(served: ServedPages, policy: SecretPolicy, admin: Any, record: Any) -> Json:
    """Return the path of a record's page, unless the key in it is a secret."""
    if policy.hides_field(type(record), record._meta.pk):
        return {}
    return _link(served, PATH, admin, "change", [quote(str(record.pk))])


def _link(served: ServedPages, name: str, admin: Any, page: str, args: list[str]) -> Json:
    path = reverse_or_none(url_name_of(admin, page), args)
    return {name: path} if path is not None and served.allows(path) else {}
