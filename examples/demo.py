"""Starts billing.py as a child process and calls it from plain blocking code."""

import sys
import time
from pathlib import Path

from mcpgreen import Client, ElicitAnswer

BILLING = Path(__file__).with_name("billing.py")


def confirm(request):
    print(f"  The server asks: {request.message} Yes.")
    return ElicitAnswer.accept({"confirm": True})


def show_progress(done, total, message):
    print(f"  {message} [{'#' * int(done):{int(total)}}]")
    if done == total // 2:
        started = time.perf_counter()
        client.ping()
        print(f"  A ping during the call took {(time.perf_counter() - started) * 1000:.1f} ms.")


with Client.stdio(
    sys.executable, ["-m", "mcpgreen", "serve", BILLING], on_elicit=confirm
) as client:
    print(f"Connected to {client.server_info.name} over MCP {client.protocol_version}.")
    print("Tools:", ", ".join(tool.name for tool in client.tools()))
    print("\nACME-7 owes", client.call_tool("balance", {"account": "ACME-7"}).text)

    print("\nReconciling 2026:")
    print(" ", client.call_tool("reconcile", {"year": 2026}, on_progress=show_progress).text)

    print("\nMarking invoice 1002 as paid:")
    client.call_tool("mark_paid", {"number": 1002}).raise_for_error()
    print("ACME-7 now owes", client.call_tool("balance", {"account": "ACME-7"}).text)
