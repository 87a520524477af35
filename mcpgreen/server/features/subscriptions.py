"""The requests with which a client asks to hear of changes to resources and lists.

They check what the caller may see, and set up a Listener. server/listeners.py sends the changes.
"""

from __future__ import annotations

from collections.abc import Collection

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
from mcpgreen.server.features.extensions import JsonHandler, run_in_extensions
from mcpgreen.server.features.resources import Resources
from mcpgreen.server.listeners import Listener

_MAX_SUBSCRIPTIONS = 1000
_MAX_LISTENERS = 10_000
_MAX_URI_LENGTH = 4096


class Subscriptions(Extension):
    """Serves a session's `resources/subscribe` and its opposite, and `subscriptions/listen`."""

    def __init__(self, resources: Resources) -> None:
        self.methods = {
            "resources/subscribe": JsonHandler(self._subscribe),
            "resources/unsubscribe": JsonHandler(self._unsubscribe),
            "subscriptions/listen": JsonHandler(self._listen),
        }
        self._resources = resources

    def _subscribe(self, params: Json, ctx: Context) -> Json:
        request = ctx.call.request
        listener = request.session.listener
        uri = parameter(params, "uri", str)
        request.session.check_can_subscribe(request)
        _check_uris({*listener.uris, uri})
        self._watch(listener, uri, ctx)
        request.session.share_subscriptions(request, [uri], is_on=True)
        return {}

    def _unsubscribe(self, params: Json, ctx: Context) -> Json:
        request = ctx.call.request
        listener = request.session.listener
        uri = parameter(params, "uri", str)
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
        if service.listeners.count >= _MAX_LISTENERS:
            raise RpcError(BUSY, "The server has too many listeners. Try again later.")
        listener = Listener(None, call.request.id)
        listener.end_stream = lambda: call.stop({"_meta": {META_SUBSCRIPTION: call.request.id}})
        listener.kinds = {
            kind for kind in service.registry.announced_lists() if wanted.get(f"{kind}ListChanged")
        }
        agreed: Json = {f"{kind}ListChanged": True for kind in sorted(listener.kinds)}

        def leave() -> None:
            service.listeners.discard(listener)
            listener.close()

        call.stay_open(leave)
        if uris and object_at(service.registry.capabilities(), "resources").get("subscribe"):
            self._watch_all(listener, uris, ctx)
            agreed["resourceSubscriptions"] = list(listener.uris)
        call.check()
        listener.route = call.request.route
        service.listeners.add(listener, agreed)
        if call.cancelled:
            leave()
        return {}

    def _watch_all(self, listener: Listener, uris: list[str], ctx: Context) -> None:
        """Subscribe to those URIs that can be watched. Raises one MissingScope for all of them."""
        missing: list[str] = []
        for uri in uris:
            try:
                self._watch(listener, uri, ctx)
            except MissingScope as refusal:
                missing += refusal.scopes
            except RpcError:
                continue
        if missing:
            raise MissingScope(
                tuple(dict.fromkeys(missing)), is_signed_in=ctx.principal is not None
            )

    def _watch(self, listener: Listener, uri: str, ctx: Context) -> None:
        """Subscribe to one URI, as the client spelt it. Raises RpcError if the caller may not."""
        entry = self._resources.locate(uri, ctx)
        if entry is None:
            # It may be hidden from the caller, who then must not hear of its changes.
            if self._resources.varies:
                raise ResourceNotFound(uri)
            listener.subscribe(uri, None, None)
            return
        if entry.access is not None:
            entry.access.require_scopes(ctx)
        own_uri = entry.respell(uri)

        def notify(changed: str) -> None:
            # A mounted server is told to stop in the background, and may report until then.
            if uri in listener.uris:
                params = {"uri": uri if changed == own_uri else changed}
                listener.send("notifications/resources/updated", params)

        if own_uri == uri or _extensions_allow(own_uri, ctx):
            listener.subscribe(uri, entry.subscribe(own_uri, notify), own_uri)


def _extensions_allow(own_uri: str, ctx: Context) -> bool:
    """Pass the request through the extensions again, since a guard knows only our spelling."""
    request = ctx.call.request
    original = request.params
    is_listen = request.method == "subscriptions/listen"
    allowed: list[object] = []

    def note_uris(params: Json, ctx: Context) -> Json:
        listed = object_at(params, "notifications").get("resourceSubscriptions") or ()
        allowed.extend(listed if is_listen else [params.get("uri")])
        return {}

    wanted = {**object_at(original, "notifications"), "resourceSubscriptions": [own_uri]}
    respelt: Json = {"notifications": wanted} if is_listen else {"uri": own_uri}
    try:
        run_in_extensions(note_uris, {**original, **respelt}, ctx)
    finally:
        request.params = original
    return own_uri in allowed


def _check_uris(uris: Collection[object]) -> None:
    if len(uris) > _MAX_SUBSCRIPTIONS:
        raise RpcError(INVALID_PARAMS, f"A client may watch {_MAX_SUBSCRIPTIONS} URIs at most.")
    if any(type(uri) is not str or len(uri) > _MAX_URI_LENGTH for uri in uris):
        raise RpcError(INVALID_PARAMS, f"A URI is text of {_MAX_URI_LENGTH} characters at most.")
