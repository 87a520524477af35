"""The keyword options of the decorators, written out for editors and type checkers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Callable, Literal, TypedDict, Union

from mcpgreen.protocol.codec import Json

Completers = Mapping[str, Union[Iterable[Any], Callable[[str, Json], Iterable[Any]]]]


class CommonOptions(TypedDict, total=False):
    """What a tool, a resource and a prompt all take, but for a name."""

    title: str | None
    description: str | None
    icons: Iterable[Mapping[str, Any]] | None
    meta: Mapping[str, Any] | None
    thread: bool
    replay: bool
    scopes: Iterable[str] | None
    allow: Callable[[Any], Any] | None


class NamedOptions(CommonOptions, total=False):
    """The same, with a name."""

    name: str | None


class ExposeOptions(CommonOptions, total=False):
    """The options of `Server.expose`, which go to every tool."""

    annotations: Mapping[str, Any] | None
    input_schema: Json | None
    output_schema: Json | None
    timeout: float | None
    interrupt: bool
    max_result_bytes: int | None
    capture_output: bool
    process: bool
    pinned: bool
    task: bool | Literal["required", "later"]
    rate_limit: str | None


class ToolOptions(ExposeOptions, NamedOptions, total=False):
    """The options of `Server.tool`."""


class PromptOptions(NamedOptions, total=False):
    """The options of `Server.prompt`."""

    complete: Completers | None


class ResourceOptions(PromptOptions, total=False):
    """The options of `Server.resource`."""

    mime_type: str | None
    annotations: Mapping[str, Any] | None
    size: int | None
    cache_ttl: float | None
