"""A catalog like that of a large business API: five verbs for each of 600 subjects."""

import itertools
from typing import Optional

VERBS = ("list", "get", "create", "update", "delete")
_AREAS = (
    "sales purchase payroll warehouse fleet legal support marketing treasury factory retail "
    "wholesale export research training travel security network billing quality"
)
_THINGS = (
    "invoice order customer supplier contract ticket shipment payment budget account employee "
    "vehicle device campaign report policy project asset claim quote refund schedule address "
    "category document invoice_line order_line price_list cost_centre tax_rate"
)
# Every description has the first word, and only the last tool's has the second.
COMMON_WORD, RARE_WORD = "ledger", "quarantine"
# The flags that name the caller.
AS_CLERK = ["--principal", "clerk", "--principal-scopes", "read"]


def look_up(id: int, fields: Optional[list[str]] = None, archived: bool = False) -> str:
    """Name a record."""
    return f"Record {id}"


def described(count: int) -> dict[str, str]:
    """Return the descriptions of that many tools, by name."""
    subjects = itertools.product(_AREAS.split(), _THINGS.split(), VERBS)
    tools = {
        f"{verb}_{area}_{thing}": f"{verb.title()} a {thing} in the {area} ledger."
        for area, thing, verb in itertools.islice(subjects, count)
    }
    tools[next(reversed(tools))] += f" It goes into {RARE_WORD} first."
    return tools
