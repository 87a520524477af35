"""Acts on a server's notifications.

A change drops entries from the session's `Cache` at once. Logging and the user's callbacks follow,
in order and off the reader.
"""

from __future__ import annotations

import logging
from contextvars import ContextVar
from functools import partial
from time import monotonic
from typing import Any, Callable

from mcpgreen.client.core.callbacks import OnNotice
from mcpgreen.client.core.options import Options
from mcpgreen.client.transports.connection import Connection
from mcpgreen.errors import ConnectionFailed
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import LIST_KINDS, LOG_LEVELS, as_text
from mcpgreen.protocol.questions import LogMessage, Notice
from mcpgreen.protocol.uris import normal_form
from mcpgreen.runtime import native
from mcpgreen.runtime.boundedtable import BoundedTable
from mcpgreen.runtime.diagnostics import LogLimit
from mcpgreen.runtime.serialqueue import SerialQueue

logger = logging.getLogger("mcpgreen")

NOT_MCP_WARNING = "wrote something that is not MCP: "
_MAX_WAITING = 10_000
_MAX_URL_QUESTIONS = 4096
_LIST_CHANGES = {f"notifications/{kind}/list_changed": kind for kind in LIST_KINDS}
# A call's notifications normally reach their callbacks before it returns. This bounds the delay.
_CATCH_UP_SECONDS = 0.25

# Inside a callback, the notifications of the session that it runs for.
callback_source: ContextVar[Notifications | None] = ContextVar("mcpgreen.callback", default=None)
_MAX_CACHE_ENTRIES = 256
_MAX_CACHE_BYTES = 32 << 20


class Cache:
    """Values by kind and key, each with a time at which it goes stale. Safe from any thread.

    It belongs to one session, and so to one principal, whatever a result's `cacheScope`. A kind is
    a list's capability, or "contents" for resources.
    """

    def __init__(self) -> None:
        # Rises with each change, so that an answer already on its way is not kept.
        self.epoch = 0
        self._lock = native.allocate_lock()
        self._entries: BoundedTable[tuple[str, str], tuple[float, object]] = BoundedTable(
            _MAX_CACHE_ENTRIES, _MAX_CACHE_BYTES
        )

    def get(self, kind: str, key: str) -> object:
        """Return a fresh entry, or None."""
        expires_at, value = self._entries.get((kind, key)) or (0, None)
        return value if monotonic() < expires_at else None

    def put(
        self, kind: str, key: str, value: object, until: float, epoch: int, size: int = 0
    ) -> None:
        """Keep `value` until a `monotonic` time, unless an entry was dropped since `epoch`."""
        with self._lock:
            if epoch == self.epoch and monotonic() < until:
                self._entries.put((kind, key), (until, value), size)
            else:
                self._entries.pop((kind, key))

    def drop(self, kind: str | None = None, key: str | None = None) -> None:
        """Forget one entry, one kind, or everything."""
        with self._lock:
            self.epoch += 1
            for name, _ in self._entries.items():
                if kind in (None, name[0]) and key in (None, name[1]):
                    self._entries.pop(name)


