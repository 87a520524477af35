"""An operation as a tool: how it is listed, and how its arguments reach the `Api`."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from mcpgreen.expose.openapi.operations import Operation
from mcpgreen.protocol.codec import Json
from mcpgreen.schema.portability.names import PORTABLE_ARGUMENT_NAME
from mcpgreen.schema.portability.tools import PortableInput, portable_input
from mcpgreen.server.features.sources import Entry, Invocation
from mcpgreen.server.seam import MODEL_RESULT_BYTES

if TYPE_CHECKING:
    from mcpgreen.expose.openapi.source import Api

_ANNOTATIONS = {
    "GET": {"readOnlyHint": True, "idempotentHint": True},
    "HEAD": {"readOnlyHint": True, "idempotentHint": True},
    "OPTIONS": {"readOnlyHint": True, "idempotentHint": True},
    "QUERY": {"readOnlyHint": True, "idempotentHint": True},
    # A POST may do anything, so the specification's cautious default stands.
    "POST": {"readOnlyHint": False, "idempotentHint": False},
    "PATCH": {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False},
    "PUT": {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": True},
    "DELETE": {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": True},
}


class OperationTool(Entry):
    """An operation. Its schema is made only when asked for, since an API may have thousands."""

    # The application applies its own transactions and error pages.
    in_frameworks = False
    default_result_bytes = MODEL_RESULT_BYTES

    def __init__(self, api: Api, operation: Operation) -> None:
        self.name = operation.route.name
        self.thread = api.thread
        self.runs_to_its_end = api.is_in_process
        # No argument is repeated in a header, and finding that out would make the schema.
        self.mirrors = {}
        self.operation = operation
        # Nobody has promised that an undocumented GET only reads, so it is marked as a POST is.
        is_unknown = operation.is_undocumented and operation.method == "GET"
        is_unknown = is_unknown or operation.method not in _ANNOTATIONS
        self.annotations = _ANNOTATIONS["POST" if is_unknown else operation.method]
        self._api = api

    def run(self, invocation: Invocation) -> Any:
        return self._api.call(self.operation, invocation)

    @cached_property
    def outline(self) -> Json:
        method, route = self.operation.method, self.operation.route
        return {
            "name": self.name,
            "description": self._api.document_masker.mask(self.operation.description),
            "annotations": self.annotations,
            "_meta": {
                "mcpgreen/operation": {"method": method, "path": route.path, "tags": route.tags}
            },
        }

    @property
    def listing(self) -> Json:  # type: ignore[override]
        return {**self.outline, "inputSchema": self._input.schema}

    @cached_property
    def own_names(self) -> dict[str, str]:  # type: ignore[override]
        if all(map(PORTABLE_ARGUMENT_NAME.fullmatch, self.operation.parameters)):
            return {}
        return self._input.own_names

    @cached_property
    def _input(self) -> PortableInput:
        return portable_input(self._api.document_masker.mask(self.operation.input_schema))
