"""`--access-log`: a line of JSON for each request, without its arguments."""

from __future__ import annotations

import json
from datetime import datetime, timezone

from mcpgreen.protocol.messages import drop_none, redact_uri
from mcpgreen.runtime.diagnostics import INFO, write_to_stderr
from mcpgreen.runtime.stdlogging import log
from mcpgreen.server.records.record import CallRecord

_LONGEST_NAME = 300
# On a server with no tokens, whoever has a task's whole id can read its result.
_TASK_ID_PREFIX_LENGTH = 8


def log_access(record: CallRecord) -> None:
    """Give the line to the logger `mcpgreen.access`, and to stderr."""
    account = None if record.caller is None else record.caller.account
    task_id = record.task_id
    name = None if record.name == task_id else record.name
    fields = drop_none(
        time=datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
        method=record.method[:_LONGEST_NAME] or None,
        name=name and redact_uri(name)[:_LONGEST_NAME],
        tool=record.tool[:_LONGEST_NAME] if record.tool and record.tool != name else None,
        task=task_id and task_id[:_TASK_ID_PREFIX_LENGTH],
        outcome=record.outcome,
        duration=round(record.duration, 6),
        principal=account.name if account and account.name else None,
        remote_address=record.remote_address,
        error_code=record.error_code,
        http_status=record.http_status,
        reference=record.reference,
    )
    # In ASCII, so that a name cannot drive the terminal that shows it.
    line = json.dumps(fields)
    if not log("mcpgreen.access", INFO, line, None, {}):
        write_to_stderr(line)