class Notifications:
    """The notifications of one session, and its log lines, in one queue. Safe from any thread."""

    def __init__(self, connection: Connection, options: Options) -> None:
        # How many jobs have been queued, by which a caller sees whether to `flush`.
        self.count = 0
        # The Connector that closed this session on purpose. A callback must not reconnect it.
        self.closed_by: object = None
        self._name = connection.name
        self._redact = connection.redact
        self._options = options
        self.cache = Cache()
        self._dropped = 0
        self._url_questions: BoundedTable[str, bool] = BoundedTable(
            _MAX_URL_QUESTIONS, _MAX_URL_QUESTIONS * 256
        )
        self._queue = SerialQueue(
            connection.reactor.offload, self._run, self._on_callback_error, _MAX_WAITING
        )

    def dispatch(self, method: str, params: Json, is_handled: bool) -> None:
        """Queue a notification for its callbacks. `is_handled` says if the session has used it."""
        callbacks = self._options.callbacks
        if method == "notifications/message":
            self.enqueue(lambda: self._log(params, is_forwarded=is_handled))
        elif method in _LIST_CHANGES:
            self.cache.drop(_LIST_CHANGES[method])
            self._notify(callbacks.on_list_changed, _LIST_CHANGES[method])
        elif method == "notifications/resources/updated":
            uri = self._as_subscribed(as_text(params.get("uri")))
            self.cache.drop("contents", uri)
            self._notify_subscribers(uri)
        elif method == "notifications/elicitation/complete":
            question_id = as_text(params.get("elicitationId"))
            if self._url_questions.pop(question_id):
                self._notify(callbacks.on_elicitation_complete, question_id)
            else:
                self.debug(f"completed the question {question_id:.100}, which is not open.")
        elif not is_handled and method not in callbacks.extensions.notifications:
            if callbacks.on_notification is None:
                self.debug(f"sent the notification {method:.100}, which nothing handles.")
            else:
                self.enqueue(partial(callbacks.on_notification, method, params))
        for handler in callbacks.extensions.notifications.get(method, ()):
            self.enqueue(partial(handler, params))

    def expect_completion(self, question: Any) -> None:
        """Note a question that sends the user to a URL, so that its completion is passed on."""
        if type(question) is dict and question.get("elicitationId") is not None:
            question_id = as_text(question["elicitationId"])
            self._url_questions.put(question_id, True, len(question_id))

    def warn(self, text: str) -> None:
        """Log what the server did wrong. `text` is a sentence that lacks the server's name."""
        self._log_later(logging.WARNING, text, self._options.warnings)

    def debug(self, text: str) -> None:
        """Log something harmless that the server did, as `warn` does."""
        self._log_later(logging.DEBUG, text, self._options.log_messages)

    def flush(self) -> None:
        """Wait briefly for the callbacks of the notifications so far."""
        self._queue.flush(_CATCH_UP_SECONDS)

    def enqueue(self, job: Callable[[], Any]) -> None:
        """Queue a job behind the notifications so far."""
        self.count += 1
        if not self._queue.put(job):
            self._dropped += 1

    def _run(self, jobs: list[Callable[[], Any]]) -> None:
        callback_source.set(self)
        dropped, self._dropped = self._dropped, 0
        if dropped:
            self._options.warn("Dropped %d notifications from %r: too many.", dropped, self._name)
        for job in jobs:
            job()

    def _log_later(self, level: int, text: str, limit: LogLimit) -> None:
        # Counted now, so that a flood does not crowd notifications out of the queue.
        note = limit.admit() if logger.isEnabledFor(level) else None
        if note is not None:
            self.enqueue(
                lambda: logger.log(level, "Server %r %s%s", self._name, self._redact(text), note)
            )

    def _as_subscribed(self, uri: str) -> str:
        """Return our own spelling of a URI, which the server may have parsed and written again."""
        watched = self._options.callbacks.subscriptions
        if uri not in watched:
            form = normal_form(uri)
            for ours in list(watched):
                if normal_form(ours) == form:
                    return ours
        return uri

    def _notify_subscribers(self, uri: str) -> None:
        subscriptions = dict(self._options.callbacks.subscriptions)
        exact = subscriptions.get(uri, {})
        for watched, owners in subscriptions.items():
            # A server may report a change to a part of what was subscribed to.
            is_part = uri.startswith(watched.rstrip("/") + "/")
            for owner, callback in owners.items():
                if uri == watched or (is_part and owner not in exact):
                    self._notify(callback, uri)

    def _notify(self, callback: OnNotice | None, text: str) -> None:
        if callback is not None:
            notice = Notice(text)
            notice.server = self._name
            self.enqueue(lambda: callback(notice))

    def _log(self, params: Json, is_forwarded: bool) -> None:
        message = LogMessage.wrap(params)
        message.server = self._name
        level = min(LOG_LEVELS.get(as_text(message.level), logging.INFO), logging.CRITICAL)
        if level == LOG_LEVELS["notice"]:
            level = logging.INFO
        # What a gateway passes on is its caller's to read, as its own tools' messages are.
        if logger.isEnabledFor(level) and not is_forwarded:
            source = f"{self._name}.{as_text(message.logger)}" if message.logger else self._name
            text = self._redact(as_text(message.data))
            self._options.log_messages.log(level, "%s: %s", self._redact(source), text)
        if self._options.callbacks.on_log is not None:
            self._options.callbacks.on_log(message)

    def _on_callback_error(self, error: BaseException) -> None:
        if not (self.closed_by and isinstance(error, ConnectionFailed)):
            text = "A callback for server %r failed."
            self._options.callbacks.failures.log(logging.ERROR, text, self._name, error=error)
