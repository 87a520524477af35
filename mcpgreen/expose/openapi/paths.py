"""Puts arguments into a path, so that each stays in its own place there."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote, unquote

from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.document import VARIABLE
from mcpgreen.expose.openapi.extensions import NEEDS_DECIMAL_POINT, TAKES_SLASHES
from mcpgreen.expose.openapi.parameters import Parameter
from mcpgreen.expose.openapi.senders import SAFE_IN_PATH
from mcpgreen.expose.openapi.styles import StyleWriter
from mcpgreen.expose.openapi.values import invalid


def path_text(key: str, parameter: Parameter, value: Any, is_remote: bool) -> str:
    """Write the argument `key` for its place in a path, percent-encoded. Raises ToolError.

    WSGI gives an application its path decoded, so in this process no escape hides a separator.
    """
    style, takes_slashes = parameter.style, parameter.raw.get(TAKES_SLASHES)
    safe = ("" if is_remote else ",;=") + ("/" if takes_slashes else "")
    text = StyleWriter(key, style, style.escape_for("path", safe)).path_text(parameter.name, value)
    if parameter.raw.get(NEEDS_DECIMAL_POINT) and text.removeprefix("-").isdigit():
        text += ".0"
    decoded = unquote(text)
    if not decoded or not style.is_printable(decoded) or "\\" in decoded:
        raise invalid(
            key, "a part of a path cannot be empty, or hold a backslash or a control character"
        )
    if takes_slashes:
        # An empty part could make the value an absolute path.
        if "" in decoded.removesuffix("/").split("/"):
            raise invalid(key, "it cannot start with a slash, or hold two slashes in a row")
    elif "/" in decoded and not is_remote:
        raise invalid(key, "a part of a path cannot hold a slash")
    return text


def fill_in_path(template: str, variables: dict[str, str]) -> str:
    """Percent-encode a path, and put in its `variables`, which are encoded already."""
    # The pieces are fixed text and the names of variables by turns.
    path = "".join(
        variables[piece] if index % 2 else quote(piece, safe=SAFE_IN_PATH)
        for index, piece in enumerate(VARIABLE.split(template))
    )
    # A proxy may decode the path before its server does, and Tomcat drops what follows a semicolon.
    segments = unquote(unquote(path)).replace("\\", "/").split("/")
    if any(segment.partition(";")[0].strip() in (".", "..") for segment in segments):
        raise ToolError(
            "An argument in the path cannot be '.' or '..', or have one between slashes."
        )
    return path
