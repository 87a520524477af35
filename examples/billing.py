"""A billing server. Start it with: mcpgreen-serve examples/billing.py"""

import datetime
import time
from dataclasses import dataclass
from decimal import Decimal

from mcpgreen import Context, ResourceNotFound, Server, ToolError

server = Server("billing", version="1.0.0", instructions="Invoices and what is owed on them.")


@dataclass
class Invoice:
    number: int
    account: str
    due: datetime.date
    amount: Decimal
    paid: bool = False


INVOICES = {
    invoice.number: invoice
    for invoice in [
        Invoice(1001, "ACME-7", datetime.date(2026, 3, 31), Decimal("1200.00"), paid=True),
        Invoice(1002, "ACME-7", datetime.date(2026, 9, 30), Decimal("349.90")),
        Invoice(1003, "ACME-7", datetime.date(2026, 11, 30), Decimal("80.10")),
        Invoice(1004, "GLOBEX-2", datetime.date(2026, 10, 31), Decimal("5600.00")),
    ]
}
ACCOUNTS = sorted({invoice.account for invoice in INVOICES.values()})


@server.tool(annotations={"readOnlyHint": True})
def balance(account: str) -> Decimal:
    """What an account still owes.

    Args:
        account: The account code, such as ACME-7.
    """
    if account not in ACCOUNTS:
        raise ToolError(f"There is no account {account}. There are: {', '.join(ACCOUNTS)}.")
    unpaid = (i.amount for i in INVOICES.values() if i.account == account and not i.paid)
    return sum(unpaid, Decimal("0.00"))


@server.tool(annotations={"readOnlyHint": True}, timeout=60)
def reconcile(year: int, ctx: Context) -> str:
    """Check a year's invoices against the bank's statements, month by month."""
    for month in range(1, 13):
        time.sleep(0.11)  # Stands for a slow request to the bank.
        ctx.progress(month, 12, f"{year}-{month:02}")
    return f"{sum(invoice.due.year == year for invoice in INVOICES.values())} invoices checked."


@server.tool(annotations={"destructiveHint": True})
def mark_paid(number: int, ctx: Context) -> Invoice:
    """Record that an invoice has been paid, once the user confirms it."""
    if number not in INVOICES:
        raise ToolError(f"There is no invoice {number}.")
    invoice = INVOICES[number]
    answer = ctx.elicit(f"Has {invoice.account} paid {invoice.amount}?", {"confirm": bool})
    if not (answer.accepted and answer.content["confirm"]):
        raise ToolError("Not confirmed.")
    invoice.paid = True
    server.resource_updated(f"invoice://{number}")
    return invoice


@server.resource("invoice://{number}", complete={"number": INVOICES.keys()})
def invoice(number: int) -> Invoice:
    """One invoice."""
    if number not in INVOICES:
        raise ResourceNotFound
    return INVOICES[number]


@server.prompt(complete={"account": ACCOUNTS})
def reminder(account: str, tone: str = "polite") -> str:
    """Draft a payment reminder."""
    return f"Write a {tone} reminder to {account}, which owes {balance(account)}."
