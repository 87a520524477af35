"""The user's code in a client, its callbacks and extensions: what it declares, and how it answers.

A server's questions are answered here in either era. `notifications.py` calls the other callbacks.
"""

from __future__ import annotations

import copy
import logging
import os
from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any, Callable, TypeVar, Union

from mcpgreen.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    ProtocolError,
    RpcError,
)
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import LIST_KINDS, as_text
from mcpgreen.protocol.questions import (
    ElicitAnswer,
    ElicitRequest,
    LogMessage,
    Notice,
    Root,
    SampleRequest,
    SampleResult,
)
from mcpgreen.protocol.revisions import Revision
from mcpgreen.rpc.extension import Extension, ExtensionRequest, Wrapper, check_extension, run_chain
from mcpgreen.runtime.diagnostics import LogLimit
from mcpgreen.schema.results.jsonable import to_jsonable

RootLike = Union[str, "os.PathLike[str]", Root, Json]
Roots = Union[Iterable[RootLike], Callable[[], Iterable[RootLike]]]
OnElicit = Callable[[ElicitRequest], ElicitAnswer]
OnNotice = Callable[[Notice], Any]
_Request = TypeVar("_Request", ElicitRequest, SampleRequest)


class Extensions:
    """A client's extensions, as tables that any thread may read while another adds to them."""

    def __init__(self, extensions: Iterable[Extension]) -> None:
        # A weak reference to the Client, which sets it.
        self.client: Callable[[], object] = lambda: None
        self.added: list[Extension] = []
        self.wrappers: tuple[Wrapper, ...] = ()
        self.methods: dict[str, Callable[[Json, Any], Any]] = {}
        self.notifications: dict[str, tuple[Callable[[Json], Any], ...]] = {}
        self.result_types: dict[str, Callable[[Json, ExtensionRequest], Json]] = {}
        # Whether any extension's code runs as part of a request.
        self.affect_requests = False
        for extension in extensions:
            self.add(extension)

    def add(self, extension: Extension) -> None:
        """Add an extension, or raise TypeError or ValueError and change nothing."""
        check_extension(extension, self.added)
        self.added.append(extension)
        self.methods.update(extension.methods)
        self.result_types.update(extension.result_types)
        for method, handler in extension.notifications.items():
            self.notifications[method] = (*self.notifications.get(method, ()), handler)
        if extension.wraps_requests:
            self.wrappers += (extension.wrap,)
        self.affect_requests = bool(self.wrappers or self.result_types)

    def run(self, method: str, params: Json | None, send: Callable[[Json | None], Json]) -> Json:
        """Run `send(params)` inside the wrappers, and resolve a result of an extension's type."""
        if not self.affect_requests:
            return send(params)
        # A copy, so that a wrapper cannot change what the client keeps, such as its client_info.
        request = ExtensionRequest(method, to_jsonable(params or {}), client=self.client())

        def handle(changed: Json) -> Json:
            result = send(None if params is None and not changed else to_jsonable(changed))
            kind = str(result.get("resultType", "complete"))
            if kind in self.result_types:
                result = self.result_types[kind](result, request)
                if not isinstance(result, dict):
                    got = type(result).__name__
                    raise TypeError(f"The handler of a {kind!r} result must return a dict: {got}.")
            return result

        return run_chain(self.wrappers, request, handle)


