"""The paths of the admin's pages. A result gives those that the server's page tools serve."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any, Callable

from django.contrib.admin.utils import quote
from django.urls import NoReverseMatch, get_script_prefix, reverse

from mcpgreen.contrib.django.admin.policy import SecretPolicy
from mcpgreen.protocol.codec import Json

# In a record, the path of its page.
PATH = "_path"
# No URL quotes such a key. One that takes the sample as it is takes any of them.
_PLAIN_KEY = re.compile("[A-Za-z0-9-]+")
_SAMPLE_KEY = "0-Sample-key"


class ServedPages:
    """A `Server`'s state. `allows` says whether its page tools serve a path, if it has any."""

    def __init__(self) -> None:
        self.allows: Callable[[str], bool] | None = None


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
    links = _link(served, "path", reverse_or_none(url_name_of(admin, "changelist"), []))
    add = _link(served, "add_path", reverse_or_none(url_name_of(admin, "add"), []))
    return {**links, **add} if add and admin.has_add_permission(request) else links


class RecordLinks:
    """Gives the paths of the pages of a ModelAdmin's records, for one request."""

    def __init__(self, served: ServedPages, policy: SecretPolicy, admin: Any) -> None:
        self._served = served
        self._policy = policy
        self._url_name = url_name_of(admin, "change")

    def of(self, record: Any) -> Json:
        """Return the path of a record's page, unless the key in it is a secret."""
        if self._served.allows is None or self._policy.hides_field(type(record), record._meta.pk):
            return {}
        key = str(record.pk)
        if _PLAIN_KEY.fullmatch(key) and len(self._around_a_key) == 2:
            return _link(self._served, PATH, key.join(self._around_a_key))
        return _link(self._served, PATH, reverse_or_none(self._url_name, [quote(key)]))

    @cached_property
    def _around_a_key(self) -> list[str]:
        """The path's parts before and after its key. To reverse it costs more than a row does."""
        return (reverse_or_none(self._url_name, [_SAMPLE_KEY]) or "").split(_SAMPLE_KEY)


def _link(served: ServedPages, name: str, path: str | None) -> Json:
    return {name: path} if path is not None and served.allows and served.allows(path) else {}
