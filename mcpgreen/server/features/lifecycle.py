"""The requests that open a session and keep it up. They run none of the user's code.

The session's own states are in core/session.py. These handlers only write the results.
"""

from __future__ import annotations

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.downgrade import fit_implementation
from mcpgreen.protocol.messages import META_SERVER_INFO, drop_none
from mcpgreen.rpc.extension import Extension
from mcpgreen.server.context import Context
from mcpgreen.server.features.catalog import cache_hints
from mcpgreen.server.features.extensions import JsonHandler


class Lifecycle(Extension):
    """`initialize`, `server/discover`, `ping` and `logging/setLevel`."""

    def __init__(self) -> None:
        self.methods = {
            "initialize": JsonHandler(_initialize, immediate=True),
            "server/discover": JsonHandler(_discover, immediate=True),
            "ping": JsonHandler(lambda params, ctx: {}, immediate=True),
            "logging/setLevel": JsonHandler(_set_level, immediate=True),
        }

    def declare(self, capabilities: Json) -> None:
        capabilities["logging"] = {}


def _initialize(params: Json, ctx: Context) -> Json:
    return drop_none(
        protocolVersion=ctx.protocol_version,
        capabilities=_capabilities(ctx),
        serverInfo=_server_info(ctx),
        instructions=ctx.server.instructions,
    )


def _discover(params: Json, ctx: Context) -> Json:
    return drop_none(
        supportedVersions=list(ctx.call.service.versions.all),
        capabilities=_capabilities(ctx),
        instructions=ctx.server.instructions,
        **cache_hints(ctx),
        _meta={META_SERVER_INFO: _server_info(ctx)},
    )


def _set_level(params: Json, ctx: Context) -> Json:
    request = ctx.call.request
    request.peer.set_log_level(params.get("level"))
    request.session.share_log_level(params["level"])
    return {}


def _capabilities(ctx: Context) -> Json:
    declared = ctx.call.service.registry.capabilities()
    if not ctx.revision.completions_capability:
        declared.pop("completions", None)
    return declared


def _server_info(ctx: Context) -> Json:
    server = ctx.server
    info = drop_none(
        name=server.name,
        version=server.version,
        title=server.title,
        description=server.description,
        websiteUrl=server.website_url,
        icons=server.icons,
    )
    return fit_implementation(info, ctx.revision)
