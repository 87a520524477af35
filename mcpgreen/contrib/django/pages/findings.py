"""Collects what one request has read of a site's hidden models and fields."""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from django.db.models import AutoField

from mcpgreen.contrib.django.admin.policy import is_json
from mcpgreen.contrib.django.admin.read_tracking import ReadLog
from mcpgreen.contrib.django.admin.records import RecordReader, texts_in
from mcpgreen.contrib.django.handler import SiteRequest
from mcpgreen.expose.secrets import HIDDEN_HASH, blank_hashes, blank_inside
from mcpgreen.protocol.text import MIN_SECRET_LENGTH
from mcpgreen.runtime.scope import setting
from mcpgreen.schema.secret_names import is_secret_name

# A shorter text in a credential's other fields describes it, as the name "default" does a device.
_MIN_CREDENTIAL_LENGTH = 16

current_findings: ContextVar[Findings | None] = ContextVar("mcpgreen_page_findings", default=None)


class Findings:
    """One request's findings. Call `update` before reading them. `log` has its reads of fields."""

    def __init__(self, request: SiteRequest, reader: RecordReader, log: ReadLog) -> None:
        self.request = request
        self.reader = reader
        self.policy = reader.policy
        self._log = log
        # The text of each secret, in the order in which they were read.
        self.secrets: list[str] = []
        # For each read of a model that the operator has left out, that model.
        self.excluded: list[Any] = []
        # Why the page is not to be shown, whatever it has in it.
        self.refusal: str | None = None
        # What the middleware reads, such as the session, is not what the page shows.
        self.is_in_view = False
        # Every page may greet its user, even if the model of users is left out.
        self.user: Any = None
        # The compiler of the query that is being sent, unless that was written by hand.
        self.compiler: Any = None

    def update(self) -> None:
        """Judge the fields that have been read since the last call."""
        if not self._log.fields:
            return
        # A template reads one field many times over.
        reads = {
            (id(record), id(value)): (record, f, value) for record, f, value in self._log.fields
        }
        for record, field, value in reads.values():
            model = type(record)
            if not (self.user is not None and model is type(self.user) and record == self.user):
                self.note_field(model, field)
            names = [vars(record).get(name) for name in self.policy.naming_fields(model, field)]
            self.note_value(model, field, value, names)
        self._log.fields.clear()

    def note_field(self, model: Any, field: Any) -> None:
        """Note that a field was read. Django reads keys for itself, to join and compare records."""
        is_a_key = field.is_relation or isinstance(field, AutoField)
        if self.is_in_view and not is_a_key and self.policy.excludes(model):
            self.excluded.append(model)

    def note_value(self, model: Any, field: Any, value: Any, names: list[Any]) -> None:
        """Note any secret in a field's value. `names` say what it is, if it is a setting's."""
        policy = self.policy
        if field.is_relation:
            target = getattr(field, "target_field", None)
            if target is not None:
                self.note_value(field.related_model, target, value, [])
        elif policy.holds_secret(model, field) or any(is_secret_name(str(each)) for each in names):
            may_describe = policy.hides_model(model) and not _is_named_as_a_secret(field)
            least = _MIN_CREDENTIAL_LENGTH if may_describe else 0
            self.secrets += [text for text in texts_in(value) if len(text) >= least]
        elif is_json(field) and not policy.shows(model, field.name):
            blank_inside(value, lambda secret: self.secrets.extend(texts_in(secret)))

    def would_leak(self, text: str, start: int) -> bool:
        """Whether a text that was made of `secrets[start:]` could still tell of one, once blanked.

        It may have a part of the secret, or another spelling.
        """
        secrets = self.secrets[start:]
        if not secrets:
            return False
        # Of a hash, `secrets` has only what takes its place.
        text = blank_hashes(text) if HIDDEN_HASH in secrets else text
        return not all(len(each) >= MIN_SECRET_LENGTH and each in text for each in secrets)


def _is_named_as_a_secret(field: Any) -> bool:
    return field.name in ("code", "key") or is_secret_name(field.name)


def unwatched() -> AbstractContextManager[None]:
    """Keep our own queries out of the current request's findings."""
    return setting(current_findings, None)
