"""The client's callbacks: what they declare, and how they answer a server in either era."""

from __future__ import annotations

import copy
import logging
import os
from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any, Callable, Union

from mcpgreen.client.core.extensions import Extensions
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
    Notice,
    Root,
    SampleRequest,
    SampleResult,
)
from mcpgreen.protocol.revisions import Revision
from mcpgreen.runtime.loglimit import LogLimit
from mcpgreen.schema.results.plain import to_plain

RootLike = Union[str, "os.PathLike[str]", Root, Json]
Roots = Union[Iterable[RootLike], Callable[[], Iterable[RootLike]]]


class Callbacks:
    """The user's code. Only the Client holds this strongly, since it often refers to the Client."""

    def __init__(self, options: Json) -> None:
        """Take the user's code out of a Client's keyword arguments, and leave the rest there."""
        self.set_roots(options.pop("roots", None))
        self.extensions = Extensions()
        for extension in options.pop("extensions", None) or ():
            self.extensions.add(extension)
        self.on_elicit = options.pop("on_elicit", None)
        self.on_elicit_url = options.pop("on_elicit_url", None)
        self.on_elicitation_complete = options.pop("on_elicitation_complete", None)
        self.on_sample = options.pop("on_sample", None)
        self.on_log = options.pop("on_log", None)
        self.on_list_changed = options.pop("on_list_changed", None)
        self.on_notification = options.pop("on_notification", None)
        # For the log lines about callbacks that raise.
        self.failures = LogLimit()
        # By URI, the callback of each owner.
        self.subscriptions: dict[str, dict[Hashable, Callable[[Notice], Any]]] = {}
        # For a gateway: whether calls are forwarded, and who takes a log that no call caused.
        self.forwards = False
        self.on_stray_log: list[Callable[[Json], Any]] = []

    def for_another_session(self) -> Callbacks:
        """Return a copy that has no subscriptions, and leaves it to this one to watch the lists."""
        other = copy.copy(self)
        other.subscriptions, other.on_stray_log, other.on_list_changed = {}, [], None
        other.extensions = Extensions()
        for extension in self.extensions.added:
            other.extensions.add(extension)
        for kind in LIST_KINDS:
            other.extensions.notifications.pop(f"notifications/{kind}/list_changed", None)
        return other

    def set_roots(self, roots: Roots | None) -> None:
        """Take a list, one path, a function that gives a list, or None."""
        self.roots: Any = roots
        if isinstance(roots, (str, os.PathLike, Root)):
            self.roots = [roots]
        elif roots is not None and not callable(roots):
            self.roots = list(roots)

    def capabilities(self, revision: Revision) -> Json:
        """Declare what the extensions add, and each kind of question that can be answered."""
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
        answering = (self.on_elicit, self.on_elicit_url, self.on_sample, self.roots is not None)
        told = (self.on_log, self.on_list_changed, self.on_elicitation_complete)
        added = (self.extensions.methods, self.extensions.notifications, self.on_notification)
        return any((*answering, *told, *added, self.forwards))

    def handler(self, method: str, params: Json) -> Callable[[Json, Any], Any] | None:
        """Return the `fn(params, client)` that answers a question, if the client has one."""
        if method in self.extensions.methods:
            return self.extensions.methods[method]
        elicit = {"form": self.on_elicit, "url": self.on_elicit_url}.get(_mode(params))
        built_in: dict[str, tuple[Callable[[Any, Json, Any], Any], Any]] = {
            "elicitation/create": (_elicit, elicit),
            "sampling/createMessage": (_sample, self.on_sample),
            "roots/list": (_list_roots, self.roots),
        }
        adapter, callback = built_in.get(method, (_elicit, None))
        return None if callback is None else partial(adapter, callback)

    def answer(self, server: str, method: str, params: Json) -> Json:
        """Run the handler for a question. Raises the RpcError that the server should get."""
        fn = self.handler(method, params)
        if fn is None and method == "elicitation/create":
            raise RpcError(INVALID_PARAMS, f"This client takes no {_mode(params):.20} elicitation.")
        if fn is None:
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {method:.100}")
        try:
            result = to_plain(fn(params, self.extensions.client()))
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


def _mode(params: Json) -> str:
    return as_text(params.get("mode") or "form")


def _read(kind: Any, params: Json, server: str) -> Any:
    try:
        request = kind.from_wire(params, "params")
    except ProtocolError as error:
        raise RpcError(INVALID_PARAMS, str(error)) from None
    request.server = server
    return request


def _elicit(callback: Any, params: Json, client: Any) -> Json:
    request: ElicitRequest = _read(ElicitRequest, params, client.name)
    given = callback(request)
    if not isinstance(given, ElicitAnswer):
        raise TypeError(f"The callback must return an ElicitAnswer, not {type(given).__name__}.")
    if not given.accepted or request.mode == "url":
        return {"action": given.action}
    content = {name: field.get("default") for name, field in request.fields.items()}
    content.update({name: value for name, value in given.content.items() if value is not None})
    filled = {name: value for name, value in content.items() if value is not None}
    return {"action": "accept", "content": filled}


def _sample(callback: Any, params: Json, client: Any) -> Any:
    said = callback(_read(SampleRequest, params, client.name))
    return said if isinstance(said, (SampleResult, dict)) else SampleResult(said)


def _list_roots(roots: Any, params: Json, client: Any) -> Json:
    given = [to_plain(_root(root)) for root in (roots() if callable(roots) else roots)]
    files = [root for root in given if str(root.get("uri")).lower().startswith("file://")]
    if len(files) < len(given):
        line = "A root was not sent to %r: a root is a path or a file:// URI."
        client.connector.options.warnings.log(logging.WARNING, line, client.name)
    return {"roots": files}


def _root(root: Any) -> Any:
    if isinstance(root, (Root, dict)):
        return root
    if isinstance(root, str) and "://" in root:
        return Root(root).raw
    from pathlib import Path

    path = Path(os.path.abspath(os.path.expanduser(root)))
    return Root(path.as_uri(), path.name or None).raw
