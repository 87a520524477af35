"""The Context: what a handler can know and do about its call. It is a view of a core Call."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.listings import Implementation
from mcpgreen.protocol.messages import META_CALLER, RequestId, drop_none, notification_frame
from mcpgreen.protocol.tasks import has_tasks
from mcpgreen.runtime.scope import current_scope
from mcpgreen.schema.encoders import Encoders, with_encoders
from mcpgreen.schema.results.jsonable import to_jsonable
from mcpgreen.server.auth.principal import scopes_of
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.service import Service
from mcpgreen.server.settings import Settings

if TYPE_CHECKING:
    from mcpgreen.app import Server
    from mcpgreen.protocol.questions import ElicitAnswer, Root, SampleResult
    from mcpgreen.server.questions.question import Question

T = TypeVar("T")


class Context:
    """Given to a parameter annotated with it. It works the same however the call is run.

    Every method is a safe point: it raises `Cancelled` if the call has been cancelled.
    """

    __slots__ = ("call", "revision")

    def __init__(self, call: Call) -> None:
        self.call = call
        self.revision = call.request.peer.revision

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and other.call is self.call

    def __hash__(self) -> int:
        return hash(self.call)

    @property
    def server(self) -> Server:
        """The server that is being called."""
        return server_of(self.call.service)

    @property
    def state(self) -> Any:
        """What the server's lifespan yielded."""
        return self.call.service.state

    @property
    def request_id(self) -> RequestId:
        """The JSON-RPC id of the request being answered."""
        return self.call.request.id

    @property
    def method(self) -> str:
        """The request's method, such as "tools/call"."""
        return self.call.request.method

    @property
    def params(self) -> Json:
        """The request's params, as JSON."""
        return self.call.request.params

    @property
    def meta(self) -> Json:
        """The request's `_meta`."""
        return self.call.request.meta

    @property
    def trace_context(self) -> dict[str, str]:
        """The request's `traceparent`, `tracestate` and `baggage`. Nested calls pass them on."""
        return self.call.trace_context()

    @property
    def settings(self) -> Settings:
        """The settings in force."""
        return self.call.service.settings

    @property
    def is_mounted(self) -> bool:
        """Whether the server is being called through another that mounts it."""
        return self.call.service.parent is not None

    @property
    def protocol_version(self) -> str:
        """The revision in use, such as "2025-11-25"."""
        return self.revision.version

    @property
    def client_info(self) -> Implementation | None:
        """What the client calls itself, if it said."""
        info = self.call.request.peer.info
        return Implementation.wrap(info) if type(info) is dict else None

    @property
    def client_capabilities(self) -> Json:
        """What the client declared that it can do."""
        return self.call.request.peer.capabilities

    @property
    def log_level(self) -> str | None:
        """The least severe level that the client wants, or None if it wants no logs."""
        return self.call.request.peer.log_level

    @property
    def session_number(self) -> int:
        """A number that is the same for two calls only if one client made both."""
        return self.call.request.session.number

    @property
    def principal(self) -> Any:
        """What `verify_token` returned or, over stdio, whom the operator named. Otherwise None."""
        caller = self.call.request.caller
        return None if caller is None else caller.principal_for(self.call)

    @property
    def scopes(self) -> set[str]:
        """The scopes of the caller's token."""
        return scopes_of(self.principal)

    @property
    def is_remote(self) -> bool:
        """Whether the call came over HTTP, or from an in-process client that has a principal."""
        caller = self.call.request.caller
        return caller is not None and caller.is_remote

    @property
    def remote_address(self) -> str | None:
        """The address that an HTTP request came from, which may be a proxy's."""
        caller = self.call.request.caller
        return None if caller is None else caller.address

    @property
    def headers(self) -> Mapping[str, str]:
        """The HTTP request's headers, in any letter case. Empty over stdio."""
        caller = self.call.request.caller
        if caller is None:
            return {}
        # A mounted server learns who is calling, and is not handed their token.
        return caller.headers_without_credentials() if self.is_mounted else caller.headers

    @property
    def cancelled(self) -> bool:
        """Whether the call has been cancelled, or has timed out."""
        return self.call.cancelled

    def check_cancelled(self) -> None:
        """Raise `Cancelled` if the call has been cancelled, unless inside `shield()`."""
        self.call.check_explicitly()

    @contextlib.contextmanager
    def shield(self) -> Iterator[None]:
        """Hold off cancellation until the end of the `with` block."""
        self.call.shields += 1
        try:
            yield
        finally:
            self.call.shields -= 1
        self.call.check()

    def become_task(self) -> None:
        """Go on as a task from here, if this call of a tool is not one already."""
        call = self.call
        call.check()
        if self.method != "tools/call":
            raise RuntimeError("Only a tool's call can become a task.")
        # An inline client could not ask about it, since this runs in its own thread.
        if not call.is_inline:
            client_has_tasks = has_tasks(self.revision, self.client_capabilities)
            server_of(call.service.root).internals.use_tasks(
                lists_tools=not client_has_tasks
            ).adopt(self)

    def waiting(self) -> contextlib.AbstractContextManager[None]:
        """Mark a long wait for someone else, during which a thread is not among `max_threads`."""
        return self.call.service.scheduler.not_counting_this_thread()

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report progress. Call it as often as you like: it is thinned out."""
        self.call.check()
        self.call.report_progress(
            done if type(done) is int else float(done),
            total if total is None or type(total) is int else float(total),
            None if message is None else str(message),
        )

    def log(self, level: str, data: Any, *, logger: str | None = None) -> None:
        """Send the client a log entry, if it wants that level."""
        self.call.check()
        if self.call.request.peer.wants_log(level):
            params = log_params(level, data, logger, self.call.service.encoders)
            if META_CALLER in self.meta:
                params["_meta"] = {META_CALLER: self.meta[META_CALLER]}
            self.call.notify(notification_frame("notifications/message", params))

    def notify(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        """Send the client any notification about this call, such as one of an extension's."""
        self.call.notify(
            notification_frame(
                method, with_encoders(self.call.service.encoders, to_jsonable, params)
            )
        )

    def elicit(self, message: str, fields: Any = None, *, key: str | None = None) -> ElicitAnswer:
        """Ask the user to fill in a form: a dict of types, a dataclass or a JSON Schema."""
        return self._ask_one(_question_class().elicit(message, fields), key)

    def elicit_url(
        self, message: str, url: str, *, elicitation_id: str | None = None, key: str | None = None
    ) -> ElicitAnswer:
        """Ask the user to open a page. Accepting means that they agreed to, not that it is done."""
        return self._ask_one(
            _question_class().elicit_url(message, url, elicitation_id=elicitation_id), key
        )

    def sample(
        self,
        messages: Any,
        *,
        max_tokens: int = 1024,
        system_prompt: str | None = None,
        temperature: float | None = None,
        stop_sequences: Iterable[str] | None = None,
        model_preferences: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        key: str | None = None,
    ) -> SampleResult:
        """Ask the client's model. `messages` is a string, or a list as a prompt returns."""
        question = _question_class().sample(
            messages,
            max_tokens=max_tokens,
            system_prompt=system_prompt,
            temperature=temperature,
            stop_sequences=stop_sequences,
            model_preferences=model_preferences,
            metadata=metadata,
        )
        return self._ask_one(question, key)

    def roots(self, *, key: str | None = None) -> list[Root]:
        """Ask which folders the client wants this server to work in."""
        return self._ask_one(_question_class().roots(), key)

    def ask(self, questions: Mapping[str, Question[Any]]) -> dict[str, Any]:
        """Ask several questions in one round, and return the answers under the same keys."""
        return dict(zip(questions, self._ask(list(questions.values()), list(questions))))

    def _ask_one(self, question: Question[T], key: str | None) -> T:
        return cast(T, self._ask([question], [key])[0])

    def _ask(self, questions: list[Question[Any]], keys: list[str | None]) -> list[Any]:
        from mcpgreen.server.questions.ask import ask

        # Nobody will answer the question of a call that is cancelled.
        with self.call.may_stop():
            return ask(self.call, questions, keys)


def _question_class() -> type[Question[Any]]:
    """Import Question at its first use, since most servers never ask."""
    from mcpgreen.server.questions.question import Question

    return Question


def server_of(service: Service) -> Server:
    """Return the public Server of a service. The core knows it only by a protocol."""
    return cast("Server", service.registry.server)


def log_params(level: str, data: Any, logger: str | None, encoders: Encoders) -> Json:
    """Write the parameters of a log notification."""
    return {
        **drop_none(level=level, logger=logger),
        "data": with_encoders(encoders, to_jsonable, data),
    }


@functools.singledispatch
def context_of(call: Call) -> Context:
    """Make a call's Context. A call in a worker process registers another kind."""
    return Context(call)


def current_context() -> Context:
    """Return the running call's Context from anywhere beneath its handler.

    Raises LookupError outside a call.
    """
    call = current_scope.get()
    if not isinstance(call, Call):
        raise LookupError("current_context() was called outside an MCP call.")
    return context_of(call)
