"""Tells the operator what a document describes and is not served, in a bounded number of lines."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from mcpgreen.expose.openapi.operations import Operation
from mcpgreen.expose.openapi.routes import FOR_BROWSERS, ApiRoute
from mcpgreen.runtime.diagnostics import report

# This many operations are named, and then this many reasons are given for the rest.
_MAX_LINES = 20


class Skip(NamedTuple):
    """An operation that is not served, and why."""

    route: ApiRoute
    reason: str


def report_skips(skipped: list[Skip], served: list[Operation]) -> None:
    """Report the operations that are skipped, and what is never sent for those that are served."""
    others = [skip for skip in skipped if skip.reason != FOR_BROWSERS]
    if len(others) < len(skipped):
        # Some gateways add one to each path, and it is nothing to mend.
        report(f"Left out {len(skipped) - len(others)} operations: {FOR_BROWSERS}.")
    skipped = others
    for route, reason in skipped[:_MAX_LINES]:
        report(f"Skipped {route.heading}: {reason}.")
    reasons = Counter(reason for _, reason in skipped[_MAX_LINES:]).most_common()
    for reason, count in reasons[:_MAX_LINES]:
        report(f"Skipped {count} more operations: {reason}.")
    if reasons[_MAX_LINES:]:
        count = sum(count for _, count in reasons[_MAX_LINES:])
        report(f"Skipped {count} more operations, for other reasons. Choose fewer to see them.")

    places: dict[tuple[str, str], list[ApiRoute]] = {}
    for operation in served:
        for omission in operation.omissions:
            places.setdefault(omission, []).append(operation.route)
    for (noun, reason), routes in list(places.items())[:_MAX_LINES]:
        more = f" and {len(routes) - 1} more" if routes[1:] else ""
        report(f"Skipped {noun} of {routes[0].heading}{more}: {reason}.")
    if len(places) > _MAX_LINES:
        report(f"Skipped {len(places) - _MAX_LINES} more parameters. Choose fewer to see them.")
