"""Keeps a Django site's hidden models and fields out of its pages, by what each request reads.

A page's HTML does not say what it shows. But its code must read a value in order to show it, so:

- Each secret that is read is blanked, wherever it stands. So is a name that is made of one.
- A page that reads a model that is left out is refused.
- So is a page that the caller has had searched, filtered or sorted by a secret.
- So is a file that is no text, and was made with a secret, since it cannot be searched for that.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from django.apps import apps
from django.db import connections
from django.db.models import Model

from mcpgreen.contrib.django.admin.policy import SecretPolicy
from mcpgreen.contrib.django.admin.read_tracking import ReadLog
from mcpgreen.contrib.django.admin.records import RecordReader, is_log, track_hidden_fields
from mcpgreen.contrib.django.handler import SiteRequest
from mcpgreen.contrib.django.pages.admin_hooks import hook_the_admin
from mcpgreen.contrib.django.pages.findings import Findings, current_findings
from mcpgreen.contrib.django.pages.logs import blank_entries_of
from mcpgreen.contrib.django.pages.queries import note_tables, watch_queries
from mcpgreen.contrib.site_pages import FILE_WITH_A_SECRET, can_be_blanked
from mcpgreen.errors import ToolError
from mcpgreen.expose.pages.browsing.visitors import Visit, Visitor
from mcpgreen.expose.patterns import Patterns
from mcpgreen.expose.secrets import HIDDEN_HASH
from mcpgreen.runtime.scope import setting

# To find which models' names are hidden takes a query for each, so the answer is kept for a while.
_READER_SECONDS = 300
_MAX_MESSAGE_SECRETS = 1000


@dataclass
class _Kept:
    """What is kept for one caller, whose tenant may have tables of its own."""

    reader: RecordReader
    expires: float
    # The secrets in messages that the site has left for a later page, which will not read them.
    message_secrets: list[str] = field(default_factory=list)


class Hiding:
    """Applies the operator's patterns, and the admin's SecretPolicy, to any page of the site."""

    def __init__(self, exclude: Patterns, show: Patterns) -> None:
        self.policy = SecretPolicy(exclude, show)
        self._kept: WeakKeyDictionary[Visitor, _Kept] = WeakKeyDictionary()
        self._excluded_tables: dict[str, Any] = {}
        for model in apps.get_models(include_auto_created=True):
            self.policy.match_patterns(model)
            if self.policy.excludes(model) and not model._meta.proxy:
                self._excluded_tables[model._meta.db_table.lower()] = model
            if is_log(model):
                blank_entries_of(model)
            _watch_names_of(model)
        track_hidden_fields(self.policy)
        watch_queries()
        hook_the_admin()

    @contextlib.contextmanager
    def watching(self, request: SiteRequest, visit: Visit) -> Iterator[None]:
        """Note in `visit` what the request's page must not show. Raises ToolError to refuse it."""
        kept = self._kept_for(visit.visitor)
        with contextlib.ExitStack() as stack:
            findings = Findings(request, kept.reader, stack.enter_context(ReadLog()))
            stack.enter_context(setting(current_findings, findings))
            for connection in connections.all() if self._excluded_tables else ():
                wrapper = partial(note_tables, self._excluded_tables)
                stack.enter_context(connection.execute_wrapper(wrapper))
            view = _WatchedView(findings)
            yield
            findings.update()
        kept.message_secrets += _secrets_in_messages(request, findings.secrets)
        del kept.message_secrets[:-_MAX_MESSAGE_SECRETS]
        # A hash is known by its form, which is quicker than to look for each of many.
        secrets = {*findings.secrets, *kept.message_secrets} - {HIDDEN_HASH}
        visit.secrets.update(secrets)
        view.judge(visit)

    def _kept_for(self, visitor: Visitor) -> _Kept:
        now = monotonic()
        kept = self._kept.get(visitor)
        if kept is None or kept.expires < now:
            secrets = kept.message_secrets if kept else []
            kept = _Kept(RecordReader(self.policy), now + _READER_SECONDS, secrets)
            self._kept[visitor] = kept
        return kept


class _WatchedView:
    """Tells a request's findings when its view runs, and then judges the view's response."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._response: Any = None
        # The view's own secrets are those between these places in the findings.
        self._start = 0
        self._end: int | None = None
        findings.request.mcpgreen.before_view.append(self._before)
        findings.request.mcpgreen.after_view.append(self._after)

    def judge(self, visit: Visit) -> None:
        """Raise ToolError if the response is not to be shown."""
        findings, response = self._findings, self._response
        if findings.refusal is not None:
            raise ToolError(findings.refusal)
        if response is None or 300 <= response.status_code < 400:
            return
        withheld = self._withhold_inlines(visit)
        for model in findings.excluded:
            if model not in withheld:
                raise ToolError(f"The page shows {model._meta.label}, which is left out.")
        has_secrets = findings.secrets[self._start : self._end]
        if has_secrets and not can_be_blanked(response.get("Content-Type", "")):
            raise ToolError(FILE_WITH_A_SECRET)

    def _before(self) -> None:
        findings = self._findings
        user = getattr(findings.request, "user", None)
        if getattr(user, "is_authenticated", False):
            findings.user = getattr(user, "_wrapped", user)
        findings.update()
        self._start = len(findings.secrets)
        findings.is_in_view = True

    def _after(self, response: Any) -> None:
        findings = self._findings
        findings.update()
        self._response = response
        # A stream's code has yet to run, and middleware may put a page in the place of a 404.
        findings.is_in_view = response.streaming or response.status_code == 404
        if not response.streaming:
            self._end = len(findings.secrets)

    def _withhold_inlines(self, visit: Visit) -> set[Any]:
        """Leave out an admin page's inlines of hidden models, and return those models."""
        context = getattr(self._response, "context_data", None)
        inlines = context.get("inline_admin_formsets", ()) if isinstance(context, dict) else ()
        hidden = [each for each in inlines if self._findings.policy.hides_model(each.opts.model)]
        visit.hidden_ids.update(f"{each.formset.prefix}-group" for each in hidden)
        return {each.opts.model for each in hidden}


def _secrets_in_messages(request: SiteRequest, secrets: list[str]) -> list[str]:
    """Return the secrets that a request may have put in its messages for a later page."""
    has_messages = getattr(vars(request).get("_messages"), "added_new", False)
    return list(dict.fromkeys(secrets)) if has_messages else []


@cache
def _watch_names_of(model: Any) -> None:
    """Have a record's name count as a secret, if it would tell of one. The name does not change."""
    original = model.__str__
    if original is Model.__str__:
        return

    @wraps(original)
    def watched_name(record: Any) -> Any:
        findings = current_findings.get()
        if findings is None:
            return original(record)
        findings.update()
        start = len(findings.secrets)
        name = original(record)
        findings.update()
        if findings.policy.hides_model(type(record)) or findings.would_leak(name, start):
            findings.secrets.append(str(name))
        return name

    model.__str__ = watched_name
