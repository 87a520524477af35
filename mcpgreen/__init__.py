"""MCP servers and clients for synchronous Python.

Names resolve on first use, so that `mcpgreen-serve` can patch before anything else loads and a
client never pays for the server.
"""

from __future__ import annotations

import sys

from mcpgreen._version import __version__ as __version__

if sys.platform == "win32":

    class _RefuseModules:
        """Stops the import of any module of ours, which would fail for want of a POSIX one."""

        def find_spec(self, name: str, *details: object) -> None:
            if name.startswith("mcpgreen."):
                # A command ends with the line alone, and no traceback.
                is_command = name in ("mcpgreen.cli", "mcpgreen.__main__")
                refusal = SystemExit if is_command else ImportError
                raise refusal("mcpgreen: Windows is not supported. Use WSL.")

    sys.meta_path.insert(0, _RefuseModules())

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from mcpgreen.app import Server as Server
    from mcpgreen.client.auth.oauth import OAuth as OAuth
    from mcpgreen.client.auth.programs import (
        ClientCredentials as ClientCredentials,
        EnterpriseExchange as EnterpriseExchange,
        JwtBearer as JwtBearer,
    )
    from mcpgreen.client.client import Client as Client
    from mcpgreen.client.core.connector import Status as Status
    from mcpgreen.client.core.pending import PendingCall as PendingCall
    from mcpgreen.client.manager import ClientManager as ClientManager
    from mcpgreen.client.toolbox.toolbox import Toolbox as Toolbox
    from mcpgreen.client.transports.custom import Transport as Transport
    from mcpgreen.errors import (
        AuthorizationFailed as AuthorizationFailed,
        AuthorizationRequired as AuthorizationRequired,
        Cancelled as Cancelled,
        CapabilityError as CapabilityError,
        ConfigError as ConfigError,
        ConnectionFailed as ConnectionFailed,
        MCPError as MCPError,
        ProtocolError as ProtocolError,
        RequestCancelled as RequestCancelled,
        RequestTimeout as RequestTimeout,
        ResourceNotFound as ResourceNotFound,
        RpcError as RpcError,
        ToolError as ToolError,
        UrlElicitationRequired as UrlElicitationRequired,
    )
    from mcpgreen.protocol.content import (
        Audio as Audio,
        Content as Content,
        EmbeddedResource as EmbeddedResource,
        Image as Image,
        ResourceContents as ResourceContents,
        ResourceLink as ResourceLink,
        Text as Text,
    )
    from mcpgreen.protocol.listings import (
        Implementation as Implementation,
        Page as Page,
        PromptArgument as PromptArgument,
        PromptInfo as PromptInfo,
        ResourceInfo as ResourceInfo,
        ResourceTemplateInfo as ResourceTemplateInfo,
        ToolInfo as ToolInfo,
    )
    from mcpgreen.protocol.questions import (
        ElicitAnswer as ElicitAnswer,
        ElicitRequest as ElicitRequest,
        LogMessage as LogMessage,
        Notice as Notice,
        Root as Root,
        SampleMessage as SampleMessage,
        SampleRequest as SampleRequest,
        SampleResult as SampleResult,
    )
    from mcpgreen.protocol.results import (
        Completion as Completion,
        Message as Message,
        PromptResult as PromptResult,
        ResourceResult as ResourceResult,
        ToolResult as ToolResult,
    )
    from mcpgreen.rpc.extension import Extension as Extension, ExtensionRequest as ExtensionRequest
    from mcpgreen.runtime.patching.apply import patch as patch
    from mcpgreen.schema.field import Field as Field
    from mcpgreen.schema.results.responses import WebResult as WebResult
    from mcpgreen.server.auth.jwt import JwtVerifier as JwtVerifier
    from mcpgreen.server.auth.principal import Principal as Principal
    from mcpgreen.server.context import Context as Context, current_context as current_context
    from mcpgreen.server.core.frameworks import Framework as Framework
    from mcpgreen.server.features.catalog import Catalog as Catalog
    from mcpgreen.server.features.prompts import Prompt as Prompt
    from mcpgreen.server.features.resources import (
        Resource as Resource,
        ResourceTemplate as ResourceTemplate,
    )
    from mcpgreen.server.features.sources import (
        Entry as Entry,
        Invocation as Invocation,
        Source as Source,
    )
    from mcpgreen.server.features.tools import Tool as Tool
    from mcpgreen.server.http.app import WsgiApp as WsgiApp
    from mcpgreen.server.questions.question import Question as Question
    from mcpgreen.server.records.record import CallRecord as CallRecord
    from mcpgreen.server.settings import Settings as Settings

_HOMES = {
    "client.auth.oauth": "OAuth",
    "client.auth.programs": "ClientCredentials EnterpriseExchange JwtBearer",
    "client.client": "Client",
    "client.core.connector": "Status",
    "client.manager": "ClientManager",
    "client.core.pending": "PendingCall",
    "client.toolbox.toolbox": "Toolbox",
    "errors": (
        "AuthorizationFailed AuthorizationRequired "
        "Cancelled CapabilityError ConfigError ConnectionFailed MCPError ProtocolError "
        "RequestCancelled RequestTimeout ResourceNotFound RpcError ToolError "
        "UrlElicitationRequired"
    ),
    "protocol.questions": (
        "ElicitAnswer ElicitRequest LogMessage Notice Root SampleMessage SampleRequest SampleResult"
    ),
    "protocol.content": ("Audio Content EmbeddedResource Image ResourceContents ResourceLink Text"),
    "protocol.listings": (
        "Implementation Page PromptArgument PromptInfo ResourceInfo ResourceTemplateInfo ToolInfo"
    ),
    "protocol.results": "Completion Message PromptResult ResourceResult ToolResult",
    "rpc.extension": "Extension ExtensionRequest",
    "runtime.patching.apply": "patch",
    "schema.field": "Field",
    "schema.results.responses": "WebResult",
    "server.core.frameworks": "Framework",
    "server.records.record": "CallRecord",
    "server.features.catalog": "Catalog",
    "server.context": "Context current_context",
    "server.http.app": "WsgiApp",
    "server.auth.jwt": "JwtVerifier",
    "server.features.sources": "Entry Invocation Source",
    "server.auth.principal": "Principal",
    "server.features.prompts": "Prompt",
    "server.questions.question": "Question",
    "server.features.resources": "Resource ResourceTemplate",
    # Tool is taken from here, since app.py gives it its way to run in a process.
    "app": "Server Tool",
    "server.settings": "Settings",
    "client.transports.custom": "Transport",
}

# Type checkers cannot read a computed list. To them, `as` marks each import above as public.
if not TYPE_CHECKING:
    __all__ = sorted(["__version__", *" ".join(_HOMES.values()).split()])


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            value = getattr(__import__(f"mcpgreen.{module}", fromlist=[name]), name)
            globals()[name] = value
            return value
    raise AttributeError(f"module 'mcpgreen' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(globals()["__all__"])
