"""Checks a tool's result against the output schema that its server listed."""

from __future__ import annotations

import contextlib
import logging

from mcpgreen.client.core import lists
from mcpgreen.client.core.connector import Connector
from mcpgreen.client.core.session import ClientSession
from mcpgreen.errors import MCPError, ProtocolError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.results import ToolResult


def checked_result(
    connector: Connector, session: ClientSession, tool: str, raw: Json
) -> ToolResult:
    """Parse a tool's result, and log a warning if it breaks its schema.

    With `validate_results`, that raises ProtocolError. `session` is the one that the call began on.
    """
    result = ToolResult.from_wire(raw)
    session = connector.session or session
    is_strict = connector.options.validate_results
    if is_strict is False or not (is_strict or tool in session.output_schemas):
        return result
    if result.is_error or not session.revision.structured_content:
        return result
    problems = _problems(session, tool, result)
    if is_strict and connector.session and (problems or tool not in session.output_schemas):
        # The tool may have changed since it was listed. The call has run, so this must not fail it.
        with contextlib.suppress(MCPError):
            lists.all_pages(connector, lists.TOOLS, refresh=bool(problems))
        problems = _problems(connector.session or session, tool, result)
    if problems:
        problems = session.connection.redact(problems)
        text = f"The result of {tool} breaks its output schema. {problems}"
        if is_strict:
            raise ProtocolError(text)
        connector.options.warnings.log(logging.WARNING, "Server %r: %s", connector.name, text)
        # Once is enough, until the tool is listed again.
        session.output_schemas.pop(tool)
    return result


def _problems(session: ClientSession, tool: str, result: ToolResult) -> str:
    """Describe how a result breaks its tool's schema, or return "" if it does not."""
    schema = session.output_schemas.get(tool)
    if schema is None:
        return ""
    if "structuredContent" not in result.raw:
        return "It has no structured content."
    from mcpgreen.schema.validation.validator import Validator

    try:
        if not isinstance(schema, Validator):
            schema = Validator(schema)
            session.output_schemas.put(tool, schema)
        return str(schema.problems(result.raw["structuredContent"], "field", show_values=False))
    except Exception as error:
        # A peer's schema may be wrong in any way, or refer to another that is never fetched.
        session.output_schemas.put(tool, None)
        fault = type(error).__name__
        session.notifications.warn(f"gave {tool} an output schema that cannot be used ({fault}).")
        return ""