class Callbacks:
    """A client's callbacks. They often refer to the Client, so only it holds them strongly."""

    def __init__(self, options: Json) -> None:
        """Remove the user's code from a Client's keyword arguments, and leave the rest there."""
        self.set_roots(options.pop("roots", None))
        self.extensions = Extensions(options.pop("extensions", None) or ())
        self.on_elicit: OnElicit | None = options.pop("on_elicit", None)
        self.on_elicit_url: OnElicit | None = options.pop("on_elicit_url", None)
        self.on_elicitation_complete: OnNotice | None = options.pop("on_elicitation_complete", None)
        self.on_sample: Callable[[SampleRequest], Any] | None = options.pop("on_sample", None)
        self.on_log: Callable[[LogMessage], Any] | None = options.pop("on_log", None)
        self.on_list_changed: OnNotice | None = options.pop("on_list_changed", None)
        self.on_notification: Callable[[str, Json], Any] | None = options.pop(
            "on_notification", None
        )
        # Bounds the log lines about callbacks that fail.
        self.failures = LogLimit()
        # By URI, the callback of each owner.
        self.subscriptions: dict[str, dict[Hashable, OnNotice]] = {}
        # For a gateway: whether calls are forwarded, and who takes a log that no call caused.
        self.forwards = False
        self.on_stray_log: list[Callable[[Json], Any]] = []

    def for_another_session(self) -> Callbacks:
        """Return a copy that has no subscriptions, and leaves it to this one to watch the lists."""
        other = copy.copy(self)
        other.subscriptions = {}
        other.on_stray_log = []
        other.on_list_changed = None
        other.extensions = Extensions(self.extensions.added)
        for kind in LIST_KINDS:
            other.extensions.notifications.pop(f"notifications/{kind}/list_changed", None)
        return other

    def set_roots(self, roots: Roots | None) -> None:
        """Set the roots to a list, one path, a function that gives a list, or None."""
        if isinstance(roots, (str, os.PathLike, Root)):
            roots = [roots]
        self.roots: Roots | None = roots if roots is None or callable(roots) else list(roots)

    def capabilities(self, revision: Revision) -> Json:
        """Return the capabilities to declare: the kinds of question answered, and extensions."""
        # A handshake speaks for every future caller. A stateless request speaks for its own.
        for_callers = self.forwards and not revision.stateless
        declared: Json = {"roots": {}, "sampling": {}} if for_callers else {}
        if self.roots is not None:
            declared["roots"] = {} if revision.stateless else {"listChanged": True}
        if self.on_sample is not None:
            declared["sampling"] = {}
        callbacks = {"form": self.on_elicit, "url": self.on_elicit_url}
        modes: Json = {mode: {} for mode in callbacks if callbacks[mode] or for_callers}
        if revision.url_questions and modes:
            declared["elicitation"] = modes
        elif revision.forms and "form" in modes:
            declared["elicitation"] = {}
        for extension in self.extensions.added:
            extension.declare(declared)
        return declared

    @property
    def are_listening(self) -> bool:
        """Whether anything waits for what a server says unprompted."""
        listeners = (
            self.on_elicit,
            self.on_elicit_url,
            self.on_sample,
            self.on_log,
            self.on_list_changed,
            self.on_elicitation_complete,
            self.on_notification,
            self.extensions.methods,
            self.extensions.notifications,
        )
        return any(listeners) or self.roots is not None or self.forwards

    def can_answer(self, method: str, params: Json) -> bool:
        """Whether an extension or a callback answers a question."""
        return self._handler("", method, params) is not None

    def answer(self, server: str, method: str, params: Json) -> Json:
        """Return the result for a server's question, or raise the RpcError that it should get."""
        handler = self._handler(server, method, params)
        if handler is None and method == "elicitation/create":
            raise RpcError(INVALID_PARAMS, f"This client takes no {_mode(params):.20} elicitation.")
        if handler is None:
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {method:.100}")
        try:
            result = to_jsonable(handler())
            if result is not None and type(result) is not dict:
                raise TypeError(f"The handler must return a dict, not {type(result).__name__}.")
            return result or {}
        except RpcError:
            raise
        except Exception as error:
            line = "The callback for %s from %s failed."
            self.failures.log(logging.ERROR, line, method, server, error=error)
            text = f"The client's callback for {method} raised {type(error).__name__}."
            raise RpcError(INTERNAL_ERROR, text) from error

    def _handler(self, server: str, method: str, params: Json) -> Callable[[], Any] | None:
        """Return the function that answers a question, if the client has one."""
        if method in self.extensions.methods:
            return partial(self.extensions.methods[method], params, self.extensions.client())
        on_elicit = {"form": self.on_elicit, "url": self.on_elicit_url}.get(_mode(params))
        if method == "elicitation/create" and on_elicit is not None:
            return partial(_elicit, on_elicit, params, server)
        if method == "sampling/createMessage" and self.on_sample is not None:
            return partial(_sample, self.on_sample, params, server)
        if method == "roots/list" and self.roots is not None:
            return partial(self._list_roots, self.roots, server)
        return None

    def _list_roots(self, roots: Roots, server: str) -> Json:
        given = [to_jsonable(_as_root(root)) for root in (roots() if callable(roots) else roots)]
        files = [root for root in given if str(root.get("uri")).lower().startswith("file://")]
        if len(files) < len(given):
            line = "A root was not sent to %r: a root is a path or a file:// URI."
            self.failures.log(logging.WARNING, line, server)
        return {"roots": files}


def _mode(params: Json) -> str:
    return as_text(params.get("mode") or "form")


def _parse(kind: type[_Request], params: Json, server: str) -> _Request:
    try:
        request = kind.from_wire(params, "params")
    except ProtocolError as error:
        raise RpcError(INVALID_PARAMS, str(error)) from None
    request.server = server
    return request


def _elicit(callback: OnElicit, params: Json, server: str) -> Json:
    request = _parse(ElicitRequest, params, server)
    answer = callback(request)
    if not isinstance(answer, ElicitAnswer):
        raise TypeError(f"The callback must return an ElicitAnswer, not {type(answer).__name__}.")
    if not answer.accepted or request.mode == "url":
        return {"action": answer.action}
    defaults = {name: field.get("default") for name, field in request.fields.items()}
    # A field that was left out, or given as None, keeps its default.
    pairs = [*defaults.items(), *answer.content.items()]
    return {
        "action": "accept",
        "content": {name: value for name, value in pairs if value is not None},
    }


def _sample(callback: Callable[[SampleRequest], Any], params: Json, server: str) -> Any:
    answer = callback(_parse(SampleRequest, params, server))
    return answer if isinstance(answer, (SampleResult, dict)) else SampleResult(answer)


def _as_root(root: RootLike) -> Root | Json:
    if isinstance(root, (Root, dict)):
        return root
    if isinstance(root, str) and "://" in root:
        return Root(root).raw
    from pathlib import Path

    path = Path(os.path.abspath(os.path.expanduser(root)))
    return Root(path.as_uri(), path.name or None).raw
