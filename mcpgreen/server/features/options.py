"""The keyword options of the decorators, written out for editors and type checkers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Callable, Literal, TypedDict, Union

from mcpgreen.protocol.codec import Json

# The values of an argument, or `fn(typed_so_far, other_arguments)`, which suggests some.
Completer = Union[Iterable[Any], Callable[[str, Json], Iterable[Any]]]
Completers = Mapping[str, Completer]


class CommonOptions(TypedDict, total=False):
    """The options of every function, less its name, which `Server.expose` chooses."""

    title: str | None
    description: str | None
    icons: Iterable[Mapping[str, Any]] | None
    meta: Mapping[str, Any] | None
    thread: bool
    replay: bool
    scopes: Iterable[str] | None
    allow: Callable[[Any], Any] | None


class NamedOptions(CommonOptions, total=False):
    """The options that a tool, a resource and a prompt all take."""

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
    """The options of `Tool`, and of `Server.tool`."""


class PromptOptions(NamedOptions, total=False):
    """The options of `Server.prompt`."""

    complete: Completers | None


class ResourceOptions(PromptOptions, total=False):
    """The options of `Server.resource`."""

    mime_type: str | None
    annotations: Mapping[str, Any] | None
    size: int | None
    cache_ttl: float | None
