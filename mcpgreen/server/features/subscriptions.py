"""Subscribing, in both eras."""

from __future__ import annotations

from typing import Any

from mcpgreen.errors import (
    BUSY,
    INVALID_PARAMS,
    MissingScope,
    ResourceNotFound,
    RpcError,
)
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import META_SUBSCRIPTION, object_at, parameter
from mcpgreen.protocol.tasks import require_tasks
from mcpgreen.rpc.extension import Extension
from mcpgreen.server.context import Context
from mcpgreen.server.core.listeners import Listener
from mcpgreen.server.features.extensions import JsonHandler, run_in_extensions
from mcpgreen.server.features.resources import Resources

MAX_SUBSCRIPTIONS = 1000
MAX_LISTENERS = 10_000
_MAX_URI_LENGTH = 4096


class Subscriptions(Extension):
    """`resources/subscribe` and its opposite for a session; `subscriptions/listen` without one."""

    def __init__(self, resources: Resources) -> None:
        self.methods = {
            "resources/subscribe": JsonHandler(self._subscribe),
            "resources/unsubscribe": JsonHandler(self._unsubscribe),
            "subscriptions/listen": JsonHandler(self._listen),
        }
        self._resources = resources

    def _subscribe(self, params: Json, ctx: Context) -> Json:
        request = ctx.call.request
        uri, listener = parameter(params, "uri", str), request.session.listener
        request.session.check_can_subscribe(request)
        _check_uris({*listener.uris, uri})
        self._watch(listener, uri, ctx)
        request.session.share_subscriptions(request, [uri], is_on=True)
        return {}

    def _unsubscribe(self, params: Json, ctx: Context) -> Json:
        request = ctx.call.request
        uri, listener = parameter(params, "uri", str), request.session.listener
        is_exact = uri in listener.uris or len(uri) > _MAX_URI_LENGTH
        uris = [uri] if is_exact else list(listener.spellings(uri))
        request.session.share_subscriptions(request, uris, is_on=False)
        for each in uris:
            listener.unsubscribe(each)
        return {}

    def _listen(self, params: Json, ctx: Context) -> Json:
        call, service = ctx.call, ctx.call.service
        wanted = parameter(params, "notifications", dict)
        uris = parameter(wanted, "resourceSubscriptions", list, [])
        _check_uris(uris)
        if wanted.get("taskIds"):
            # We send no task notifications, but must refuse a client that has not declared tasks.
            require_tasks(ctx.revision, ctx.client_capabilities)
        if service.listeners.count >= MAX_LISTENERS:
            raise RpcError(BUSY, "The server has too many listeners. Try again later.")
        listener = Listener(None, call.request.id)
        listener.end_stream = lambda: call.stop({"_meta": {META_SUBSCRIPTION: call.request.id}})
        listener.kinds = {
            k for k in service.registry.announced_lists() if wanted.get(f"{k}ListChanged")
        }
        agreed: Json = {f"{kind}ListChanged": True for kind in sorted(listener.kinds)}

        def leave() -> None:
            service.listeners.discard(listener)
            listener.close()

        call.stay_open(leave)
        if uris and object_at(service.registry.capabilities(), "resources").get("subscribe"):
            missing: dict[str, None] = {}
            for uri in uris:
                try:
                    self._watch(listener, uri, ctx)
                except MissingScope as refusal:
                    missing.update(dict.fromkeys(refusal.scopes))
                except RpcError:
                    continue
            if missing:
                raise MissingScope(tuple(missing), is_anybody=ctx.principal is not None)
            agreed["resourceSubscriptions"] = list(listener.uris)
        call.check()
        listener.route = call.request.route
        service.listeners.add(listener, agreed)
        if call.cancelled:
            leave()
        return {}

    def _watch(self, listener: Listener, uri: str, ctx: Context) -> None:
        def notify(changed: str) -> None:
            # A mounted server is told to stop in the background, and may report until then.
            if uri in listener.uris:
                spelt = uri if changed == own else changed
                listener.send("notifications/resources/updated", {"uri": spelt})

        # A caller from whom a resource is hidden must not hear of its changes.
        entry = self._resources.locate(uri, ctx)
        if entry is None and self._resources.vary:
            raise ResourceNotFound(uri)
        if entry is not None and entry.access is not None:
            entry.access.require_scopes(ctx)
        if entry is None:
            listener.subscribe(uri, None, None)
        elif (own := entry.respell(uri)) == uri or _extensions_allow(own, ctx):
            listener.subscribe(uri, entry.subscribe(own, notify), own)


def _extensions_allow(own: str, ctx: Context) -> bool:
    """Pass the request through the extensions again, since a guard knows only our spelling."""
    request = ctx.call.request
    passed: list[Any] = []
    params, is_listen = request.params, request.method == "subscriptions/listen"

    def note(params: Json, ctx: Context) -> Json:
        listed = object_at(params, "notifications").get("resourceSubscriptions") or ()
        passed.extend(listed if is_listen else [params.get("uri")])
        return {}

    wanted = {**object_at(params, "notifications"), "resourceSubscriptions": [own]}
    respelt: Json = {"notifications": wanted} if is_listen else {"uri": own}
    try:
        run_in_extensions(note, {**params, **respelt}, ctx)
    finally:
        request.params = params
    return own in passed


def _check_uris(uris: Any) -> None:
    if len(uris) > MAX_SUBSCRIPTIONS:
        raise RpcError(INVALID_PARAMS, f"A client may watch {MAX_SUBSCRIPTIONS} URIs at most.")
    if any(type(uri) is not str or len(uri) > _MAX_URI_LENGTH for uri in uris):
        raise RpcError(INVALID_PARAMS, f"A URI is text of {_MAX_URI_LENGTH} characters at most.")
